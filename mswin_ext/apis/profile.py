"""What a model costs: parameters, multiply-adds, time and memory."""

import os
import statistics
import sys
import time
from copy import deepcopy
from typing import Any
from unittest import mock

import torch
from mmengine import Config
from mmseg.structures import SegDataSample
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from tqdm import trange

from mswin_ext import ops
from mswin_ext.apis.config import load_config
from mswin_ext.apis.config_options import misspellings_refused
from mswin_ext.apis.load import build_model, usable_device
from mswin_ext.layers.multi_window import ParallelWindows
from mswin_ext.models.precision import compute_dtype
from mswin_ext.ops.capture import held_bytes
from mswin_ext.ops.replay import CALLS_BEFORE_CAPTURE


def multiply_adds(model: nn.Module, size: tuple[int, int]) -> dict[str, int]:
    """Count one image's matrix products and convolutions, from shapes alone.

    `macs` is the cost of the network as defined, which is what papers report. `macs_run` leaves out what we skip:
    the projection of padded tokens, and the products that MSwin-P folds together.
    """
    attention = skipped = 0

    def count_attention(qkv: Tensor, table: Tensor, window: int, shift: int, query: Tensor | None, **_: Any) -> Tensor:
        nonlocal attention, skipped
        _, height, width, projected = qkv.shape  # type: ignore[assignment]
        channels = projected // (3 if query is None else 2)
        padded = (height + -height % window) * (width + -width % window)
        attention += 2 * padded * window**2 * channels
        skipped += (padded - height * width) * (projected + channels) * channels
        return qkv[..., :channels]

    def count_folded(module: ParallelWindows, inputs: Any, output: Tensor) -> None:
        nonlocal skipped
        branches, channels = len(module.attns), output.shape[-1]
        skipped += (branches - 1) * output.numel() * channels - branches * channels**3

    shapes_only = deepcopy(model).to("meta").eval()
    for module in shapes_only.modules():
        if isinstance(module, ParallelWindows):
            module.register_forward_hook(count_folded)
        if hasattr(module, "backend"):
            module.backend = "plain"  # type: ignore[assignment]
    with mock.patch.object(ops, "window_attention", count_attention), FlopCounterMode(display=False) as counter:
        shapes_only(torch.empty(1, 3, *size, device="meta"))
    run = counter.get_total_flops() // 2 + attention
    return dict(macs=run + skipped, macs_run=run)


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) + held_bytes()
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def profile(
    config: str | os.PathLike | Config,
    size: tuple[int, int] | None = None,
    device: str | torch.device | None = None,
    runs: int | None = None,
    options: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Measure a config's model, with random weights, from one uint8 image to its label map.

    Args:
        size: height and width; the training crop by default.
        runs: timed predictions, after a warm-up; 3 on a CPU and 50 on a GPU by default.
        options: settings to merge into the config.
    """
    cfg, device = load_config(config, options), usable_device(device)
    with misspellings_refused(cfg):
        model = build_model(cfg).eval()
    size = size or getattr(model.data_preprocessor, "size", None) or (512, 512)
    results = dict(size=tuple(size), parameters=sum(p.numel() for p in model.parameters()))
    results |= multiply_adds(model, size)
    model.to(device)
    on_gpu, seconds = device.type == "cuda", []
    warm_up = CALLS_BEFORE_CAPTURE if on_gpu else 1
    image = torch.randint(256, (3, *size), dtype=torch.uint8)
    for run in trange(warm_up + (runs or (50 if on_gpu else 3)), desc="Timing", leave=False):
        if on_gpu and run == warm_up:
            torch.cuda.reset_peak_memory_stats(device)
        sample = SegDataSample(metainfo=dict(ori_shape=size, img_shape=size))
        start = time.perf_counter()
        with torch.no_grad():
            model.test_step(dict(inputs=[image], data_samples=[sample]))
        if on_gpu:
            torch.cuda.synchronize(device)
        seconds.append(time.perf_counter() - start)
    latency = statistics.median(seconds[warm_up:])
    return results | dict(
        device=torch.cuda.get_device_name(device) if on_gpu else f"{device.type}, {torch.get_num_threads()} threads",
        dtype=str(compute_dtype(device, getattr(model, "precision", "fp32"))).removeprefix("torch."),
        latency_ms=1000 * latency,
        fps=1 / latency,
        peak_memory_bytes=_peak_memory(device),
    )
