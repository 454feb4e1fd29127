"""Replayed layers against launched ones. With no GPU, a recorder of PyTorch's operations stands in for CUDA's."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import build, tiny_model
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

from mswin_ext.layers import block, routes
from mswin_ext.models import views
from mswin_ext.ops import attention, backend, capture, projection, replay

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CALLS = 3


class Recorder(TorchDispatchMode):
    """Like a CUDA graph: it repeats operations on the same memory, with no Python and no autograd."""

    def __init__(self, step):
        super().__init__()
        self.operations, self.made = [], []
        with self:
            step()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        out = function(*args, **(kwargs or {}))
        if function._schema.is_mutable or not (function.is_view or function is torch.ops.aten._unsafe_view.default):
            if "empty" not in function.__name__ or torch.are_deterministic_algorithms_enabled():
                self.operations.append((function, *tree_map_only(torch.Tensor, same_memory, (args, kwargs or {}, out))))
            if not function._schema.is_mutable:
                self.made += [same_memory(x) for x in tree_leaves(out) if isinstance(x, torch.Tensor)]
        return out

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for function, args, kwargs, out in self.operations:
                for static, fresh in zip(tree_leaves(out), tree_leaves(function(*args, **kwargs)), strict=True):
                    if isinstance(static, torch.Tensor):
                        static.copy_(fresh)

    def spoil(self):
        for x in self.made:
            if x.is_floating_point():
                x.fill_(torch.nan)


def same_memory(x):
    return torch.empty(0, dtype=x.dtype).set_(x.untyped_storage(), x.storage_offset(), x.shape, x.stride())


def record(steps):
    recorders = [Recorder(step) for step in steps]
    for recorder in recorders:  # A capture computes nothing.
        recorder.spoil()

    def backward():  # It reuses the memory of the activations.
        recorders[1].replay()
        recorders[0].spoil()

    return [recorders[0].replay, backward][: len(steps)]


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    """Grows by one for each replay, forward or backward, that is not part of a self-check."""
    pytest.importorskip("triton", minversion="3.6")
    monkeypatch.setattr(replay, "CALLS_BEFORE_CAPTURE", CALLS)
    monkeypatch.setattr(replay._State, "stopped", False)
    backend.say_once.cache_clear()
    if DEVICE == "cpu":
        monkeypatch.setattr(routes, "has_kernels", lambda *_: True)
        monkeypatch.setattr(capture, "is_capturable", lambda x: True)
        monkeypatch.setattr(capture, "capture", record)
        monkeypatch.setattr(projection, "is_eager", lambda: True)
        for module in (attention, projection):
            monkeypatch.setattr(module, "is_eager_cpu", lambda x: False)
    monkeypatch.setattr(capture, "has_room", lambda: True)
    done, real = [], capture.capture

    def counted(each):
        return lambda: (each(), replay._State.recording or done.append(each))

    monkeypatch.setattr(capture, "capture", lambda steps: list(map(counted, real(steps))))
    return done


@pytest.fixture
def both_ways(make, monkeypatch):
    """Runs `program(layer)` with graphs and without, and compares what it returns."""

    def compare(program, name="stage", **options):
        results = []
        for setting in "10":
            monkeypatch.setenv("MSWIN_GRAPHS", setting)
            results.append(program(make(name, **options).to(DEVICE)))
        assert_close(*results, rtol=1e-4, atol=1e-4)

    return compare


def draw(*size):
    return torch.randn(3, *(size or (4, 5)), 16, device=DEVICE, requires_grad=True)


def warm(layer):
    for _ in range(CALLS):
        layer(draw())


@pytest.mark.parametrize("name", ["block", "stage", "parallel", "sequential", "cross"])
@pytest.mark.parametrize("mixed", [False, True])
def test_training_with_accumulated_gradients(name, mixed, both_ways, replays, caplog):
    def train(layer):
        optimizer, seen = torch.optim.SGD(layer.parameters(), 1e-3), []
        for step in range(CALLS + 5):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=mixed, cache_enabled=False):
                seen += [x := draw(), layer(x)]
            (seen[-1].float().sin().sum() / 10).backward()
            if step % 2:
                optimizer.step()
                optimizer.zero_grad()
        return seen, [x.grad for x in seen[::2]], list(layer.parameters())

    both_ways(train, name)
    assert len(replays) == 2 * 6 and "CUDA graph" not in caplog.text


def test_prediction_follows_new_weights_and_keeps_earlier_results(both_ways, replays):
    def predict(layer):
        results = []
        for mode in [torch.inference_mode] * CALLS + [torch.no_grad, torch.inference_mode]:
            with mode(), torch.autocast(DEVICE, torch.bfloat16):
                results.append(layer.eval()(draw()))
            layer.load_state_dict({name: 0.9 * x for name, x in layer.state_dict().items()})
        return results

    both_ways(predict)
    assert len(replays) == 3


def test_two_forward_passes_before_two_backward_passes(both_ways, replays):
    def program(layer):
        warm(layer)
        a, b = draw(), draw()
        loss = (layer(a) * layer(b).sin()).mean()
        loss.backward(retain_graph=True)
        loss.backward()
        return a.grad, b.grad, [p.grad for p in layer.parameters()]

    both_ways(program)
    assert len(replays) == 1 + 2 + 4 + 3


CHANGES = dict(
    frozen=lambda layer: layer[0].requires_grad_(False),
    moved=lambda layer: [setattr(p, "data", p.data * 0.5) for p in layer.parameters()],
    evaluating=lambda layer: layer.eval(),
    other_block_drops=lambda layer: (setattr(layer[0], "drop_path", 0.3), setattr(layer[1], "drop_path", 0.0)),
    hooked=lambda layer: layer[1].norm1.register_forward_hook(lambda _, inputs, out: 2 * out),
    shortened=lambda layer: layer.__delitem__(0),
)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_layer_after_its_capture(change, both_ways, replays):
    def program(layer):
        warm(layer)
        CHANGES[change](layer)
        outputs = [layer(draw()) for _ in range(CALLS + 1)]
        sum(outputs).sin().mean().backward()
        return outputs, [p.grad for p in layer.parameters()]

    both_ways(program)
    assert len(replays) > 1


@pytest.mark.parametrize("how", ["with_cp", "wrapped", "dropout", "large", "no_room", "changing_sizes", "random"])
def test_calls_that_are_not_replayed(how, make, replays, monkeypatch):
    layer = make("stage", with_cp=how == "with_cp", drop=0.1 * (how == "dropout")).to(DEVICE)
    if how == "random":
        layer = make("cross", drop_path=0.01).to(DEVICE)
        monkeypatch.setattr(block, "replayed", lambda module, work, *inputs: work(*inputs))
    monkeypatch.setattr(replay, "MAX_ELEMENTS", 100 if how == "large" else 10**6)
    monkeypatch.setattr(capture, "has_room", lambda: how != "no_room")
    for step in range(CALLS + 1):
        x = draw(4, 5 + step * (how == "changing_sizes"))
        (checkpoint(layer, x, use_reentrant=False) if how == "wrapped" else layer(x)).sum().backward()
    assert not replays


def test_the_number_of_graphs_is_bounded(make, replays):
    layer = make("block").to(DEVICE)
    for width in range(1, replay.MAX_GRAPHS + 3):
        for _ in range(CALLS):
            layer(draw(2, width))
    assert len(replays) == replay.MAX_GRAPHS


@pytest.mark.parametrize("fault", ["forward", "backward", "raises"])
def test_a_faulty_graph_never_sees_real_data(fault, both_ways, replays, monkeypatch, caplog):
    sound = capture.capture

    def faulty(steps):
        forward, backward = sound(steps)
        if fault == "raises":
            raise RuntimeError("operation not permitted when stream is capturing")
        return [lambda: None, backward] if fault == "forward" else [forward, lambda: None]

    def program(layer):
        outputs = [layer(draw()) for _ in range(CALLS + 2)]
        sum(outputs).sin().mean().backward()
        return outputs, [p.grad for p in layer.parameters()]

    monkeypatch.setattr(capture, "capture", faulty)
    both_ways(program)
    assert not replays and caplog.text.count("A CUDA graph of SwinBlocks is not in use") == 1


def test_under_ddp(both_ways, replays, tmp_path):
    def train(layer):
        wrapped, optimizer = torch.nn.parallel.DistributedDataParallel(layer), torch.optim.SGD(layer.parameters(), 0.1)
        for _ in range(CALLS + 2):
            optimizer.zero_grad()
            wrapped(draw()).sin().mean().backward()
            optimizer.step()
        return list(layer.parameters())

    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        both_ways(train)
    finally:
        torch.distributed.destroy_process_group()
    assert len(replays) == 6


def test_a_replayed_layer_copies_pickles_and_is_collected(make, replays):
    gc.collect()
    before, layer, x = len(replay._histories), make("stage").eval().to(DEVICE), draw()
    warm(layer)
    for twin in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert_close(twin(x), layer(x))
    assert len(replays) == 3
    del layer, twin
    gc.collect()
    assert len(replay._histories) == before


def test_in_deterministic_mode(make, replays, caplog):
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        warm(make("block").to(DEVICE))
    finally:
        torch.use_deterministic_algorithms(False)
    assert len(replays) == 1 and "CUDA graph" not in caplog.text


def test_other_threads_launch_for_themselves(make, replays):
    warm(layer := make("block").to(DEVICE))
    with ThreadPoolExecutor(1) as thread:
        thread.submit(warm, layer).result()
    assert len(replays) == 1


def test_moving_the_weights_drops_what_is_kept_for_them(make, monkeypatch):
    monkeypatch.setattr(capture, "has_room", lambda: DEVICE == "cuda")  # The recorder would keep the weights alive.
    warm(layer := make("block").to(DEVICE))
    assert replay._histories[layer].graphs
    layer.to("cpu", torch.float64)
    assert not replay._histories[layer].graphs


def test_a_prediction_that_runs_out_of_memory_takes_that_of_the_graphs(replays, monkeypatch):
    model, image = build(tiny_model()).eval().to(DEVICE), torch.randn(1, 3, 32, 32, device=DEVICE)
    run = views._run_network

    def short_of_memory(*arguments):
        if any(history.graphs for history in replay._histories.values()):
            raise torch.cuda.OutOfMemoryError
        return run(*arguments)

    with torch.no_grad():
        expected = [model.predict(image)[0].seg_logits.data for _ in range(CALLS)]
        assert replays
        replays.clear()
        monkeypatch.setattr(views, "_run_network", short_of_memory)
        assert_close([model.predict(image)[0].seg_logits.data for _ in range(CALLS)], expected)
    assert not replays
