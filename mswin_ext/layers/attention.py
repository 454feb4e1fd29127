"""Attention inside shifted windows, with its projections."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mswin_ext import ops
from mswin_ext.errors import UserError
from mswin_ext.layers.basic import Linear
from mswin_ext.layers.routes import Route, route_for
from mswin_ext.ops.attention import require_shift
from mswin_ext.ops.attention_cpu import attend_rows
from mswin_ext.ops.modes import without_autocast
from mswin_ext.ops.pieces import Windows, map_windows, window_pieces
from mswin_ext.ops.projection import linear_with_leading_bias


class AttentionWeights(nn.Module):
    """The parameters of one attention, under the names of mmseg's `WindowMSA`."""

    def __init__(self, width: int, heads: int, window: int, projections: int, qkv_bias: bool) -> None:
        super().__init__()
        self.relative_position_bias_table = nn.Parameter(torch.empty((2 * window - 1) ** 2, heads).normal_(std=0.02))
        self.qkv = Linear(width, projections * width, bias=qkv_bias)
        self.proj = Linear(width, width)


class WindowAttention(nn.Module):
    """mmseg's `ShiftWindowMSA` on (B, H, W, C). Without `project_query`, the input itself is the query."""

    def __init__(
        self,
        width: int,
        heads: int,
        window: int,
        shift: int = 0,
        *,
        project_query: bool = True,
        qkv_bias: bool = True,
        scale: float | None = None,
        attn_drop: float = 0.0,
        drop: float = 0.0,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        if width % heads:
            raise UserError(f"A width of {width} does not split into {heads} attention heads: change either one.")
        require_shift(window, shift)
        self.window, self.shift, self.scale, self.backend = window, shift, scale, backend
        self.project_query, self.attn_drop, self.drop = project_query, attn_drop, drop
        self.w_msa = AttentionWeights(width, heads, window, 3 if project_query else 2, qkv_bias)

    def pieces(self, x: Tensor) -> list[Windows]:
        """The map's windows, in pieces for `attend`."""
        return window_pieces(x, self.w_msa.relative_position_bias_table, self.window, self.shift, x.shape[-1])

    def out_bias(self) -> Tensor:
        """The bias that the output projection needs after `attend`."""
        qkv, proj = self.w_msa.qkv, self.w_msa.proj
        if qkv.bias is None or (self.training and self.attn_drop):
            return proj.bias
        with without_autocast(proj.bias):
            return F.linear(qkv.bias[-proj.in_features :], proj.weight, proj.bias)

    def attend(self, x: Tensor, piece: Windows | None = None) -> Tensor:
        """Return the attended values of a map, or of one piece's rows.

        Keys and values are projected without their biases, so that a padded token is all zeros. That is exact: a
        bias on every key cancels in the softmax, and one on every value passes through it to the output projection.
        Dropout breaks the second, since the weights no longer sum to one; the values then keep their bias.
        """
        weight, bias, width = self.w_msa.qkv.weight, self.w_msa.qkv.bias, self.w_msa.proj.in_features
        if bias is not None and self.project_query:
            qkv = linear_with_leading_bias(x, weight, bias[:width])
        else:
            qkv = ops.linear(x, weight)
        query = None if self.project_query else x
        if piece is not None:
            return attend_rows(piece, qkv, query, self.scale)
        dropout = self.attn_drop if self.training else 0.0
        return ops.window_attention(
            qkv,
            self.w_msa.relative_position_bias_table,
            self.window,
            self.shift,
            query=query,
            scale=self.scale,
            dropout=dropout,
            value_bias=bias[-width:] if dropout and bias is not None else None,
            backend=self.backend,
        )

    def before_bias(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """On the fused route: the result without its last bias, and that bias."""
        return ops.linear(self.attend(x), self.w_msa.proj.weight), self.out_bias()

    def forward(self, x: Tensor, piece: Windows | None = None) -> Tensor:
        if piece is None and route_for(self, x) is Route.PIECES:
            x = x.contiguous()
            return map_windows(lambda each: self._layer(each.read(x), each), self.pieces(x), x)
        return self._layer(x, piece)

    def _layer(self, x: Tensor, piece: Windows | None) -> Tensor:
        out = ops.linear(self.attend(x, piece), self.w_msa.proj.weight, self.out_bias())
        return F.dropout(out, self.drop, self.training)

    def extra_repr(self) -> str:
        return f"window={self.window}, shift={self.shift}"
