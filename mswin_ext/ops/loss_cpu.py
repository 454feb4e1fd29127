"""The upsampled cross-entropy on a CPU, a band of rows at a time, so that full-size logits never leave the cache."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mswin_ext.errors import UserError
from mswin_ext.ops.modes import first_order, wide_dtype, without_autocast

# The most logits in a band, for each thread.
BAND_ELEMENTS = 2**19


def banded_cross_entropy(
    logits: Tensor, labels: Tensor, class_weight: Tensor | None, ignore_index: int
) -> tuple[Tensor, Tensor]:
    classes, counted = logits.shape[1], labels != ignore_index
    labels = labels * counted
    for label in labels.aminmax():
        if not 0 <= label < classes:
            raise UserError(
                f"A mask holds the label {int(label)}, but the model has classes 0 to {classes - 1} and ignores "
                f"{ignore_index}: correct num_classes or the masks."
            )
    logits = logits.to(wide_dtype(logits))
    weight = counted.to(logits.dtype) if class_weight is None else class_weight[labels] * counted
    with without_autocast(logits):
        return _Banded.apply(logits, labels, weight, counted, torch.is_grad_enabled() and logits.requires_grad)


def _resize_matrix(source: int, target: int, dtype: torch.dtype) -> Tensor:
    """The (target, source) matrix of a linear resize."""
    return F.interpolate(torch.eye(source, dtype=dtype)[None], target, mode="linear", align_corners=False)[0].t()


def _score(band: Tensor, labels: Tensor, weight: Tensor, counted: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, the correct pixels and the softmax's denominator of (rows, K, W) logits, which become its numerator."""
    band -= band.amax(1, keepdim=True)
    picked = band.gather(1, labels)
    total = band.exp_().sum(1, keepdim=True)
    correct = (picked == 0) & counted
    # Of equal logits the first wins. argmax is slow, and a tie is possible only where the numerators reach two.
    row, _, column = (correct & (total >= 2)).nonzero(as_tuple=True)
    lost_ties = band[row, :, column].argmax(1) != labels[row, 0, column]
    return ((total.log() - picked) * weight).sum(), correct.sum() - lost_ties.sum(), total


class _Banded(torch.autograd.Function):
    """Takes the gradient in the forward pass, while each band is at hand."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, weight: Tensor, counted: Tensor, with_grad: bool
    ) -> tuple[Tensor, Tensor]:
        batch, classes, h, w = logits.shape
        height, width = labels.shape[1:]
        down, across = _resize_matrix(h, height, logits.dtype), _resize_matrix(w, width, logits.dtype)
        logits = logits.transpose(1, 2).contiguous()
        grad = torch.zeros_like(logits)
        loss, correct = torch.zeros((), dtype=torch.float64), torch.zeros((), dtype=torch.int64)
        step = max(1, BAND_ELEMENTS * torch.get_num_threads() // (classes * width))
        for image in range(batch):
            stretched = F.interpolate(logits[image], width, mode="linear", align_corners=False).flatten(1)
            d_stretched = torch.zeros_like(stretched)
            for top in range(0, height, step):
                rows = slice(top, top + step)
                used = down[rows].any(0).nonzero()
                sources = slice(int(used[0]), int(used[-1]) + 1)
                band = (down[rows, sources] @ stretched[sources]).view(-1, classes, width)
                label, factor, mask = (t[image, rows, None] for t in (labels, weight, counted))
                band_loss, band_correct, total = _score(band, label, factor, mask)
                loss += band_loss
                correct += band_correct
                if with_grad:
                    band.mul_(factor / total).scatter_add_(1, label, -factor)
                    d_stretched[sources].addmm_(down[rows, sources].t(), band.flatten(1))
            if with_grad:
                grad[image] = d_stretched.view(h, classes, width) @ across
        ctx.save_for_backward(grad)
        ctx.mark_non_differentiable(correct)
        return loss.to(logits.dtype), correct

    @staticmethod
    @first_order
    def backward(ctx: Any, d_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return (ctx.saved_tensors[0] * d_loss).transpose(1, 2), None, None, None, None
