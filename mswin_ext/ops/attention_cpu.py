"""Window attention on a CPU, a few windows at a time, so that gathered tokens and scores stay in the cache.

The backward pass computes the weights again instead of keeping them.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mswin_ext.ops.memory import empty_map
from mswin_ext.ops.modes import first_order, wide_dtype, without_autocast
from mswin_ext.ops.pieces import Windows, map_windows, window_pieces
from mswin_ext.ops.windows import position_bias


def _by_head(piece: Windows, qkv: Tensor, query: Tensor | None) -> list[Tensor]:
    return [*piece.by_head(qkv, 3)] if query is None else [*piece.by_head(query, 1), *piece.by_head(qkv, 2)]


def _read(piece: Windows, qkv: Tensor, query: Tensor | None) -> tuple[Tensor, Tensor | None]:
    return piece.read(qkv), None if query is None else piece.read(query)


def attend_rows(piece: Windows, qkv: Tensor, query: Tensor | None, scale: float | None) -> Tensor:
    """`window_attention` on the rows of one piece, with no gradient."""
    q, k, v = _by_head(piece, qkv, query)
    with without_autocast(qkv):
        out = F.scaled_dot_product_attention(q, k, v, piece.score_term().detach(), scale=scale)
    return piece.as_rows(out[None]).to(qkv.dtype)


class ChunkedAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, query: Tensor | None, table: Tensor, window: int, shift: int, scale: float
    ) -> Tensor:
        qkv, query = qkv.contiguous(), None if query is None else query.contiguous()
        ctx.save_for_backward(qkv, query, table)
        ctx.settings = window, shift, scale
        pieces = window_pieces(qkv, table, window, shift, qkv.shape[3] // 3)
        return map_windows(lambda piece: attend_rows(piece, *_read(piece, qkv, query), scale), pieces, qkv)

    @staticmethod
    @first_order
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        qkv, query, table = ctx.saved_tensors
        window, shift, scale = ctx.settings
        grad, table = grad.contiguous(), table.detach().to(wide_dtype(qkv)).requires_grad_()
        d_qkv = empty_map(qkv.shape, qkv.dtype)
        d_query = None if query is None else empty_map(query.shape, query.dtype)
        pieces = window_pieces(qkv, table, window, shift, max(grad.shape[3], table.shape[1] * window**2))
        d_bias = torch.zeros_like(pieces[0].bias)
        with without_autocast(qkv):
            for piece in pieces:
                q, k, v = (part.contiguous() for part in _by_head(piece, *_read(piece, qkv, query)))
                d_out = piece.by_head(piece.read(grad), 1)[0].contiguous()
                scores = q @ k.mT
                weights = torch.add(piece.score_term(), scores, alpha=scale, out=scores).softmax(-1)
                d_scores = torch._softmax_backward_data(d_out @ v.mT, weights, -1, weights.dtype)
                d_bias += d_scores.sum(0)
                d_parts = q.new_empty(3, *q.shape)
                for a, b, factor, out in zip(
                    (d_scores, d_scores.mT, weights.mT), (k, q, d_out), (scale, scale, 1), d_parts, strict=True
                ):
                    out.flatten(0, 1).baddbmm_(a.flatten(0, 1), b.flatten(0, 1), beta=0, alpha=factor)
                if d_query is not None:
                    piece.write(d_query, piece.as_rows(d_parts[:1]))
                piece.write(d_qkv, piece.as_rows(d_parts if d_query is None else d_parts[1:]))
        with torch.enable_grad():
            (d_table,) = torch.autograd.grad(position_bias(table, window), table, d_bias)
        return d_qkv, d_query, d_table.clone(memory_format=torch.contiguous_format), None, None, None
