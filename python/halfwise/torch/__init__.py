"""halfwise's kernels as PyTorch operators for CPU tensors, and batch norm modules that use them."""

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

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "abs", "amp_cast", "amp_multicast", "batch_norm", "brelu",
    "ceil", "convert_batch_norm", "cos", "elu", "exp", "floor", "gelu", "gelu_tanh", "hard_shrink",
    "hard_sigmoid", "hard_swish", "leaky_relu", "log", "logsigmoid", "mish", "negative", "pow",
    "reciprocal", "relu", "relu6", "round", "selu", "sigmoid", "silu", "sin", "soft_relu", "softplus",
    "softshrink", "softsign", "sqrt", "square", "stanh", "swish", "tanh", "tanh_shrink", "thresholded_relu",
]  # fmt: skip

# A saved model names a class by its module, which must be the public one.
BatchNorm1d.__module__ = BatchNorm2d.__module__ = BatchNorm3d.__module__ = __name__

_public.publish(globals())
