"""Chat with a small language model. Each line that you type is a message.

    pip install tokenizers
    python examples/chat.py
    python examples/chat.py FOLDER/model.onnx --tokenizer FOLDER/tokenizer.json

The model is a decoder with a cache, as optimum or onnxruntime-genai exports it. It must have been trained on
the ChatML template, as SmolLM2 and Qwen were.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import halfwise

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "<|im_start|>system\nYou are a helpful assistant."
# Each turn starts by ending the one before it.
TURN = "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
END = "<|im_end|>"
CANDIDATES, LONGEST_ANSWER = 40, 512


class Chat:
    def __init__(self, session: halfwise.Session, tokenizer: Tokenizer, temperature: float) -> None:
        self.stream, self.inputs = session.stream(), {it.name for it in session.get_inputs()}
        self.tokenizer, self.temperature, self.random = tokenizer, temperature, np.random.default_rng()
        self.length = 0

    def read(self, tokens: list[int]) -> np.ndarray:
        """Add tokens to the stream's cache, and return the logits of the next one."""
        start, self.length = self.length, self.length + len(tokens)
        known = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, self.length), np.int64),
            "position_ids": np.arange(start, self.length)[None],
        }
        (logits,) = self.stream.run(["logits"], {name: known[name] for name in self.inputs & known.keys()})
        return logits[0, -1].astype(np.float64)

    def sample(self, logits: np.ndarray) -> int:
        likeliest = np.argpartition(logits, -CANDIDATES)[-CANDIDATES:]
        # The greatest score with Gumbel noise added is a draw from the softmax.
        scores = logits[likeliest] + self.temperature * self.random.gumbel(size=CANDIDATES)
        return int(likeliest[scores.argmax()])

    def answer(self, message: str) -> Iterator[str]:
        prompt = ("" if self.length else SYSTEM) + TURN.format(message)
        logits, text = self.read(self.tokenizer.encode(prompt, add_special_tokens=False).ids), DecodeStream()
        for _ in range(LONGEST_ANSWER):
            token = self.sample(logits)
            if token == self.tokenizer.token_to_id(END):
                return
            # A token may end in the middle of a character.
            yield text.step(self.tokenizer, token) or ""
            logits = self.read([token])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default=f"hf:{REPOSITORY}/onnx/model.onnx")
    parser.add_argument("--tokenizer", default=REPOSITORY, help="a tokenizer.json, or a repository with one")
    parser.add_argument("--temperature", type=float, default=0.3, help="0 always takes the likeliest token")
    arguments = parser.parse_args()

    load = Tokenizer.from_file if Path(arguments.tokenizer).is_file() else Tokenizer.from_pretrained
    chat = Chat(halfwise.Session(arguments.model), load(arguments.tokenizer), arguments.temperature)
    print("> ", end="", flush=True)
    for message in sys.stdin:
        for piece in chat.answer(message.strip()):
            print(piece, end="", flush=True)
        print("\n> ", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
