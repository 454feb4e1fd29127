"""A map in main memory, cut into pieces that stay in the cache.

Whatever works on one piece at a time allocates nothing of the map's size, and so takes no page faults.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from mswin_ext.ops.memory import empty_map
from mswin_ext.ops.modes import wide_dtype
from mswin_ext.ops.windows import position_bias, seam_mask, window_tokens

# The most numbers in a piece of a map, for each thread.
PIECE_ELEMENTS = 2**19


@dataclass(frozen=True)
class Windows:
    """Some windows of a batch of maps. Their real tokens, window by window, are the piece's rows."""

    count: int
    size: int
    # Each row's index in the flattened maps.
    tokens: Tensor
    # Each row's index among the count × size places, or None if there is no padding.
    places: Tensor | None
    # (count, size), or None if no seam crosses these windows.
    regions: Tensor | None
    # (heads, size, size), in the dtype of the scores.
    bias: Tensor

    def read(self, x: Tensor) -> Tensor:
        return x.view(-1, x.shape[-1]).index_select(0, self.tokens)

    def write(self, x: Tensor, rows: Tensor) -> None:
        x.view(-1, x.shape[-1]).index_copy_(0, self.tokens, rows.to(x.dtype))

    def add(self, x: Tensor, rows: Tensor) -> None:
        x.view(-1, x.shape[-1]).index_add_(0, self.tokens, rows.to(x.dtype))

    def by_head(self, rows: Tensor, parts: int) -> Tensor:
        """Rows as (parts, count, heads, size, depth), with zeros for padding."""
        rows = rows.to(self.bias.dtype)
        if self.places is not None:
            rows = rows.new_zeros(self.count * self.size, rows.shape[1]).index_copy_(0, self.places, rows)
        return rows.reshape(self.count, self.size, parts, len(self.bias), -1).permute(2, 0, 3, 1, 4)

    def as_rows(self, parts: Tensor) -> Tensor:
        """The inverse of `by_head`."""
        rows = parts.permute(1, 3, 0, 2, 4).reshape(self.count * self.size, -1)
        return rows if self.places is None else rows.index_select(0, self.places)

    def score_term(self) -> Tensor:
        """What is added to the scores: the position bias, and the penalty across seams."""
        if self.regions is None:
            return self.bias[None]
        return self.bias + seam_mask(self.regions).to(self.bias)[:, None]


def _piece_count(items: int, width: int) -> int:
    return min(items, -(-items * width // (PIECE_ELEMENTS * torch.get_num_threads())))


@lru_cache(maxsize=64)
def _cut(batch: int, height: int, width: int, window: int, shift: int, count: int) -> list[Windows]:
    index, region = (t.flatten(0, 1) for t in window_tokens(height, width, window, shift, torch.device("cpu")))
    first = torch.arange(batch, device="cpu")[:, None, None] * (height * width)
    tokens, regions = torch.where(index < 0, -1, index + first).flatten(0, 1), region.byte().repeat(batch, 1)
    # Windows with padding or a seam cost more, and so does any piece that holds one. They go together.
    order = ((tokens < 0).any(1) | regions.any(1).bool()).byte().argsort(stable=True)
    pieces = []
    for chosen in order.tensor_split(count):
        slots, seams = tokens[chosen].flatten(), regions[chosen]
        places = (slots >= 0).nonzero()[:, 0]
        extras = (places if len(places) < len(slots) else None), (seams if seams.any() else None)
        pieces.append(Windows(len(chosen), window**2, slots[places], *extras, bias=torch.empty(0)))
    return pieces


def window_pieces(x: Tensor, table: Tensor, window: int, shift: int, per_token: int) -> list[Windows]:
    """Cuts the windows of maps like `x` evenly, for work that holds `per_token` numbers for each token."""
    batch, height, width = x.shape[:3]
    count = _piece_count(batch * -(-height // window) * -(-width // window), window**2 * per_token)
    bias = position_bias(table.to(wide_dtype(x)), window)
    return [replace(piece, bias=bias) for piece in _cut(batch, height, width, window, shift, count)]


def map_windows(function: Callable[[Windows], Tensor], pieces: Iterable[Windows], like: Tensor) -> Tensor:
    """The maps, as high and wide as `like`, whose rows `function` gives for each piece."""
    out = None
    for piece in pieces:
        rows = function(piece)
        out = empty_map((*like.shape[:-1], rows.shape[1]), rows.dtype) if out is None else out
        piece.write(out, rows)
    assert out is not None
    return out


def map_tokens(function: Callable[[Tensor], Tensor], x: Tensor, out: Tensor) -> Tensor:
    """Fills `out`, which may be `x`, with a function that treats each token by itself."""
    rows, into = x.view(-1, x.shape[-1]), out.view(-1, out.shape[-1])
    count = _piece_count(*rows.shape)
    for source, target in zip(rows.tensor_split(count), into.tensor_split(count), strict=True):
        target.copy_(function(source))
    return out
