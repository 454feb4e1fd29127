"""The benchmark runs, and its peers compute what we do. Nothing here reads a time."""

import importlib

import pytest
import torch
from support import HEADS, ROOT, build, draw_folder, tiny_config, tiny_model


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(importlib.import_module("networks"), "PLAN", (1, 1, 1))
    return importlib.import_module("run")


def tiny(folder, head="MSwinPHead"):
    return str(
        tiny_config(folder / "tiny.py", draw_folder(folder / "drawn"), f"model['decode_head']['type'] = {head!r}")
    )


@pytest.mark.parametrize("head", ["MSwinPHead", "MSwinSHead", "MSwinCHead"])
def test_the_stock_twins_agree_with_ours(head, benchmarks, tmp_path):
    networks, config = benchmarks.networks, tiny(tmp_path, head)
    usual, lean = networks.training(config, 2, (48, 64), compiled=False, lean=True)
    assert "x |" in usual and "with_cp" in lean
    _, ours, stock = networks.twins(config)
    image = torch.randn(2, 3, 45, 70, device=networks.DEVICE)
    torch.testing.assert_close(networks.with_sdpa(stock).eval()(image), ours.eval()(image), atol=2e-3, rtol=2e-3)


def test_the_commands_agree_with_mmsegs(benchmarks, tmp_path):
    commands, config = benchmarks.commands, tiny(tmp_path)
    assert "x |" in next(commands.testing(tmp_path, config, 1, (48, 96), tta=True, rounds=1))
    assert "x |" in next(commands.predicting(tmp_path, config, 2, (48, 96), rounds=1))


def test_a_peer_that_computes_something_else_stops_the_benchmark(benchmarks):
    with pytest.raises(AssertionError, match="stock differs"):
        benchmarks.networks.race(dict(ours=lambda: torch.ones(3), stock=lambda: torch.zeros(3)), rounds=1)


@pytest.mark.parametrize("head", HEADS)
def test_a_step_on_the_gpus_paths_reads_nothing_back(head, benchmarks):
    """Reading a value of these tensors raises."""
    pytest.importorskip("triton", minversion="3.6")
    footprint = importlib.import_module("footprint").footprint
    one, three = (footprint(build(tiny_model(head)), batch, (512, 512), backward=True) for batch in (1, 3))
    assert three.peak == pytest.approx(3 * one.peak, rel=0.1)
