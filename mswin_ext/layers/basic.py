"""Linear map, norm and MLP on our operations. Parameter names are mmseg's, so its checkpoints fit."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mswin_ext import ops
from mswin_ext.layers.routes import Route, route_for


class Linear(nn.Linear):
    """A linear map that starts from Swin's initial weights."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return ops.linear(x, self.weight, self.bias)


class LayerNorm(nn.LayerNorm):
    """A norm over channels whose result is already in the autocast type."""

    def __init__(self, width: int, eps: float = 1e-5, backend: str = "auto") -> None:
        super().__init__(width, eps)
        self.backend = backend

    def forward(self, x: Tensor) -> Tensor:
        return ops.layer_norm(x, self.weight, self.bias, self.eps, backend=self.backend)

    def after_adding(
        self, x: Tensor, branch: Tensor, keep: Tensor | None = None, bias: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return `x + keep * (branch + bias)` and its norm, from one pass. `keep` has a factor for each sample."""
        return ops.add_layer_norm(x, branch, keep, self.weight, self.bias, self.eps, self.backend, bias)


class MLP(nn.Module):
    """Two linear maps round an activation."""

    backend = "auto"

    def __init__(
        self, width: int, hidden: int, act: Callable[[], nn.Module] = nn.GELU, drop: float = 0.0, backend: str = "auto"
    ) -> None:
        super().__init__()
        self.backend = backend
        self.layers: Any = nn.Sequential(
            nn.Sequential(Linear(width, hidden), act(), nn.Dropout(drop)), Linear(hidden, width), nn.Dropout(drop)
        )

    def is_intact(self) -> bool:
        """Whether the layers are those that `_hidden` and `before_bias` compute."""
        if [type(each) for each in self.layers] != [nn.Sequential, Linear, nn.Dropout]:
            return False
        hidden, last, _ = self.layers
        if [type(each) for each in hidden] != [Linear, nn.GELU, nn.Dropout]:
            return False
        return hidden[1].approximate == "none" and hidden[0].bias is not None and last.bias is not None

    def _hidden(self, x: Tensor) -> Tensor:
        first = self.layers[0][0]
        return ops.bias_gelu(ops.linear(x, first.weight), first.bias, self.backend)

    def before_bias(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """On the fused route: the result without its last bias, and that bias."""
        return ops.linear(self._hidden(x), self.layers[1].weight), self.layers[1].bias

    def forward(self, x: Tensor) -> Tensor:
        return self.layers[1](self._hidden(x)) if route_for(self, x) is Route.FUSED else self.layers(x)


def recomputed(enabled: bool, function: Callable[..., Tensor], *inputs: object) -> Tensor:
    """Call `function`. If enabled, keep none of its activations and call it again in the backward pass."""
    if enabled and torch.is_grad_enabled():
        return checkpoint(function, *inputs, use_reentrant=False)
    return function(*inputs)
