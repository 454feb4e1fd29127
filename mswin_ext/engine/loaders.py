"""Data loaders that fit the machine, outlive a stop signal, and repeat exactly after a resume."""

import functools
import os
import random
import signal
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from mmengine.runner.loops import _InfiniteDataloaderIterator
from torch.utils.data import DataLoader, Dataset


def seed_for(*numbers: int) -> int:
    """Mix these numbers into one 32-bit seed."""
    return int(np.random.SeedSequence([int(number) for number in numbers]).generate_state(1)[0])


def worker_limit() -> int:
    """The cores that this process can give to loader workers, once the others on its machine have their share."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def _exit_when_parent_asks() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)


def _start_worker(init: Callable[[int], None] | None, worker: int) -> None:
    # Terminals, torchrun and schedulers signal the workers too, and a worker that dies takes the run down before it
    # has saved. SIGTERM cannot just be ignored, because that is how the parent ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_when_parent_asks, daemon=True).start()
    if init:
        init(worker)


def fit_loader(loader: DataLoader, device: torch.device) -> None:
    """Adjust a loader that has not started yet."""
    loader.num_workers = min(loader.num_workers, worker_limit())
    loader.pin_memory = device.type == "cuda"
    loader.worker_init_fn = functools.partial(_start_worker, loader.worker_init_fn)


def release_workers(loop: Any) -> None:
    """End a loop's idle workers, which start again if it is run again.

    The garbage collector would end them in the wrong order, and then wait five seconds for each.
    """
    loader, endless = getattr(loop, "dataloader", None), getattr(loop, "dataloader_iterator", None)
    if isinstance(loader, DataLoader):
        loader._iterator = None
    if isinstance(endless, _InfiniteDataloaderIterator) and getattr(loader, "num_workers", None):
        endless._iterator = iter(())


class _Seeded(Dataset):
    """Augments a sample by its position in the order alone, whichever worker loads it."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self.dataset, self.seed = dataset, seed

    def __getitem__(self, draw: tuple[int, int]) -> Any:
        position, index = draw
        seed = seed_for(self.seed, 1, position)
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        return self.dataset[index]


def loader_from(loader: DataLoader, start: int) -> DataLoader:
    """Return a loader like this one, whose sampler is a `ResumableSampler`, that begins `start` samples in."""
    sampler: Any = loader.sampler
    copied = ("batch_size", "num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn", "prefetch_factor")
    settings = {name: getattr(loader, name) for name in copied}
    return DataLoader(_Seeded(loader.dataset, sampler.seed), sampler=sampler.draws(start), **settings)
