"""Time a language model's prompt and its later tokens, beside ONNX Runtime and llama.cpp.

    optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past FOLDER
    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct -o FOLDER -p int4 -e cpu
    python benchmarks/decoders.py FOLDER/model.onnx [--llama FOLDER/config.json]

ONNX Runtime and halfwise run the usual loop, which feeds each `present` output back as a `past_key_values`
input. halfwise also runs as a stream. Every run has a length that the session has not met, as in real use.
The engines take turns, and each keeps its best round. Memory is the peak of a process that reads the
shortest context and the tokens after it.

The error is that of the last logits, from ONNX Runtime's in float32. For quantised weights, that reference
is told not to round its activations.

llama.cpp runs float16 noise in the shapes that a Llama's config.json gives, so it has no error. It needs gguf
and llama-cpp-python, which pip must have compiled for this CPU: generic builds are several times slower.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

import halfwise

TOKENS, PROMPT = 24, 512
TEXT = np.random.default_rng(0).integers(300, 5000, 40).repeat(2)[np.arange(1 << 15) % 79]

# Reads the text's tokens from one place to another, and returns the last logits if it has any.
Reader = Callable[[int, int], np.ndarray | None]
# Starts a reader with an empty cache.
Engine = Callable[[], Reader]


def token_feeds(session: Any) -> Callable[[int, int], dict[str, np.ndarray]]:
    names = {it.name for it in session.get_inputs()}

    def feeds(start: int, end: int) -> dict[str, np.ndarray]:
        known = {
            "input_ids": TEXT[start:end],
            "attention_mask": np.ones(end, np.int64),
            "position_ids": np.arange(start, end),
        }
        return {name: value[None] for name, value in known.items() if name in names}

    return feeds


def usual_loop(session: Any, head_size: int) -> Reader:
    feeds = token_feeds(session)
    cache = {
        it.name: np.zeros(
            (1, it.shape[1], 0, it.shape[3] if isinstance(it.shape[3], int) else head_size),
            np.float16 if it.type == "tensor(float16)" else np.float32,
        )
        for it in session.get_inputs()
        if it.name.startswith("past_key_values")
    }
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in cache)]

    def read(start: int, end: int) -> np.ndarray:
        logits, *presents = session.run(outputs, feeds(start, end) | cache)
        cache.update(zip(cache, presents, strict=True))
        return logits[0, -1]

    return read


def streamed(session: halfwise.Session) -> Reader:
    feeds, stream = token_feeds(session), session.stream()
    return lambda start, end: stream.run(["logits"], feeds(start, end))[0][0, -1]


def open_onnxruntime(args: argparse.Namespace, is_reference: bool = False) -> Engine:
    options, model = onnxruntime.SessionOptions(), args.model
    options.intra_op_num_threads, options.log_severity_level = args.threads, 3
    if is_reference:
        proto = onnx.load(model, load_external_data=False)
        for attribute in (it for node in proto.graph.node for it in node.attribute):
            if attribute.name == "accuracy_level":
                attribute.i = 1
        folder, model = str(model.absolute().parent), proto.SerializeToString()
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    session = onnxruntime.InferenceSession(model, options)
    return lambda: usual_loop(session, args.head_size)


def open_halfwise(args: argparse.Namespace) -> Engine:
    session = halfwise.Session(args.model, threads=args.threads)
    return lambda: usual_loop(session, args.head_size)


def open_stream(args: argparse.Namespace) -> Engine:
    session = halfwise.Session(args.model, threads=args.threads)
    return lambda: streamed(session)


def write_gguf(config: dict[str, Any], path: Path) -> None:
    import gguf

    width, hidden, words = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    layers, shared = config["num_hidden_layers"], width // heads * groups
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(groups)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(words)
    writer.add_tokenizer_model("no_vocab")
    layer = {"attn_q": (width, width), "attn_k": (shared, width), "attn_v": (shared, width)}
    layer |= {"attn_output": (width, width), "attn_norm": (width,), "ffn_norm": (width,)}
    layer |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    shapes = {"token_embd": (words, width), "output_norm": (width,)}
    shapes |= {f"blk.{index}.{name}": shape for index in range(layers) for name, shape in layer.items()}
    for name, shape in shapes.items():
        noise = 0.03 * random.standard_normal(shape, np.float32)
        writer.add_tensor(f"{name}.weight", noise.astype(np.float16) if len(shape) == 2 else 1 + noise)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def open_llama(args: argparse.Namespace) -> Engine:
    import llama_cpp

    longest = max(*args.contexts, PROMPT) + args.rounds * TOKENS
    threads = {"n_threads": args.threads, "n_threads_batch": args.threads}
    model = llama_cpp.Llama(str(args.gguf), n_ctx=longest, verbose=False, **threads)

    def start() -> Reader:
        model.reset()
        return lambda start, end: model.eval(TEXT[start:end].tolist())

    return start


OPENERS = {
    "ONNX Runtime": open_onnxruntime,
    "halfwise": open_halfwise,
    "halfwise, as a stream": open_stream,
    "llama.cpp": open_llama,
}


def measure(engine: Engine, context: int, tokens: int) -> tuple[float, np.ndarray | None]:
    """Return the rate of some tokens after a context, or of the context if there are none, and the logits."""
    read, start = engine(), time.perf_counter()
    logits = read(0, context)
    if tokens:
        start = time.perf_counter()
    for place in range(context, context + tokens):
        logits = read(place, place + 1)
    return (tokens or context) / (time.perf_counter() - start), logits


def peak_megabytes(name: str, args: argparse.Namespace) -> float:
    measure(OPENERS[name](args), min(args.contexts), TOKENS)
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    assert peak, "Linux reports it"
    return int(peak[1]) * 1024 / 1e6


def compare(names: list[str], args: argparse.Namespace) -> None:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        memory = {name: pool.apply(peak_megabytes, (name, args)) for name in names}
    engines, reference = {name: OPENERS[name](args) for name in names}, open_onnxruntime(args, True)
    cases = {f"After {context}": (context, TOKENS) for context in args.contexts}
    cases[f"A prompt of {PROMPT}"] = PROMPT, 0
    rates = {name: dict.fromkeys(cases, 0.0) for name in names}
    errors: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(args.rounds):
        for case, (context, tokens) in cases.items():
            # Each round has lengths of its own, so that it finds no plan ready.
            lengths = context + turn * max(tokens, 1), tokens
            expected = measure(reference, *lengths)[1] if turn == args.rounds - 1 else None
            for name, engine in engines.items():
                time.sleep(0.2)  # lets the other engines' threads stop spinning
                rate, logits = measure(engine, *lengths)
                rates[name][case] = max(rates[name][case], rate)
                if logits is not None and expected is not None:
                    distance = np.linalg.norm(logits.astype(np.float64) - expected)
                    errors[name].append(distance / np.linalg.norm(expected.astype(np.float64)))
    print(f"| Tokens a second | {' | '.join(cases)} | Error | Memory, MB |")
    print(f"| --- |{' ---: |' * (len(cases) + 2)}")
    for name in names:
        figures = " | ".join(f"{rate:.0f}" for rate in rates[name].values())
        error = f"{max(errors[name]):.1e}" if errors[name] else ""
        print(f"| {name} | {figures} | {error} | {memory[name]:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--llama", type=Path, metavar="CONFIG.json", help="time llama.cpp too")
    parser.add_argument("--contexts", type=int, nargs="+", default=[32, 1000])
    parser.add_argument("--head-size", type=int, default=64, help="for a model that leaves it free")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        args.gguf = Path(folder, "noise.gguf")
        if args.llama:
            write_gguf(json.loads(args.llama.read_text()), args.gguf)
        compare([name for name in OPENERS if args.llama or name != "llama.cpp"], args)


if __name__ == "__main__":
    main()
