"""BatchNorm on a batch that may hold a single value, and across processes."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mswin_ext.ops import synced_norm
from mswin_ext.ops.backend import KERNEL_DTYPES, failed_check, say_once


@contextmanager
def any_batch(module: nn.Module, x: Tensor) -> Iterator[None]:
    """One 1 x 1 map has no variance, and BatchNorm refuses it. Inside this block it uses running statistics then."""
    lone = module.training and x.numel() == x.shape[1]
    norms = [m for m in module.modules() if isinstance(m, _BatchNorm) and m.training] if lone else []
    for norm in norms:
        norm.eval()
    yield
    for norm in norms:
        norm.train()


class AsyncSyncBatchNorm(nn.SyncBatchNorm):
    """PyTorch's `SyncBatchNorm` reads the batch sizes back in each layer, which waits for the GPU. This does not."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not dist.is_initialized() or dist.get_world_size(self.process_group) == 1:
            return super().forward(x)
        sum_all = partial(dist.all_reduce, group=self.process_group)
        out, *statistics = synced_norm.fused(x, self.weight, self.bias, self.eps, sum_all)
        for running, now in zip((self.running_mean, self.running_var), statistics, strict=True):
            running.lerp_(now.to(running), self.momentum)  # type: ignore[union-attr, arg-type]
        self.num_batches_tracked.add_(1)  # type: ignore[union-attr]
        return out


def unblock_sync_norms(model: nn.Module) -> None:
    """Make the model's usual SyncBNs ours, if ours passes its self-check in every process. Every process calls this."""
    norms = [m for m in model.modules() if type(m) is nn.SyncBatchNorm and m.affine and m.momentum]
    if not (norms := [norm for norm in norms if norm.track_running_stats]):
        return
    device = norms[0].weight.device
    variants = [((dtype, torch.float32), (layout,)) for dtype in KERNEL_DTYPES for layout in (False, True)]
    reasons = [reason for each in variants if (reason := failed_check(synced_norm.__name__, device, *each, True))]
    dist.all_reduce(failures := torch.tensor(len(reasons), device=device))
    if reasons:
        say_once(f"Our SyncBN is not in use: {reasons[0]}. Running PyTorch's.")
    if not failures:
        for norm in norms:
            norm.__class__ = AsyncSyncBatchNorm
