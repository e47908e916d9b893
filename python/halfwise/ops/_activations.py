"""Activations and their gradients."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, Literal, ParamSpec

from halfwise import _native
from halfwise._arrays import Input, Out, Result
from halfwise._cuda import Call
from halfwise.ops import _on_cuda
from halfwise.ops._operands import Operands

Arguments = ParamSpec("Arguments")


def native_form(name: str, *parameters: Any) -> tuple[str, tuple[float, ...]]:
    """The native name and parameters, which differ from Python's only for GELU's two forms."""
    if name != "gelu":
        return name, parameters
    if parameters[0] not in ("none", "tanh"):
        raise ValueError(f'approximate is {parameters[0]!r}, but must be "none" or "tanh"')
    return "gelu_tanh" if parameters[0] == "tanh" else "gelu", ()


def _forward(name: str, x: Input, out: Out, *parameters: Any) -> Result:
    if call := Call.among([x, out]):
        return _on_cuda.activation(call, *native_form(name, *parameters), x, None, out)
    return Operands(x, out=out).run(partial(_native.activation, *native_form(name, *parameters)))[0]


def _gradient(forward: Callable[Arguments, Result]) -> Callable[Concatenate[Input, Arguments], Result]:
    """Make the backward function, which takes `dy` and then the arguments of `forward`."""
    name, signature = forward.__name__, inspect.signature(forward)
    dy = signature.parameters["x"].replace(name="dy")
    signature = signature.replace(parameters=[dy, *signature.parameters.values()])

    def backward(*args: Any, **kwargs: Any) -> Result:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        dy, x, *parameters, out = bound.arguments.values()
        if call := Call.among([x, dy, out]):
            return _on_cuda.activation(call, *native_form(name, *parameters), x, dy, out)
        return Operands(x, dy, out=out).run(
            partial(_native.activation_backward, *native_form(name, *parameters))
        )[0]

    backward.__name__ = backward.__qualname__ = f"{name}_backward"
    backward.__doc__ = f"The gradient of `x`, given the gradient `dy` of `{name}(x)`."
    backward.__signature__ = signature  # type: ignore[attr-defined]
    return backward


def relu(x: Input, *, out: Out = None) -> Result:
    """`max(x, 0)`."""
    return _forward("relu", x, out)


def relu6(x: Input, *, out: Out = None) -> Result:
    """`min(max(x, 0), 6)`."""
    return _forward("relu6", x, out)


def brelu(x: Input, t_min: float = 0.0, t_max: float = 24.0, *, out: Out = None) -> Result:
    """`min(max(x, t_min), t_max)`."""
    return _forward("brelu", x, out, t_min, t_max)


def leaky_relu(x: Input, negative_slope: float = 0.01, *, out: Out = None) -> Result:
    """`x` if it is positive, else `negative_slope * x`."""
    return _forward("leaky_relu", x, out, negative_slope)


def thresholded_relu(x: Input, threshold: float = 1.0, *, out: Out = None) -> Result:
    """`x` if it is above `threshold`, else 0."""
    return _forward("thresholded_relu", x, out, threshold)


def elu(x: Input, alpha: float = 1.0, *, out: Out = None) -> Result:
    """`x` if it is positive, else `alpha * (exp(x) - 1)`."""
    return _forward("elu", x, out, alpha)


def selu(
    x: Input, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772, *, out: Out = None
) -> Result:
    """`scale * elu(x, alpha)`."""
    return _forward("selu", x, out, scale, alpha)


def gelu(x: Input, approximate: Literal["none", "tanh"] = "none", *, out: Out = None) -> Result:
    """`x` times the normal distribution function of `x`. `approximate="tanh"` gives `gelu_tanh`."""
    return _forward("gelu", x, out, approximate)


def gelu_tanh(x: Input, *, out: Out = None) -> Result:
    """`x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x**3)))`."""
    return _forward("gelu_tanh", x, out)


def silu(x: Input, *, out: Out = None) -> Result:
    """`x * sigmoid(x)`."""
    return _forward("silu", x, out)


def swish(x: Input, beta: float = 1.0, *, out: Out = None) -> Result:
    """`x * sigmoid(beta * x)`."""
    return _forward("swish", x, out, beta)


def mish(x: Input, *, out: Out = None) -> Result:
    """`x * tanh(softplus(x))`."""
    return _forward("mish", x, out)


def sigmoid(x: Input, *, out: Out = None) -> Result:
    """`1 / (1 + exp(-x))`."""
    return _forward("sigmoid", x, out)


def logsigmoid(x: Input, *, out: Out = None) -> Result:
    """`log(sigmoid(x))`."""
    return _forward("logsigmoid", x, out)


def hard_sigmoid(x: Input, slope: float = 1 / 6, offset: float = 0.5, *, out: Out = None) -> Result:
    """`min(max(slope * x + offset, 0), 1)`."""
    return _forward("hard_sigmoid", x, out, slope, offset)


def hard_swish(x: Input, *, out: Out = None) -> Result:
    """`x * relu6(x + 3) / 6`."""
    return _forward("hard_swish", x, out)


def tanh(x: Input, *, out: Out = None) -> Result:
    """The hyperbolic tangent."""
    return _forward("tanh", x, out)


def stanh(x: Input, scale_a: float = 0.67, scale_b: float = 1.7159, *, out: Out = None) -> Result:
    """`scale_b * tanh(scale_a * x)`."""
    return _forward("stanh", x, out, scale_a, scale_b)


def tanh_shrink(x: Input, *, out: Out = None) -> Result:
    """`x - tanh(x)`."""
    return _forward("tanh_shrink", x, out)


def softshrink(x: Input, lambd: float = 0.5, *, out: Out = None) -> Result:
    """0 if `abs(x) <= lambd`, else `x` moved towards 0 by `lambd`."""
    return _forward("softshrink", x, out, lambd)


def hard_shrink(x: Input, lambd: float = 0.5, *, out: Out = None) -> Result:
    """0 if `abs(x) <= lambd`, else `x`."""
    return _forward("hard_shrink", x, out, lambd)


def softplus(x: Input, beta: float = 1.0, threshold: float = 20.0, *, out: Out = None) -> Result:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""
    return _forward("softplus", x, out, beta, threshold)


def soft_relu(x: Input, threshold: float = 40.0, *, out: Out = None) -> Result:
    """`log(1 + exp(x))`, with `x` clipped to `±threshold`."""
    return _forward("soft_relu", x, out, threshold)


def softsign(x: Input, *, out: Out = None) -> Result:
    """`x / (1 + abs(x))`."""
    return _forward("softsign", x, out)


def exp(x: Input, *, out: Out = None) -> Result:
    """`e ** x`."""
    return _forward("exp", x, out)


def log(x: Input, *, out: Out = None) -> Result:
    """The natural logarithm."""
    return _forward("log", x, out)


def sqrt(x: Input, *, out: Out = None) -> Result:
    """The square root."""
    return _forward("sqrt", x, out)


def square(x: Input, *, out: Out = None) -> Result:
    """`x * x`."""
    return _forward("square", x, out)


def reciprocal(x: Input, *, out: Out = None) -> Result:
    """`1 / x`."""
    return _forward("reciprocal", x, out)


def pow(x: Input, exponent: float = 1.0, *, out: Out = None) -> Result:
    """`x ** exponent`, with the special cases of C's `pow`."""
    return _forward("pow", x, out, exponent)


def abs(x: Input, *, out: Out = None) -> Result:
    """The magnitude."""
    return _forward("abs", x, out)


def negative(x: Input, *, out: Out = None) -> Result:
    """`-x`."""
    return _forward("negative", x, out)


def ceil(x: Input, *, out: Out = None) -> Result:
    """The least integer not below `x`."""
    return _forward("ceil", x, out)


def floor(x: Input, *, out: Out = None) -> Result:
    """The greatest integer not above `x`."""
    return _forward("floor", x, out)


def round(x: Input, *, out: Out = None) -> Result:
    """The nearest integer, ties to even."""
    return _forward("round", x, out)


def sin(x: Input, *, out: Out = None) -> Result:
    """The sine."""
    return _forward("sin", x, out)


def cos(x: Input, *, out: Out = None) -> Result:
    """The cosine."""
    return _forward("cos", x, out)


relu_backward = _gradient(relu)
relu6_backward = _gradient(relu6)
brelu_backward = _gradient(brelu)
leaky_relu_backward = _gradient(leaky_relu)
thresholded_relu_backward = _gradient(thresholded_relu)
elu_backward = _gradient(elu)
selu_backward = _gradient(selu)
gelu_backward = _gradient(gelu)
gelu_tanh_backward = _gradient(gelu_tanh)
silu_backward = _gradient(silu)
swish_backward = _gradient(swish)
mish_backward = _gradient(mish)
sigmoid_backward = _gradient(sigmoid)
logsigmoid_backward = _gradient(logsigmoid)
hard_sigmoid_backward = _gradient(hard_sigmoid)
hard_swish_backward = _gradient(hard_swish)
tanh_backward = _gradient(tanh)
stanh_backward = _gradient(stanh)
tanh_shrink_backward = _gradient(tanh_shrink)
softshrink_backward = _gradient(softshrink)
hard_shrink_backward = _gradient(hard_shrink)
softplus_backward = _gradient(softplus)
soft_relu_backward = _gradient(soft_relu)
softsign_backward = _gradient(softsign)
exp_backward = _gradient(exp)
log_backward = _gradient(log)
sqrt_backward = _gradient(sqrt)
square_backward = _gradient(square)
reciprocal_backward = _gradient(reciprocal)
pow_backward = _gradient(pow)
abs_backward = _gradient(abs)
negative_backward = _gradient(negative)
ceil_backward = _gradient(ceil)
floor_backward = _gradient(floor)
round_backward = _gradient(round)
sin_backward = _gradient(sin)
cos_backward = _gradient(cos)
