"""Says what to do when memory runs out."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from mmengine.runner import Runner

from mswin_ext.engine.checkpoints import checkpoint_hook
from mswin_ext.engine.wrappers import is_training, segmentor_of
from mswin_ext.errors import UserError
from mswin_ext.ops.replay import release_graphs


@contextmanager
def out_of_memory_advice(advise: Callable[[], str]) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        known = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
        if not known and not any(words in str(error) for words in ("can't allocate memory", "out of memory")):
            raise
        graphs = "CUDA graphs held some of it, which MSWIN_GRAPHS=0 prevents. " * release_graphs()
        raise UserError(f"Out of memory. {graphs}{advise()}") from error


def _takes_with_cp(part: torch.nn.Module | None) -> bool:
    return any(
        "with_cp" in inspect.signature(kind).parameters for kind in type(part).__mro__ if kind.__module__ != "builtins"
    )


def _advice(runner: Runner, goal: str, words: str) -> str:
    """Words to add to the command that failed. A run that has saved a checkpoint must be resumed, not overwritten."""
    saver = checkpoint_hook(runner) if is_training(runner) else None
    if not saver or not saver.latest(runner):
        return f"To {goal}, add: {words}"
    return f"To {goal}, {'leave out --overwrite and ' * saver.overwrite}add: --resume {words}"


def training_advice(runner: Runner, accumulate: int) -> str:
    """Options that use less memory and keep the total batch."""
    options, words, model = [], "", segmentor_of(runner.model)
    batch = runner.train_dataloader.batch_size
    parts = next((n for n in range(2, batch + 1) if batch % n == 0), None)
    if parts and runner.cfg.optim_wrapper.get("accumulative_counts", 1) == 1:
        options.append(f"train_dataloader.batch_size={batch // parts}")
        words = f"--accumulate {accumulate * parts} "  # The last one on a command line wins, over the config's too.
    for name in ("backbone", "neck", "decode_head"):
        if _takes_with_cp(getattr(model, name, None)) and not runner.cfg.model[name].get("with_cp"):
            options.append(f"model.{name}.with_cp=True")
    if not options:
        return "Train on a smaller crop or a smaller model, or free the device of other programs."
    return _advice(runner, "train the same in less", f"{words}--cfg-options {' '.join(options)}")


def prediction_advice(runner: Runner) -> str:
    """Options that predict in smaller tiles."""
    settings = segmentor_of(runner.model).test_cfg or {}
    side = max(min(settings["crop_size"]) // 2, 32) if settings.get("mode") == "slide" else 512
    stride = side * 2 // 3
    tiles = f"model.test_cfg.crop_size={side},{side} model.test_cfg.stride={stride},{stride}"
    return _advice(runner, "predict in tiles", f"--cfg-options model.test_cfg.mode=slide {tiles}")
