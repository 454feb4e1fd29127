"""MSwin's three ways to combine attention over several windows, each unshifted and shifted by half."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch.nn.functional as F
from torch import Tensor, cat, float16, is_grad_enabled, nn

from mswin_ext import ops
from mswin_ext.layers.attention import WindowAttention
from mswin_ext.layers.basic import MLP, LayerNorm, Linear, recomputed
from mswin_ext.layers.block import SwinBlock, SwinBlocks
from mswin_ext.layers.routes import Route, route_for
from mswin_ext.ops.memory import empty_map
from mswin_ext.ops.modes import without_autocast
from mswin_ext.ops.pieces import map_tokens
from mswin_ext.ops.projection import add_linear
from mswin_ext.ops.replay import replayed


def _shifted(windows: Sequence[int]) -> list[tuple[int, int]]:
    return [(window, shift) for window in windows for shift in (0, window // 2)]


class ParallelWindows(nn.Module):
    """`u = reduce(concat(x + attention_i(norm(x))))`, then `u + mlp(norm(u))`."""

    def __init__(
        self, width: int, heads: int, windows: Sequence[int], *, mlp_ratio: float, with_cp: bool, backend: str
    ) -> None:
        super().__init__()
        self.with_cp = with_cp
        self.norm1 = LayerNorm(width, backend=backend)
        self.attns: Any = nn.ModuleList(
            WindowAttention(width, heads, *pair, backend=backend) for pair in _shifted(windows)
        )
        self.reduce = Linear(len(self.attns) * width, width, bias=False)
        self.norm2 = LayerNorm(width, backend=backend)
        self.ffn = MLP(width, int(mlp_ratio * width), backend=backend)

    def _folded(self) -> tuple[Tensor, list[Tensor], Tensor]:
        """`reduce` taken apart, so that nothing is concatenated: matrices for x and each branch's values, and a bias.

        A branch's output projection and its share of `reduce` act as one matrix.
        """
        shares = self.reduce.weight.unflatten(1, (len(self.attns), -1))
        folded = [share @ each.w_msa.proj.weight for each, share in zip(self.attns, shares.unbind(1), strict=True)]
        biases = cat([each.out_bias() for each in self.attns])
        with without_autocast(shares):
            return shares.sum(1), folded, F.linear(biases[None], self.reduce.weight).flatten()

    @staticmethod
    def _branch(attention: WindowAttention, matrix: Tensor, normed: Tensor) -> Tensor:
        return ops.linear(attention.attend(normed).flatten(0, 2), matrix)

    def _on_whole_maps(self, x: Tensor, fused: bool) -> Tensor:
        own, folded, bias = self._folded()
        normed, attended = self.norm1(x), None
        for attention, matrix in zip(self.attns, folded, strict=True):
            if attended is None or (self.with_cp and is_grad_enabled()):
                branch = recomputed(self.with_cp, self._branch, attention, matrix, normed)
                attended = branch if attended is None else attended + branch
            else:
                attended = add_linear(attended, attention.attend(normed).flatten(0, 2), matrix)
        assert attended is not None
        early, late = (None, bias) if fused else (bias, None)
        x, normed = self.norm2.after_adding(ops.linear(x, own, early), attended.view_as(x), bias=late)
        return x + recomputed(self.with_cp, self.ffn, normed)

    def _in_pieces(self, x: Tensor) -> Tensor:
        own, folded, bias = self._folded()
        total = ops.linear(x, own, bias).contiguous()
        normed = map_tokens(self.norm1, x, empty_map(x.shape, total.dtype))
        for attention, matrix in zip(self.attns, folded, strict=True):
            for piece in attention.pieces(normed):
                piece.add(total, ops.linear(attention.attend(piece.read(normed), piece), matrix))
        return map_tokens(lambda rows: self.ffn(self.norm2(rows)).add_(rows), total, total)

    def forward(self, x: Tensor) -> Tensor:
        route = route_for(self, x)
        if route is Route.PIECES:
            return self._in_pieces(x.contiguous())
        if route is Route.FUSED and not (self.with_cp and is_grad_enabled()):
            return replayed(self, partial(self._on_whole_maps, fused=True), x)
        return self._on_whole_maps(x, route is Route.FUSED)


class SequentialWindows(nn.Module):
    """One block for each window and shift, in a row."""

    def __init__(self, width: int, heads: int, windows: Sequence[int], **block: Any) -> None:
        super().__init__()
        self.blocks = SwinBlocks(*(SwinBlock(width, heads, *pair, **block) for pair in _shifted(windows)))

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(x)


class CrossWindows(SequentialWindows):
    """Each block reads the input plus the outputs of all earlier blocks, and leaves its query unprojected."""

    def __init__(self, width: int, heads: int, windows: Sequence[int], **block: Any) -> None:
        super().__init__(width, heads, windows, project_query=False, **block)

    def forward(self, x: Tensor) -> Tensor:
        blocks: Any = self.blocks
        fused = route_for(self, x) is Route.FUSED
        if fused and not any(block.drop_rate or (block.with_cp and is_grad_enabled()) for block in blocks):
            return replayed(self, self._run, x)
        return self._run(x)

    def _run(self, x: Tensor) -> Tensor:
        if x.dtype == float16:
            # The sum doubles at each block, which can pass fp16's range. Under autocast the weights are in fp32.
            x = x.to(next(self.parameters()).dtype)
        *earlier, last = self.blocks
        for block in earlier:
            x = x + block(x)
        return last(x)
