"""Upsampling, cross-entropy and accuracy in one pass, which keeps two numbers for each pixel and no full-size logits.

The backward pass gathers, so it needs no atomics and repeats bit for bit.
"""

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
from mswin_ext.ops.kernels.launch import ceil_div, dense, launch, operator
from mswin_ext.ops.loss import plain
from mswin_ext.ops.modes import first_order

__all__ = ["fused", "plain", "trial"]

SIZES = ["pixels", "h", "w", "height", "width", "classes"]
FORWARD_PIXELS = 512
BACKWARD_PIXELS, BACKWARD_CLASSES = 64, 8


@triton.jit(do_not_specialize=[*SIZES, "ignored"])
def _forward(
    logits, labels, class_weight, lse, factors, losses, hits, ignored,
    pixels, h, w, height, width, classes, scale_y, scale_x, PIXELS: tl.constexpr,
):  # fmt: skip
    """A thread takes a few pixels through the classes, with a running maximum and sum."""
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    inside = pixel < pixels
    label = tl.load(labels + pixel, inside, 0)
    counted, known = inside & (label != ignored), (label >= 0) & (label < classes)
    label = label.to(tl.int32)
    image, y, x = unravel(pixel, height, width)
    around = corners(y, x, scale_y, scale_x, h, w)
    plane = logits + image * classes * h * w
    peak, best = tl.full((PIXELS,), float("-inf"), tl.float32), tl.zeros((PIXELS,), tl.int32)
    total, picked = tl.zeros((PIXELS,), tl.float32), tl.zeros((PIXELS,), tl.float32)
    for k in range(classes):
        logit = blend(plane, 1, around, counted)
        higher, ratio = logit > peak, tl.exp(-tl.abs(logit - peak))
        total = tl.where(higher, total * ratio + 1, total + ratio)
        peak, best = tl.where(higher, logit, peak), tl.where(higher, k, best)
        picked = tl.where(label == k, logit, picked)
        plane += h * w
    factor = tl.where(counted, 1.0, 0.0)
    if class_weight is not None:
        factor = tl.load(class_weight + label, counted & known, 0.0)
    factor = tl.where(counted & ~known, float("nan"), factor)
    tl.store(lse + pixel, peak + tl.log(total), inside)
    tl.store(factors + pixel, factor, inside)
    tl.store(losses + tl.program_id(0), tl.sum(factor * (peak - picked + tl.log(total)), 0))
    tl.store(hits + tl.program_id(0), tl.sum((counted & known & (best == label)).to(tl.int32), 0))


@triton.jit
def _neighbours(cells, row, column, h, w, mask):
    """Three rows of the logits in `column`, around `row`."""
    cells += tl.minimum(tl.maximum(column, 0), w - 1)
    above = tl.load(cells + tl.maximum(row - 1, 0) * w, mask, 0.0).to(tl.float32)
    below = tl.load(cells + tl.minimum(row + 1, h - 1) * w, mask, 0.0).to(tl.float32)
    return above, tl.load(cells + row * w, mask, 0.0).to(tl.float32), below


@triton.jit
def _between(values, offset):
    """The linear interpolation of three values at -1, 0 and 1."""
    return values[0] * tl.maximum(-offset, 0.0) + values[1] * (1 - tl.abs(offset)) + values[2] * tl.maximum(offset, 0.0)


@triton.jit(do_not_specialize=SIZES)
def _backward(
    logits, labels, lse, factors, d_loss, d_logits,
    pixels, h, w, height, width, classes, scale_y, scale_x, PIXELS: tl.constexpr, CLASSES: tl.constexpr,
):  # fmt: skip
    """The full-size logits that depend on a source pixel come from its 3 × 3 neighbours, held in registers."""
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[None, :]
    k = tl.program_id(1) * CLASSES + tl.arange(0, CLASSES)[:, None]
    image, row, column = unravel(pixel, h, w)
    plane, mask = (image * classes + k) * h * w, (pixel < pixels) & (k < classes)
    left = _neighbours(logits + plane, row, column - 1, h, w, mask)
    middle = _neighbours(logits + plane, row, column, h, w, mask)
    right = _neighbours(logits + plane, row, column + 1, h, w, mask)
    total = tl.zeros((CLASSES, PIXELS), tl.float32)
    for i in range(reach(h, height)):
        y, down, weight_y = reader(row, i, scale_y, h, height)
        line = _between(left, down), _between(middle, down), _between(right, down)
        for j in range(reach(w, width)):
            x, across, weight_x = reader(column, j, scale_x, w, width)
            target, reads = (image * height + y) * width + x, (pixel < pixels) & (weight_y * weight_x > 0)
            chance = tl.exp(_between(line, across) - tl.load(lse + target, reads, float("inf")))
            factor = weight_y * weight_x * tl.load(factors + target, reads, 0.0)
            error = chance - tl.where(tl.load(labels + target, reads, 0).to(tl.int32) == k, 1.0, 0.0)
            total += tl.where(factor == 0, 0.0, factor * error)
    tl.store(d_logits + plane + row * w + column, total * tl.load(d_loss), mask)


def _sizes(logits: Tensor, labels: Tensor) -> tuple:
    (_, classes, h, w), (_, height, width) = logits.shape, labels.shape
    return h, w, height, width, classes, h / height, w / width


@operator
def _cross_entropy(logits: Tensor, labels: Tensor, class_weight: Tensor | None, ignore_index: int) -> list[Tensor]:
    programs = ceil_div(labels.numel(), FORWARD_PIXELS)
    lse, factors = (logits.new_empty(labels.shape, dtype=torch.float32) for _ in range(2))
    losses, hits = lse.new_empty(programs), labels.new_empty(programs)
    tensors = dense(logits), dense(labels), dense(class_weight), lse, factors, losses, hits
    launch(_forward, (programs,), *tensors, ignore_index, labels.numel(), *_sizes(logits, labels), FORWARD_PIXELS)
    return [losses.sum(), hits.sum(), lse, factors]


@operator
def _cross_entropy_backward(
    logits: Tensor, labels: Tensor, lse: Tensor, factors: Tensor, d_loss: Tensor
) -> list[Tensor]:
    batch, classes, h, w = logits.shape
    d_logits = logits.new_empty(logits.shape)
    grid = ceil_div(batch * h * w, BACKWARD_PIXELS), ceil_div(classes, BACKWARD_CLASSES)
    arguments = *map(dense, (logits, labels, lse, factors, d_loss)), d_logits, batch * h * w, *_sizes(logits, labels)
    launch(_backward, grid, *arguments, BACKWARD_PIXELS, BACKWARD_CLASSES, num_warps=2)
    return [d_logits]


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, class_weight: Tensor | None, ignore_index: int
    ) -> tuple[Tensor, Tensor]:
        logits = logits.contiguous()
        loss, correct, lse, factors = _cross_entropy(logits, labels, class_weight, ignore_index)
        ctx.save_for_backward(logits, labels, lse, factors)
        ctx.mark_non_differentiable(correct)
        return loss, correct

    @staticmethod
    @first_order
    def backward(ctx: Any, d_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return _cross_entropy_backward(*ctx.saved_tensors, d_loss)[0], None, None, None


def fused(logits: Tensor, labels: Tensor, class_weight: Tensor | None, ignore_index: int) -> tuple[Tensor, Tensor]:
    return _CrossEntropy.apply(logits, labels, class_weight, ignore_index)


def trial(draw: Callable) -> tuple:
    classes, size = 11, (2, 15, 19)
    labels = torch.randint(classes + 1, size, generator=torch.Generator().manual_seed(0), device="cpu")
    weight = draw(1, classes, grad=False)
    return draw(0, 2, classes, 6, 7), labels, None if weight is None else weight.abs(), classes
