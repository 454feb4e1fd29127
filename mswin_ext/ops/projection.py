"""Linear maps, with as few passes over their results as may be, and through whichever CPU library is faster."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from mswin_ext.ops.memory import LARGE_BYTES, empty_map
from mswin_ext.ops.modes import autocast_dtype, is_eager, is_eager_cpu

# MKL, behind `F.linear`, leaves AVX-512 unused on AMD processors (the only ones with SSE4a); oneDNN, behind the
# convolutions, uses it. The rule reads the processor and not a clock, so that a run repeats bit for bit.
_CPU: dict = getattr(torch.cpu, "get_capabilities", dict)()
PREFER_ONEDNN = bool(_CPU.get("sse4a") and _CPU.get("avx512_f") and torch.backends.mkldnn.is_available())
# Below these, oneDNN's set-up and its repacking of the weights cost more than it saves.
MIN_TOKENS = 256
MIN_MULTIPLY_ADDS = 2**25


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if PREFER_ONEDNN and is_eager_cpu(x) and _suits_onednn(x, weight):
        image = x.reshape(1, -1, 1, x.shape[-1]).permute(0, 3, 1, 2)
        out = F.conv2d(image, weight[:, :, None, None], bias)
        return out.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)
    if is_eager_cpu(x) and _is_large(x, weight):
        return _LargeLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def add_linear(total: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """`total + linear(x, weight)` for (tokens, C) matrices. It may overwrite `total`, as part of the product."""
    if not is_eager() or (x.is_cpu and PREFER_ONEDNN):
        return total + linear(x, weight)
    return total.addmm_(x.to(total.dtype), weight.to(total.dtype).t())


def linear_with_leading_bias(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`linear`, with a bias on its first `len(bias)` outputs only. Only those are summed for the bias's gradient."""
    count = bias.shape[0]
    if not is_eager():
        return linear(x, weight, F.pad(bias, (0, weight.shape[0] - count)))
    if is_eager_cpu(x):
        # A CPU's product first spreads the bias over its whole result, which costs more than this.
        out = linear(x, weight)
        out.detach()[..., :count] += bias.detach()
    else:
        out = linear(x, weight, F.pad(bias.detach(), (0, weight.shape[0] - count)))
    return _LeadingBias.apply(out, bias) if bias.requires_grad and torch.is_grad_enabled() else out


class _LeadingBias(torch.autograd.Function):
    """Gives a gradient to a bias that is in the map already."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor) -> Tensor:
        ctx.count, ctx.dtype = len(bias), bias.dtype
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad.flatten(0, -2)[:, : ctx.count].sum(0, dtype=ctx.dtype)


def _is_large(x: Tensor, weight: Tensor) -> bool:
    in_fp32 = x.dtype == weight.dtype == autocast_dtype(x) == torch.float32
    return in_fp32 and 4 * x.shape[:-1].numel() * max(weight.shape) >= LARGE_BYTES


def _product(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    out = empty_map((*x.shape[:-1], matrix.shape[1]), x.dtype)
    rows, into = x.reshape(-1, x.shape[-1]), out.view(-1, matrix.shape[1])
    if bias is None:
        torch.mm(rows, matrix, out=into)
    else:
        torch.addmm(bias, rows, matrix, out=into)
    return out


class _LargeLinear(torch.autograd.Function):
    """`F.linear`, with its result and its input's gradient in an `empty_map`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight.t(), bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs, grad = ctx.saved_tensors, ctx.needs_input_grad, grad.contiguous()
        rows = grad.reshape(-1, grad.shape[-1])
        return (
            _product(grad, weight) if needs[0] else None,
            rows.t() @ x.reshape(len(rows), -1) if needs[1] else None,
            rows.sum(0) if needs[2] else None,
        )


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    tokens = x.shape[:-1].numel()
    large = tokens >= MIN_TOKENS and tokens * weight.numel() >= MIN_MULTIPLY_ADDS
    # On one thread PyTorch hands a 1 × 1 convolution to MKL anyway.
    return large and autocast_dtype(x) == torch.float32 and torch.get_num_threads() > 1
