"""Sessions of ONNX Runtime's that have halfwise as their provider."""

import onnx
import onnxruntime

import halfwise.onnxruntime
from support.models import model, node, normal

NAME = "HalfwiseExecutionProvider"
WIDTH = 256
X = normal(4, WIDTH)


def layers():
    nodes = [node("MatMul", "x w", "a"), node("Tanh", "a", "b"), node("MatMul", "b w")]
    return model(nodes, {"x": X}, {"w": normal(WIDTH, WIDTH) / 16})


def provided(source, options=None, **settings):
    session_options = onnxruntime.SessionOptions()
    halfwise.onnxruntime.add_to(session_options, **(options or {}))
    for name, value in settings.items():
        setattr(session_options, name, value)
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnxruntime.InferenceSession(source, session_options, enable_fallback=0)
