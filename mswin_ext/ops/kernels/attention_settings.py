"""Launch settings of window attention, best first. They never depend on the size of a map.

A window has `slots` places and a head is padded to `block` channels. `cores` is the generation of the tensor cores, or
0 for true fp32, which cannot use them; Triton uses none before generation 8.
"""

from typing import NamedTuple

from mswin_ext.ops.kernels.launch import power_of_two


class Setting(NamedTuple):
    q_tile: int
    k_tile: int
    warps: int
    stages: int
    # Programs for each streaming multiprocessor.
    load: int
    # Whether a program of the backward pass takes whole windows.
    whole: bool = False


# Fits any GPU that we support, in any dtype and at any head width.
SMALLEST = Setting(16, 16, 4, 1, 4)


def slot_count(window: int) -> int:
    """The places for a window's tokens: a power of two, or 128 + 16 for window 12."""
    return 144 if window == 12 else max(16, power_of_two(window**2))


def forward_settings(slots: int, block: int, cores: int) -> list[Setting]:
    small = min(slots, 32)
    if cores < 8:
        return [Setting(small, small, 8, 1, 2), SMALLEST]
    if slots <= 32:
        best = Setting(slots, slots, 1 if block <= 64 else 4, 2, 8)
    else:
        best = Setting(64, min(slots, 128), 4 if block <= 64 else 8, 2 if slots * block > 8192 else 3, 2)
    return [best, best._replace(stages=1), SMALLEST]


def backward_settings(slots: int, block: int, cores: int) -> list[Setting]:
    if cores < 8:
        return [Setting(slots, slots, 8, 1, 2, True), SMALLEST] if slots <= 32 and block <= 64 else [SMALLEST]
    if block > 64:
        return [Setting(min(slots, 32), min(slots, 32), 4, 1, 2), SMALLEST]
    if slots == 64 and cores == 8:
        # Here a prefetched 64 x 64 tile spills up to 1.4 KB of registers for each thread; these spill none.
        return [Setting(64, 32, 4, 2, 2, True) if block == 64 else Setting(64, 64, 4, 1, 2, True), SMALLEST]
    if slots <= 64:
        best = Setting(slots, slots, 2, 3, 4, True) if slots <= 32 else Setting(64, 64, 4, 2, 2, True)
        return [best, best._replace(stages=1), SMALLEST]
    best = Setting(128, 32, 8, 2, 1, True)
    return [best, best._replace(k_tile=16), best._replace(k_tile=16, stages=1), SMALLEST]
