"""Each kernel against its plain path in fp64, in outputs and all gradients."""

import random

import pytest
import torch
from torch.testing import assert_close

from mswin_ext import ops
from mswin_ext.errors import UserError

pytestmark = pytest.mark.usefixtures("unchecked")

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
TOLERANCE = {FP32: 2e-5, FP16: 4e-3, BF16: 3e-2}


def seeded(seed):
    torch.manual_seed(seed)
    return random.Random(seed)


def strided(*shape, dtype=FP32):
    """Random numbers that are neither contiguous nor aligned."""
    return torch.randn(*shape[:-1], shape[-1] + 1).to(dtype)[..., 1:]


def compare(function, inputs, device, dtype):
    """Runs `function(backend, *inputs)` both ways, with the same random upstream gradients."""
    results = []
    for backend, place in ("triton", {"device": device}), ("plain", {"dtype": torch.float64}):
        leaves = [t.to(**place).detach().requires_grad_() for t in inputs]
        outputs = function(backend, *leaves)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        smooth = [out for out in outputs if out.requires_grad]
        torch.manual_seed(0)
        upstream = [torch.randn(*out.shape, 2).bfloat16().to(out)[..., 1] for out in smooth]
        results.append([*outputs, *torch.autograd.grad(smooth, leaves, upstream)])
    for found, expected in zip(*results, strict=True):
        allowed = TOLERANCE[dtype] * max(1, expected.abs().max().item()) if expected.is_floating_point() else 0
        assert_close(found.cpu().to(expected.dtype), expected, rtol=0, atol=allowed)
    return results[0]


def compare_attention(rng, device, window, depth, dtype, size, heads):
    shift, scale, channels = rng.randrange(window), rng.choice([None, 0.3]), heads * depth
    maps = [strided(*size, n * channels, dtype=dtype) for n in rng.choice([[3], [2, 1]])]

    def attend(backend, table, qkv, query=None):
        return ops.window_attention(qkv, table, window, shift, query=query, scale=scale, backend=backend)

    assert compare(attend, [strided((2 * window - 1) ** 2, heads), *maps], device, dtype)[0].dtype == dtype


@pytest.mark.parametrize("seed", range(12))
def test_attention_at_every_window(seed, device):
    rng, window = seeded(seed), seed + 1
    size = rng.randint(1, 2), rng.randint(1, 2 * window), rng.randint(1, 2 * window)
    dtype = rng.choice([FP32, FP16] if window <= 6 else [FP16, BF16])
    compare_attention(rng, device, window, rng.choice([8, 16, 24, 32]), dtype, size, rng.randint(1, 2))


@pytest.mark.parametrize(
    ("window", "depth", "dtype", "size", "heads"),
    [
        (5, 64, BF16, (2, 11, 5), 3),
        (5, 128, FP32, (1, 6, 9), 1),
        (7, 32, FP32, (1, 9, 13), 1),
        (7, 64, FP16, (2, 14, 8), 2),
        (7, 100, FP16, (1, 3, 8), 1),
        (12, 64, FP16, (1, 25, 13), 1),
        (12, 32, FP32, (1, 11, 7), 1),
    ],
)
def test_attention_at_wide_heads_and_in_fp32(window, depth, dtype, size, heads, device):
    compare_attention(seeded(depth + window), device, window, depth, dtype, size, heads)


@pytest.mark.parametrize(("window", "depth", "choice"), [(7, 64, 0), (12, 32, 2)])
def test_attention_in_the_settings_of_ampere_and_ada(window, depth, choice, device, monkeypatch):
    from mswin_ext.ops.kernels import attention, attention_settings, launch

    setting = attention_settings.backward_settings(attention_settings.slot_count(window), depth, 8)[choice]
    monkeypatch.setattr(attention, "backward_settings", lambda *_: [setting])
    monkeypatch.setattr(launch, "_working", {})
    compare_attention(seeded(window), device, window, depth, FP16, (1, window + 1, window), 1)


def test_attention_with_scores_far_below_zero(device):
    """The tile that overhangs window 12's keys must give them no weight, however small the real weights are."""
    table, qkv = torch.randn(529, 1) - 300, torch.randn(1, 12, 12, 48).half()
    compare(lambda backend, *a: ops.window_attention(*a, 12, 6, backend=backend), [qkv, table], device, FP16)


@pytest.mark.parametrize("seed", range(9))
def test_norm(seed, device):
    rng, dtype = seeded(seed), [FP32, FP16, BF16][seed % 3]
    shape = 3, rng.randint(1, 7), rng.randint(1, 7), rng.choice([5, 96, 512, 1536])
    keep = torch.tensor([0, 1.25, 1.25]) if seed >= 6 else None
    inputs = [strided(shape[3]), strided(shape[3]), strided(*shape, dtype=rng.choice([FP32, dtype])) + 3]
    inputs += [strided(*shape, dtype=dtype)] * (seed >= 3) + [strided(shape[3])] * (seed in (4, 6, 8))

    def normalise(backend, weight, bias, x, branch=None, branch_bias=None):
        with torch.autocast(x.device.type, dtype, enabled=backend == "triton" and dtype != FP32):
            if branch is None:
                return ops.layer_norm(x, weight, bias, 1e-3, backend)
            factor = None if keep is None else keep.to(x.device)
            return ops.add_layer_norm(x, branch, factor, weight, bias, 1e-3, backend, branch_bias)[::-1]

    assert compare(normalise, inputs, device, dtype)[0].dtype == dtype


@pytest.mark.parametrize("seed", range(6))
def test_bias_gelu(seed, device):
    rng, dtype = seeded(seed), [FP32, FP16, BF16][seed % 3]
    shape = 2, rng.randint(1, 7), rng.randint(1, 9), rng.choice([1, 24, 128, 300])
    inputs = [strided(*shape, dtype=dtype) * rng.choice([1, 30]), strided(shape[3])]
    assert compare(lambda backend, *a: ops.bias_gelu(*a, backend), inputs, device, dtype)[0].dtype == dtype


def test_norm_kernel_refuses_a_smaller_branch(device):
    x, weight = torch.zeros(2, 3, 3, 8, device=device), torch.ones(8, device=device)
    with pytest.raises(UserError, match="branch"):
        ops.add_layer_norm(x, x[:1], None, weight, weight, 1e-5, "triton")


@pytest.mark.parametrize("seed", range(9))
def test_resize_add(seed, device):
    rng, dtype = seeded(seed), [FP32, FP32, BF16][seed % 3]
    channels = rng.choice([3, 32, 300])
    base = strided(2, rng.randint(1, 11), rng.randint(1, 11), channels, dtype=rng.choice([FP32, dtype]))
    x = strided(2, rng.randint(1, 6), rng.randint(1, 6), channels, dtype=dtype)
    compare(lambda backend, *maps: ops.resize_add(*maps, backend), [base, x], device, dtype)


@pytest.mark.parametrize("seed", range(9))
def test_loss(seed, device):
    rng, dtype = seeded(seed), [FP32, FP32, BF16][seed % 3]
    classes, ignored = rng.choice([2, 7, 19]), rng.choice([255, 0, -100])
    h, w = rng.randint(1, 9), rng.randint(1, 9)
    logits = strided(2, h, w, classes, dtype=dtype).permute(0, 3, 1, 2) * 5
    labels = torch.randint(classes, (2, 4 * h, 4 * w) if seed < 2 else (2, rng.randint(1, 20), rng.randint(1, 20)))
    labels[torch.rand(labels.shape) < 0.2] = ignored
    weight = torch.rand(classes) if seed % 2 else None

    def score(backend, x):
        return ops.upsampled_cross_entropy(x, labels.to(x.device), weight, ignored, backend)

    assert compare(score, [logits], device, dtype)[0].dtype == FP32


@pytest.mark.parametrize("backend", ["triton", "plain"])
def test_loss_breaks_ties_like_argmax_and_is_zero_without_labels(backend, device):
    logits = torch.zeros(1, 3, 1, 2, device=device, requires_grad=True)
    labels = torch.tensor([[[0, 0, 1, 2]]], device=device)
    assert ops.upsampled_cross_entropy(logits, labels, backend=backend)[1] == 2
    loss, correct = ops.upsampled_cross_entropy(logits, torch.full_like(labels, 255), backend=backend)
    assert loss == 0 and correct == 0 and not torch.autograd.grad(loss, logits)[0].any()


@pytest.mark.parametrize("label", [-1, 3, 2**32])
@pytest.mark.parametrize("weight", [None, torch.ones(3)])
def test_loss_is_nan_for_a_label_that_is_no_class(label, weight, device):
    logits, labels = torch.zeros(1, 3, 1, 1, device=device), torch.tensor([[[0, label]]], device=device)
    assert ops.upsampled_cross_entropy(logits, labels, weight, backend="triton")[0].isnan()
