"""Linear maps in oneDNN, whichever processor this is."""

import random
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

from mswin_ext import ops
from mswin_ext.ops import onednn

pytestmark = pytest.mark.skipif(not hasattr(torch.cpu, "get_capabilities"), reason="older PyTorch never takes it")


@pytest.fixture(autouse=True)
def every_product_suits(monkeypatch):
    for name, value in dict(PREFERRED=True, MIN_TOKENS=1, MIN_MULTIPLY_ADDS=1).items():
        monkeypatch.setattr(onednn, name, value)


def laid_out(rng, *shape):
    """Random numbers that are contiguous, transposed, a slice, every other one or repeated."""
    return rng.choice(
        [
            torch.randn(shape),
            torch.randn(shape[::-1]).permute(*reversed(range(len(shape)))),
            torch.randn(*shape[:-1], shape[-1] + 3)[..., 2:-1],
            torch.randn(*shape, 2)[..., 1],
            torch.randn(shape[1:]).expand(shape),
        ]
    )


def operations(work):
    with torch.profiler.profile() as profile:
        work()
    return {event.key for event in profile.key_averages()}


@pytest.mark.parametrize("fresh_bytes", [256, onednn.FRESH_BYTES])
def test_any_shape_and_layout_gives_the_definition(monkeypatch, fresh_bytes):
    monkeypatch.setattr(onednn, "FRESH_BYTES", fresh_bytes)
    rng = random.Random(0)
    for _ in range(150):
        tokens, (k, n) = rng.choices([1, 2, 5, 7], k=rng.randrange(4)), rng.choices([1, 3, 16, 37], k=2)
        inputs = [
            laid_out(rng, *shape).requires_grad_() for shape in [(*tokens, k), (n, k), (n,)][: rng.choice([2, 3])]
        ]
        upstream = laid_out(rng, *tokens, n)
        found, expected = ops.linear(*inputs).mul_(2), 2 * F.linear(*(each.double() for each in inputs)).float()
        results = [(out, torch.autograd.grad(out, inputs, upstream)) for out in (found, expected)]
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("tokens", [8, 80])
def test_no_product_is_left_to_mkl(tokens):
    x, weight = torch.randn(tokens, 16, requires_grad=True), torch.randn(24, 16, requires_grad=True)
    found = operations(lambda: ops.linear(x, weight).sum().backward())
    assert "mkldnn::_linear_pointwise" in found
    assert not found & {"aten::mm", "aten::addmm", "aten::_slow_conv2d_backward"}


def test_it_can_be_switched_off(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert "aten::mm" in operations(lambda: ops.linear(torch.randn(8, 16), torch.randn(24, 16)))


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_unusual_arguments_are_left_to_pytorch():
    x, weight = torch.randn(8, 16), torch.randn(24, 16)
    for arguments in [(weight[0],), (weight, torch.randn(1)), (weight, torch.randn(8, 24)), (weight.to_sparse_csr(),)]:
        torch.testing.assert_close(ops.linear(x, *arguments), F.linear(x, *arguments))
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        ops.linear(x, weight.t())


def test_second_and_forward_derivatives():
    x, weight, bias = inputs = [torch.randn(shape, requires_grad=True) for shape in [(40, 16), (24, 16), (24,)]]

    def derivatives(linear):
        first = torch.autograd.grad(linear(*inputs).tanh().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), inputs)
        with forward_ad.dual_level():
            return second, forward_ad.unpack_dual(linear(forward_ad.make_dual(x, x), weight, bias)).tangent

    torch.testing.assert_close(derivatives(ops.linear), derivatives(F.linear), rtol=1e-3, atol=1e-2)


MANY_SIZES = """
import resource, torch
from mswin_ext import ops
x, weight = torch.randn(1100, 384), torch.randn(384, 384)
for tokens in range(1100, 70, -1):
    ops.linear(x[:tokens], weight)
    print(int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20)
"""


@pytest.mark.skipif(not onednn.PREFERRED, reason="the caches are limited only where they are used")
def test_memory_stops_growing_with_new_sizes():
    megabytes = subprocess.check_output([sys.executable, "-c", MANY_SIZES]).split()
    assert int(megabytes[-1]) - int(megabytes[200]) < 40
