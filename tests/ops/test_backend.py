"""The choice of backend, the self-check, and the kernels inside PyTorch's other machinery."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from mswin_ext import ops
from mswin_ext.errors import UserError
from mswin_ext.ops import backend


@pytest.fixture
def first_use():
    """Forgets what was checked and said, before the test and after it."""
    caches = backend.say_once, backend._device_obstacle, backend._variant_obstacle
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


@pytest.fixture
def any_device(first_use, monkeypatch):
    """Lets "auto" take the interpreter for a GPU."""
    monkeypatch.setattr(backend, "_device_obstacle", lambda *_: "")


def resize(device="cpu", choice="auto"):
    base, x = torch.ones(1, 2, 2, 4, device=device), torch.ones(1, 1, 1, 4, device=device, requires_grad=True)
    out = ops.resize_add(base, x, choice)
    assert (out == 2).all()
    return out


def ran_kernel(out):
    return out.grad_fn.name() == "_ResizeAddBackward"


def test_auto_on_a_cpu_says_why_once(first_use, caplog):
    assert not ran_kernel(resize())
    ops.window_attention(torch.ones(1, 2, 2, 3), torch.ones(9, 1), 2, 0)
    assert len(caplog.messages) == 1 and "not an NVIDIA GPU" in caplog.text


def test_by_name_on_a_cpu_raises(first_use, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(UserError, match="not an NVIDIA GPU"):
        resize(choice="triton")


@pytest.mark.parametrize("fault", ["missing", "old"])
def test_by_name_without_a_fit_triton_raises(fault, device, first_use, monkeypatch):
    if fault == "missing":
        monkeypatch.setitem(sys.modules, "triton", None)
    else:
        monkeypatch.setattr("triton.__version__", "2.1.0")
    with pytest.raises(UserError, match=r"does not import|2\.1\.0 is older"):
        resize(device, "triton")


def test_environment_overrides_auto_only(device, monkeypatch):
    monkeypatch.setenv("MSWIN_BACKEND", "triton")
    assert ran_kernel(resize(device)) and not ran_kernel(resize(device, "plain"))
    monkeypatch.setenv("MSWIN_BACKEND", "plain")
    assert not ran_kernel(resize(device)) and ran_kernel(resize(device, "triton"))
    monkeypatch.setenv("MSWIN_BACKEND", "fast")
    with pytest.raises(UserError, match="MSWIN_BACKEND"):
        resize(device)


@pytest.mark.parametrize(
    ("window", "dtype", "dropout", "reason"),
    [(13, torch.float32, 0, "windows up to 12"), (2, torch.float64, 0, "float64"), (2, torch.float32, 0.1, "dropout")],
)
def test_calls_beyond_the_kernel(window, dtype, dropout, reason, device, any_device, caplog):
    arguments = torch.ones(1, 2, 2, 3).to(device, dtype), torch.ones((2 * window - 1) ** 2, 1).to(device), window, 0
    ops.window_attention(*arguments, dropout=dropout)
    assert reason in caplog.text
    with pytest.raises(UserError, match=reason):
        ops.window_attention(*arguments, dropout=dropout, backend="triton")


@pytest.mark.parametrize(
    ("launcher", "spoil", "reason"),
    [
        ("_resize_add", lambda t: t * 1.001, "output 0"),
        ("_resize_add", lambda t: t * float("nan"), "output 0"),
        ("_resize_backward", lambda t: t * 1.001, "gradient"),
        ("_resize_backward", lambda t: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_kernel_never_sees_real_data(launcher, spoil, reason, device, any_device, monkeypatch, caplog):
    from mswin_ext.ops.kernels import resize as kernel

    sound = getattr(kernel, launcher)
    monkeypatch.setattr(kernel, launcher, lambda *arguments: [spoil(sound(*arguments)[0])])
    assert not ran_kernel(resize(device)) and not ran_kernel(resize(device))
    assert len(caplog.messages) == 1 and reason in caplog.text
    with pytest.raises(UserError, match="self-check failed"):
        resize(device, "triton")


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_self_check_passes_in_any_mode_and_draws_no_random_numbers(mode, device, any_device, caplog):
    state = torch.get_rng_state()
    with mode():
        resize(device)
        ops.upsampled_cross_entropy(torch.ones(1, 2, 1, 1, device=device), torch.ones(1, 1, 1, device=device).long())
    assert ran_kernel(resize(device)) and not caplog.messages
    assert torch.equal(torch.get_rng_state(), state)


def test_a_setting_that_fails_gives_way_to_the_next(device, unchecked, monkeypatch):
    from mswin_ext.ops.kernels import attention, launch
    from mswin_ext.ops.kernels.attention_settings import SMALLEST

    # Triton takes only powers of two as tile sizes.
    settings = [SMALLEST._replace(q_tile=24), SMALLEST]
    monkeypatch.setattr(attention, "forward_settings", lambda *_: settings)
    monkeypatch.setattr(launch, "_working", {})
    arguments = torch.randn(1, 6, 5, 24, device=device), torch.randn(81, 1, device=device), 5, 2
    assert_close(*(ops.window_attention(*arguments, backend=choice) for choice in ("triton", "plain")))
    assert list(launch._working.values()) == [SMALLEST]


class Network(torch.nn.Module):
    """All five kernels, from a map to a loss."""

    def __init__(self, choice):
        super().__init__()
        torch.manual_seed(0)
        self.choice, self.norm, self.qkv = choice, torch.nn.LayerNorm(8), torch.nn.Linear(8, 24)
        self.table = torch.nn.Parameter(torch.randn(25, 1))

    def forward(self, x, labels):
        qkv = self.qkv(ops.layer_norm(x, self.norm.weight, self.norm.bias, 1e-5, self.choice))
        branch = ops.window_attention(qkv, self.table, 3, 1, backend=self.choice)
        x, normed = ops.add_layer_norm(x, branch, None, self.norm.weight, self.norm.bias, 1e-5, self.choice)
        x = ops.resize_add(x, ops.bias_gelu(normed, self.norm.bias, self.choice)[:, :2, :2], self.choice)
        return ops.upsampled_cross_entropy(x.permute(0, 3, 1, 2), labels, backend=self.choice)[0] / labels.numel()


def assert_trains_like_plain(wrap, device, choice="triton", sizes=((2, 3, 4),), tolerance=1e-4):
    ours, plain = Network(choice).to(device), Network("plain").to(device)
    wrapped = wrap(ours)
    for batch, height, width in sizes:
        x = torch.randn(batch, height, width, 8, device=device, requires_grad=True)
        labels = torch.randint(8, (batch, height + 2, width + 4), device=device)
        results = []
        for call, network in (wrapped, ours), (plain, plain):
            network.zero_grad()
            loss = call(x, labels)
            loss.backward()
            results.append([loss, *(p.grad for p in network.parameters())])
        assert_close(*results, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("reentrant", [False, True])
def test_first_use_inside_checkpointing(reentrant, device, first_use):
    assert_trains_like_plain(lambda net: lambda *inputs: checkpoint(net, *inputs, use_reentrant=reentrant), device)


def test_autocast(device):
    assert_trains_like_plain(torch.autocast(device.type, torch.float16), device, tolerance=1e-2)


def test_ddp(device, unchecked, tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        assert_trains_like_plain(torch.nn.parallel.DistributedDataParallel, device, sizes=[(2, 3, 4)] * 2)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("choice", ["triton", "auto"])
def test_first_use_inside_one_compiled_graph_for_all_sizes(choice, device, first_use):
    torch.compiler.reset()
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_trains_like_plain(
            lambda net: torch.compile(net, backend="aot_eager", fullgraph=True, dynamic=True),
            device,
            choice,
            sizes=[(2, 4, 5), (3, 5, 7)],
        )


def test_kernels_compile_and_fit_for_gpus_that_are_not_here(device, tmp_path):
    script = Path(__file__).parents[2] / "benchmarks" / "compile_kernels.py"
    names = ["attention-5x64", "attention-12x32", "add-norm-96", "gelu", "resize-512", "weighted-loss"]
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, script, *names, "--gpus", "80", "90"]
    report = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert report.returncode == 0, report.stderr
    assert report.stdout.count("attend_backward") == 4 and "too large" not in report.stdout
