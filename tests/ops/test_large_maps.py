import pytest
import torch
import torch.nn.functional as F

from mswin_ext import ops
from mswin_ext.ops import attention, memory, projection, resize


@pytest.fixture(autouse=True)
def every_map_is_large(monkeypatch):
    for module in (memory, projection):
        monkeypatch.setattr(module, "LARGE_BYTES", 1)


def assert_same(actual, expected, inputs):
    upstream = torch.randn_like(expected).transpose(1, 2).contiguous().transpose(1, 2)
    results = [(out, torch.autograd.grad(out, inputs, upstream)) for out in (actual, expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    with pytest.raises(RuntimeError, match="not resizable"):  # the memory is NumPy's
        actual.untyped_storage().resize_(0)


@pytest.mark.parametrize("with_bias", [True, False])
def test_linear(with_bias):
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(2, 5, 7, 6), (9, 6), (9,)][: 2 + with_bias]]
    assert_same(ops.linear(*inputs), F.linear(*inputs), inputs)


def test_attention():
    qkv, table = inputs = [torch.randn(shape, requires_grad=True) for shape in [(2, 6, 9, 24), (81, 2)]]
    assert_same(ops.window_attention(qkv, table, 5, 2), attention.plain(qkv, None, table, 5, 2, 0.5), inputs)


def test_resize_add_when_predicting():
    base, x = torch.randn(2, 9, 7, 5).transpose(1, 2), torch.randn(2, 3, 4, 5)
    with torch.no_grad():
        torch.testing.assert_close(ops.resize_add(base, x), resize.plain(base, x))


def test_memory_is_used_again_only_once_its_last_view_is_gone(monkeypatch):
    monkeypatch.setattr(memory, "_spare", {})
    first = memory.empty_map((4, 25), torch.float32)
    address, view = first.data_ptr(), first[1:].detach().numpy()
    del first
    second = memory.empty_map((100,), torch.float32)
    assert second.data_ptr() != address
    del view
    assert memory.empty_map((9, 10), torch.float32).data_ptr() == address


def test_spare_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(memory, "_spare", {})
    monkeypatch.setattr(memory, "SPARE_BYTES", 4000)
    for count in (100, 200, 400, 800, 150, 1001):
        memory.empty_map((count,), torch.float32)
    assert [block.size for block in memory._spare.values()] == [800, 150]
