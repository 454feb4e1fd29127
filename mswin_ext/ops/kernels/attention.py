"""Launches window attention."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from mswin_ext.ops.attention import plain
from mswin_ext.ops.kernels import attention_jit as jit
from mswin_ext.ops.kernels.attention_settings import Setting, backward_settings, forward_settings, slot_count
from mswin_ext.ops.kernels.launch import (
    ceil_div,
    dense,
    first_working,
    generation,
    is_fake,
    launch,
    operator,
    power_of_two,
    walker_count,
)
from mswin_ext.ops.modes import first_order

__all__ = ["fused", "plain", "trial"]


class _Problem:
    """The sizes of one call, as both kernels take them."""

    def __init__(self, qkv: Tensor, query: Tensor | None, heads: int, window: int, shift: int, scale: float) -> None:
        batch, height, width, channels = qkv.shape
        q_parts, kv_parts = (3, 3) if query is None else (1, 2)
        self.qkv, self.heads, self.slots, self.depth = qkv, heads, slot_count(window), channels // (kv_parts * heads)
        self.block = max(16, power_of_two(self.depth))
        self.windows = batch * ceil_div(height, window) * ceil_div(width, window)
        self.arguments = scale, height, width, shift, self.windows, heads, q_parts, kv_parts
        self.constants = dict(WINDOW=window, SLOTS=self.slots, DEPTH=self.depth, BLOCK=self.block)

    def grid(self, setting: Setting) -> tuple[int, int, int]:
        tiles = 1 if setting.whole else ceil_div(self.slots, setting.q_tile)
        return tiles, self.heads, walker_count(self.windows, setting.load, tiles * self.heads, self.qkv.device)

    def launch(self, kernel: Any, setting: Setting, *tensors: Tensor, **constants: int) -> None:
        tiles = dict(Q_TILE=setting.q_tile, K_TILE=setting.k_tile, num_warps=setting.warps, num_stages=setting.stages)
        launch(kernel, self.grid(setting), *tensors, *self.arguments, **self.constants, **tiles, **constants)

    def run(self, settings: Callable[[int, int, int], list[Setting]], attempt: Callable[[Setting], Any]) -> Any:
        key = settings.__name__, self.qkv.device, self.qkv.dtype, self.constants["WINDOW"], self.depth
        cores = 0 if self.qkv.dtype == torch.float32 else generation(self.qkv.device)
        return first_working(key, lambda: settings(self.slots, self.block, cores), attempt)


@operator
def _attention(qkv: Tensor, query: Tensor | None, table: Tensor, window: int, shift: int, scale: float) -> list[Tensor]:
    heads, slots = table.shape[1], slot_count(window)
    bias = qkv.new_empty(heads, slots, slots, dtype=torch.float32)
    out = qkv.new_empty(*qkv.shape[:3], qkv.shape[3] // (3 if query is None else 2))
    qkv, query = dense(qkv), dense(query)
    problem = _Problem(qkv, query, heads, window, shift, scale)
    lse = bias.new_empty(problem.windows, heads, slots)
    if not is_fake(qkv):
        launch(jit.spread_bias, (ceil_div(slots**2, 512), heads), dense(table), bias, heads, window, slots, 512)
        tensors = qkv if query is None else query, qkv, bias, out, lse
        problem.run(forward_settings, lambda setting: problem.launch(jit.attend, setting, *tensors))
    return [out, bias, lse]


@operator
def _attention_backward(
    d_out: Tensor,
    qkv: Tensor,
    query: Tensor | None,
    out: Tensor,
    bias: Tensor,
    lse: Tensor,
    window: int,
    shift: int,
    scale: float,
) -> list[Tensor]:
    heads, slots, entries = bias.shape[0], slot_count(window), (2 * window - 1) ** 2
    d_table = bias.new_empty(entries, heads)
    d_maps = [t.new_empty(t.shape) for t in (qkv, query) if t is not None]
    if is_fake(qkv):
        return [d_table, *d_maps]
    qkv, query = dense(qkv), dense(query)
    problem = _Problem(qkv, query, heads, window, shift, scale)
    tensors = qkv if query is None else query, qkv, *map(dense, (bias, out, lse, d_out)), d_maps[-1], d_maps[0]

    def attempt(setting: Setting) -> Tensor:
        partial = bias.new_zeros(problem.grid(setting)[2], heads, slots, slots)
        problem.launch(jit.attend_backward, setting, *tensors, partial, WHOLE=setting.whole, STAGES=setting.stages)
        return partial

    d_bias = problem.run(backward_settings, attempt).sum(0)
    launch(jit.fold_bias, (ceil_div(entries, 16), heads), d_bias, d_table, heads, window, slots, power_of_two(slots))
    return [d_table, *d_maps]


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, query: Tensor | None, table: Tensor, window: int, shift: int, scale: float
    ) -> Tensor:
        out, bias, lse = _attention(qkv, query, table, window, shift, scale)
        ctx.save_for_backward(qkv, query, out, bias, lse)
        ctx.settings, ctx.table_dtype = (window, shift, scale), table.dtype
        return out

    @staticmethod
    @first_order
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        d_table, d_qkv, *d_query = _attention_backward(d_out, *ctx.saved_tensors, *ctx.settings)
        return d_qkv, d_query[0] if d_query else None, d_table.to(ctx.table_dtype), None, None, None


def fused(qkv: Tensor, query: Tensor | None, table: Tensor, window: int, shift: int, scale: float) -> Tensor:
    return _Attention.apply(qkv, query, table, window, shift, float(scale))


def trial(draw: Callable, window: int, depth: int) -> tuple:
    """A map with padding and all kinds of seam."""
    heads, size = 2, (2, window + 2, 2 * window - 1)
    query = draw(1, *size, heads * depth)
    qkv = draw(0, *size, (3 if query is None else 2) * heads * depth)
    return qkv, query, draw(2, (2 * window - 1) ** 2, heads), window, window // 2, depth**-0.5
