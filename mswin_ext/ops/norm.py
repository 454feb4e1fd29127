"""LayerNorm over the channels, alone or after a residual add."""

import operator

import torch
import torch.nn.functional as F
from torch import Tensor

from mswin_ext.errors import UserError
from mswin_ext.ops.backend import takes_kernel
from mswin_ext.ops.modes import autocast_dtype

KERNEL_MAX_CHANNELS = 8192

# The map, the branch, its bias, its factor for each sample, and the norm's two parameters.
Inputs = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor, Tensor]


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float, backend: str = "auto") -> Tensor:
    """LayerNorm over the last axis. Under autocast the result has the autocast dtype, ready for a projection."""
    return _normalise((x, None, None, None, weight, bias), eps, backend)[0]


def add_layer_norm(
    x: Tensor,
    branch: Tensor,
    keep: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    backend: str = "auto",
    branch_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`x + (branch + branch_bias) * keep`, and its `layer_norm`. `keep` is drop path's factor for each sample."""
    keep = None if keep is None else keep.detach()
    normed, total = _normalise((x, branch, branch_bias, keep, weight, bias), eps, backend)
    return total, normed


def _normalise(tensors: Inputs, eps: float, backend: str) -> tuple[Tensor, ...]:
    x, branch, branch_bias, keep, weight, bias = tensors
    channels = operator.index(x.shape[-1])
    for parameter in (weight, bias, branch_bias):
        if parameter is not None and parameter.shape != (channels,):
            raise UserError(f"A LayerNorm with a parameter of {parameter.shape} cannot take {x.shape}.")
    dtype = autocast_dtype(x if branch is None or x.dtype.itemsize >= branch.dtype.itemsize else branch)
    limit = f"it takes up to {KERNEL_MAX_CHANNELS} channels" if channels > KERNEL_MAX_CHANNELS else ""
    if takes_kernel("norm", backend, tensors, channels, dtype, limit=limit):
        from mswin_ext.ops.kernels.norm import fused

        if (branch is not None and branch.shape != x.shape) or (keep is not None and keep.shape != x.shape[:1]):
            raise UserError(f"A map of {x.shape} needs a branch of that shape, and one `keep` factor for each sample.")
        return fused(*tensors, eps, dtype)
    return plain(*tensors, eps, dtype)


def plain(
    x: Tensor,
    branch: Tensor | None,
    branch_bias: Tensor | None,
    keep: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    eps: float,
    dtype: torch.dtype,
) -> tuple[Tensor, ...]:
    """The definition: the normalised map in `dtype`, then the sum if there is a branch."""
    if branch is not None and branch_bias is not None:
        branch = branch + branch_bias.to(branch.dtype)
    if branch is not None and keep is not None:
        factor = keep.view(-1, *[1] * (x.dim() - 1))
        x = torch.addcmul(x, branch, factor).to(torch.promote_types(x.dtype, branch.dtype))
    elif branch is not None:
        x = x + branch
    common = torch.promote_types(x.dtype, weight.dtype)
    normed = F.layer_norm(x.to(common), weight.shape, weight.to(common), bias.to(common), eps).to(dtype)
    return (normed,) if branch is None else (normed, x)
