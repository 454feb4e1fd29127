"""GELU, with the bias of the linear map before it."""

import operator

import torch.nn.functional as F
from torch import Tensor

from mswin_ext.errors import UserError
from mswin_ext.ops.backend import takes_kernel


def bias_gelu(x: Tensor, bias: Tensor, backend: str = "auto") -> Tensor:
    """The exact GELU of `x + bias`, in the dtype of `x`. `bias` has a value for each entry of the last axis."""
    if bias.shape != x.shape[-1:]:
        raise UserError(f"A bias of {bias.shape} cannot be added to the channels of {x.shape}.")
    if takes_kernel("activation", backend, (x, bias), operator.index(x.shape[-1])):
        from mswin_ext.ops.kernels.activation import fused

        return fused(x, bias)
    return plain(x, bias)


def plain(x: Tensor, bias: Tensor) -> Tensor:
    """The definition."""
    return F.gelu(x + bias.to(x.dtype))
