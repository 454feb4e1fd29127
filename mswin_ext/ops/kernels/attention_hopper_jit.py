"""Window attention's backward pass for windows of 144 slots, shaped for Hopper's tensor cores.

Those take products of 64 rows. A part of 16 rows would be computed again by every warp, so here each product has 64
keys or 64 channels as its rows, and the queries, whose parts may be narrow, as its columns.

The bias and its gradient lie in `register_order`, so that they move between memory and registers with no shuffle.
"""

# Triton reads annotations as its own types, so device functions go without.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: allow-untyped-defs, disable-error-code="assignment, misc"

import triton
import triton.language as tl

from mswin_ext.ops.kernels.attention_jit import (
    NEVER,
    SIZES,
    _dot,
    _key_side,
    _locate,
    _part,
    _read,
    _scores,
    _tokens,
    _write,
)

ROWS = tl.constexpr(64)


@triton.jit
def _ordered_cells(first_key, first_query, QUERIES: tl.constexpr, SLOTS: tl.constexpr):
    """The cells and mask of a tile of 64 keys, in `register_order`."""
    cell = tl.arange(0, ROWS * QUERIES)
    strip = first_key // 16 + cell % 512 // 128
    mask = cell % 512 < (SLOTS // 16 - first_key // 16) * 128
    cell = (strip * (SLOTS // 8) + first_query // 8 + cell // 512) * 128 + cell % 128
    return tl.max_contiguous(tl.multiple_of(cell, 128), 128), mask


@triton.jit
def _as_tile(x):
    QUERIES: tl.constexpr = x.shape[0] // ROWS
    return tl.reshape(tl.permute(tl.reshape(x, (QUERIES // 8, 4, 8, 4, 2, 2)), (1, 4, 2, 0, 3, 5)), (ROWS, QUERIES))


@triton.jit
def _as_cells(x):
    QUERIES: tl.constexpr = x.shape[1]
    return tl.reshape(tl.permute(tl.reshape(x, (4, 2, 8, QUERIES // 8, 4, 2)), (3, 0, 2, 4, 1, 5)), (ROWS * QUERIES,))


@triton.jit(do_not_specialize=SIZES)
def attend_backward(
    Q, KV, bias, out, lse, d_out, dQ, dKV, d_bias, means,
    scale, height, width, shift, windows, heads, q_parts, kv_parts,
    WINDOW: tl.constexpr, SLOTS: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr,
    Q_TILE: tl.constexpr, K_TILE: tl.constexpr, ATOMIC: tl.constexpr,
):  # fmt: skip
    """All gradients. A program holds a window's queries while the keys stream past.

    It owns a matrix of `d_bias`, which must start as zeros, and a row of `means`, which spares registers.
    """
    Q_PARTS: tl.constexpr = (SLOTS + Q_TILE - 1) // Q_TILE
    head, program = tl.program_id(1), tl.program_id(2) * heads + tl.program_id(1)
    own, key_offset = head * DEPTH, ((kv_parts - 2) * heads + head) * DEPTH
    K, dK = KV + key_offset, dKV + key_offset
    bias += head * SLOTS * SLOTS
    d_bias += program * SLOTS * SLOTS
    means += program * SLOTS
    for n in tl.range(tl.program_id(2), windows, tl.num_programs(2), disable_licm=True):
        place, seam = _locate(n, height, width, shift, WINDOW)
        log_totals = lse + (tl.cast(n, tl.int64) * heads + head) * SLOTS
        queries, qs, grads, outs, d_qs = (), (), (), (), ()
        for i in tl.static_range(Q_PARTS):
            queries += (_tokens(place, _part(i, Q_TILE, SLOTS), WINDOW),)
            qs += (_read(Q + own, q_parts * heads, queries[i], DEPTH, BLOCK),)
            grads += (_read(d_out + own, heads, queries[i], DEPTH, BLOCK),)
            outs += (_read(out + own, heads, queries[i], DEPTH, BLOCK),)
            d_qs += (tl.zeros((ROWS, qs[i].shape[0]), tl.float32),)
        for i in tl.static_range(Q_PARTS):
            tl.store(means + _part(i, Q_TILE, SLOTS), tl.sum(grads[i].to(tl.float32) * outs[i].to(tl.float32), 1))
        tl.debug_barrier()
        for first in tl.range(0, WINDOW * WINDOW, ROWS, disable_licm=True):
            keys, k, v = _key_side(K, heads, kv_parts, place, first + tl.arange(0, ROWS), WINDOW, DEPTH, BLOCK)
            padded_k = k if BLOCK == ROWS else _read(K, kv_parts * heads, keys, DEPTH, ROWS)
            d_k, d_v = tl.zeros((ROWS, BLOCK), tl.float32), tl.zeros((ROWS, BLOCK), tl.float32)
            new_d_qs = ()
            for i in tl.static_range(Q_PARTS):
                slot = _part(i, Q_TILE, SLOTS)
                cells, mask = _ordered_cells(first, i * Q_TILE, slot.shape[0], SLOTS)
                offsets = _as_tile(tl.load(bias + cells, mask, NEVER)) - tl.load(log_totals + slot)[None, :]
                mean = tl.load(means + slot)[None, :]
                d_weights = _dot(v, tl.trans(grads[i]), None)
                weights = tl.exp2(_scores(k, qs[i], offsets, keys, _tokens(place, slot, WINDOW), seam, scale))
                d_scores = weights * (d_weights - mean)
                d_k, d_v = _dot(d_scores, qs[i], d_k), _dot(weights, grads[i], d_v)
                new_d_qs += (_dot(tl.trans(padded_k), d_scores.to(k.dtype), d_qs[i]),)
                if ATOMIC:
                    # Atomic so that nothing waits for the old value. One thread adds to a cell, so the order is fixed.
                    tl.atomic_add(d_bias + cells, _as_cells(d_scores), mask, sem="relaxed")
                else:
                    tl.store(d_bias + cells, tl.load(d_bias + cells, mask, 0.0) + _as_cells(d_scores), mask)
            d_qs = new_d_qs
            _write(dK, kv_parts * heads, keys, d_k * scale, DEPTH)
            _write(dK + heads * DEPTH, kv_parts * heads, keys, d_v, DEPTH)
        for i in tl.static_range(Q_PARTS):
            tokens = _tokens(place, _part(i, Q_TILE, SLOTS), WINDOW)
            _write(dQ + own, q_parts * heads, tokens, tl.trans(d_qs[i] * scale), DEPTH)
        tl.debug_barrier()
