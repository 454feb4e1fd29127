import itertools
import multiprocessing
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from engine_support import log_of, saved, scores
from mmengine import Config
from mmengine.runner import IterBasedTrainLoop
from mmseg.apis import init_model
from mmseg.registry import LOOPS
from PIL import Image
from safetensors.torch import save_file
from support import draw_folder

from mswin_ext.apis.config import load_config
from mswin_ext.apis.test import test
from mswin_ext.apis.train import train
from mswin_ext.cli.main import main
from mswin_ext.engine.loaders import release_workers
from mswin_ext.errors import UserError
from mswin_ext.host.pickles import safe_load
from mswin_ext.models import FusedEncoderDecoder


def test_a_checkpoint_alone_scores_what_validation_did_and_saves_those_predictions(finished, data):
    moved = shutil.copytree(data, "moved")
    words = ["--data", moved, "--work-dir", "run", "--out", "masks", "--show-dir", "pictures"]
    assert main(["test", str(finished / "iter_4.pth"), *words]) == 0
    assert scores("run")["mIoU"] == scores(finished)["mIoU"]
    names = [f"val{i}.png" for i in range(3)]
    right = [np.array(Image.open(f"masks/{n}")) == np.array(Image.open(f"moved/masks/val/{n}")) for n in names]
    assert 100 * np.mean(right) == pytest.approx(scores("run")["aAcc"])
    assert [Image.open(f"pictures/{name}").size for name in names] == [(64, 48)] * 3


def test_pictures_never_replace_the_photos(config, finished, data):
    with pytest.raises(UserError, match="would replace"):
        test(config, finished / "iter_4.pth", data=shutil.copytree(data, "copy"), show_dir="copy/images/val")


def test_safetensors_weights_are_tested_and_a_training_runs_files_are_left_alone(config, finished):
    shutil.copytree(finished, Path("work_dirs", config.stem))
    before = {path: path.read_bytes() for path in Path("work_dirs").rglob("*") if path.is_file()}
    save_file({k: v.contiguous() for k, v in safe_load(finished / "iter_4.pth")["state_dict"].items()}, "a.safetensors")
    assert test(config, "a.safetensors")["mIoU"] == scores(finished)["mIoU"]
    assert {path: path.read_bytes() for path in before} == before
    assert scores(Path("work_dirs", config.stem, "test_a"))["mIoU"] == scores(finished)["mIoU"]


@pytest.mark.parametrize("options", [{"model.decode_head.type": "MSwinSHead"}, {"model.decode_head.num_classes": 4}])
def test_a_checkpoint_of_another_model_is_refused(config, finished, options):
    with pytest.raises(UserError, match="does not fit"):
        test(config, finished / "iter_4.pth", options=options)
    with pytest.raises(UserError, match="does not fit"):
        init_model(config, str(finished / "iter_4.pth"), "cpu", options)


@pytest.mark.parametrize(
    ("classes", "refused"), [("ground sign car", True), ("sky sea boat", True), ("Ground car signpost", False)]
)
def test_contradicting_class_names_are_refused(config, finished, classes, refused):
    checkpoint = safe_load(finished / "iter_4.pth")
    checkpoint["meta"]["dataset_meta"]["classes"] = classes.split()
    torch.save(checkpoint, "a.pth")
    advice = []
    if refused:
        with pytest.raises(UserError, match="other classes") as error:
            test(config, "a.pth")
        advice = str(error.value).partition(", add ")[2].rstrip(".").split()
    assert main(["test", str(config), "a.pth", "--work-dir", "run", *advice]) == 0
    assert "matched by number" in log_of("run")


def test_the_advice_after_running_out_of_memory_can_be_followed(config, finished, monkeypatch):
    stock = FusedEncoderDecoder.extract_feat

    def small_device(model, inputs):
        if max(inputs.shape[2:]) > 512:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return stock(model, inputs)

    monkeypatch.setattr(FusedEncoderDecoder, "extract_feat", small_device)
    cfg = load_config(config, {"test_dataloader.dataset.indices": 1})
    cfg.test_dataloader.dataset.pipeline[1].update(scale=(520, 32), keep_ratio=False)
    cfg.dump("wide.py")
    with pytest.raises(UserError, match="Out of memory") as error:
        test("wide.py", finished / "iter_4.pth")
    advice = shlex.split(str(error.value).partition("add: ")[2])
    assert main(["test", "wide.py", str(finished / "iter_4.pth"), *advice]) == 0


def test_the_authors_checkpoint_is_tested_without_a_config(shared, data):
    checkpoint = shared / "reference" / "mswin_p.pth"
    count = len(safe_load(checkpoint)["state_dict"]["decode_head.conv_seg.bias"])
    names = safe_load(checkpoint)["meta"].get("CLASSES") or range(count)
    folder = shutil.copytree(data, Path("copy"), ignore=shutil.ignore_patterns("*.csv"))
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in names))
    small = {"test_dataloader.dataset.indices": 1, "test_dataloader.num_workers": 1}
    assert 0 <= test(None, checkpoint, data=folder, options=small)["mIoU"] <= 100


def test_options_may_stand_between_the_config_and_the_checkpoint(config, finished):
    assert main(["test", str(config), "--aug-test", str(finished / "iter_4.pth")]) == 0
    assert "mIoU" in scores(Path("work_dirs", config.stem, "test_iter_4_tta"))


def test_a_new_folder_is_scored_whole_and_no_copy_of_the_training_folder_is(config, capsys):
    def scored(checkpoint, folder, config=None, **options):
        test(config, checkpoint, data=folder, out=(out := Path(folder + "_masks")), options=options)
        names = {path.stem for path in out.iterdir()}
        assert f"Scoring {len(names)} photos" in log_of("work_dirs/run/test_iter_1") + capsys.readouterr().out
        shutil.rmtree(out)
        return names

    runner = train(config, data=draw_folder("A", train=12, val=0), work_dir="run", options={"train_cfg.max_iters": 1})
    everything = {f"train{i}" for i in range(12)}
    held_out = everything - {Path(sample["data_samples"].img_path).stem for sample in runner.train_dataloader.dataset}
    assert 0 < len(held_out) < 6
    assert scored("run/iter_1.pth", "A") == held_out
    shutil.move("A", "moved")
    assert scored("run/iter_1.pth", "moved", config) == held_out
    for path in list(Path(shutil.copytree("moved", "renamed")).rglob("*.png")):
        path.rename(path.with_stem(path.stem + "_b"))
    assert scored("run/iter_1.pth", "renamed") <= {name + "_b" for name in held_out}
    draw_folder("new", train=12, val=0, size=(40, 64))
    assert scored("run/iter_1.pth", "new") == scored("run/iter_1.pth", "new", config) == everything

    torch.save(safe_load("run/iter_1.pth")["state_dict"], "bare.pth")
    assert scored("bare.pth", "moved", config) == held_out
    test(config, "run/iter_1.pth", data="moved", options={"test_dataloader.dataset.split": "eval"})
    assert f"trained on {12 - len(held_out)} of these photos" in capsys.readouterr().out


def foreign_config(data, by_epoch):
    """A config with nothing of ours in it."""
    load = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations"), dict(type="PackSegInputs")]

    def loader(split, sampler):
        paths = dict(img_path=f"images/{split}", seg_map_path=f"masks/{split}")
        dataset = dict(type="BaseSegDataset", data_root=str(data), data_prefix=paths, img_suffix=".png", pipeline=load)
        dataset["metainfo"] = dict(classes=("ground", "car", "sign"))
        return dict(batch_size=1, sampler=dict(type=sampler), dataset=dataset)

    norm = dict(type="SyncBN")
    model = dict(
        type="EncoderDecoder",
        data_preprocessor=dict(type="SegDataPreProcessor", size=(48, 64)),
        backbone=dict(type="ResNet", depth=18, stem_channels=4, base_channels=4, norm_cfg=norm),
        decode_head=dict(type="FCNHead", in_channels=4, in_index=0, channels=4, num_classes=3, norm_cfg=norm),
        test_cfg=dict(mode="whole"),
    )
    loop = dict(by_epoch=True, max_epochs=2) if by_epoch else dict(type="IterBasedTrainLoop", max_iters=2)
    scoring = dict(cfg={}, dataloader=loader("val", "DefaultSampler"), evaluator=dict(type="IoUMetric"))
    return Config(
        dict(
            model=model,
            train_dataloader=loader("train", "DefaultSampler" if by_epoch else "InfiniteSampler"),
            train_cfg=loop,
            optim_wrapper=dict(type="OptimWrapper", optimizer=dict(type="SGD", lr=0.01)),
            default_hooks=dict(checkpoint=dict(type="CheckpointHook", by_epoch=by_epoch, interval=1)),
            **{f"{stage}_{key}": value for stage in ("val", "test") for key, value in scoring.items()},
        )
    )


@pytest.mark.parametrize("unit", ["iter", "epoch"])
def test_a_config_from_elsewhere_trains_resumes_and_tests(data, finished, unit):
    cfg = foreign_config(data, by_epoch=unit == "epoch")
    train(cfg, work_dir="run", amp=True, accumulate=2)
    Path(f"run/{unit}_2.pth").unlink()
    train(cfg, work_dir="run", resume=True, accumulate=2)
    assert saved("run") == [f"{unit}_1.pth", f"{unit}_2.pth"]
    assert "resumed epoch" in log_of("run")
    assert test(cfg, f"run/{unit}_2.pth", out="masks")["mIoU"] == scores("run")["mIoU"]
    assert len(list(Path("masks").glob("*.png"))) == 3
    with pytest.raises(UserError, match="does not fit"):
        test(cfg, finished / "iter_4.pth")


def test_no_worker_outlives_its_run(data):
    cfg, before = foreign_config(data, by_epoch=False), set(multiprocessing.active_children())
    cfg.train_dataloader.sampler.type = "DefaultSampler"
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.update(num_workers=1, persistent_workers=True)
    runner = train(cfg, work_dir="run")
    score = test(cfg, "run/iter_2.pth")["mIoU"]
    assert set(multiprocessing.active_children()) <= before
    assert runner.val_loop.run()["mIoU"] == score
    release_workers(runner.val_loop)


def test_a_loop_with_an_iterator_of_its_own_finishes(data):
    @LOOPS.register_module(force=True)
    class CyclingLoop(IterBasedTrainLoop):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.dataloader_iterator = itertools.cycle(self.dataloader)

    cfg = foreign_config(data, by_epoch=False)
    cfg.train_cfg.type, cfg.train_dataloader.sampler.type = "CyclingLoop", "DefaultSampler"
    assert train(cfg, work_dir="run").iter == 2
