"""Resize and add in one pass. The backward pass gathers, so it needs no atomics and repeats bit for bit."""

# Triton reads annotations as its own types, so device functions go without.
# ruff: noqa: ANN001, ANN202
# mypy: allow-untyped-defs

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from mswin_ext.ops.kernels.bilinear_jit import blend, corners, reach, reader, unravel
from mswin_ext.ops.kernels.launch import ceil_div, dense, launch, operator, power_of_two
from mswin_ext.ops.modes import first_order
from mswin_ext.ops.resize import plain

__all__ = ["fused", "plain", "trial"]

SIZES = ["pixels", "h", "w", "height", "width"]


@triton.jit
def _tile(pixels, CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    pixel = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    return pixel, channel, pixel.to(tl.int64) * CHANNELS + channel, (pixel < pixels) & (channel < CHANNELS)


@triton.jit(do_not_specialize=SIZES)
def _forward(
    base, source, out, pixels, h, w, height, width, scale_y, scale_x,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    pixel, channel, cells, mask = _tile(pixels, CHANNELS, ROWS, BLOCK)
    image, y, x = unravel(pixel, height, width)
    around = corners(y, x, scale_y, scale_x, h, w)
    resized = blend(source + image * h * w * CHANNELS + channel, tl.full((), CHANNELS, tl.int64), around, mask)
    tl.store(out + cells, tl.load(base + cells, mask).to(tl.float32) + resized, mask)


@triton.jit(do_not_specialize=SIZES)
def _backward(
    d_out, d_source, pixels, h, w, height, width, scale_y, scale_x,
    CHANNELS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    pixel, channel, cells, mask = _tile(pixels, CHANNELS, ROWS, BLOCK)
    image, row, column = unravel(pixel, h, w)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for i in range(reach(h, height)):
        y, _, weight_y = reader(row, i, scale_y, h, height)
        for j in range(reach(w, width)):
            x, _, weight_x = reader(column, j, scale_x, w, width)
            weight = weight_y * weight_x
            grad = tl.load(d_out + ((image * height + y) * width + x) * CHANNELS + channel, mask & (weight > 0), 0.0)
            total += weight * grad.to(tl.float32)
    tl.store(d_source + cells, total, mask)


def _launch(kernel: Any, small: Tensor, large: Tensor, *tensors: Tensor) -> None:
    """Runs a kernel over the pixels of the last of `tensors`."""
    (_, h, w, channels), (_, height, width, _), (batch, rows, columns, _) = small.shape, large.shape, tensors[-1].shape
    pixels, block = batch * rows * columns, min(power_of_two(channels), 256)
    tile = 2048 // block
    grid = ceil_div(pixels, tile), ceil_div(channels, block)
    launch(kernel, grid, *tensors, pixels, h, w, height, width, h / height, w / width, channels, tile, block)


@operator
def _resize_add(base: Tensor, x: Tensor) -> list[Tensor]:
    out = base.new_empty(base.shape, dtype=torch.promote_types(base.dtype, x.dtype))
    _launch(_forward, x, base, dense(base), dense(x), out)
    return [out]


@operator
def _resize_backward(d_out: Tensor, h: int, w: int, dtype: torch.dtype) -> list[Tensor]:
    d_x = d_out.new_empty(d_out.shape[0], h, w, d_out.shape[3], dtype=dtype)
    _launch(_backward, d_x, d_out, dense(d_out), d_x)
    return [d_x]


class _ResizeAdd(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, base: Tensor, x: Tensor) -> Tensor:
        ctx.base_dtype, ctx.source = base.dtype, (x.shape[1], x.shape[2], x.dtype)
        return _resize_add(base, x)[0]

    @staticmethod
    @first_order
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor]:
        return d_out.to(ctx.base_dtype), _resize_backward(d_out, *ctx.source)[0]


def fused(base: Tensor, x: Tensor) -> Tensor:
    return _ResizeAdd.apply(base, x)


def trial(draw: Callable, channels: int) -> tuple:
    return draw(0, 2, 7, 9, channels), draw(1, 2, 3, 5, channels)
