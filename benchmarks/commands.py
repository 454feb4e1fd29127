"""The commands that people run, from files on disk to files on disk, with their start-up but for Python's imports."""

import contextlib
import io
import json
import runpy
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import mmseg
import numpy as np
import torch
from mmengine import Config
from mmengine.hooks import Hook
from networks import PLAN, Size, step_contenders, twins
from PIL import Image
from stock import stock_model
from timing import ON_GPU, Timing, race, row
from torch import Tensor

import mswin_ext
from mswin_ext.apis.config import load_config
from mswin_ext.cli.main import main as mswin
from mswin_ext.data.scenes import draw_scenes

# isort: split
from mmseg.apis import MMSegInferencer
from mmseg.datasets import CityscapesDataset
from mmseg.registry import HOOKS

MMSEG = Path(mmseg.__file__).parent / ".mim"
_LABEL_IDS = np.array([23, 11, 8, 7, 21, 26], np.uint8)
_TRAIN_IDS = np.array([10, 2, 1, 0, 8, 13], np.uint8)


def cityscapes_folder(root: Path, count: int, size: Size) -> Path:
    """The demo's synthetic scenes at this size, with a camera's noise, in Cityscapes' layout for both splits."""
    shutil.rmtree(root, ignore_errors=True)
    draw_scenes(root / "scenes", train=count, val=0)
    rng = np.random.default_rng(0)
    for i, path in enumerate(sorted((root / "scenes/images/train").iterdir())):
        photo = np.asarray(Image.open(path).resize(size[::-1], Image.Resampling.BICUBIC))
        photo = (photo + rng.normal(0, 1.5, photo.shape)).clip(0, 255).astype(np.uint8)
        mask = Image.open(root / "scenes/masks/train" / path.name).resize(size[::-1], Image.Resampling.NEAREST)
        files = [("leftImg8bit", "", photo), ("gtFine", "_labelIds", _LABEL_IDS[mask])]
        for kind, ending, pixels in [*files, ("gtFine", "_labelTrainIds", _TRAIN_IDS[mask])]:
            (root / kind / "train/city").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / kind / f"train/city/city_{i:06}_000019_{kind}{ending}.png")
    for kind in ("leftImg8bit", "gtFine"):
        shutil.copytree(root / kind / "train", root / kind / "val")
    return root


def _on_cityscapes(config: str, data: Path) -> Config:
    """The Cityscapes recipe with this config's model, from random weights."""
    cfg = load_config("mswin_p_swin_b_cityscapes", data=data)
    cfg.model = load_config(config, {"model.backbone.pretrained": None}).model
    cfg.model.decode_head.num_classes = cfg.model.auxiliary_head.num_classes = cfg.num_classes
    return cfg


def _setup(folder: Path, config: str, count: int, size: Size) -> tuple[str, str, str, str]:
    """Write a dataset, and a config and a checkpoint for each side. Stock has mmseg's pipeline and metric."""
    data = cityscapes_folder(folder / "data", count, size)
    cfg, *models = twins(_on_cityscapes(config, data))
    stock = load_config(MMSEG / "configs/_base_/datasets/cityscapes.py", data=data)
    stock.merge_from_dict(Config.fromfile(MMSEG / "configs/_base_/default_runtime.py").to_dict())
    stock.update(model=stock_model(cfg.model), test_cfg=dict(type="TestLoop"), train_dataloader=None)
    stock.update(val_dataloader=None, val_evaluator=None, vis_backends=None)
    paths = []
    for name, each, model in zip(("ours", "stock"), (cfg, stock), models, strict=True):
        each.test_dataloader.dataset.pipeline[1].scale = size[::-1]
        each.work_dir = str(folder / name)
        each.dump(folder / f"{name}.py")
        meta = dict(cfg=each.pretty_text, dataset_meta=CityscapesDataset.METAINFO)
        torch.save(dict(state_dict=model.state_dict(), meta=meta), folder / f"{name}.pth")
        paths += [str(folder / f"{name}.py"), str(folder / f"{name}.pth")]
    return tuple(paths)


def _quietly(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    def quiet() -> Tensor:
        with contextlib.redirect_stdout(io.StringIO()):
            return work()

    return quiet


def _scores(path: Path) -> Tensor:
    scores = json.loads(path.read_text())
    return torch.tensor([scores["aAcc"], scores["mAcc"]])


def testing(folder: Path, config: str, count: int, size: Size, tta: bool, rounds: int = 3) -> Iterator[str]:
    """`tools/test.py` beside mmseg's own test.py. They must find the same accuracies, to half a point."""
    our_config, ours, stock_config, stock = _setup(folder, config, count, size)
    flags = ["--tta"] * tta

    def run_ours() -> Tensor:
        assert mswin(["test", our_config, ours, "--work-dir", str(folder / "ours"), *flags]) == 0
        return _scores(folder / "ours/metrics.json")

    def run_stock() -> Tensor:
        with mock.patch.object(sys, "argv", ["test.py", stock_config, stock, *flags]):
            runpy.run_path(str(MMSEG / "tools/test.py"), run_name="__main__")
        return _scores(max((folder / "stock").glob("*/2*.json")))

    timings = race(dict(ours=_quietly(run_ours), stock=_quietly(run_stock)), rounds=rounds, within=0.5)
    yield row(f"tools/test.py{' --aug-test' * tta}, {config}, {count} photos of {size[0]} x {size[1]}", timings)


def predicting(folder: Path, config: str, count: int, size: Size, rounds: int = 3) -> Iterator[str]:
    """`mswin predict` beside `MMSegInferencer`, each writing a mask and an overlay for every photo."""
    _, ours, stock_config, stock = _setup(folder, config, count, size)
    photos, out = folder / "data/leftImg8bit/val/city", folder / "predicted"

    def class_shares(masks: Path) -> Tensor:
        counts = sum(np.bincount(np.ravel(Image.open(path)), minlength=19) for path in masks.iterdir())
        shutil.rmtree(out)
        return torch.from_numpy(counts)

    def run_ours() -> Tensor:
        assert mswin(["predict", ours, str(photos), "--out", str(out)]) == 0
        return class_shares(out / "masks")

    def run_stock() -> Tensor:
        MMSegInferencer(stock_config, stock)(str(photos), out_dir=str(out))
        return class_shares(out / "pred")

    timings = race(dict(ours=_quietly(run_ours), stock=_quietly(run_stock)), rounds=rounds)
    yield row(f"mswin predict against MMSegInferencer, {config}, {count} photos of {size[0]} x {size[1]}", timings)


@HOOKS.register_module()
class Stopwatch(Hook):
    """Notes the time after every tenth of a run."""

    marks: list[float] = []

    def after_train_iter(self, runner: object, *args: object, **kwargs: object) -> None:
        if self.every_n_train_iters(runner, runner.max_iters // 10):
            if ON_GPU:
                torch.cuda.synchronize()
            self.marks.append(time.perf_counter())


def training_loop(folder: Path, config: str, batch: int, crop: Size, steps: int) -> Iterator[str]:
    """A step of `tools/train.py`, from 2048 x 1024 PNG files. The floor is the bare step."""
    cfg = _on_cityscapes(config, cityscapes_folder(folder / "data", 4 * batch, (1024, 2048)))
    cfg.model.data_preprocessor.size = cfg.train_dataloader.dataset.pipeline[2].crop_size = crop
    cfg.train_dataloader.batch_size = batch
    bare = race(dict(ours=step_contenders(cfg, batch, crop, compiled=False)[0]["ours"]), *PLAN)["ours"]
    cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None, param_scheduler=cfg.param_scheduler[:1])
    cfg.train_cfg.max_iters, cfg.custom_hooks = steps, [dict(type="Stopwatch")]
    Stopwatch.marks.clear()
    _quietly(lambda: mswin_ext.train(cfg, work_dir=folder / "training", overwrite=True))()
    loop = Timing([], list(np.diff(Stopwatch.marks) / (steps // 10)), bare.peak)
    name = f"tools/train.py against its bare step, {config}, {batch} x {crop[0]} x {crop[1]}"
    yield row(name, dict(ours=loop), floor=bare.median)
