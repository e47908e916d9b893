"""Registering a kernel with PyTorch's dispatcher, so that it behaves as PyTorch's own operators do.

`torch.library.register_autograd` is not used: it drops forward-mode tangents, and `torch.func` refuses it.
The autograd kernel below does what those of ATen do. It handles one level of differentiation and then
dispatches again, so that transforms nest in any order, in eager mode and under `torch.compile`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import torch
from torch import _C, Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from halfwise.torch._threads import on_pytorch_threads

_LIBRARY = torch.library.Library("halfwise", "DEF")

# A gradient or tangent for each tensor. `None` stands for zeros.
Derivatives: TypeAlias = Sequence[Tensor | None]


class Operator:
    """An operator's definition. Its tensors come first among its arguments, and its settings follow."""

    schema: ClassVar[str]
    # How many of the first inputs and outputs have derivatives. The others are constants.
    variable_inputs: ClassVar[int] = 1
    variable_outputs: ClassVar[int] = 1

    # These two take the operator's arguments. `fake` returns outputs of the right shapes and layouts.
    kernel: Callable[..., Any]
    fake: Callable[..., Any]
    # As for `torch.library.register_vmap`.
    vmap: Callable[..., Any]
    # These two take `Derivatives`, and then what `save` returned. Each returns a tuple of tensors.
    backward: Callable[..., tuple[Tensor, ...]]
    jvp: Callable[..., tuple[Tensor, ...]]

    def save(self, inputs: tuple[Any, ...], outputs: tuple[Tensor, ...]) -> tuple[Any, ...]:
        """The tensors and then the settings that the derivatives need."""
        return inputs

    # Each of these is told which variables' gradients are `wanted`, for an operator that can skip the others.

    def keep(self, tensors: Sequence[Tensor], wanted: Sequence[bool]) -> Derivatives:
        """The saved tensors, with `None` for any that the backward pass will not read."""
        return tensors

    def gradients(self, wanted: Sequence[bool], gradients: Derivatives, *saved: Any) -> Derivatives:
        return self.backward(gradients, *saved)


def register(operator: Operator) -> Callable[..., Any]:
    """Define `torch.ops.halfwise.NAME`, and return it."""
    name = _LIBRARY.define(operator.schema, tags=[torch.Tag.pt2_compliant_tag])
    overload: Callable[..., Any] = getattr(torch.ops.halfwise, name).default
    qualified = f"halfwise::{name}"
    torch.library.register_kernel(qualified, "cpu", on_pytorch_threads(operator.kernel), lib=_LIBRARY)
    torch.library.register_fake(qualified, operator.fake, lib=_LIBRARY)
    torch.library.register_vmap(qualified, operator.vmap, lib=_LIBRARY)
    _LIBRARY.impl(name, _autograd_kernel(operator, overload), "Autograd", with_keyset=True)
    # Autocast leaves the types alone. The products' functions cast before they call an operator.
    _LIBRARY.impl(name, torch.library.fallthrough_kernel, "AutocastCPU")
    return overload


def _autograd_kernel(operator: Operator, overload: Any) -> Callable[..., Any]:
    variables = operator.variable_inputs

    def forward(ctx: Any, redispatch: Callable[..., Any], *inputs: Any) -> Any:
        result = redispatch(*inputs)
        outputs = result if isinstance(result, tuple) else (result,)
        saved = operator.save(inputs, outputs)
        tensors = [item for item in saved if isinstance(item, Tensor)]
        ctx.save_for_backward(*operator.keep(tensors, ctx.needs_input_grad[1:]))
        ctx.save_for_forward(*tensors)
        ctx.settings, ctx.constant_outputs = saved[len(tensors) :], len(outputs) - operator.variable_outputs
        ctx.mark_non_differentiable(*outputs[operator.variable_outputs :])
        ctx.set_materialize_grads(False)
        return result

    def backward(ctx: Any, *gradients: Tensor | None) -> Derivatives:
        wanted, constants = ctx.needs_input_grad[1 : 1 + variables], ctx.needs_input_grad[1 + variables :]
        check_constant(any(constants))
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        found = operator.gradients(
            wanted, gradients[: operator.variable_outputs], *ctx.saved_tensors, *ctx.settings
        )
        return None, *found, *[None] * len(constants)

    def jvp(ctx: Any, _redispatch: None, *tangents: Tensor | None) -> Derivatives:
        check_constant(any(tangent is not None for tangent in tangents[variables:]))
        # PyTorch turns forward mode off here, which would hide this work from an outer `jvp`.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [forward_ad.unpack_dual(tensor, level=0).primal for tensor in ctx.saved_tensors]
            found = operator.jvp(tangents[:variables], *primals, *ctx.settings)
        return *found, *[None] * ctx.constant_outputs

    def check_constant(is_varied: bool) -> None:
        if is_varied:
            names = [argument.name for argument in overload._schema.arguments[:variables]]
            raise RuntimeError(f"{overload.name()} is differentiable only with respect to {', '.join(names)}")

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward), "jvp": staticmethod(jvp)}
    node: Any = type(f"Halfwise{type(operator).__name__.lstrip('_')}", (_SingleLevelFunction,), methods)

    def autograd(keys: Any, *inputs: Any) -> Any:
        def redispatch(*inputs: Any) -> Any:
            with _C._AutoDispatchBelowAutograd():
                return overload.redispatch(keys & _C._after_autograd_keyset, *inputs)

        if not _C._are_functorch_transforms_active():
            return node.apply(redispatch, *inputs)
        backward_mode, forward_mode = torch.is_grad_enabled(), _C._is_fwd_grad_enabled()

        def redispatch_to_outer_transforms(*inputs: Any) -> Any:
            """They still have to differentiate, but `apply` has turned both modes off."""
            with torch.set_grad_enabled(backward_mode), forward_ad._set_fwd_grad_enabled(forward_mode):
                return redispatch(*inputs)

        with enable_single_level_autograd_function():
            return node.apply(redispatch_to_outer_transforms, *inputs)

    kernel: Callable[..., Any] = torch.compiler.disable(autograd)
    return kernel


def batch_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """An argument of a `vmap` rule with the mapped axis in front, whether or not it had one."""
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
