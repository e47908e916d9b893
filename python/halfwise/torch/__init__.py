"""halfwise's kernels as PyTorch operators for CPU tensors, and modules that use them."""

from halfwise import _public
from halfwise.torch._activations import (
    abs,
    brelu,
    ceil,
    cos,
    elu,
    exp,
    floor,
    gelu,
    gelu_tanh,
    hard_shrink,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    log,
    logsigmoid,
    mish,
    negative,
    pow,
    reciprocal,
    relu,
    relu6,
    round,
    selu,
    sigmoid,
    silu,
    sin,
    soft_relu,
    softplus,
    softshrink,
    softsign,
    sqrt,
    square,
    stanh,
    swish,
    tanh,
    tanh_shrink,
    thresholded_relu,
)  # fmt: skip
from halfwise.torch._batch_norm import BatchNorm1d, BatchNorm2d, BatchNorm3d, batch_norm, convert_batch_norm
from halfwise.torch._casts import amp_cast, amp_multicast
from halfwise.torch._modules import convert_modules
from halfwise.torch._products import Conv1d, Conv2d, Linear, conv1d, conv2d, linear

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "Conv1d", "Conv2d", "Linear", "abs", "amp_cast",
    "amp_multicast", "batch_norm", "brelu", "ceil", "conv1d", "conv2d", "convert_batch_norm",
    "convert_modules", "cos", "elu", "exp", "floor", "gelu", "gelu_tanh", "hard_shrink", "hard_sigmoid",
    "hard_swish", "leaky_relu", "linear", "log", "logsigmoid", "mish", "negative", "pow", "reciprocal",
    "relu", "relu6", "round", "selu", "sigmoid", "silu", "sin", "soft_relu", "softplus", "softshrink",
    "softsign", "sqrt", "square", "stanh", "swish", "tanh", "tanh_shrink", "thresholded_relu",
]  # fmt: skip

_public.publish(globals())
