"""What `train` and `test` share: our safeguards for any config, and a runner that cleans up after itself."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch.distributed
from mmengine import Config
from mmengine.dist import is_distributed
from mmengine.logging import MessageHub, MMLogger
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from mmseg.registry import RUNNERS

from mswin_ext.apis.config_options import misspellings_refused
from mswin_ext.engine.loaders import release_workers
from mswin_ext.engine.wrappers import built_loops
from mswin_ext.errors import UserError
from mswin_ext.ops import backend
from mswin_ext.shipped import CONFIG_DIR

# In a config from elsewhere, our hook takes the place and the settings of these.
_REPLACED = {"runtime_info": "RuntimeInfoHook", "checkpoint": "CheckpointHook"}


def runtime_config() -> Config:
    return Config.fromfile(CONFIG_DIR / "_base_" / "runtime.py")


def default_work_dir(cfg: Config) -> Path:
    return Path(cfg.get("work_dir") or Path("work_dirs", Path(cfg.filename or "run").stem))


def add_safeguards(cfg: Config) -> None:
    """Give a config the hooks of the shipped ones that it lacks. What it computes stays the same."""
    runtime = runtime_config()
    cfg.default_scope = cfg.get("default_scope") or "mmseg"
    cfg.default_hooks = cfg.get("default_hooks") or {}
    hooks = cfg.default_hooks
    # mmengine's default is a checkpoint after each epoch, and a run by iterations is one epoch.
    hooks.setdefault("checkpoint", dict(interval=1) if _by_epoch(cfg) else runtime.default_hooks.checkpoint)
    for name in ("start", "machine", "metrics", "runtime_info", "checkpoint"):
        ours = runtime.default_hooks[name].type
        hook = hooks.setdefault(name, {})
        is_remote = hook is not None and "://" in str(hook.get("out_dir"))
        if hook is not None and hook.get("type") in (None, _REPLACED.get(name)) and not is_remote:
            hooks[name] = dict(hook, type=ours)
    present = {hook["type"] for hook in cfg.get("custom_hooks") or ()}
    cfg.custom_hooks = [*(cfg.get("custom_hooks") or ()), *(h for h in runtime.custom_hooks if h.type not in present)]
    # So that the config saved with the run also works under mmseg's own tools.
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    imports = [imports] if isinstance(imports, str) else imports
    if not any(name.partition(".")[0] == "mswin_ext" for name in imports):
        cfg.custom_imports = dict(cfg.get("custom_imports") or {}, imports=[*runtime.custom_imports.imports, *imports])


def _by_epoch(cfg: Config) -> bool:
    return "max_epochs" in (cfg.get("train_cfg") or {})


def add_tensorboard(cfg: Config) -> None:
    if importlib.util.find_spec("tensorboard") is None:
        raise UserError("TensorBoard is not installed. Run: pip install tensorboard")
    cfg.visualizer = cfg.get("visualizer") or runtime_config().visualizer
    backends = cfg.visualizer.get("vis_backends") or []
    if not any(each["type"] == "TensorboardVisBackend" for each in backends):
        cfg.visualizer.vis_backends = [*backends, dict(type="TensorboardVisBackend")]


@contextmanager
def runner_for(cfg: Config, launcher: str | None) -> Iterator[Runner]:
    """Build the runner. With no launcher, the run is distributed if torchrun started it."""
    cfg.launcher = launcher or ("pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none")
    if "model" not in cfg:
        raise UserError(f"{cfg.filename} has no `model`. Give a whole config, not one of its bases.")
    # mmengine shares these by name, so a later run in this process would log to this one's folder and get its scores.
    earlier = {kind: set(kind._instance_dict) for kind in (MMLogger, MessageHub, Visualizer)}
    had_group, runner = is_distributed(), None
    try:
        with misspellings_refused(cfg):
            runner = RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
            # So that the run's log file says why a kernel is not in use.
            with mock.patch.object(backend.logger, "handlers", runner.logger.handlers):
                yield runner
        if is_distributed() and not had_group:
            torch.distributed.destroy_process_group()
    except UserError as error:
        # PyTorch puts a loader worker's whole traceback in front of the message.
        marker = f"{UserError.__module__}.{UserError.__name__}: "
        if marker in str(error):
            raise UserError(str(error).rpartition(marker)[2].strip()) from error
        raise
    finally:
        for loop in built_loops(runner) if runner else ():
            release_workers(loop)
        for kind, names in earlier.items():
            for name in set(kind._instance_dict) - names:
                for handler in getattr(kind._instance_dict.pop(name), "handlers", ()):
                    handler.close()
