"""Timing contenders in turn on the same work, and the table of results."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from mswin_ext.ops import capture, linear, memory

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"
# Two results agree if they differ by this share of their norm. In bf16, each side has its own rounding.
TOLERANCE = 5e-2 if ON_GPU else 1e-3
# A peer has compiled and tuned by then. Only we need more calls, to record CUDA graphs.
PEER_WARM_UP = 3
HEADER = (
    "| work | ours | start-up | stock | compiled | vs stock | vs compiled | peak GiB, ours / stock | ours / floor |\n"
    "|---|---|---|---|---|---|---|---|---|"
)


@dataclass
class Timing:
    warm_up: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    peak: int = 0
    held: int = 0

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def start_up(self) -> float | None:
        """What the first calls took beyond later ones: compiling, self-checks and capturing."""
        return max(0.0, sum(self.warm_up) - len(self.warm_up) * self.median) if self.warm_up else None


def timed(work: Callable[[], Tensor | None]) -> tuple[float, Tensor | None]:
    if ON_GPU:
        torch.cuda.synchronize()
    start = time.perf_counter()
    result = work()
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def _status_bytes(name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _reset_peak() -> Callable[[], int]:
    """Return a function for the most memory in use since, above what is now: others' weights are there too."""
    gc.collect()
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return lambda: torch.cuda.max_memory_allocated() - before
    memory._spare.clear()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    return lambda: _status_bytes("VmHWM") - before


def _held_by_graphs() -> int:
    return capture.held_bytes() if ON_GPU else 0


def race(
    contenders: dict[str, Callable[[], Tensor | None]],
    rounds: int,
    calls: int = 1,
    warm_up: int = 1,
    within: float | None = None,
) -> dict[str, Timing]:
    """Warm each contender up, check what it returns against what `ours` returned, then time them in turn.

    Each timing is of `calls` calls in a row, so that a GPU's queue stays as full as it does in a real loop.
    Results must agree to `TOLERANCE`, or each to the difference `within`.
    """
    timings, expected = {}, None
    for name, work in tqdm(contenders.items(), "Warming up", leave=False):
        # On a CPU only the first call is measured, since emptying the heap would slow a timed one.
        peak, timing = _reset_peak(), Timing()
        if ON_GPU:
            torch.cuda.empty_cache()
        held = _held_by_graphs()
        for _ in range(warm_up if name == "ours" else min(warm_up, PEER_WARM_UP)):
            seconds, result = timed(work)
            timing.warm_up.append(seconds)
        timing.peak, timing.held = 0 if ON_GPU else peak(), _held_by_graphs() - held
        timings[name] = timing
        if name == "ours":
            expected = result
        elif result is not None:
            difference = result.float() - expected.float()
            error = difference.abs().max() if within else difference.norm() / expected.float().norm()
            assert error < (within or TOLERANCE), f"{name} differs from ours by {error:.1e}"
    for _ in tqdm(range(rounds), "Timing", leave=False):
        for name, work in contenders.items():
            gc.collect()
            timing, peak = timings[name], _reset_peak() if ON_GPU else None
            timing.seconds.append(timed(lambda work=work: [work() is None for _ in range(calls)])[0] / calls)
            if peak:
                timing.peak = max(timing.peak, peak() + timing.held)
    return timings


def _duration(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def row(work: str, timings: dict[str, Timing], floor: float | None = None) -> str:
    """One line of the table. Of the contenders whose names start with `compiled`, the fastest counts."""
    ours, stock = timings["ours"], timings.get("stock")
    compiled = min((t.median for name, t in timings.items() if name.startswith("compiled")), default=None)
    peers = [stock and stock.median, compiled]
    memory = " / ".join(f"{t.peak / 2**30:.2f}" for t in (ours, stock) if t and t.peak)
    ratios = [f"{peer / ours.median:.2f}x" if peer else "" for peer in peers]
    cells = [work, *map(_duration, (ours.median, ours.start_up, *peers)), *ratios, memory]
    return f"| {' | '.join(cells)} | {f'{ours.median / floor:.1f}x' if floor else ''} |"


@cache
def peak_rates() -> tuple[float, float]:
    """This device's best multiply-adds and bytes a second, from a large matrix product and a large copy."""
    side, dtype = (8192, torch.bfloat16) if ON_GPU else (2048, torch.float32)
    a, b, c = torch.randn(3, side, side, device=DEVICE, dtype=dtype)
    source, target = torch.zeros(2, 2**28, device=DEVICE, dtype=torch.uint8)
    # On some CPUs `linear` reaches a faster library than `torch.mm` does.
    products = [lambda: torch.mm(a, b, out=c), lambda: linear(a, b)]
    product = min(timed(work)[0] for work in 15 * products)
    copy = min(timed(lambda: target.copy_(source))[0] for _ in range(5))
    return side**3 / product, 2 * len(source) / copy
