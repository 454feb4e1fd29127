"""Every route against calling a layer's parts in turn, which the models' tests compare with mmseg."""

import random
from functools import partial

import pytest
import torch
from support import relative_error
from torch import nn
from torch.nn.utils import parametrize
from torch.testing import assert_close
from torch.utils import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from mswin_ext.layers import routes
from mswin_ext.layers.routes import Route, route_for
from mswin_ext.ops import backend, memory, pieces, projection

NAMES = "attention", "block", "stage", "parallel", "sequential", "cross"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def passes(layer, x):
    torch.manual_seed(1)
    x = x.clone().requires_grad_()
    out = layer(x)
    return [out, *torch.autograd.grad(out, [x, *layer.parameters()], torch.randn_like(out))]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("seed", range(4))
def test_prediction_in_pieces(name, seed, make, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", rng.choice([1, 500, 10**6]))
    for module in (memory, projection):
        monkeypatch.setattr(module, "LARGE_BYTES", rng.choice([1, 2**22]))
    layer = make(name).eval()
    x = torch.randn(rng.randint(1, 3), rng.randint(1, 13), rng.randint(1, 13), 16).transpose(1, 2)
    before, expected = x.clone(), layer(x)
    with rng.choice([torch.no_grad, torch.inference_mode])():
        assert route_for(layer, x) is Route.PIECES
        assert relative_error(layer(x), expected) < 1e-5
    assert torch.equal(x, before)


@pytest.mark.parametrize("name", NAMES)
def test_prediction_in_pieces_under_autocast(name, make):
    layer, x = make(name).eval(), torch.randn(2, 7, 5, 16)
    with torch.autocast("cpu", torch.bfloat16):
        expected = layer(x)
        with torch.no_grad():
            found = layer(x)
    assert found.dtype == expected.dtype and relative_error(found, expected) < 0.05


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("with_cp", [False, True])
def test_the_fused_route_regroups_exactly(name, with_cp, make, monkeypatch):
    layer, x = make(name, "plain", with_cp).double(), torch.randn(6, 5, 7, 16, dtype=torch.float64)
    expected = passes(layer, x)
    monkeypatch.setattr(routes, "has_kernels", lambda *_: True)
    assert route_for(layer, x) is Route.FUSED
    assert_close(passes(layer, x), expected)


@pytest.mark.parametrize("name", ["stage", "parallel"])
def test_the_fused_route_on_the_kernels(name, make, monkeypatch):
    pytest.importorskip("triton", minversion="3.6")
    monkeypatch.setattr(backend, "_variant_obstacle", lambda *variant: "")
    x = torch.randn(2, 3, 4, 16, device=DEVICE)
    found, expected = (passes(make(name, choice).eval().to(DEVICE), x) for choice in ("triton", "plain"))
    assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_drop_path_keeps_each_branch_at_its_own_rate(make, monkeypatch):
    monkeypatch.setattr(routes, "has_kernels", lambda *_: True)
    stage = make("stage", "plain")
    with torch.no_grad():
        for parameter in stage.parameters():
            parameter.zero_()
        for i, block in enumerate(stage):
            block.attn.w_msa.proj.bias[2 * i] = block.ffn.layers[1].bias[2 * i + 1] = 1
        factors = stage(torch.zeros(4000, 1, 1, 16))[:, 0, 0, :6]
    kept = torch.tensor([1, 1, 0.7, 0.7, 0.5, 0.5])
    assert_close(factors.amax(0), 1 / kept)
    assert_close((factors > 0).float().mean(0), kept, atol=0.03, rtol=0)


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x


CHANGES = dict(
    hook=lambda block: block.register_forward_hook(lambda _, inputs, out: out + out.mean((1, 2), keepdim=True)),
    inner_hook=lambda block: block.attn.register_forward_pre_hook(lambda _, inputs: inputs[0].flip(1)),
    patched=lambda block: setattr(block.ffn, "forward", lambda x: x.flip(2)),
    replaced=lambda block: block.ffn.layers.__setitem__(1, nn.Sequential(block.ffn.layers[1], Doubled())),
    wrapped=lambda block: setattr(block, "attn", nn.Sequential(block.attn, block.ffn)),
    foreign_norm=lambda block: setattr(block, "norm1", nn.LayerNorm(16, dtype=torch.float64)),
    activation=lambda block: block.ffn.layers[0].__setitem__(1, nn.ReLU()),
    tanh=lambda block: block.ffn.layers[0].__setitem__(1, nn.GELU("tanh")),
    no_activation=lambda block: block.ffn.layers[0].__delitem__(1),
    appended=lambda block: block.ffn.layers.append(nn.GELU()),
    parametrised=lambda block: parametrize.register_parametrization(block.ffn.layers[1], "weight", Doubled()),
    dropout=lambda block: setattr(block.ffn.layers[2].train(), "p", 1.0),
)


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_user_changes_in_a_block_counts_on_every_route(change, make, monkeypatch):
    stage, x = make("stage", "plain").eval().double(), torch.randn(2, 5, 7, 16, dtype=torch.float64)
    unchanged = stage(x)
    CHANGES[change](stage[1])
    expected = stage(x)
    assert relative_error(expected, unchanged) > 1e-6
    with torch.no_grad():
        assert_close(stage(x), expected, rtol=1e-9, atol=1e-9)
    monkeypatch.setattr(routes, "has_kernels", lambda *_: True)
    assert_close(stage(x), expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(("name", "part"), [("cross", "blocks.1"), ("sequential", "blocks.0"), ("parallel", "norm1")])
def test_a_head_with_a_part_taken_out(name, part, make, monkeypatch):
    layer, x = make(name, "plain").eval(), torch.randn(2, 5, 7, 16)
    owner, _, attribute = part.rpartition(".")
    setattr(layer.get_submodule(owner), attribute, nn.Identity())
    expected = layer(x)
    with torch.no_grad():
        assert relative_error(layer(x), expected) < 1e-5
    monkeypatch.setattr(routes, "has_kernels", lambda *_: True)
    assert relative_error(layer(x), expected) < 1e-5


@pytest.mark.skipif(not hasattr(checkpoint, "CheckpointPolicy"), reason="needs selective checkpointing")
@pytest.mark.parametrize("name", NAMES)
def test_products_that_selective_checkpointing_keeps_are_left_alone(name, make):
    layer, x = make(name).eval().double(), torch.randn(2, 5, 7, 16, dtype=torch.float64)
    expected, products = passes(layer, x), [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]
    contexts = partial(checkpoint.create_selective_checkpoint_contexts, products)
    layer.forward = partial(checkpoint.checkpoint, layer.forward, use_reentrant=False, context_fn=contexts)
    assert_close(passes(layer, x), expected)


def test_pytorchs_transforms_and_counters_see_the_definition(make):
    layer, x = make("attention").eval(), torch.randn(2, 1, 4, 4, 16)
    with torch.no_grad():
        assert_close(torch.vmap(layer)(x)[:, 0], layer(x[:, 0]))
        with FlopCounterMode(display=False) as counter:
            layer(x[0])
    tokens, width = 16, 16
    assert counter.get_total_flops() == 2 * (4 * tokens * width**2 + 2 * tokens**2 * width + width**2)


def test_another_default_dtype(make):
    layer, x = make("block").eval(), torch.randn(2, 5, 7, 16)
    expected = layer(x)
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(layer(x), expected)
    finally:
        torch.set_default_dtype(torch.float32)
