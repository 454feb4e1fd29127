"""The Swin block, which the backbones, the neck and the heads all use."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from mswin_ext.layers.attention import WindowAttention
from mswin_ext.layers.basic import MLP, LayerNorm, recomputed
from mswin_ext.layers.routes import Route, route_for
from mswin_ext.ops.pieces import Windows, map_windows
from mswin_ext.ops.replay import replayed


class SwinBlock(nn.Module):
    """`x += attention(norm(x))`, then `x += mlp(norm(x))`. Further keywords go to `WindowAttention`."""

    def __init__(
        self,
        width: int,
        heads: int,
        window: int,
        shift: int = 0,
        *,
        mlp_ratio: float = 1,
        act: Callable[[], nn.Module] = nn.GELU,
        eps: float = 1e-5,
        drop: float = 0.0,
        drop_path: float = 0.0,
        with_cp: bool = False,
        backend: str = "auto",
        **attention: Any,
    ) -> None:
        super().__init__()
        self.drop_path, self.with_cp = drop_path, with_cp
        self.norm1 = LayerNorm(width, eps, backend)
        self.attn = WindowAttention(width, heads, window, shift, drop=drop, backend=backend, **attention)
        self.norm2 = LayerNorm(width, eps, backend)
        self.ffn = MLP(width, int(mlp_ratio * width), act, drop, backend)

    def is_intact(self) -> bool:
        return type(self.attn) is WindowAttention and type(self.ffn) is MLP and type(self.norm1) is LayerNorm

    @property
    def drop_rate(self) -> float:
        return self.drop_path if self.training else 0.0

    def forward(self, x: Tensor) -> Tensor:
        route = route_for(self, x)
        if route is Route.PIECES:
            x = x.contiguous()
            return map_windows(lambda piece: _run([self], piece.read(x), piece=piece), self.attn.pieces(x), x)
        work, inputs = partial(_run, [self], fused=route is Route.FUSED), (x, *_draw_drop_path([self], x))
        if route is Route.FUSED and not (self.with_cp and torch.is_grad_enabled()):
            return replayed(self, work, *inputs)
        return recomputed(self.with_cp, work, *inputs)


class SwinBlocks(nn.Sequential):
    """Blocks in a row."""

    def is_intact(self) -> bool:
        return all(type(block) is SwinBlock for block in self)

    def forward(self, x: Tensor) -> Tensor:
        blocks: Any = list(self)
        if route_for(self, x) is Route.FUSED and not (torch.is_grad_enabled() and any(b.with_cp for b in blocks)):
            rates = tuple(block.drop_rate > 0 for block in blocks)
            return replayed(self, partial(_run, blocks, fused=True), x, *_draw_drop_path(blocks, x), variant=rates)
        return super().forward(x)


@lru_cache(maxsize=256)
def _on_device(rates: tuple[float, ...], device: torch.device) -> Tensor:
    """Kept there, since copying them would stall every step."""
    return torch.tensor(rates, dtype=torch.float32, device=device)[:, None, None]


def _draw_drop_path(blocks: Sequence[SwinBlock], x: Tensor) -> list[Tensor]:
    """Drop path's factors as one (blocks that have it, 2 branches, samples) tensor, or nothing if none has."""
    rates = tuple([block.drop_rate for block in blocks if block.drop_rate])
    if not rates:
        return []
    rate = rates[0] if len(rates) == 1 else _on_device(rates, x.device)
    return [(torch.rand(len(rates), 2, x.shape[0], device=x.device) >= rate) / (1 - rate)]


def _run(
    blocks: Sequence[SwinBlock],
    x: Tensor,
    factors: Tensor | None = None,
    *,
    fused: bool = False,
    piece: Windows | None = None,
) -> Tensor:
    """Each branch is added by the norm that follows it. If `fused`, so is its last bias."""
    remaining = [] if factors is None else list(factors.unbind())
    normed = blocks[0].norm1(x)
    for i, block in enumerate(blocks):
        first, second = remaining.pop(0).unbind() if remaining and block.drop_rate else (None, None)
        if fused:
            branch, bias = block.attn.before_bias(normed)
        else:
            branch, bias = block.attn(normed) if piece is None else block.attn(normed, piece), None
        x, normed = block.norm2.after_adding(x, branch, first, bias)
        if i + 1 < len(blocks):
            branch, bias = block.ffn.before_bias(normed)
            x, normed = blocks[i + 1].norm1.after_adding(x, branch, second, bias)
    branch = blocks[-1].ffn(normed)
    return x + branch if second is None else torch.addcmul(x, branch, second.to(x.dtype).view(-1, 1, 1, 1))
