"""Linear maps, with as few passes over their results as may be, and through whichever CPU library is faster."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mswin_ext.ops import onednn
from mswin_ext.ops.memory import LARGE_BYTES, empty_map
from mswin_ext.ops.modes import autocast_dtype, is_eager, is_eager_cpu


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`."""
    if is_eager_cpu(x) and _is_large(x, weight, bias):
        return _LargeLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


def add_linear(total: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """`total + linear(x, weight)` for (tokens, C) matrices. It may overwrite `total`, as part of the product."""
    if not is_eager():
        return total + linear(x, weight)
    if x.is_cpu and onednn.suits(x, weight):
        return total.add_(linear(x, weight))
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


def _is_large(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether it is an ordinary product in fp32, and large enough for `_LargeLinear` to gain."""
    usual = weight.shape[1:] == x.shape[-1:] and (bias is None or bias.shape == weight.shape[:1])
    for each in (x, weight) if bias is None else (x, weight, bias):
        usual = usual and type(each) in (Tensor, nn.Parameter) and each.is_cpu and each.layout == torch.strided
        usual = usual and each.dtype == autocast_dtype(each) == torch.float32
    return usual and (onednn.suits(x, weight) or 4 * x.shape[:-1].numel() * max(weight.shape) >= LARGE_BYTES)


def _product(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    if onednn.suits(x, matrix):
        return onednn.product(x, matrix, bias)
    out = empty_map((*x.shape[:-1], matrix.shape[1]), x.dtype)
    rows, into = x.reshape(-1, x.shape[-1]), out.view(-1, matrix.shape[1])
    if bias is None:
        torch.mm(rows, matrix, out=into)
    else:
        torch.addmm(bias, rows, matrix, out=into)
    return out


class _LargeLinear(torch.autograd.Function):
    """`F.linear` in the faster library, with no page faults for a large result or its input's gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight.t(), bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), needs, grad = ctx.saved_tensors, ctx.needs_input_grad, grad.contiguous()
        rows, d_weight = grad.reshape(-1, grad.shape[-1]), None
        if needs[1]:
            tokens = x.reshape(len(rows), -1)
            fast = onednn.suits(x, weight) and is_eager() and not torch.is_grad_enabled()
            d_weight = onednn.weight_gradient(rows, tokens, weight) if fast else rows.t() @ tokens
        return linear(grad, weight.t()) if needs[0] else None, d_weight, rows.sum(0) if needs[2] else None
