"""The memory and the launches of a GPU's training step in bf16, counted from shapes alone. It needs no GPU.

The real code runs on tensors that hold no numbers, so it also fails if a step reads one back from the device.
"""

import argparse
import importlib
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from mmengine import Config
from mmengine.logging import MMLogger
from mmengine.structures import PixelData
from stock import stock_model
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mswin_ext.apis.config import load_config
from mswin_ext.apis.load import build_model
from mswin_ext.layers import block, routes
from mswin_ext.models import losses
from mswin_ext.ops import backend, projection

# isort: split
from mmseg.models.decode_heads import decode_head
from mmseg.structures import SegDataSample


class Count(TorchDispatchMode):
    """The operations that compute something, and the most bytes that their results hold at once."""

    def __init__(self) -> None:
        super().__init__()
        self.launches = self.peak = 0
        self._alive: dict[int, int] = {}

    def launch(self, *_: object, **__: object) -> None:
        self.launches += 1

    def __torch_dispatch__(self, function: Any, types: object, args: tuple = (), kwargs: dict | None = None) -> Any:
        out = function(*args, **(kwargs or {}))
        given = {id(x.untyped_storage()) for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)}
        storages = [x.untyped_storage() for x in tree_leaves(out) if isinstance(x, Tensor)]
        made = [storage for storage in storages if id(storage) not in given]
        for storage in made:
            self._alive[id(storage)] = storage.nbytes()
            weakref.finalize(storage, self._alive.pop, id(storage), None)
        self.peak = max(self.peak, sum(self._alive.values()))
        self.launches += bool(made or function._schema.is_mutable) and "empty" not in function.__name__
        return out


@contextmanager
def _kernels_counted(count: Count) -> Iterator[None]:
    """Our code takes the paths that it takes on a GPU, and each kernel's launch is only counted."""
    with ExitStack() as stack:
        patches = [(backend, "_device_obstacle", lambda *_: ""), (backend, "_variant_obstacle", lambda *_: "")]
        patches += [(routes, "_is_stand_in", lambda _: True), (decode_head, "accuracy", lambda x, *_, **__: x.sum())]
        patches += [(projection, "is_eager", lambda: True)]
        for name in ("activation", "attention", "loss", "norm", "resize"):
            module = importlib.import_module(f"mswin_ext.ops.kernels.{name}")
            patches += [(module, "launch", count.launch)]
            patches += [(module, "is_fake", lambda _: False)] * hasattr(module, "is_fake")
        # What these would keep holds no numbers.
        patches += [
            (m, name, getattr(m, name).__wrapped__) for m, name in ((block, "_on_device"), (losses, "_class_weight"))
        ]
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield


@contextmanager
def _bf16(device: torch.device) -> Iterator[None]:
    """`torch.autocast` would switch itself off for a GPU that is not there."""
    before = torch.get_autocast_dtype(device.type)
    torch.set_autocast_dtype(device.type, torch.bfloat16)
    torch.set_autocast_enabled(device.type, True)
    try:
        yield
    finally:
        torch.set_autocast_enabled(device.type, False)
        torch.set_autocast_dtype(device.type, before)
        torch.clear_autocast_cache()


def footprint(model: nn.Module, batch: int, size: tuple[int, int], backward: bool) -> Count:
    """Without a GPU, autograd runs only on the CPU. Its autocast treats our layers as CUDA does, but not stock."""
    count, device = Count(), torch.device("cpu" if backward else "cuda:0")
    with FakeTensorMode(), _kernels_counted(count):
        for part in model.train().modules():
            for held in (part._parameters, part._buffers):
                for name, x in held.items():
                    if x is not None:
                        held[name] = torch.empty(x.shape, dtype=x.dtype, device=device, requires_grad=x.requires_grad)
        images = torch.empty(batch, 3, *size, device=device)
        labels = [torch.empty(1, *size, dtype=torch.int64, device=device) for _ in range(batch)]
        samples = [SegDataSample(gt_sem_seg=PixelData(data=each)) for each in labels]
        with count:
            with _bf16(device):
                loss = model.parse_losses(model.loss(images, samples))[0]
            if backward:
                loss.backward()
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=[f"mswin_{head}_swin_b_cityscapes" for head in "psc"])
    parser.add_argument("--batch", type=int, default=6)
    args = parser.parse_args()
    MMLogger.get_current_instance().setLevel("WARNING")
    print(
        "| config | launches | ours, GiB | with `with_cp` in neck and head | stock, forward only |\n" + "|---" * 5 + "|"
    )
    for name in args.configs:
        cfg = load_config(name)
        lean = load_config(name, {"model.neck.with_cp": True, "model.decode_head.with_cp": True})
        counts = []
        for each, backward in ((cfg, True), (lean, True), (Config(dict(model=stock_model(cfg.model))), False)):
            counts.append(footprint(build_model(each), args.batch, cfg.crop_size, backward))
        print(f"| {name} | {counts[0].launches} |" + "".join(f" {c.peak / 2**30:.1f} |" for c in counts), flush=True)


if __name__ == "__main__":
    main()
