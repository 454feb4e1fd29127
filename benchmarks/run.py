"""Time us beside each peer, in one process and on the same inputs, and print a table.

Each row or set of rows starts a new process, so that none depends on the heap that an earlier one left.
A GPU runs the recipe's sizes in its own precision. A CPU runs Swin-T at smaller sizes, in fp32.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import commands
import networks
import torch
from mmengine.logging import MMLogger
from timing import DEVICE, HEADER, ON_GPU, peak_rates

Rows = partial[Iterator[str]]


def gpu_work(folder: Path, compiled: bool) -> dict[str, list[Rows]]:
    main, crop, frame = "mswin_p_swin_b_cityscapes", (512, 1024), (1024, 2048)
    heads = [f"mswin_{head}_swin_b_cityscapes" for head in "psc"]
    return dict(
        attention=[partial(networks.attention, (6, 128, 256), compiled)],
        step=[partial(networks.training, config, 6, crop, compiled, lean=True) for config in heads],
        small_step=[
            *(partial(networks.training, config, 2, crop, False) for config in heads),
            partial(networks.training, "mswin_p_swin_b_ade20k", 8, (512, 512), False),
        ],
        train=[partial(commands.training_loop, folder, main, 6, crop, 300)],
        prediction=[partial(networks.prediction, main, frame, compiled)],
        test=[partial(commands.testing, folder, main, 100, frame, False)],
        aug_test=[partial(commands.testing, folder, main, 10, frame, True)],
        backbone=[partial(networks.backbone, 8, (512, 512))],
        swinlab=[partial(networks.swinlab, 6, crop, frame)],
        predict=[partial(commands.predicting, folder, main, *work) for work in ((400, (360, 480)), (100, frame))],
    )


def cpu_work(folder: Path, compiled: bool) -> dict[str, list[Rows]]:
    main, crop = "mswin_p_swin_t_camvid", (256, 256)
    return dict(
        attention=[partial(networks.attention, (1, 64, 128), compiled)],
        step=[partial(networks.training, main, 2, crop, compiled)],
        train=[partial(commands.training_loop, folder, main, 2, (128, 128), 10)],
        other_heads=[
            partial(work, f"mswin_{head}_swin_t_camvid", *sizes, False)
            for head in "sc"
            for work, *sizes in ((networks.training, 2, crop), (networks.prediction, (512, 512)))
        ],
        prediction=[
            partial(networks.prediction, main, (512, 512), compiled),
            *(partial(networks.prediction, main, size, False) for size in ((120, 160), (360, 480), (720, 1280))),
        ],
        test=[partial(commands.testing, folder, main, 4, (256, 512), False)],
        aug_test=[partial(commands.testing, folder, main, 1, (128, 256), True)],
        backbone=[partial(networks.backbone, 2, crop)],
        swinlab=[partial(networks.swinlab, 2, crop, (512, 512))],
        predict=[partial(commands.predicting, folder, main, *w) for w in ((4, (360, 480)), (1, (1024, 2048), 1))],
    )


def print_rows(part: Rows) -> None:
    MMLogger.get_current_instance().setLevel("ERROR")  # A peer's warnings would land in the table.
    multiprocessing.set_start_method(None, force=True)  # Loader workers start as they do outside the benchmark.
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache  # So that the start-up is that of a first run.
        for line in part():
            print(line, flush=True)


def measure(part: Rows) -> bool:
    """Print the rows from a new process, or why there are none."""
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(print_rows, part).result()
    except Exception as error:  # A peer may fail to compile, run out of memory or disagree.
        traceback.print_exc()
        reason = " ".join(str(error).split())[:200]
        print(f"| {part.func.__name__} {part.args}: not measured ({type(error).__name__}: {reason}) |", flush=True)
        return False
    return True


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        parser = argparse.ArgumentParser(description=__doc__)
        work = gpu_work if ON_GPU else cpu_work
        parser.add_argument("--only", nargs="+", choices=work(Path(folder), False), help="groups of rows")
        parser.add_argument(
            "--compiled", action=argparse.BooleanOptionalAction, default=ON_GPU, help="time torch.compile's peers too"
        )
        args = parser.parse_args()
        hardware = torch.cuda.get_device_name(DEVICE) if ON_GPU else f"CPU, {torch.get_num_threads()} threads"
        rates = f"{peak_rates()[0] / 5e8:.0f} GFLOP/s, {peak_rates()[1] / 1e9:.0f} GB/s"
        print(f"{hardware} ({rates}), torch {torch.__version__}\n\n{HEADER}", flush=True)
        groups = work(Path(folder), args.compiled)
        measured = [measure(part) for group in args.only or groups for part in groups[group]]
    sys.exit(not all(measured))


if __name__ == "__main__":
    main()
