"""Replays a layer's launches as a CUDA graph, once it has been called alike often enough.

On a small map a GPU finishes each kernel before Python has launched the next. A replay runs the same kernels, forward
and backward, from one launch each.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch
from torch import Tensor, nn

from mswin_ext.errors import UserError
from mswin_ext.ops import capture
from mswin_ext.ops.backend import say_once
from mswin_ext.ops.modes import autocast_dtype, first_order, is_eager
from mswin_ext.ops.selfcheck import require_close

# Above this many numbers in a map, its kernels should outlast their launches.
MAX_ELEMENTS = 2**25
CALLS_BEFORE_CAPTURE = 16
MAX_GRAPHS = 4
_MAX_COUNTED = 1024


class _State:
    recording = False
    # Set for good once a capture has failed or memory has run out.
    stopped = False


class _Graph:
    """One kind of call, recorded. It keeps no reference to the module, which may then be collected."""

    def __init__(
        self, work: Callable[..., Tensor], inputs: Sequence[Tensor], weights: Sequence[Tensor], out: Tensor
    ) -> None:
        self.inputs = [torch.empty_like(x).requires_grad_(x.requires_grad) for x in inputs]
        self.addresses = _addresses(weights)
        # The call whose activations the graph's memory holds.
        self.holder: object = None
        leaves = [*self.inputs, *weights]

        def forward() -> None:
            self.out = work(*self.inputs)

        def backward() -> None:
            self.grads = _gradients(self.out, leaves, self.d_out)

        with_grad = any(leaf.requires_grad for leaf in leaves)
        if with_grad:  # Not inside the capture: in deterministic mode, `empty` launches a fill.
            self.d_out = torch.empty_like(out)
        self.replays = capture.capture([forward, backward] if with_grad else [forward])
        self.inputs, self.out = [x.detach() for x in self.inputs], self.out.detach()

    def forward(self, inputs: Sequence[Tensor], call: object) -> None:
        for static, x in zip(self.inputs, inputs, strict=True):
            static.copy_(x)
        self.replays[0]()
        self.holder = call

    def backward(self, d_out: Tensor) -> list[Tensor | None]:
        self.d_out.copy_(d_out)
        self.replays[1]()
        self.holder = None
        # Copies, since autograd may keep what it is given. Those of the weights take few launches together.
        count = len(self.inputs)
        of_weights = [grad for grad in self.grads[count:] if grad is not None]
        copies = iter(torch._foreach_mul(of_weights, 1) if of_weights else ())
        return [None if g is None else g.clone() if i < count else next(copies) for i, g in enumerate(self.grads)]


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, graph: _Graph, *tensors: Tensor) -> Tensor:
        ctx.graph, ctx.call = graph, object()
        ctx.save_for_backward(*tensors)
        graph.forward(tensors[: len(graph.inputs)], ctx.call)
        return graph.out.clone()

    @staticmethod
    @first_order
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        graph, tensors = ctx.graph, ctx.saved_tensors
        if _addresses(tensors[len(graph.inputs) :]) != graph.addresses:
            raise UserError("A layer's weights moved between its forward and backward passes. Set MSWIN_GRAPHS=0.")
        if graph.holder is not ctx.call:  # Another forward pass has run since, or this backward pass has.
            graph.forward(tensors[: len(graph.inputs)], ctx.call)
        return None, *graph.backward(d_out)


def _addresses(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.data_ptr() for tensor in tensors]


def _gradients(out: Tensor, leaves: Sequence[Tensor], d_out: Tensor) -> list[Tensor | None]:
    """The gradient of each leaf that has one, computed in this thread and, as is usual, outside autocast."""
    with torch.autograd.set_multithreading_enabled(False), torch.autocast(out.device.type, enabled=False):
        grads = iter(torch.autograd.grad(out, [x for x in leaves if x.requires_grad], d_out, allow_unused=True))
    return [next(grads) if leaf.requires_grad else None for leaf in leaves]


def _leaf(x: Tensor, with_grad: bool) -> Tensor:
    return x.detach().requires_grad_(with_grad and x.requires_grad)


@contextmanager
def _stand_ins(module: nn.Module, with_grad: bool) -> Iterator[list[Tensor]]:
    """Puts new leaves on the parameters' memory in their place.

    Autograd ties a leaf to the stream that first used it, and a capture may not touch another stream.
    """
    leaves = {parameter: _leaf(parameter, with_grad) for parameter in module.parameters()}
    originals = [(part._parameters, dict(part._parameters)) for part in module.modules()]
    try:
        for held, original in originals:
            held.update({name: leaves[p] for name, p in original.items() if p is not None})  # type: ignore[misc]
        yield list(leaves.values())
    finally:
        for held, original in originals:
            held.update(original)


def _results(out: Tensor, leaves: Sequence[Tensor]) -> dict[str, Tensor]:
    grads = _gradients(out, leaves, out.new_ones(out.shape).cumsum(-1).sin()) if out.requires_grad else []
    named = {f"the gradient of tensor {i}": grad for i, grad in enumerate(grads) if grad is not None}
    # In fp16 both sides may overflow alike.
    return {name: x.detach().nan_to_num(0, 0, 0) for name, x in {"the output": out, **named}.items()}


def _checked_graph(module: nn.Module, work: Callable[..., Tensor], inputs: Sequence[Tensor]) -> _Graph:
    """Records the call, and raises unless replaying gives what launching gives."""
    with_grad, device = torch.is_grad_enabled(), inputs[0].device.type
    dtype, enabled = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
    # A cast that autocast had cached would be missing from the graph.
    uncached = torch.autocast(device, dtype, enabled, cache_enabled=False)
    with torch.inference_mode(False), torch.set_grad_enabled(with_grad), uncached:
        inputs = [x.detach().clone().requires_grad_(with_grad and x.requires_grad) for x in inputs]
        with _stand_ins(module, with_grad) as weights:
            expected = _results(work(*inputs), [*inputs, *weights])
        with _stand_ins(module, with_grad) as weights:
            graph = _Graph(work, inputs, weights, expected["the output"])
        leaves = [*inputs, *(_leaf(weight, with_grad) for weight in weights)]
        for _ in range(2):  # The second replay meets what the first left behind.
            require_close(_results(_Replay.apply(graph, *leaves), leaves), expected)
    return graph


class _History:
    """A module's calls and graphs while its weights stay where they are."""

    def __init__(self, weights: Sequence[Tensor]) -> None:
        self.addresses = _addresses(weights)
        self.calls: Counter = Counter()
        # None for a kind of call that is not to be recorded.
        graphs: dict[Hashable, _Graph | None] = {}
        self.graphs = graphs
        # So that moving a model off the GPU frees the graphs' memory too.
        self._watch = ref(weights[0].untyped_storage(), lambda _: graphs.clear())


# Kept outside the modules, so that they still copy and pickle.
_histories: WeakKeyDictionary[nn.Module, _History] = WeakKeyDictionary()


def _is_replayable(x: Tensor) -> bool:
    """No for anything that has to see each operation run: a dispatch mode, checkpointing, anomaly detection."""
    return (
        type(x) is Tensor
        and 0 < x.numel() <= MAX_ELEMENTS
        and capture.is_capturable(x)
        and os.environ.get("MSWIN_GRAPHS") != "0"
        and threading.current_thread() is threading.main_thread()
        and not _State.recording
        and is_eager()
        and torch._C._autograd._top_saved_tensors_default_hooks(True) is None
        and torch._C._current_graph_task_id() < 0
        and not torch.is_anomaly_enabled()
    )


def _graph_for(
    module: nn.Module, work: Callable[..., Tensor], inputs: Sequence[Tensor], weights: list[Any], variant: Hashable
) -> _Graph | None:
    history, addresses = _histories.get(module), _addresses(weights)
    if history is None or history.addresses != addresses:
        history = _histories[module] = _History(weights)
    wanted = torch.is_grad_enabled() and tuple(x.requires_grad for x in (*inputs, *weights))
    modes = torch.backends.cuda.matmul.fp32_precision, torch.are_deterministic_algorithms_enabled()
    key = tuple((x.shape, x.dtype) for x in inputs), autocast_dtype(weights[0]), modes, wanted, variant
    if _State.stopped or key in history.graphs or len(history.graphs) >= MAX_GRAPHS:
        return history.graphs.get(key)
    if len(history.calls) >= _MAX_COUNTED:
        history.calls.clear()
    history.calls[key] += 1
    # Asked one call early: a capture empties PyTorch's cache, which then no longer shows what a whole step needs.
    if history.calls[key] == CALLS_BEFORE_CAPTURE - 1 and not capture.has_room():
        history.graphs[key] = None
    elif history.calls[key] == CALLS_BEFORE_CAPTURE:
        history.graphs[key], _State.recording = None, True
        try:
            history.graphs[key] = _checked_graph(module, work, inputs)
        except Exception as error:  # CUDA, the allocator and the comparison each raise their own kinds.
            _State.stopped = True
            detail = " ".join(str(error).split())[:300]
            say_once(
                f"A CUDA graph of {type(module).__name__} is not in use ({type(error).__name__}: {detail}). No more "
                "will be recorded. If CUDA fails after this, set MSWIN_GRAPHS=0."
            )
        finally:
            _State.recording = False
    return history.graphs.get(key)


def replayed(module: nn.Module, work: Callable[..., Tensor], *inputs: Tensor, variant: Hashable = None) -> Tensor:
    """`work(*inputs)`, which must depend on nothing but the inputs, the module's parameters and `variant`."""
    if _is_replayable(inputs[0]):
        weights = list(module.parameters())
        if (graph := _graph_for(module, work, inputs, weights, variant)) is not None:
            return _Replay.apply(graph, *inputs, *weights)
    return work(*inputs)


def release_graphs() -> bool:
    """Drops every graph and records no more, to free their memory. Returns whether there were any."""
    held = any(any(history.graphs.values()) for history in _histories.values())
    if held:
        _State.stopped = True
        _histories.clear()
    return held
