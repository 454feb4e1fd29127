"""A branch's bias, drop path, the residual add, LayerNorm and the cast for the next projection, in one pass."""

# Triton reads annotations as its own types, so device functions go without.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mswin_ext.ops.kernels.launch import ceil_div, dense, is_fake, launch, operator, power_of_two, walker_count
from mswin_ext.ops.modes import first_order
from mswin_ext.ops.norm import plain

__all__ = ["fused", "plain", "trial"]

SIZES = ["tokens", "per_sample"]


@triton.jit
def _tile(index, tokens, CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    token, channel = index * ROWS + tl.arange(0, ROWS)[:, None], tl.arange(0, BLOCK)[None, :]
    return token, token.to(tl.int64) * CHANNELS + channel, (token < tokens) & (channel < CHANNELS)


@triton.jit
def _per_channel(values, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    channel = tl.arange(0, BLOCK)[None, :]
    return tl.load(values + channel, channel < CHANNELS, 0.0).to(tl.float32)


@triton.jit
def _kept(value, keep, token, tokens, per_sample):
    if keep is not None:
        value *= tl.load(keep + token // per_sample, token < tokens, 0.0).to(tl.float32)
    return value


@triton.jit
def _standardise(x, mask, eps, CHANNELS: tl.constexpr):
    centred = tl.where(mask, x - tl.sum(x, 1, keep_dims=True) / CHANNELS, 0.0)
    factor = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / CHANNELS + eps)
    return tl.where(mask, centred * factor, 0.0), factor


@triton.jit(do_not_specialize=SIZES)
def _forward(
    X, branch, branch_bias, keep, weight, bias, normed, summed, eps, tokens, per_sample,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    token, cells, mask = _tile(tl.program_id(0), tokens, CHANNELS, ROWS, BLOCK)
    x = tl.load(X + cells, mask, 0.0)
    if branch is not None:
        added = tl.load(branch + cells, mask, 0.0).to(tl.float32)
        if branch_bias is not None:
            added += _per_channel(branch_bias, CHANNELS, BLOCK)
        added = _kept(added, keep, token, tokens, per_sample)
        x = (x.to(tl.float32) + added).to(summed.dtype.element_ty)
        tl.store(summed + cells, x, mask)
    unit, _ = _standardise(x.to(tl.float32), mask, eps, CHANNELS)
    tl.store(normed + cells, unit * _per_channel(weight, CHANNELS, BLOCK) + _per_channel(bias, CHANNELS, BLOCK), mask)


@triton.jit(do_not_specialize=SIZES)
def _backward(
    summed, keep, weight, d_normed, d_summed, d_x, d_branch, partial, eps, tokens, per_sample,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, SUMS: tl.constexpr,
):  # fmt: skip
    """A program walks over many tokens and writes its share of the parameters' gradients once: no atomics.

    There are SUMS of those: the weight's, the bias's, and as a third that of the branch's bias.
    """
    gain = _per_channel(weight, CHANNELS, BLOCK)
    d_weight, d_bias = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
    d_branch_bias = tl.zeros((ROWS, BLOCK), tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        token, cells, mask = _tile(index, tokens, CHANNELS, ROWS, BLOCK)
        unit, factor = _standardise(tl.load(summed + cells, mask, 0.0).to(tl.float32), mask, eps, CHANNELS)
        grad = tl.load(d_normed + cells, mask, 0.0).to(tl.float32)
        d_weight += grad * unit
        d_bias += grad
        grad *= gain
        grad -= (unit * tl.sum(grad * unit, 1, keep_dims=True) + tl.sum(grad, 1, keep_dims=True)) / CHANNELS
        grad *= factor
        if d_branch is not None:
            grad += tl.load(d_summed + cells, mask, 0.0).to(tl.float32)
            kept = _kept(grad, keep, token, tokens, per_sample)
            tl.store(d_branch + cells, kept, mask)
            if SUMS == 3:
                d_branch_bias += tl.where(mask, kept, 0.0)
        tl.store(d_x + cells, grad, mask)
    channel = tl.arange(0, BLOCK)
    partial += tl.program_id(0) * SUMS * CHANNELS + channel
    tl.store(partial, tl.sum(d_weight, 0), channel < CHANNELS)
    tl.store(partial + CHANNELS, tl.sum(d_bias, 0), channel < CHANNELS)
    if SUMS == 3:
        tl.store(partial + 2 * CHANNELS, tl.sum(d_branch_bias, 0), channel < CHANNELS)


def _tiling(x: Tensor) -> tuple[int, tuple[int, ...], int]:
    """The number of tiles, the kernels' last five arguments, and the warps."""
    channels = x.shape[-1]
    tokens, block = x.numel() // channels, power_of_two(channels)
    rows = max(1, 2048 // block)
    return ceil_div(tokens, rows), (tokens, tokens // max(1, x.shape[0]), channels, rows, block), rows * block // 512


@operator
def _norm(
    x: Tensor,
    branch: Tensor | None,
    branch_bias: Tensor | None,
    keep: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    dtype: torch.dtype,
) -> list[Tensor]:
    normed = x.new_empty(x.shape, dtype=dtype)
    summed = None if branch is None else x.new_empty(x.shape, dtype=torch.promote_types(x.dtype, branch.dtype))
    tiles, sizes, warps = _tiling(x)
    inputs = map(dense, (x, branch, branch_bias, keep, weight, bias))
    launch(_forward, (tiles,), *inputs, normed, summed, eps, *sizes, num_warps=warps)
    return [normed] if summed is None else [normed, summed]


@operator
def _norm_backward(
    summed: Tensor,
    keep: Tensor | None,
    weight: Tensor,
    d_normed: Tensor,
    d_summed: Tensor | None,
    eps: float,
    x_dtype: torch.dtype,
    branch_dtype: torch.dtype | None,
    sums: int,
) -> list[Tensor]:
    d_x = summed.new_empty(summed.shape, dtype=x_dtype)
    d_branch = None if branch_dtype is None else summed.new_empty(summed.shape, dtype=branch_dtype)
    tiles, sizes, warps = _tiling(summed)
    programs = 1 if is_fake(summed) else walker_count(tiles, 4, 1, summed.device)
    partial = summed.new_empty(programs, sums, summed.shape[-1], dtype=torch.float32)
    tensors = *map(dense, (summed, keep, weight, d_normed, d_summed)), d_x, d_branch, partial
    launch(_backward, (programs,), *tensors, eps, *sizes, sums, num_warps=warps)
    return [partial.sum(0), d_x] if d_branch is None else [partial.sum(0), d_x, d_branch]


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        branch: Tensor | None,
        branch_bias: Tensor | None,
        keep: Tensor | None,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        dtype: torch.dtype,
    ) -> tuple[Tensor, ...]:
        outputs = _norm(x, branch, branch_bias, keep, weight, bias, eps, dtype)
        ctx.save_for_backward(x if branch is None else outputs[1], keep, weight)
        ctx.settings = eps, x.dtype, None if branch is None else branch.dtype, 2 if branch_bias is None else 3
        return tuple(outputs)

    @staticmethod
    @first_order
    def backward(ctx: Any, d_normed: Tensor, d_summed: Tensor | None = None) -> tuple[Tensor | None, ...]:
        d_parameters, d_x, *d_branch = _norm_backward(*ctx.saved_tensors, d_normed, d_summed, *ctx.settings)
        d_weight, d_bias, *d_branch_bias = d_parameters.unbind()
        of_branch = d_branch[0] if d_branch else None, d_branch_bias[0] if d_branch_bias else None
        return d_x, *of_branch, None, d_weight, d_bias, None, None


def fused(*arguments: Any) -> tuple[Tensor, ...]:
    """Takes the arguments of `plain`."""
    return _Norm.apply(*arguments[:-2], float(arguments[-2]), arguments[-1])


def trial(draw: Callable, channels: int, dtype: torch.dtype) -> tuple:
    """Tokens enough for every program to loop, and to leave the last tile part empty."""
    size = 3, 1, 2731 // channels + 2, channels
    branch = draw(1, *size), draw(2, channels), draw(3, 3, grad=False)
    return draw(0, *size), *branch, draw(4, channels), draw(5, channels), 1e-5, dtype
