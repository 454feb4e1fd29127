"""A bias and GELU in one pass. The backward pass sums the bias's gradient as it goes."""

# Triton reads annotations as its own types, so device functions go without.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mswin_ext.ops.activation import plain
from mswin_ext.ops.kernels.launch import ceil_div, dense, is_fake, launch, operator, walker_count
from mswin_ext.ops.modes import first_order

__all__ = ["fused", "plain", "trial"]

ROWS, COLUMNS = tl.constexpr(16), tl.constexpr(128)
SQRT_HALF = tl.constexpr(0.7071067811865476)
# The standard normal density at zero.
PEAK_DENSITY = tl.constexpr(0.3989422804014327)


@triton.jit
def _read(X, bias, index, tokens, channels):
    """A tile's cells and mask, its biased values, and their normal distribution function."""
    token = index * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    cells, mask = token.to(tl.int64) * channels + channel, (token < tokens) & (channel < channels)
    x = tl.load(X + cells, mask, 0.0).to(tl.float32) + tl.load(bias + channel, channel < channels, 0.0).to(tl.float32)
    return cells, mask, x, 0.5 + 0.5 * tl.erf(x * SQRT_HALF)


@triton.jit(do_not_specialize=["tokens"])
def _forward(X, bias, out, tokens, channels):
    cells, mask, x, below = _read(X, bias, tl.program_id(0), tokens, channels)
    tl.store(out + cells, x * below, mask)


@triton.jit(do_not_specialize=["tokens"])
def _backward(X, bias, d_out, d_x, partial, tokens, channels):
    """A program walks down its columns and writes its share of the bias's gradient once: no atomics."""
    d_bias = tl.zeros((ROWS, COLUMNS), tl.float32)
    for index in range(tl.program_id(0), tl.cdiv(tokens, ROWS), tl.num_programs(0)):
        cells, mask, x, below = _read(X, bias, index, tokens, channels)
        grad = tl.load(d_out + cells, mask, 0.0).to(tl.float32) * (below + x * PEAK_DENSITY * tl.exp(-0.5 * x * x))
        tl.store(d_x + cells, grad, mask)
        d_bias += grad
    channel = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    tl.store(partial + tl.program_id(0) * channels + channel, tl.sum(d_bias, 0), channel < channels)


def _tiling(x: Tensor) -> tuple[tuple[int, int], tuple[int, int]]:
    """The tiles down and across, and the tokens and channels."""
    tokens, channels = x.numel() // x.shape[-1], x.shape[-1]
    return (ceil_div(tokens, ROWS.value), ceil_div(channels, COLUMNS.value)), (tokens, channels)


@operator
def _gelu(x: Tensor, bias: Tensor) -> list[Tensor]:
    out, (tiles, sizes) = x.new_empty(x.shape), _tiling(x)
    launch(_forward, tiles, dense(x), dense(bias), out, *sizes)
    return [out]


@operator
def _gelu_backward(x: Tensor, bias: Tensor, d_out: Tensor) -> list[Tensor]:
    d_x, ((down, across), sizes) = x.new_empty(x.shape), _tiling(x)
    walkers = 1 if is_fake(x) else walker_count(down, 8, across, x.device)
    partial = x.new_empty(walkers, x.shape[-1], dtype=torch.float32)
    launch(_backward, (walkers, across), *map(dense, (x, bias, d_out)), d_x, partial, *sizes)
    return [d_x, partial.sum(0)]


class _BiasGelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, bias)
        return _gelu(x, bias)[0]

    @staticmethod
    @first_order
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, ...]:
        return tuple(_gelu_backward(*ctx.saved_tensors, d_out))


def fused(x: Tensor, bias: Tensor) -> Tensor:
    return _BiasGelu.apply(x, bias)


def trial(draw: Callable, channels: int) -> tuple:
    """Tokens enough for a program to loop, and to leave the last tile part empty."""
    return draw(0, 3, 1, ROWS.value + 3, channels), draw(1, channels)
