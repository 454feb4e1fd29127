"""Tensors in, tensors out. Each operation has a plain PyTorch definition; most also have a Triton kernel.

Feature maps are (B, H, W, C). Triton is imported only when a kernel is about to run.
"""

from mswin_ext.ops.activation import bias_gelu
from mswin_ext.ops.attention import window_attention
from mswin_ext.ops.loss import upsampled_cross_entropy
from mswin_ext.ops.norm import add_layer_norm, layer_norm
from mswin_ext.ops.projection import linear
from mswin_ext.ops.resize import resize_add

__all__ = [
    "add_layer_norm",
    "bias_gelu",
    "layer_norm",
    "linear",
    "resize_add",
    "upsampled_cross_entropy",
    "window_attention",
]
