"""How a layer is run. Every route computes the same function."""

from enum import Enum

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

from mswin_ext.ops.backend import has_kernels
from mswin_ext.ops.modes import is_compiling, is_eager_cpu, is_exporting

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_FROM_TORCH = nn.Sequential, nn.ModuleList, nn.Dropout, nn.GELU


class Route(Enum):
    # Each part is called in turn, on the whole map.
    PARTS = 1
    # Kernels take in the biases and residual adds of their neighbours, and launches may be replayed.
    FUSED = 2
    # Prediction on a CPU: the whole layer runs on one cache-sized piece of the map at a time.
    PIECES = 3


def _is_as_built(part: nn.Module) -> bool:
    """Whether it and all its parts are the usual modules, with their own parameters, unwatched and without dropout."""
    kind, state = type(part), vars(part)
    return (
        (kind in _FROM_TORCH or kind.__module__.startswith("mswin_ext.layers."))
        and "weight" not in state
        and (not hasattr(kind, "is_intact") or kind.is_intact(part))
        and not (part.training and (state.get("p") or state.get("drop") or state.get("attn_drop")))
        and all(p is None or type(p) is nn.Parameter or _is_stand_in(p) for p in part._parameters.values())
        and all(each is not None and not _is_watched(each) and _is_as_built(each) for each in part._modules.values())
    )


def _is_stand_in(parameter: Tensor) -> bool:
    return type(parameter) is Tensor and parameter.is_leaf


def _is_watched(part: nn.Module) -> bool:
    state = vars(part)
    return "forward" in state or any(map(state.get, _HOOKS))


def _backend_of(layer: nn.Module) -> str:
    """That of the first part that has one."""
    return next((vars(part)["backend"] for part in layer.modules() if "backend" in vars(part)), "plain")


def route_for(layer: nn.Module, x: Tensor) -> Route:
    """A layer with a hooked or replaced part always calls its parts, since other routes pass some of them by."""
    if is_compiling() or is_exporting():
        return Route.PARTS
    if has_kernels(x, _backend_of(layer)):
        route = Route.FUSED
    elif is_eager_cpu(x) and x.dim() == 4 and not torch.is_grad_enabled() and not layer.training:
        route = Route.PIECES
    else:
        return Route.PARTS
    watched = any(getattr(modules, f"_global{hooks}") for hooks in _HOOKS)
    return route if not watched and _is_as_built(layer) else Route.PARTS
