"""Our SyncBN in two processes, against one BatchNorm that sees both batches."""

import subprocess
import sys
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.testing import assert_close

from mswin_ext.engine.machine import MachineHook
from mswin_ext.models.batch_norm import unblock_sync_norms
from mswin_ext.ops import synced_norm


def prepared(kind):
    torch.manual_seed(0)
    norm = kind(6, momentum=0.3)
    nn.init.normal_(norm.weight), nn.init.normal_(norm.bias)
    return norm


def train_and_predict(norm, x, upstream):
    x = x.clone().requires_grad_()
    out = norm(x)
    grads = torch.autograd.grad(out, [x, norm.weight, norm.bias], upstream)
    return dict(maps=torch.stack([out, grads[0], norm.eval()(x)]), sums=torch.stack(grads[1:]), state=norm.state_dict())


def process(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    norm = prepared(nn.SyncBatchNorm)
    MachineHook().before_train(SimpleNamespace(model=norm))
    lopsided = train_and_predict(deepcopy(norm), *(each[4 * rank :] for each in batch()))
    results = train_and_predict(norm, *(each.split(3)[rank] for each in batch()))
    if rank:
        synced_norm.fused = lambda x, *rest: tuple(1.1 * each for each in synced_norm.plain(x.float(), *rest))
    unblock_sync_norms(after_fault := prepared(nn.SyncBatchNorm))
    torch.save(
        results | dict(lopsided=lopsided, kinds=[type(norm).__name__, type(after_fault).__name__]),
        f"{folder}/{rank}.pt",
    )
    dist.destroy_process_group()


def batch():
    """Inputs far from zero, and their upstream gradient."""
    torch.manual_seed(1)
    x = (torch.randn(4, 5, 3, 6) + 300 + torch.arange(4).view(-1, 1, 1, 1)).permute(0, 3, 1, 2)
    return x, torch.randn(x.shape)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("processes")
    running = [subprocess.Popen([sys.executable, __file__, str(rank), folder]) for rank in (0, 1)]
    assert [each.wait(300) for each in running] == [0, 0]
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("one_is_empty", [False, True])
def test_unequal_batches(one_is_empty, results):
    first, second = (each["lopsided"] if one_is_empty else each for each in results)
    expected = train_and_predict(prepared(nn.BatchNorm2d).double(), *(each.double() for each in batch()))
    maps, sums = torch.cat([first["maps"], second["maps"]], 1), first["sums"] + second["sums"]
    assert_close(dict(maps=maps, sums=sums, state=first["state"]), expected, check_dtype=False, rtol=1e-4, atol=5e-4)
    assert_close(first["state"], second["state"], rtol=0, atol=0)


def test_a_failed_check_in_one_process_keeps_pytorchs_in_both(results):
    assert [each["kinds"] for each in results] == [["AsyncSyncBatchNorm", "SyncBatchNorm"]] * 2


if __name__ == "__main__":
    process(int(sys.argv[1]), sys.argv[2])
