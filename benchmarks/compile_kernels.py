"""Compiles the kernels for GPUs that need not be present, and prints their registers, spills and shared memory.

The real launchers run, on a stand-in driver, so each variant is the one that the GPU would get, after any fallback.
Exits with an error if some variant has no setting that fits.
"""

import argparse
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from mswin_ext.ops.kernels import activation, attention, launch, loss, norm, resize

# The shared memory that one program may use, in KB, by compute capability.
SHARED_KB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227}
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def variants(dtype: torch.dtype) -> dict[str, tuple[ModuleType, tuple, tuple]]:
    """What the shipped models run under autocast to `dtype`: name to (module, dtypes, variant)."""
    full = torch.float32
    shapes = (5, 64), (7, 32), (7, 64), (12, 32), (12, 64)
    found = {f"attention-{w}x{d}": (attention, (dtype, None, full), (w, d)) for w, d in shapes}
    for channels in (96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048):
        found[f"norm-{channels}"] = norm, (full, None, None, None, full, full), (channels, dtype)
        found[f"add-norm-{channels}"] = norm, (full, dtype, full, full, full, full), (channels, dtype)
    found |= {f"resize-{channels}": (resize, (dtype, dtype), (channels,)) for channels in (256, 512)}
    found["gelu"] = activation, (dtype, full), (512,)
    return found | {"loss": (loss, (dtype, None), ()), "weighted-loss": (loss, (dtype, full), ())}


def resources(binary: Any) -> tuple[int, int]:
    """A thread's registers, and the bytes that it spills."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        text = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", text)[0]
    return int(registers), int(stack)


@contextmanager
def pretend(capability: int, label: str) -> Iterator[None]:
    """Turns each launch into a compile for this GPU, which fails as a launch would if the kernel does not fit."""
    run, limit = triton.JITFunction.run, SHARED_KB[capability] * 1024

    def compile_only(kernel: Any, *arguments: Any, **options: Any) -> None:
        start = time.perf_counter()
        binary = run(kernel, *arguments, **{**options, "warmup": True})
        meta, (registers, spilled) = binary.metadata, resources(binary)
        tiles = "{Q_TILE}x{K_TILE}".format(**options) if "Q_TILE" in options else "-"
        print(
            f"sm_{capability} {label:<24} {meta.name:<16} tile {tiles:<7} warps {meta.num_warps:<2} "
            f"stages {meta.num_stages} registers {registers:<3} spilled {spilled:<4} shared {meta.shared:<6} "
            f"{time.perf_counter() - start:4.1f} s{'' if meta.shared <= limit else '  too large'}",
            flush=True,
        )
        if meta.shared > limit:
            raise triton.OutOfResources(meta.shared, limit, "shared memory")

    # Triton keeps its compiled kernels by device, so each capability poses as a device of its own.
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
            get_current_device=lambda: capability,
            get_current_stream=lambda device: 0,
        )
    )
    with (
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.object(attention, "generation", lambda device: capability // 10),
        mock.patch.dict(launch._working, clear=True),
    ):
        yield


def compile_variant(module: ModuleType, dtypes: tuple, variant: tuple) -> None:
    def draw(slot: int, *shape: int, grad: bool = True) -> torch.Tensor | None:
        return None if dtypes[slot] is None else torch.zeros(shape, dtype=dtypes[slot], requires_grad=grad)

    outputs = module.fused(*module.trial(draw, *variant))
    (outputs if isinstance(outputs, torch.Tensor) else outputs[0]).sum().backward()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="variants, such as attention-12x64 or loss; by default all")
    parser.add_argument("--gpus", nargs="+", type=int, choices=SHARED_KB, default=[80, 90], help="compute capabilities")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=["bf16"])
    args = parser.parse_args()
    if triton.knobs.runtime.interpret:
        parser.error("the interpreter compiles nothing: unset TRITON_INTERPRET")
    for dtype in args.dtypes:
        known = variants(DTYPES[dtype])
        if unknown := set(args.names) - set(known):
            parser.error(f"no variant {', '.join(sorted(unknown))}: choose from {', '.join(known)}")
        for capability in args.gpus:
            for name in args.names or known:
                with pretend(capability, f"{dtype} {name}"):
                    compile_variant(*known[name])


if __name__ == "__main__":
    main()
