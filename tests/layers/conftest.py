from functools import partial

import pytest
import torch

from mswin_ext.layers.attention import WindowAttention
from mswin_ext.layers.block import SwinBlock, SwinBlocks
from mswin_ext.layers.multi_window import CrossWindows, ParallelWindows, SequentialWindows

HEAD = dict(width=16, heads=2, windows=(2, 3), mlp_ratio=1)


def stage(**options):
    rates = 0.0, 0.3, 0.5
    return SwinBlocks(*(SwinBlock(16, 2, 3, i % 2, mlp_ratio=2, drop_path=p, **options) for i, p in enumerate(rates)))


LAYERS = dict(
    attention=lambda with_cp, backend: WindowAttention(16, 2, 4, 1, scale=0.3, backend=backend),
    block=partial(SwinBlock, 16, 2, 4, 2, drop_path=0.4, qkv_bias=False),
    stage=stage,
    parallel=partial(ParallelWindows, **HEAD),
    sequential=partial(SequentialWindows, **HEAD),
    cross=partial(CrossWindows, **HEAD),
)


@pytest.fixture
def make(monkeypatch):
    """Builds a layer of width 16 by name, with the same random weights each time, none of them zero."""
    monkeypatch.delenv("MSWIN_BACKEND", raising=False)
    monkeypatch.delenv("MSWIN_GRAPHS", raising=False)

    def build(name, backend="auto", with_cp=False, **options):
        torch.manual_seed(0)
        layer = LAYERS[name](with_cp=with_cp, backend=backend, **options)
        with torch.no_grad():
            for parameter in layer.parameters():
                parameter += 0.2 * torch.randn_like(parameter)
        return layer

    return build
