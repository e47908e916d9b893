"""Batch norm as a function and as modules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from halfwise.ops._batch_norm import Fused, is_relu
from halfwise.torch._batch_norm_operators import normalise
from halfwise.torch._routing import HALVES, OneNode, is_exporting, record_call, rounded, uses_kernels, widened

Model = TypeVar("Model", bound=nn.Module)

_NO_EPS = (
    "a batch norm with a fused ReLU does not give out its eps, because a tool that replaces or folds it "
    "would lose the ReLU; use a batch norm without an activation, followed by torch.nn.ReLU"
)


class _Running(NamedTuple):
    """The running statistics, and how a batch updates them. With no momentum they are a plain average."""

    mean: Tensor | None
    var: Tensor | None
    momentum: float | None
    batches: Tensor | None = None


def batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    activation: Fused = None,
) -> Tensor:
    """`torch.nn.functional.batch_norm`, with an optional fused ReLU. The result has the layout of `x`."""
    y: Tensor | None = record_call(
        batch_norm, x, running_mean, running_var, weight, bias, training, momentum, eps, activation
    )
    if y is not None:
        return y
    running = _Running(running_mean, running_var, momentum)
    return _batch_norm(x, weight, bias, running, training, eps, is_relu(activation))


def _batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running: _Running,
    training: bool,
    eps: float,
    relu: bool,
) -> Tensor:
    if (running.mean is None) != (running.var is None):
        raise ValueError("running_mean and running_var must be given together")
    if running.mean is None and not training:
        raise ValueError("running_mean and running_var are needed unless training")
    if not uses_kernels(x):
        y = _in_pytorch(x, weight, bias, running, training, eps)
        return y.relu() if relu else y
    weight = x.new_ones(x.shape[1:2], dtype=torch.float32) if weight is None else weight.float()
    bias = x.new_zeros(x.shape[1:2], dtype=torch.float32) if bias is None else bias.float()
    known = [None if training or it is None else it.float() for it in (running.mean, running.var)]
    outputs: tuple[Tensor, Tensor, Tensor] = normalise(x, weight, bias, *known, eps, relu)
    y, mean, var = outputs
    if training:
        _update(running, mean, var, x.numel())
    return y


def _in_pytorch(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, running: _Running, training: bool, eps: float
) -> Tensor:
    momentum = running.momentum or 0.0
    if running.batches is not None:
        running.batches.add_(1)
        if running.momentum is None:
            momentum = 1 / float(running.batches)
    # PyTorch takes a half-precision `x` with float32 parameters, but ONNX's runtimes need one type.
    is_mixed = any(it is not None and it.dtype != x.dtype for it in (running.mean, weight, bias))
    wide = widened(x) if is_mixed and is_exporting() else x
    y = nn.functional.batch_norm(wide, running.mean, running.var, weight, bias, training, momentum, eps)
    return y if wide is x else rounded(y, x.dtype)


def _update(running: _Running, mean: Tensor, var: Tensor, size: int) -> None:
    """Take in a batch of `size` elements, unless it is empty or not finite.

    PyTorch's operators do the writing, so that autograd and the transforms know of it.
    """
    if running.mean is None or running.var is None:
        return
    for name, old in [("running_mean", running.mean), ("running_var", running.var)]:
        if old.dtype != torch.float32:
            raise TypeError(f"{name} is {old.dtype}, but must be float32")
        if old.requires_grad:
            raise TypeError(f"{name} requires a gradient, but batch norm gives it none")
        if old.shape != mean.shape:
            raise ValueError(f"{name} has shape {list(old.shape)}, but x has {len(mean)} channels")
    momentum: Tensor | float | None = running.momentum
    if momentum is None:
        momentum = 0.0 if running.batches is None else 1 / (running.batches + 1)
    elif not 0 <= momentum <= 1:
        raise ValueError(f"momentum is {momentum}, but must be from 0 to 1")
    if size == 0:
        return
    count = size // mean.shape[0]
    # A mean that is not finite makes the variance so too, and `max` passes NaN on.
    is_sound = var.max() < torch.inf
    unbiased = count / max(count - 1, 1)
    for old, batch, share in [(running.mean, mean, momentum), (running.var, var, momentum * unbiased)]:
        old.copy_(torch.where(is_sound, old * (1 - momentum) + batch * share, old))
    if running.batches is not None:
        running.batches.add_(is_sound)


class _BatchNorm(OneNode, nn.modules.batchnorm._BatchNorm):
    activation: Fused = None

    def __init__(self, *args: Any, activation: Fused = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.activation = "relu" if is_relu(activation) else None
        _widen(self)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)  # type: ignore[no-untyped-call]
        if self.training and not self.track_running_stats:
            running = _Running(None, None, self.momentum)
        else:
            batches = self.num_batches_tracked if self.training else None
            running = _Running(self.running_mean, self.running_var, self.momentum, batches)
        training, relu = self.training or running.mean is None, is_relu(self.activation)
        return _batch_norm(input, self.weight, self.bias, running, training, self._eps, relu)

    # Tools that replace or fold a batch norm go by its attributes, and cannot know of the ReLU. Each needs
    # `eps`, so withholding that stops them. Those that only reset or freeze the statistics still work.
    @property
    def eps(self) -> float:
        if self.activation:
            raise AttributeError(_NO_EPS)
        return self._eps

    @eps.setter
    def eps(self, eps: float) -> None:
        # PyTorch prints and pickles a batch norm from its `__dict__`.
        self.__dict__["eps"] = self._eps = eps

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self.eps = state["eps"]

    def __getattr__(self, name: str) -> Any:
        """Python comes here after the property's error, and `Module` would replace the message."""
        if name == "eps":
            raise AttributeError(_NO_EPS)
        return super().__getattr__(name)

    def extra_repr(self) -> str:
        fused = f", activation={self.activation!r}" if self.activation else ""
        return f"{super().extra_repr()}{fused}"  # type: ignore[no-untyped-call]

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow `half()` and `to()` in all but narrowing: a variance may not fit a half type."""

        def keep_wide(tensor: Tensor) -> Tensor:
            moved = fn(tensor)
            return tensor.to(moved.device, torch.float32) if moved.dtype in HALVES else moved

        return super()._apply(keep_wide, recurse)  # type: ignore[no-untyped-call]


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` on halfwise's kernels. `activation="relu"` fuses a ReLU."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d` on halfwise's kernels. `activation="relu"` fuses a ReLU."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d` on halfwise's kernels. `activation="relu"` fuses a ReLU."""


_REPLACEMENTS: dict[type, type[_BatchNorm]] = {
    nn.BatchNorm1d: BatchNorm1d,
    nn.BatchNorm2d: BatchNorm2d,
    nn.BatchNorm3d: BatchNorm3d,
}


def convert_batch_norm(model: Model) -> Model:
    """Turn every `torch.nn.BatchNorm1d`, `2d` and `3d` of `model` into halfwise's, in place, and return it.

    Parameters, buffers and hooks stay the same objects, so an existing optimiser still works. Subclasses,
    which may compute something else, are left alone.
    """
    for module in model.modules():
        if replacement := _REPLACEMENTS.get(type(module)):
            module.__class__ = replacement
            module.eps = vars(module)["eps"]
            _widen(module)
    return model


def _widen(module: nn.Module) -> None:
    if any(tensor.dtype in HALVES for tensor in (*module.parameters(), *module.buffers())):
        module.float()
