"""Large maps in main memory.

The kernel takes a fault for each fresh page that is touched, and clears it, which can cost more than computing what
goes there. So large maps go on huge pages, which NumPy asks for and PyTorch does not, and freed ones are used again.
"""

import math
import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

LARGE_BYTES = 2**22
# The most memory that waits to be used again.
SPARE_BYTES = 2**29

# By id, oldest first. A map may be freed in any thread at any moment, so each step on this is one atomic call.
_spare: dict[int, np.ndarray] = {}


def _keep(block: np.ndarray) -> None:
    if block.nbytes <= SPARE_BYTES:
        _spare[id(block)] = block
    total = 0
    for key, each in reversed(_spare.copy().items()):
        total += each.nbytes
        if total > SPARE_BYTES:
            _spare.pop(key, None)


def _take(count: int) -> np.ndarray:
    """The latest spare block that wastes little, or a new one."""
    for key, each in reversed(_spare.copy().items()):
        if count <= each.size <= count * 1.25 and _spare.pop(key, None) is not None:
            return each
    return np.empty(count, np.float32)


def empty_map(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An uninitialised CPU tensor."""
    count = math.prod(shape)
    if dtype != torch.float32 or 4 * count < LARGE_BYTES:
        return torch.empty(shape, dtype=dtype, device="cpu")
    block = _take(count)
    view = block[:count].reshape(shape)
    weakref.finalize(view, _keep, block).atexit = False
    return torch.from_numpy(view)
