"""BatchNorm over the batches of all processes, in which the host never waits for the device."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mswin_ext.ops.modes import first_order, wide_dtype

# Sums a tensor over the processes, in place.
Summing = Callable[[Tensor], object]


class _SyncedNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, eps: float, sum_all: Summing) -> tuple[Tensor, ...]:
        wide, channels = wide_dtype(x), x.shape[1]
        # The running statistics are thrown away. Their dtype is that of the results.
        running = x.new_zeros(2, channels, dtype=wide)
        mean, variance = torch.batch_norm_update_stats(x, running[0], running[1], 0.0) if x.numel() else running
        # In fp64, the square of the mean can be added and taken away again without loss.
        mean = mean.double()
        sums = torch.stack([torch.ones_like(mean), mean, variance + mean.square()]) * (x.numel() // channels)
        sum_all(sums)
        count, mean = sums[0], sums[1] / sums[0]
        variance = (sums[2] / count - mean.square()).clamp(min=0)
        count, mean, variance = torch.stack([count, mean, variance]).to(wide)
        weight, bias = weight.to(wide), bias.to(wide)
        ctx.save_for_backward(x, weight, count, mean, variance)
        ctx.settings = eps, sum_all
        statistics = mean.clone(), variance * count / (count - 1)
        ctx.mark_non_differentiable(*statistics)
        return F.batch_norm(x, mean, variance, weight, bias, eps=eps), *statistics

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, count, mean, variance), (eps, sum_all) = ctx.saved_tensors, ctx.settings
        factor = (variance + eps).rsqrt()
        if x.numel():
            d_weight, d_bias = torch.ops.aten.native_batch_norm_backward(
                grad, x, weight, None, None, mean, factor, True, eps, [False, True, True]
            )[1:]
        else:
            d_weight, d_bias = weight.new_zeros(2, len(weight))
        # The parameters get this process's share only, which DDP averages.
        sums = torch.stack([d_weight, d_bias])
        sum_all(sums)
        gain = weight * factor
        slope, offset = sums * (-gain / count)
        d_x = F.batch_norm(x, mean, variance, slope, offset, eps=eps)
        return d_x.addcmul_(grad, gain.view(-1, *[1] * (x.dim() - 2))), d_weight, d_bias, None, None


def fused(x: Tensor, weight: Tensor, bias: Tensor, eps: float, sum_all: Summing) -> tuple[Tensor, ...]:
    """The normalised (B, C, ...) batch, and the mean and unbiased variance of all the batches."""
    return _SyncedNorm.apply(x, weight, bias, eps, sum_all)


def plain(x: Tensor, weight: Tensor, bias: Tensor, eps: float, sum_all: Summing) -> tuple[Tensor, ...]:
    """The definition, for one process."""
    mean, variance = x.new_zeros(2, x.shape[1])
    return F.batch_norm(x, mean, variance, weight, bias, True, 1.0, eps), mean, variance


def trial(draw: Callable, channels_last: bool) -> tuple:
    x = draw(0, 2, 5, 7, 24).permute(0, 3, 1, 2) if channels_last else draw(0, 2, 24, 5, 7)
    return x, draw(1, 24), draw(1, 24), 1e-5, lambda sums: None
