"""Faults to put into a training run, and ways to look at what it left."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch
from mmengine.hooks import Hook
from mmseg.registry import HOOKS

from mswin_ext.host.pickles import safe_load


@HOOKS.register_module(force=True)
class FaultHook(Hook):
    """Brings about the fault `kind` in process `rank`, as iteration `at` starts."""

    def __init__(self, kind, at, rank=0):
        self.kind, self.at, self.rank = kind, at, rank

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if (runner.iter + 1, runner.rank) == (self.at, self.rank):
            getattr(self, self.kind)(getattr(runner.model, "module", runner.model))

    def ctrl_c(self, model):
        signal.raise_signal(signal.SIGINT)

    def sigterm_to_group(self, model):
        os.killpg(0, signal.SIGTERM)

    def sigterm_to_launcher(self, model):
        """Return only once the launcher has passed it on."""
        received, handler = [], signal.getsignal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, lambda *arguments: received.append(handler(*arguments)))
        os.kill(os.getppid(), signal.SIGTERM)
        while not received:
            time.sleep(0.05)

    def nan_loss(self, model):
        def once(module, inputs, output):
            handle.remove()
            return output * torch.nan

        handle = model.auxiliary_head.conv_seg.register_forward_hook(once)

    def overflow_before_batch_norm(self, model):
        def once(module, inputs, output):
            handle.remove()
            return output + torch.inf

        handle = model.backbone.patch_embed.projection.register_forward_hook(once)

    def infinite_gradient(self, model):
        def once(gradient):
            handle.remove()
            return gradient + torch.inf

        handle = model.decode_head.conv_seg.bias.register_hook(once)

    def out_of_memory(self, model):
        model.backbone.register_forward_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8))

    def cap_file_size(self, model):
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    def die_in_a_write(self, model):
        # Python ignores this signal. By default it kills a process on the spot, part-way through the oversized file.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        self.cap_file_size(model)


def fault(kind, at, rank=0):
    """The options that put this fault into a run."""
    settings = dict(type="FaultHook", kind=kind, at=at, rank=rank)
    return {f"default_hooks.fault.{key}": value for key, value in settings.items()}


def run(*command, options=None, config=None):
    """Run a command in a session of its own. `config` is replaced by a copy that imports the faults."""
    if config:
        imports = dict(imports=["mswin_ext", __name__])
        Path(config.name).write_text(f"_base_ = {str(config)!r}\ncustom_imports = {imports!r}", encoding="utf-8")
        command = [config.name if word is config else word for word in command]
    words = [*map(str, command), *(["--cfg-options", *(f"{k}={v}" for k, v in options.items())] if options else [])]
    paths = os.pathsep.join(map(str, filter(None, [*Path(__file__).resolve().parents[:2], os.getenv("PYTHONPATH")])))
    environment = dict(os.environ, PYTHON=sys.executable, PYTHONPATH=paths, OMP_NUM_THREADS="1")
    return subprocess.run(words, env=environment, capture_output=True, text=True, timeout=900, start_new_session=True)


def saved(folder):
    return sorted(path.name for path in Path(folder).glob("*.pth"))


def scores(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def log_of(folder):
    return "".join(path.read_text() for path in sorted(Path(folder).glob("*/*.log")))


def assert_same_weights(one, other):
    # Loose enough for another thread count's rounding, and far below one optimiser step.
    torch.testing.assert_close(safe_load(one)["state_dict"], safe_load(other)["state_dict"], atol=2e-4, rtol=1e-4)
