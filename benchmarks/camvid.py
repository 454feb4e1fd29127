"""Train UPerNet and our five models on CamVid with one recipe, and print a table of their val scores.

python benchmarks/camvid.py --data data/camvid [--short]
"""

import argparse
import json
import os
import time
from itertools import product
from pathlib import Path

import torch
from mmengine import Config

import mswin_ext
from mswin_ext.apis.config import load_config

MODELS = ("upernet", "tfpn", "mswin_p", "mswin_s", "mswin_c", "swinlab")


def config(name: str, short: bool, seed: int, steps: int | None) -> Config:
    """The T-FPN config with another model in it, so that data, augmentation and schedule are the same for all."""
    cfg = load_config("tfpn_swin_t_camvid", {"randomness.seed": seed})
    if name == "upernet":
        upernet = dict(type="UPerHead", in_channels=cfg.model.neck.in_channels, in_index=(0, 1, 2, 3))
        cfg.model.decode_head.update(upernet, norm_cfg=cfg.norm_cfg)
        cfg.model.neck = None
    else:
        cfg.model = load_config("swinlab_camvid" if name == "swinlab" else f"{name}_swin_t_camvid").model
    if short:
        scale, crop = (240, 180), (160, 160)
        cfg.model.data_preprocessor.size = crop
        cfg.train_dataloader.dataset.pipeline[2].update(scale=scale, crop_size=crop)
        cfg.test_dataloader.dataset.pipeline[1].scale = scale
        cfg.train_cfg.max_iters, cfg.train_dataloader.batch_size = 240, 2
        cfg.param_scheduler[0].end = cfg.param_scheduler[1].begin = 20
        for loader in (cfg.train_dataloader, cfg.test_dataloader):
            loader.update(num_workers=0, persistent_workers=False)
    cfg.train_cfg.max_iters = steps or cfg.train_cfg.max_iters
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None  # the last checkpoint is scored, not the best
    return cfg


def run(cfg: Config, data: Path, work_dir: Path) -> dict:
    # Other work on a shared CPU does not count towards a process's own time.
    clock = time.perf_counter if torch.cuda.is_available() else time.process_time
    start = clock()
    runner = mswin_ext.train(cfg, data=data, work_dir=work_dir, overwrite=True)
    minutes = (clock() - start) / 60
    scores = mswin_ext.test(cfg, work_dir / f"iter_{runner.max_iters}.pth", data=data, work_dir=work_dir / "val")
    return dict(mIoU=scores["mIoU"], parameters=sum(p.numel() for p in runner.model.parameters()), minutes=minutes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/camvid"), help="finished models are kept")
    parser.add_argument("--short", action="store_true", help="half-size photos and 240 small steps, for a CPU")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--against-plain", action="store_true", help="train each model on the plain path too")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--steps", type=int, help="end the schedule here")
    args = parser.parse_args()
    rows = ["| model | seed | val mIoU | parameters | training minutes |", "|---|---|---|---|---|"]
    for name, plain, seed in product(args.models, (False, True) if args.against_plain else (False,), args.seeds):
        cfg = config(name, args.short, seed, args.steps)
        folder = f"{name}{'_short' * args.short}{'_plain' * plain}_{cfg.train_cfg.max_iters}_seed{seed}"
        result = args.work_dir / folder / "result.json"
        if not result.exists():
            if args.against_plain:
                os.environ["MSWIN_BACKEND"] = "plain" if plain else "auto"
            result.write_text(json.dumps(run(cfg, args.data, result.parent)))
        row = json.loads(result.read_text())
        scores = f"{row['mIoU']:.1f} | {row['parameters'] / 1e6:.1f} M | {row['minutes']:.1f}"
        rows.append(f"| {name}{', plain path' * plain} | {seed} | {scores} |")
    print("\n".join(rows))


if __name__ == "__main__":
    main()
