"""The plain paths against mmseg and PyTorch."""

import random

import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from mmseg.models.backbones.swin import ShiftWindowMSA
from torch.testing import assert_close

from mswin_ext import ops
from mswin_ext.errors import UserError
from mswin_ext.ops import attention, loss_cpu, pieces

DOUBLE = {"dtype": torch.float64, "requires_grad": True}


@pytest.fixture(params=["in pieces", "definition"])
def attention_path(request, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_ELEMENTS", 3000)
    if request.param == "definition":
        monkeypatch.setattr(attention, "is_eager_cpu", lambda x: False)


def attend_like(msa, x, **options):
    inner, channels = msa.w_msa, x.shape[-1]
    q_bias, _, v_bias = inner.qkv.bias.chunk(3)
    qkv = F.linear(x, inner.qkv.weight, F.pad(q_bias, (0, 2 * channels)))
    table = inner.relative_position_bias_table
    if options:
        return inner.proj(
            ops.window_attention(qkv, table, msa.window_size, msa.shift_size, value_bias=v_bias, **options)
        )
    return inner.proj(ops.window_attention(qkv, table, msa.window_size, msa.shift_size, scale=inner.scale) + v_bias)


@pytest.mark.parametrize("seed", range(20))
def test_attention_equals_mmseg(seed, attention_path):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    window, heads = rng.choice([1, 2, 5, 7, 12, 13]), rng.randint(1, 3)
    channels, size = heads * rng.choice([3, 8]), (rng.randint(1, 30), rng.randint(1, 30))
    msa = ShiftWindowMSA(channels, heads, window, rng.randrange(window), qk_scale=rng.choice([None, 0.7])).double()
    # A wide bias makes the seam's penalty of 100 differ from a hard mask.
    torch.nn.init.normal_(msa.w_msa.relative_position_bias_table, std=rng.choice([1, 60]))
    x = torch.randn(rng.randint(1, 3), *size, channels, **DOUBLE)
    expected, found = msa(x.flatten(1, 2), size).view_as(x), attend_like(msa, x)
    assert_close(found, expected)
    inputs, upstream = (x, *msa.parameters()), torch.randn_like(x)
    assert_close(torch.autograd.grad(found, inputs, upstream), torch.autograd.grad(expected, inputs, upstream))


def test_attention_dropout_equals_mmseg():
    msa = ShiftWindowMSA(8, 2, 5, 2, attn_drop_rate=0.3).double()
    x = torch.randn(2, 7, 9, 8, dtype=torch.float64)
    torch.manual_seed(0)
    expected = msa(x.flatten(1, 2), (7, 9)).view_as(x)
    torch.manual_seed(0)
    assert_close(attend_like(msa, x, dropout=0.3), expected)


def test_separate_query_equals_joined(attention_path):
    qkv, table = torch.randn(2, 9, 6, 24, **DOUBLE), torch.randn(81, 2, **DOUBLE)
    joined = ops.window_attention(qkv, table, 5, 2)
    apart = ops.window_attention(qkv[..., 8:], table, 5, 2, query=qkv[..., :8])
    assert_close(apart, joined)
    assert_close(*(torch.autograd.grad(out.square().sum(), (qkv, table)) for out in (apart, joined)))


def test_scores_beyond_fp16_stay_finite(attention_path):
    qkv, table = (torch.randn(1, 6, 6, 24) * 400).half(), torch.randn(81, 1)
    with torch.autocast("cpu", torch.float16):
        found = ops.window_attention(qkv, table, 5, 2)
    assert_close(found, ops.window_attention(qkv.double(), table, 5, 2).half(), rtol=1e-2, atol=1)


def test_attention_trains_after_inference_mode_and_runs_on_meta(attention_path):
    qkv, table = torch.randn(1, 6, 7, 12, requires_grad=True), torch.randn(81, 2, requires_grad=True)
    with torch.inference_mode():
        expected = ops.window_attention(qkv, table, 5, 2)
    assert ops.window_attention(qkv.to("meta"), table.to("meta"), 5, 2).shape == expected.shape
    found = ops.window_attention(qkv, table, 5, 2)
    assert_close(found, expected)
    found.mul_(2).sum().backward()
    assert table.grad.any()


@pytest.mark.parametrize("seed", range(12))
def test_loss_equals_upsampling_first(seed, monkeypatch):
    monkeypatch.setattr(loss_cpu, "BAND_ELEMENTS", 500)
    rng = random.Random(seed)
    torch.manual_seed(seed)
    classes, ignored = rng.choice([2, 5, 19]), rng.choice([255, 0, -100])
    logits = torch.randn(2, classes, rng.randint(1, 12), rng.randint(1, 12), **DOUBLE)
    labels = torch.randint(classes, (2, rng.randint(1, 40), rng.randint(1, 40)))
    labels[torch.rand(labels.shape) < 0.2] = ignored
    weight = torch.rand(classes, dtype=torch.float64) if seed % 2 else None
    full = F.interpolate(logits, labels.shape[1:], mode="bilinear")
    expected = F.cross_entropy(full, labels, weight, ignore_index=ignored, reduction="sum")
    found, correct = ops.upsampled_cross_entropy(logits, labels, weight, ignored)
    assert_close(found, expected)
    assert correct == (full.argmax(1) == labels)[labels != ignored].sum()
    assert_close(*(torch.autograd.grad(loss * 0.3, logits) for loss in (found, expected)))


@pytest.mark.parametrize("label", [-1, 3, 254])
def test_loss_refuses_a_label_that_is_no_class(label):
    with pytest.raises(UserError, match=f"label {label}"):
        ops.upsampled_cross_entropy(torch.zeros(1, 3, 1, 1), torch.tensor([[[0, 255, label]]]))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ops.window_attention(x, torch.zeros(9, 2), 2, 1).sum(),
        lambda x: ops.upsampled_cross_entropy(x, torch.zeros(1, 8, 24).long())[0],
    ],
)
def test_a_second_derivative_is_refused_rather_than_left_out(call):
    x = torch.randn(1, 4, 4, 12, requires_grad=True)
    with pytest.raises(UserError, match="create_graph"):
        torch.autograd.grad(call(x), x, create_graph=True)


def test_norm_gives_the_autocast_dtype_and_keeps_the_sum_wide():
    x, branch, keep = torch.randn(2, 3, 3, 8), torch.randn(2, 3, 3, 8).bfloat16(), torch.tensor([0, 1 / 0.9])
    weight, bias = torch.randn(8), torch.randn(8)
    with torch.autocast("cpu", torch.bfloat16):
        total, normed = ops.add_layer_norm(x, branch, keep, weight, bias, 1e-5)
    assert_close(total, torch.stack([x[0], x[1] + branch[1].float() / 0.9]))
    assert_close(normed, F.layer_norm(total, (8,), weight, bias).bfloat16())


@pytest.mark.parametrize(
    "call",
    [
        lambda z: ops.window_attention(z(1, 4, 4, 12), z(81, 2), 5, 5),
        lambda z: ops.window_attention(z(1, 4, 4, 12), z(81, 2), 7, 0),
        lambda z: ops.window_attention(z(1, 4, 4, 10), z(81, 2), 5, 0),
        lambda z: ops.window_attention(z(1, 4, 4, 8), z(81, 2), 5, 0, query=z(1, 4, 3, 4)),
        lambda z: ops.layer_norm(z(1, 4, 4, 8), z(4), z(4), 1e-5),
        lambda z: ops.bias_gelu(z(1, 4, 4, 8), z(1)),
        lambda z: ops.resize_add(z(2, 4, 4, 8), z(1, 2, 2, 8)),
        lambda z: ops.upsampled_cross_entropy(z(2, 3, 2, 2), z(1, 4, 4).long()),
        lambda z: ops.upsampled_cross_entropy(z(1, 3, 2, 2), z(1, 4, 4).long(), z(2)),
    ],
)
def test_shapes_that_do_not_fit_are_refused(call):
    with pytest.raises(UserError):
        call(torch.zeros)


class AllOps(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = torch.nn.Conv2d(3, 24, 2, 2), torch.nn.LayerNorm(8)
        self.table, self.out = torch.nn.Parameter(torch.randn(81, 2)), torch.nn.Parameter(torch.randn(3, 8))

    def forward(self, image):
        qkv = self.embed(image).permute(0, 2, 3, 1)
        x = ops.window_attention(qkv, self.table, 5, 2)
        branch = ops.window_attention(qkv[..., 8:], self.table, 5, 0, query=x)
        _, x = ops.add_layer_norm(x, branch, None, self.norm.weight, self.norm.bias, 1e-5)
        return ops.resize_add(image.permute(0, 2, 3, 1), ops.linear(x, self.out))


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_one_onnx_graph_serves_every_size(tmp_path):
    model, axes, path = AllOps().eval(), dict(image={0: "batch", 2: "height", 3: "width"}), str(tmp_path / "ops.onnx")
    torch.onnx.export(model, (torch.randn(2, 3, 26, 34),), path, input_names=["image"], dynamic_axes=axes, dynamo=False)
    for shape in [(1, 3, 2, 7), (3, 3, 20, 20), (1, 3, 41, 9)]:
        image = torch.randn(shape)
        found = onnxruntime.InferenceSession(path).run(None, dict(image=image.numpy()))[0]
        assert_close(torch.from_numpy(found), model(image), rtol=1e-4, atol=1e-4)
