"""Records GPU work as CUDA graphs. All that is particular to CUDA's capturing is here."""

import gc
from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor


def is_capturable(x: Tensor) -> bool:
    """Whether `x` is on the current GPU's default stream. Replays then never overlap, nor fall in another's capture."""
    return (
        x.is_cuda
        and x.device.index == torch.cuda.current_device()
        and torch.cuda.current_stream() == torch.cuda.default_stream()
    )


def has_room() -> bool:
    """Whether the GPU has as much memory free as this process holds. A graph keeps its memory to itself."""
    return torch.cuda.memory_reserved() <= torch.cuda.mem_get_info()[0]


@cache
def _stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _record(work: Callable[[], object], pool: object = None) -> torch.cuda.CUDAGraph:
    graph, stream = torch.cuda.CUDAGraph(), _stream(torch.cuda.current_device())
    # A capture that fails stays on its stream, unless the outer block restores ours. The mode lets the threads of the
    # loader and of NCCL go on calling CUDA.
    with (
        torch.cuda.stream(torch.cuda.current_stream()),
        torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),  # type: ignore[arg-type]
    ):
        work()
    return graph


def capture(steps: Sequence[Callable[[], object]]) -> list[Callable[[], None]]:
    """For each step, a function that repeats its GPU work on the same addresses. The steps themselves compute nothing.

    They share their memory, so a step is good only straight after the one before it.
    """
    collecting = gc.isenabled()
    gc.disable()  # Freeing an old graph would spoil a capture.
    try:
        graphs = [_record(steps[0])]
        graphs += [_record(step, graphs[0].pool()) for step in steps[1:]]
        # PyTorch keeps a cuBLAS workspace for each stream, and frees it with any graph of that stream, though others
        # still point to it. Dropping a graph now leaves these ones with a workspace in their own memory.
        _record(lambda: torch.zeros(1, device="cuda"))
    finally:
        if collecting:
            gc.enable()
    return [graph.replay for graph in graphs]


def held_bytes() -> int:
    """The memory that graphs hold between calls, most of which PyTorch's peak does not count."""
    return sum(each["total_size"] for each in torch.cuda.memory_snapshot() if any(each["segment_pool_id"]))
