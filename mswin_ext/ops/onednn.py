"""fp32 matrix products in oneDNN, for the processors on which it is twice as fast as PyTorch's choice.

MKL, behind `torch.mm`, leaves AVX-512 unused on AMD processors (the only ones with SSE4a). The rule reads the processor
and not a clock, so that a run repeats bit for bit.
"""

import os

import torch
from torch import Tensor

from mswin_ext.ops.memory import empty_map

_CPU: dict = getattr(torch.cpu, "get_capabilities", dict)()
PREFERRED = bool(_CPU.get("sse4a") and _CPU.get("avx512_f") and torch.backends.mkldnn.is_available())
# Below these, oneDNN's set-up and its repacking of the weights cost more than it saves.
MIN_TOKENS = 16
MIN_MULTIPLY_ADDS = 2**23
# oneDNN allocates its own result, and from this size on glibc gives it fresh pages each time.
FRESH_BYTES = 2**25

if PREFERRED:
    # oneDNN and PyTorch each keep code and buffers for 1,024 shapes, which photos of many sizes would fill.
    for _cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(_cache, "128")


def suits(x: Tensor, weight: Tensor) -> bool:
    """Whether to use it for fp32 tokens and a weight, and for their gradients."""
    tokens = x.shape[:-1].numel()
    large = tokens >= MIN_TOKENS and tokens * weight.numel() >= MIN_MULTIPLY_ADDS
    return PREFERRED and large and torch._C._get_mkldnn_enabled()


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    # It reads a weight or its transpose in place, and anything else wrongly or slowly.
    weight = weight if weight.t().is_contiguous() else weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")


def product(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ matrix + bias`."""
    shape = (*x.shape[:-1], matrix.shape[1])
    size = 4 * x.shape[:-1].numel() * shape[-1]
    if size < FRESH_BYTES:
        return _linear(x, matrix.t(), bias).detach()  # It may be a view, which no caller could change in place.
    out, count = empty_map(shape, x.dtype), 2 * size // FRESH_BYTES + 1
    for source, target in zip(*(each.reshape(-1, each.shape[-1]).chunk(count) for each in (x, out)), strict=True):
        target.copy_(_linear(source, matrix.t(), bias))
    return out


def weight_gradient(grad: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """`grad.t() @ x`, for two matrices with a row for each token."""
    if len(x) <= x.shape[1]:
        return _linear(grad.t(), x.t())
    # As a 1 × 1 convolution, nothing is transposed. Dilating one changes nothing, but keeps PyTorch from using MKL.
    images = [each.contiguous()[None, :, None].permute(0, 3, 1, 2) for each in (grad, x)]
    settings = (1, 1), (0, 0), (2, 2), False, (0, 0), 1, (False, True, False)
    return torch.ops.aten.convolution_backward(*images, weight[:, :, None, None], None, *settings)[1][:, :, 0, 0]
