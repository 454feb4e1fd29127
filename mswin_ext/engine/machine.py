"""Fits a run to the machine and to its number of processes."""

import warnings

from mmengine.dist import broadcast, is_distributed
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mswin_ext.engine.loaders import fit_loader
from mswin_ext.engine.wrappers import built_loops, device_of, segmentor_of
from mswin_ext.models.batch_norm import unblock_sync_norms
from mswin_ext.ops.backend import resolved


@HOOKS.register_module()
class MachineHook(Hook):
    """Limits loader workers to the cores, feeds a GPU through pinned memory, and spares SyncBN its waits."""

    def __init__(self) -> None:
        # PyTorch warns of too many workers as a loader is built, which is before we lower their number.
        warnings.filterwarnings("ignore", "This DataLoader will create")

    def before_run(self, runner: Runner) -> None:
        device = device_of(runner.model)
        for loop in built_loops(runner):
            # mmengine's own iteration loop starts its workers as it is built.
            if not hasattr(loop, "dataloader_iterator"):
                fit_loader(loop.dataloader, device)
        segmentor_of(runner.model).data_preprocessor._non_blocking = device.type == "cuda"

    def before_train(self, runner: Runner) -> None:
        if is_distributed() and resolved("auto") != "plain":
            unblock_sync_norms(runner.model)

    def before_val(self, runner: Runner) -> None:
        # Without SyncBN each process has statistics of its own, and the score has to be that of the saved ones.
        if is_distributed():
            for name, buffer in runner.model.named_buffers():
                if "running_" in name:
                    broadcast(buffer)
