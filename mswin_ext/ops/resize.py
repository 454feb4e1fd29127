"""A bilinear resize and an add, as on the top-down path of a feature pyramid."""

import operator

import torch
import torch.nn.functional as F
from torch import Tensor

from mswin_ext.errors import UserError
from mswin_ext.ops.backend import takes_kernel
from mswin_ext.ops.memory import empty_map
from mswin_ext.ops.modes import is_eager_cpu


def resize_add(base: Tensor, x: Tensor, backend: str = "auto") -> Tensor:
    """`base` plus `x` resized to its size, bilinearly with `align_corners=False`. Both are (B, H, W, C)."""
    if base.dim() != 4 or x.dim() != 4 or base.shape[0] != x.shape[0] or base.shape[3] != x.shape[3]:
        raise UserError(f"Maps of {base.shape} and {x.shape} cannot be added: both need the same batch and channels.")
    if takes_kernel("resize", backend, (base, x), operator.index(x.shape[3])):
        from mswin_ext.ops.kernels.resize import fused

        return fused(base, x)
    if is_eager_cpu(x) and not torch.is_grad_enabled() and base.dtype == x.dtype == torch.float32:
        out = empty_map(base.shape, x.dtype)
        source, target = x.permute(0, 3, 1, 2), out.permute(0, 3, 1, 2)
        torch.ops.aten.upsample_bilinear2d.out(source, base.shape[1:3], False, out=target)
        return out.add_(base)
    return plain(base, x)


def plain(base: Tensor, x: Tensor) -> Tensor:
    """The definition."""
    resized = F.interpolate(x.permute(0, 3, 1, 2), base.shape[1:3], mode="bilinear", align_corners=False)
    return (base + resized.permute(0, 2, 3, 1)).to(torch.promote_types(base.dtype, x.dtype))
