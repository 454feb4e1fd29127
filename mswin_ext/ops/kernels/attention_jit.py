"""The device code of window attention.

A program serves one head and walks over many windows. It finds each token's address from the window's number, so no
padded, rolled or partitioned copy exists. A window's tokens fill SLOTS places, which are cut into parts of at most a
tile: 144 is 128 + 16. Tuples hold one tensor for each part. Scores are in base 2.

Loops over windows turn off the hoisting of invariants: hoisted addresses spill more registers than they save work.
"""

# Triton reads annotations as its own types, so device functions go without.
# ruff: noqa: ANN001, ANN201, ANN202
# mypy: allow-untyped-defs, disable-error-code="assignment, misc"

import triton
import triton.language as tl

from mswin_ext.ops.windows import SEAM_PENALTY

LOG2E = tl.constexpr(1.4426950408889634)
SEAM = tl.constexpr(SEAM_PENALTY * LOG2E.value)
# A score that gets no weight. Unlike minus infinity, it makes no NaN in a row that has no other.
NEVER = tl.constexpr(-1e30)
# The interpreter would multiply the bit patterns of bf16 numbers as integers.
INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
# Run-time arguments for which Triton would otherwise compile again when they are 1 or a multiple of 16.
SIZES = ["height", "width", "shift", "windows", "heads", "q_parts", "kv_parts"]


@triton.jit(do_not_specialize=["heads"])
def spread_bias(table, bias, heads, WINDOW: tl.constexpr, SLOTS: tl.constexpr, BLOCK: tl.constexpr):
    """The table as (heads, SLOTS, SLOTS) scores, in which spare slots get no weight as keys."""
    head, pair = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    q, k = pair // SLOTS, pair % SLOTS
    entry = (q // WINDOW - k // WINDOW + WINDOW - 1) * (2 * WINDOW - 1) + q % WINDOW - k % WINDOW + WINDOW - 1
    value = tl.load(table + entry * heads + head, (q < WINDOW * WINDOW) & (k < WINDOW * WINDOW), 0.0)
    value = tl.where(k < WINDOW * WINDOW, value.to(tl.float32) * LOG2E, NEVER)
    tl.store(bias + head * SLOTS * SLOTS + pair, value, q < SLOTS)


@triton.jit(do_not_specialize=["heads"])
def fold_bias(d_bias, d_table, heads, WINDOW: tl.constexpr, SLOTS: tl.constexpr, BLOCK: tl.constexpr):
    """Sums, for each entry of the table, the gradients of the pairs of tokens that share it."""
    head, entry, q = tl.program_id(1), tl.program_id(0) * 16 + tl.arange(0, 16), tl.arange(0, BLOCK)[None, :]
    y = q // WINDOW - entry[:, None] // (2 * WINDOW - 1) + WINDOW - 1
    x = q % WINDOW - entry[:, None] % (2 * WINDOW - 1) + WINDOW - 1
    inside = (q < WINDOW * WINDOW) & (y >= 0) & (y < WINDOW) & (x >= 0) & (x < WINDOW)
    total = tl.sum(tl.load(d_bias + (head * SLOTS + q) * SLOTS + y * WINDOW + x, inside, 0.0), 1)
    tl.store(d_table + entry * heads + head, total, entry < (2 * WINDOW - 1) * (2 * WINDOW - 1))


@triton.jit
def _part(INDEX: tl.constexpr, TILE: tl.constexpr, SLOTS: tl.constexpr):
    """The slots of one part."""
    SIZE: tl.constexpr = TILE if (INDEX + 1) * TILE <= SLOTS else SLOTS - INDEX * TILE
    return INDEX * TILE + tl.arange(0, SIZE)


@triton.jit
def _locate(n, height, width, shift, WINDOW: tl.constexpr):
    """Where window `n` lies, and whether a seam crosses it."""
    rows, columns = tl.cdiv(height, WINDOW), tl.cdiv(width, WINDOW)
    top, left = n // columns % rows * WINDOW + shift, n % columns * WINDOW + shift
    first = n // (rows * columns) * height * width
    seam = (top > (rows - 1) * WINDOW) | (left > (columns - 1) * WINDOW)
    return (first, top, left, height, width, rows * WINDOW, columns * WINDOW), seam


@triton.jit
def _tokens(place, slot, WINDOW: tl.constexpr):
    """For each slot: its token's number in the batch, whether that is a real token, and its region."""
    first, top, left, height, width, bottom, right = place
    y, x = top + slot // WINDOW, left + slot % WINDOW
    region = tl.where(y >= bottom, 2, 0) + tl.where(x >= right, 1, 0)
    y, x = tl.where(y >= bottom, y - bottom, y), tl.where(x >= right, x - right, x)
    return first + (y * width + x), (y < height) & (x < width) & (slot < WINDOW * WINDOW), region


@triton.jit
def _cells(base, per_token, tokens, DEPTH: tl.constexpr, BLOCK: tl.constexpr):
    """The addresses and mask of one head's channels, in a map with `per_token` heads' worth of them for each token."""
    channel = tl.arange(0, BLOCK)[None, :]
    mask = tokens[1][:, None]
    if DEPTH < BLOCK:
        mask = mask & (channel < DEPTH)
    return base + tokens[0].to(tl.int64)[:, None] * (per_token * DEPTH).to(tl.int64) + channel, mask


@triton.jit
def _read(base, per_token, tokens, DEPTH: tl.constexpr, BLOCK: tl.constexpr):
    cells, mask = _cells(base, per_token, tokens, DEPTH, BLOCK)
    return tl.load(cells, mask, 0.0)


@triton.jit
def _write(base, per_token, tokens, value, DEPTH: tl.constexpr):
    cells, mask = _cells(base, per_token, tokens, DEPTH, value.shape[1])
    tl.store(cells, value.to(base.dtype.element_ty), mask)


@triton.jit
def _pairs(base, q_slot, k_slot, SLOTS: tl.constexpr):
    """The addresses and mask of a tile of a (SLOTS, SLOTS) matrix."""
    return base + q_slot[:, None] * SLOTS + k_slot[None, :], (q_slot[:, None] < SLOTS) & (k_slot[None, :] < SLOTS)


@triton.jit
def _bias(base, q_slot, k_slot, SLOTS: tl.constexpr):
    cells, mask = _pairs(base, q_slot, k_slot, SLOTS)
    return tl.load(cells, mask, NEVER)


@triton.jit
def _dot(a, b, total):
    a = a.to(b.dtype)
    if INTERPRETED:
        a, b = a.to(tl.float32), b.to(tl.float32)
    return tl.dot(a, b, total, input_precision="ieee")


@triton.jit
def _scores(q, k, bias, queries, keys, seam, scale):
    scores = _dot(q, tl.trans(k), None) * (scale * LOG2E) + bias
    if seam:
        scores = tl.where(queries[2][:, None] == keys[2][None, :], scores, scores + SEAM)
    return scores


@triton.jit(do_not_specialize=SIZES)
def attend(
    Q, KV, bias, out, lse, scale, height, width, shift, windows, heads, q_parts, kv_parts,
    WINDOW: tl.constexpr, SLOTS: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr,
    Q_TILE: tl.constexpr, K_TILE: tl.constexpr,
):  # fmt: skip
    """The output and each query's log-sum-exp. The grid is (query tiles, heads, walkers)."""
    K_PARTS: tl.constexpr = (SLOTS + K_TILE - 1) // K_TILE
    head, q_slot = tl.program_id(1), tl.program_id(0) * Q_TILE + tl.arange(0, Q_TILE)
    K = KV + ((kv_parts - 2) * heads + head) * DEPTH
    biases = ()
    for j in tl.static_range(K_PARTS):
        biases += (_bias(bias + head * SLOTS * SLOTS, q_slot, _part(j, K_TILE, SLOTS), SLOTS),)
    for n in tl.range(tl.program_id(2), windows, tl.num_programs(2), disable_licm=True):
        place, seam = _locate(n, height, width, shift, WINDOW)
        queries = _tokens(place, q_slot, WINDOW)
        q = _read(Q + head * DEPTH, q_parts * heads, queries, DEPTH, BLOCK)
        scores = ()
        peak = tl.full((Q_TILE,), float("-inf"), tl.float32)
        for j in tl.static_range(K_PARTS):
            keys = _tokens(place, _part(j, K_TILE, SLOTS), WINDOW)
            k = _read(K, kv_parts * heads, keys, DEPTH, BLOCK)
            scores += (_scores(q, k, biases[j], queries, keys, seam, scale),)
            peak = tl.maximum(peak, tl.max(scores[j], 1))
        total, mixed = tl.zeros((Q_TILE,), tl.float32), tl.zeros((Q_TILE, BLOCK), tl.float32)
        for j in tl.static_range(K_PARTS):
            keys = _tokens(place, _part(j, K_TILE, SLOTS), WINDOW)
            weights = tl.exp2(scores[j] - peak[:, None])
            total += tl.sum(weights, 1)
            mixed = _dot(weights, _read(K + heads * DEPTH, kv_parts * heads, keys, DEPTH, BLOCK), mixed)
        _write(out + head * DEPTH, heads, queries, mixed * (1.0 / total)[:, None], DEPTH)
        tl.store(lse + (tl.cast(n, tl.int64) * heads + head) * SLOTS + q_slot, peak + tl.log2(total), q_slot < SLOTS)


@triton.jit
def _query_side(
    sources, n, place, slot, WINDOW: tl.constexpr, SLOTS: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Of some queries: the tokens, the queries, the output's gradient and the log-sum-exp."""
    Q, q_parts, d_out, lse, heads = sources
    queries = _tokens(place, slot, WINDOW)
    q, grad = _read(Q, q_parts * heads, queries, DEPTH, BLOCK), _read(d_out, heads, queries, DEPTH, BLOCK)
    return queries, q, grad, tl.load(lse + tl.cast(n, tl.int64) * heads * SLOTS + slot, slot < SLOTS, 0.0)


@triton.jit
def _key_side(K, heads, kv_parts, place, slot, WINDOW: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr):
    """Of some keys: the tokens, the keys and the values."""
    keys = _tokens(place, slot, WINDOW)
    k = _read(K, kv_parts * heads, keys, DEPTH, BLOCK)
    return keys, k, _read(K + heads * DEPTH, kv_parts * heads, keys, DEPTH, BLOCK)


@triton.jit
def _mean_gradient(out, heads, query_side, DEPTH: tl.constexpr, BLOCK: tl.constexpr):
    """Each query's mean, under its weights, of the weights' gradients. It equals output times output gradient."""
    return tl.sum(query_side[2].to(tl.float32) * _read(out, heads, query_side[0], DEPTH, BLOCK).to(tl.float32), 1)


@triton.jit
def _weights(query_side, key_side, bias, seam, scale):
    """The attention weights of one tile, and their gradient."""
    queries, q, grad, log_total = query_side
    keys, k, v = key_side
    return tl.exp2(_scores(q, k, bias, queries, keys, seam, scale) - log_total[:, None]), _dot(grad, tl.trans(v), None)


@triton.jit
def _add_key_gradients(query_side, weights, d_scores, d_k, d_v):
    """Adds one tile's share to the gradients of its keys and values, which are held transposed."""
    q, grad = query_side[1], query_side[2]
    return _dot(tl.trans(q), d_scores.to(q.dtype), d_k), _dot(tl.trans(grad), weights.to(q.dtype), d_v)


@triton.jit
def _write_key_gradients(dK, heads, kv_parts, keys, d_k, d_v, scale, DEPTH: tl.constexpr):
    _write(dK, kv_parts * heads, keys, tl.trans(d_k * scale), DEPTH)
    _write(dK + heads * DEPTH, kv_parts * heads, keys, tl.trans(d_v), DEPTH)


@triton.jit(do_not_specialize=SIZES)
def attend_backward(
    Q, KV, bias, out, lse, d_out, dQ, dKV, d_bias, scale, height, width, shift, windows, heads, q_parts, kv_parts,
    WINDOW: tl.constexpr, SLOTS: tl.constexpr, DEPTH: tl.constexpr, BLOCK: tl.constexpr,
    Q_TILE: tl.constexpr, K_TILE: tl.constexpr, WHOLE: tl.constexpr, STAGES: tl.constexpr,
):  # fmt: skip
    """All gradients. Each walker sums the bias gradient of its windows in a matrix of its own: no atomics.

    There are three cases. A window of one tile keeps its bias and that matrix in registers. A larger window, if WHOLE,
    holds all its queries while the keys stream past, so every score is computed once; the matrix, which must start as
    zeros, stays in the L2 cache. Otherwise a program holds one tile of queries, and then one of keys, which computes
    the scores twice and needs little memory.
    """
    head = tl.program_id(1)
    own, key_offset = head * DEPTH, ((kv_parts - 2) * heads + head) * DEPTH
    sources = (Q + own, q_parts, d_out + own, lse + head * SLOTS, heads)
    K, dK = KV + key_offset, dKV + key_offset
    bias += head * SLOTS * SLOTS
    d_bias += (tl.program_id(2) * heads + head) * SLOTS * SLOTS

    if WHOLE and K_TILE == SLOTS:
        slot = tl.arange(0, SLOTS)
        held, d_held = _bias(bias, slot, slot, SLOTS), tl.zeros((SLOTS, SLOTS), tl.float32)
        for n in tl.range(tl.program_id(2), windows, tl.num_programs(2), disable_licm=True):
            place, seam = _locate(n, height, width, shift, WINDOW)
            asking = _query_side(sources, n, place, slot, WINDOW, SLOTS, DEPTH, BLOCK)
            asked = _key_side(K, heads, kv_parts, place, slot, WINDOW, DEPTH, BLOCK)
            weights, d_weights = _weights(asking, asked, held, seam, scale)
            d_scores = weights * (d_weights - tl.sum(weights * d_weights, 1)[:, None])
            d_held += d_scores
            _write(dQ + own, q_parts * heads, asking[0], _dot(d_scores, asked[1], None) * scale, DEPTH)
            d_k = _dot(tl.trans(d_scores.to(asking[1].dtype)), asking[1], None)
            _write(dK, kv_parts * heads, asked[0], d_k * scale, DEPTH)
            d_v = _dot(tl.trans(weights.to(asking[2].dtype)), asking[2], None)
            _write(dK + heads * DEPTH, kv_parts * heads, asked[0], d_v, DEPTH)
        tl.store(_pairs(d_bias, slot, slot, SLOTS)[0], d_held)
    else:
        Q_PARTS: tl.constexpr = (SLOTS + Q_TILE - 1) // Q_TILE if WHOLE else 1
        q_slots = ()
        for i in tl.static_range(Q_PARTS):
            q_slots += (_part(i, Q_TILE, SLOTS) + (0 if WHOLE else tl.program_id(0) * Q_TILE),)
        for n in tl.range(tl.program_id(2), windows, tl.num_programs(2), disable_licm=True):
            place, seam = _locate(n, height, width, shift, WINDOW)
            sides, means, d_qs = (), (), ()
            for i in tl.static_range(Q_PARTS):
                sides += (_query_side(sources, n, place, q_slots[i], WINDOW, SLOTS, DEPTH, BLOCK),)
                means += (_mean_gradient(out + own, heads, sides[i], DEPTH, BLOCK),)
                d_qs += (tl.zeros(sides[i][1].shape, tl.float32),)
            for first in tl.range(0, WINDOW * WINDOW, K_TILE, num_stages=STAGES):
                slot = first + tl.arange(0, K_TILE)
                asked = _key_side(K, heads, kv_parts, place, slot, WINDOW, DEPTH, BLOCK)
                d_k, d_v = tl.zeros((BLOCK, K_TILE), tl.float32), tl.zeros((BLOCK, K_TILE), tl.float32)
                new_d_qs = ()
                for i in tl.static_range(Q_PARTS):
                    weights, d_weights = _weights(sides[i], asked, _bias(bias, q_slots[i], slot, SLOTS), seam, scale)
                    d_scores = weights * (d_weights - means[i][:, None])
                    cells, mask = _pairs(d_bias, q_slots[i], slot, SLOTS)
                    tl.store(cells, tl.load(cells, mask, 0.0) + d_scores, mask)
                    new_d_qs += (_dot(d_scores, asked[1], d_qs[i]),)
                    if WHOLE:
                        d_k, d_v = _add_key_gradients(sides[i], weights, d_scores, d_k, d_v)
                d_qs = new_d_qs
                if WHOLE:
                    _write_key_gradients(dK, heads, kv_parts, asked[0], d_k, d_v, scale, DEPTH)
            for i in tl.static_range(Q_PARTS):
                _write(dQ + own, q_parts * heads, sides[i][0], d_qs[i] * scale, DEPTH)
            # Another thread may be the one to read, for the next window, what this one stored in d_bias.
            tl.debug_barrier()

    if not WHOLE:
        for n in tl.range(tl.program_id(2), windows, tl.num_programs(2), disable_licm=True):
            place, seam = _locate(n, height, width, shift, WINDOW)
            asked = _key_side(K, heads, kv_parts, place, q_slots[0], WINDOW, DEPTH, BLOCK)
            d_k, d_v = tl.zeros((BLOCK, Q_TILE), tl.float32), tl.zeros((BLOCK, Q_TILE), tl.float32)
            for first in range(0, WINDOW * WINDOW, K_TILE):
                slot = first + tl.arange(0, K_TILE)
                asking = _query_side(sources, n, place, slot, WINDOW, SLOTS, DEPTH, BLOCK)
                weights, d_weights = _weights(asking, asked, _bias(bias, slot, q_slots[0], SLOTS), seam, scale)
                d_scores = weights * (d_weights - _mean_gradient(out + own, heads, asking, DEPTH, BLOCK)[:, None])
                d_k, d_v = _add_key_gradients(asking, weights, d_scores, d_k, d_v)
            _write_key_gradients(dK, heads, kv_parts, asked[0], d_k, d_v, scale, DEPTH)
