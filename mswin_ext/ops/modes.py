"""What PyTorch is doing around a call: compiling, exporting, differentiating or autocasting."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mswin_ext.errors import UserError

# From PyTorch 2.4 the autocast functions take the device as an argument.
_PER_DEVICE = hasattr(torch, "get_autocast_dtype")


def is_compiling() -> bool:
    return torch.compiler.is_compiling() if hasattr(torch.compiler, "is_compiling") else torch._utils.is_compiling()


def is_exporting() -> bool:
    return torch.jit.is_tracing() or (hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting())


def is_eager() -> bool:
    """Whether operations simply run: nothing records, counts, caches or transforms them."""
    if is_compiling() or is_exporting() or torch.autograd.forward_ad._current_level >= 0:
        return False
    return not (torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active())


def is_eager_cpu(x: Tensor) -> bool:
    """Whether `x` holds real numbers in main memory and operations simply run, so code may branch on them."""
    return is_eager() and x.is_cpu and type(x) is Tensor and x.numel() > 0


def first_order(backward: Callable) -> Callable:
    """Marks a backward pass that autograd cannot follow.

    Under PyTorch's `once_differentiable`, `autograd.grad` would leave its terms out of a second derivative, and go on.
    """

    @functools.wraps(backward)
    def checked(ctx: Any, *grads: Any) -> Any:
        if torch.is_grad_enabled() and not is_compiling():
            raise UserError(
                "mswin_ext's operations have no second derivatives. Drop create_graph=True, or use mmseg's own parts."
            )
        return backward(ctx, *grads)

    return checked


def autocast_dtype(x: Tensor) -> torch.dtype:
    """The dtype in which a matrix product would take `x`."""
    if x.dtype == torch.float64 or x.is_meta:
        return x.dtype
    if _PER_DEVICE:
        return torch.get_autocast_dtype(x.device.type) if torch.is_autocast_enabled(x.device.type) else x.dtype
    if x.is_cpu:
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else x.dtype
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else x.dtype


def wide_dtype(x: Tensor) -> torch.dtype:
    """The dtype for scores and sums over `x`: fp32, or fp64 for fp64."""
    return torch.promote_types(x.dtype, torch.float32)


def without_autocast(x: Tensor) -> torch.autocast:
    # PyTorch refuses to name a device that has no autocast, even to switch it off.
    known = not x.is_meta if _PER_DEVICE else x.is_cuda
    return torch.autocast(x.device.type if known else "cpu", enabled=False)
