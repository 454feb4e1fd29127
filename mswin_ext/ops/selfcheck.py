"""Compares one variant of a kernel with the plain definition, before that variant sees real data."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

# The largest error allowed, as a share of the tensor's largest value, by the coarsest dtype in the call.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}
_THREAD_NAME = "mswin-self-check"


def self_check(kernel: ModuleType, device: torch.device, dtypes: tuple, variant: tuple, with_grad: bool) -> None:
    """Raises unless `kernel.fused` equals `kernel.plain` on the arguments that `kernel.trial` makes up."""
    # A new thread has none of the caller's modes: no_grad, inference mode, autocast, checkpointing's hooks, tracing.
    with ThreadPoolExecutor(1, _THREAD_NAME) as thread:
        thread.submit(_compare, kernel, device, dtypes, variant, with_grad).result()


def is_checking() -> bool:
    return threading.current_thread().name.startswith(_THREAD_NAME)


def _compare(kernel: ModuleType, device: torch.device, dtypes: tuple, variant: tuple, with_grad: bool) -> None:
    generator = torch.Generator().manual_seed(0)

    def draw(slot: int, *shape: int, grad: bool = True) -> Tensor | None:
        """A random stand-in for the call's tensor number `slot`."""
        if dtypes[slot] is None:
            return None
        return torch.randn(shape, generator=generator, device="cpu").to(dtypes[slot]).requires_grad_(grad and with_grad)

    arguments = kernel.trial(draw, *variant)
    # The reference runs in fp64 on the CPU, where no TF32 setting can blur it.
    expected = _results(kernel.plain, [_moved(a, torch.device("cpu"), torch.float64) for a in arguments])
    found = _results(kernel.fused, [_moved(a, device, None) for a in arguments])
    require_close(found, expected)


def require_close(found: dict[str, Tensor], expected: dict[str, Tensor]) -> None:
    """Raises unless each result is within the tolerance of the coarsest dtype found."""
    tolerance = max(TOLERANCE.get(t.dtype, 0.0) for t in found.values())
    for name, reference in expected.items():
        error = float((found[name].to(reference) - reference).abs().max())
        # A count may be off by one where rounding decides a near tie.
        allowed = tolerance * max(float(reference.abs().max()), 1.0) if reference.is_floating_point() else 1
        if not error <= allowed:
            raise ArithmeticError(f"{name} is off by {error:.3g}, more than {allowed:.3g}")


def _moved(argument: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    moved = argument.detach().to(device, dtype if argument.is_floating_point() else None)
    return moved.requires_grad_(argument.requires_grad)


def _results(function: Any, arguments: list) -> dict[str, Tensor]:
    """The outputs, and the gradients for a fixed random upstream gradient."""
    outputs = function(*arguments)
    outputs = (outputs,) if isinstance(outputs, Tensor) else outputs
    results = {f"output {i}": out.detach() for i, out in enumerate(outputs)}
    inputs = {i: a for i, a in enumerate(arguments) if isinstance(a, Tensor) and a.requires_grad}
    if inputs:
        generator = torch.Generator().manual_seed(1)
        outputs = [out for out in outputs if out.requires_grad]
        # Rounded to bf16, so that every dtype holds the same numbers.
        upstream = [torch.randn(out.shape, generator=generator, device="cpu").bfloat16().to(out) for out in outputs]
        # The GPU's autograd thread may be the very one that is waiting for this check.
        with torch.autograd.set_multithreading_enabled(False):
            grads = torch.autograd.grad(outputs, list(inputs.values()), upstream)
        results |= {f"the gradient of argument {i}": grad for i, grad in zip(inputs, grads, strict=True)}
    return results
