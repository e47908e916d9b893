"""Train the small classifier that the manual uses, and write digits.onnx and digits.npz beside this file.

It first scales each image to length 1. The sum of squares in that passes 65504, which makes it a fair
example of a model that a blind conversion to float16 breaks.
"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

GRAPH = """
<ir_version: 10, opset_import: ["" : 22]>
digits (float[batch, 1, 8, 8] image) => (float[batch, 10] logits) {
    pixels = Flatten(image)
    last = Constant<value_ints = [1]>()
    energy = ReduceSumSquare(pixels, last)
    length = Sqrt(energy)
    unit = Div(pixels, length)
    hidden = Gemm(unit, weight0, bias0)
    active = Relu(hidden)
    logits = Gemm(active, weight1, bias1)
}
"""
HELD_OUT = 8


def main() -> None:
    pixels, labels = load_digits(return_X_y=True)
    pixels = np.round(pixels / 16 * 255).astype(np.float32)
    units = pixels / np.linalg.norm(pixels, axis=1, keepdims=True)
    network = MLPClassifier([32], learning_rate_init=0.02, random_state=0)
    network.fit(units[HELD_OUT:], labels[HELD_OUT:])

    model = onnx.parser.parse_model(GRAPH)
    for kind, arrays in [("weight", network.coefs_), ("bias", network.intercepts_)]:
        for layer, array in enumerate(arrays):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, f"{kind}{layer}"))
    folder = Path(__file__).parent
    onnx.save(model, folder / "digits.onnx")
    np.savez(folder / "digits.npz", image=pixels[:HELD_OUT].reshape(-1, 1, 8, 8))


if __name__ == "__main__":
    main()
