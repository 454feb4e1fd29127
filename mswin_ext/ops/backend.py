"""The choice between an operation's Triton kernel and its plain definition."""

import importlib
import logging
import os
from functools import cache

import torch
from torch import Tensor

from mswin_ext.errors import UserError
from mswin_ext.ops.modes import is_exporting
from mswin_ext.ops.selfcheck import self_check

BACKENDS = ("auto", "triton", "plain")
KERNEL_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
MIN_TRITON = (3, 6)
MIN_CAPABILITY = (7, 5)

logger = logging.getLogger("mswin_ext.ops")


def takes_kernel(op: str, backend: str, tensors: tuple[Tensor | None, ...], *variant: object, limit: str = "") -> bool:
    """Whether the kernel in `kernels.<op>` serves this call.

    Args:
        op: The kernel's module.
        backend: What the caller asked for.
        tensors: The floating-point inputs, the first of which sets the device.
        variant: With the dtypes of `tensors`, all that selects the compiled code. It is passed to the module's `trial`.
        limit: Why the kernel cannot serve this call, if the caller knows a reason.
    """
    if backend == "plain" or is_exporting():
        return False
    present = [t for t in tensors if t is not None]
    device = present[0].device
    if any(t.device != device for t in present):
        limit = "its inputs lie on different devices"
    dtypes = tuple(None if t is None else t.dtype for t in tensors)
    with_grad = torch.is_grad_enabled() and any(t.requires_grad for t in present)
    return _choose(op, backend, device, dtypes, variant, with_grad, limit)


def has_kernels(x: Tensor, backend: str) -> bool:
    """Whether kernels run on this tensor's device at all. Each call may still be beyond its kernel."""
    backend = resolved(backend)
    return backend != "plain" and not _device_obstacle(x.device, backend == "triton")


def resolved(backend: str) -> str:
    """The backend, once the environment has had its say."""
    if backend == "auto":
        backend = os.environ.get("MSWIN_BACKEND") or backend
    if backend not in BACKENDS:
        raise UserError(f"{backend!r} is no backend: set `backend` or MSWIN_BACKEND to one of {', '.join(BACKENDS)}.")
    return backend


def _choose(
    op: str, backend: str, device: torch.device, dtypes: tuple, variant: tuple, with_grad: bool, limit: str
) -> bool:
    backend = resolved(backend)
    if backend == "plain":
        return False
    reason = _device_obstacle(device, backend == "triton")
    subject = "The Triton kernels are" if reason else f"The Triton {op} kernel is"
    reason = reason or limit or _variant_obstacle(op, device, dtypes, variant, with_grad)
    if reason and backend == "triton":
        raise UserError(f'{subject} not usable: {reason}. Use the backend "auto" or "plain".')
    if reason:
        say_once(f"{subject} not in use: {reason}. Running plain PyTorch.")
    return not reason


# torch.compile then calls the function while it traces, and keeps the answer. This is all that
# `torch.compiler.assume_constant_result` does, besides importing the compiler, which takes seconds.
_choose._dynamo_marked_constant = True  # type: ignore[attr-defined]


@cache
def say_once(message: str) -> None:
    logger.warning(message)


@cache
def _device_obstacle(device: torch.device, by_name: bool) -> str:
    interpreted = by_name and device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if not interpreted:
        if device.type != "cuda" or torch.version.hip:
            return f"the device ({device.type}) is not an NVIDIA GPU"
        if torch.cuda.get_device_capability(device) < MIN_CAPABILITY:
            return "the GPU's compute capability is below {}.{}".format(*MIN_CAPABILITY)
    try:
        version = importlib.import_module("triton").__version__
    except ImportError as error:
        return f"Triton does not import ({error})"
    if tuple(map(int, version.split(".")[:2])) < MIN_TRITON:
        return "Triton {} is older than {}.{}".format(version, *MIN_TRITON)
    return ""


@cache
def _variant_obstacle(op: str, device: torch.device, dtypes: tuple, variant: tuple, with_grad: bool) -> str:
    for dtype in dtypes:
        if dtype is not None and dtype not in KERNEL_DTYPES:
            return f"it does not take {dtype}"
    return failed_check(f"mswin_ext.ops.kernels.{op}", device, dtypes, variant, with_grad)


def failed_check(module: str, device: torch.device, dtypes: tuple, variant: tuple, with_grad: bool) -> str:
    """Why this module's `fused` fails its self-check, or nothing if it passes."""
    try:
        self_check(importlib.import_module(module), device, dtypes, variant, with_grad)
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:  # Triton, its assembler, the C compiler and the driver each raise their own kinds.
        detail = " ".join(str(error).split())[-300:]
        return f"its self-check failed for {dtypes[0]} {variant} ({type(error).__name__}: {detail})"
    return ""
