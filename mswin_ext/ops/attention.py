"""Attention inside shifted windows, with a relative position bias."""

import operator

import torch
import torch.nn.functional as F
from torch import Tensor

from mswin_ext.errors import UserError
from mswin_ext.ops.attention_cpu import ChunkedAttention
from mswin_ext.ops.backend import takes_kernel
from mswin_ext.ops.modes import is_eager_cpu, wide_dtype, without_autocast
from mswin_ext.ops.windows import position_bias, seam_mask, window_places, window_tokens

KERNEL_MAX_WINDOW = 12
KERNEL_MAX_HEAD_WIDTH = 128


def window_attention(
    qkv: Tensor,
    table: Tensor,
    window: int,
    shift: int,
    *,
    query: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
    value_bias: Tensor | None = None,
    backend: str = "auto",
) -> Tensor:
    """What mmseg's `ShiftWindowMSA` computes between its two projections, as a (B, H, W, C) map.

    Args:
        qkv: (B, H, W, 3C), or keys and values alone, (B, H, W, 2C), when `query` is given. Padding tokens are zeros,
            so keys and values must come without their biases: the keys' cancels in the softmax, and the values'
            belongs in the next projection.
        table: The position bias, ((2 window - 1)², heads).
        window: The side of a window.
        shift: How far the windows move down and right, below `window`.
        query: (B, H, W, C).
        scale: The factor on the scores; by default the head width to the power of -1/2.
        dropout: The probability of dropping an attention weight.
        value_bias: (C,), added to all values, padding included. Dropout needs it: the weights no longer sum to one.
        backend: "auto", "triton" or "plain".
    """
    window = operator.index(window)
    depth = operator.index(_head_width(qkv, query, table, window, shift))
    scale = depth**-0.5 if scale is None else scale
    query = None if query is None else query.to(qkv.dtype)
    bare = not dropout and value_bias is None
    limit = "" if bare else "it has no attention dropout"
    if window > KERNEL_MAX_WINDOW or depth > KERNEL_MAX_HEAD_WIDTH:
        limit = f"it takes windows up to {KERNEL_MAX_WINDOW} and heads up to {KERNEL_MAX_HEAD_WIDTH} channels wide"
    if takes_kernel("attention", backend, (qkv, query, table), window, depth, limit=limit):
        from mswin_ext.ops.kernels.attention import fused

        return fused(qkv, query, table, window, shift, scale)
    if bare and is_eager_cpu(qkv):
        return ChunkedAttention.apply(qkv, query, table, window, shift, scale)
    return plain(qkv, query, table, window, shift, scale, dropout, value_bias)


def require_shift(window: int, shift: int) -> None:
    if not 0 <= shift < window:
        raise UserError(f"A shift of {shift} does not fit a window of {window}: use 0 <= shift < window.")


def _head_width(qkv: Tensor, query: Tensor | None, table: Tensor, window: int, shift: int) -> int:
    require_shift(window, shift)
    if table.dim() != 2 or table.shape[0] != (2 * window - 1) ** 2:
        raise UserError(f"Window {window} needs a bias table of ({(2 * window - 1) ** 2}, heads), not {table.shape}.")
    parts = 3 if query is None else 2
    if qkv.dim() != 4 or qkv.shape[3] % (parts * table.shape[1]):
        raise UserError(f"qkv must be (B, H, W, {parts} x {table.shape[1]} heads x head width), not {qkv.shape}.")
    if query is not None and query.shape != (*qkv.shape[:3], qkv.shape[3] // 2):
        raise UserError(f"Keys and values of {qkv.shape} need a query with half their channels, not {query.shape}.")
    return qkv.shape[3] // (parts * table.shape[1])


def plain(
    qkv: Tensor,
    query: Tensor | None,
    table: Tensor,
    window: int,
    shift: int,
    scale: float,
    dropout: float = 0.0,
    value_bias: Tensor | None = None,
) -> Tensor:
    """The definition, which runs, compiles and exports anywhere."""
    if query is not None:
        qkv = torch.cat([query, qkv], -1)
    _, height, width, _ = qkv.shape
    heads, wide = table.shape[1], wide_dtype(qkv)
    index, region = window_tokens(height, width, window, shift, qkv.device)
    tokens = F.pad(qkv.flatten(1, 2), (0, 0, 1, 0))[:, index + 1]
    # Each is (B, rows, columns, heads, window², head width).
    q, k, v = (part.transpose(3, 4) for part in tokens.unflatten(-1, (3, heads, -1)).unbind(4))
    if value_bias is not None:
        v = v + value_bias.view(heads, 1, -1).to(v.dtype)
    with without_autocast(qkv):
        scores = torch.einsum("...qd,...kd->...qk", q.to(wide) * scale, k.to(wide))
        scores = scores + position_bias(table.to(wide), window)
        if shift:
            scores = scores + seam_mask(region)[:, :, None]
        weights = scores.softmax(-1)
        if dropout:
            weights = F.dropout(weights, dropout)
        out = torch.einsum("...qk,...kd->...qd", weights.to(v.dtype), v)
    row, y = window_places(height, window, shift, qkv.device)
    column, x = window_places(width, window, shift, qkv.device)
    return out.transpose(3, 4).flatten(4)[:, row[:, None], column, y[:, None] * window + x]
