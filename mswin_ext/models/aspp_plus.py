"""SwinLab's decode head."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from mswin_ext import ops
from mswin_ext.layers.basic import MLP, LayerNorm, Linear, recomputed
from mswin_ext.layers.branch_attention import BranchAttention
from mswin_ext.layers.patches import to_planes, to_tokens
from mswin_ext.models.batch_norm import any_batch
from mswin_ext.models.heads import MapsHead


class ASPPPlus(nn.Module):
    """ASPP on (B, H, W, C), with attention between its branches and a shortcut round them."""

    def __init__(
        self, in_width: int, width: int, dilations: Sequence[int], attention: nn.Module, norm_cfg: dict, act_cfg: dict
    ) -> None:
        super().__init__()
        conv = partial(ConvModule, out_channels=width, norm_cfg=norm_cfg, act_cfg=act_cfg)
        self.branches = nn.ModuleList([conv(in_width, kernel_size=1)])
        self.branches.extend(conv(in_width, kernel_size=3, dilation=rate, padding=rate) for rate in dilations)
        self.pooled = conv(in_width, kernel_size=1, norm_cfg=None)  # no BatchNorm, so that a batch of one trains
        self.attention = attention
        self.merge = conv((len(dilations) + 2) * width, kernel_size=1)
        self.shortcut = Linear(in_width, width)

    def forward(self, x: Tensor) -> Tensor:
        planes = to_planes(x)
        with any_batch(self, planes):
            branches = [branch(planes) for branch in self.branches]
            branches.append(self.pooled(planes.mean((2, 3), keepdim=True)).expand_as(branches[0]))
            attended = self.attention(torch.stack([to_tokens(branch) for branch in branches], 3))
            return to_tokens(self.merge(to_planes(attended.flatten(3)))) + self.shortcut(x)


@MODELS.register_module()
class ASPPPlusHead(MapsHead):
    """ASPP+ on the last map, fused with all the maps at the first one's size.

    Other keywords are mmseg's `BaseDecodeHead`'s.

    Args:
        dilations: rates of the 3 x 3 branches, beside the 1 x 1 and the pooled one. A rate of 1 names that 1 x 1
            branch, as in mmseg's ASPP.
        num_heads: heads of the attention between branches.
        mlp_ratio: hidden width of the residual MLP, over `channels`.
        norm_scale: the last norm's initial scale. At 1 the logits start small, and short runs learn slowly.
    """

    def __init__(
        self,
        in_channels: int | Sequence[int],
        channels: int = 256,
        *,
        dilations: Sequence[int] = (12, 24),
        num_heads: int = 8,
        mlp_ratio: float = 1,
        norm_scale: float = 4.0,
        with_cp: bool = False,
        **head: Any,
    ) -> None:
        super().__init__(in_channels, channels, **head)
        self.with_cp = with_cp
        self.aspp = ASPPPlus(
            self.in_channels[-1],
            channels,
            [rate for rate in dilations if rate > 1],
            BranchAttention(channels, num_heads, self.backend),
            self.norm_cfg or dict(type="BN"),
            self.act_cfg,
        )
        self.embeds: Any = nn.ModuleList(Linear(width, channels) for width in (*self.in_channels, channels))
        self.fuse = Linear(len(self.embeds) * channels, channels)
        self.mlp = MLP(channels, int(mlp_ratio * channels), backend=self.backend)
        self.norm = LayerNorm(channels, backend=self.backend)
        nn.init.constant_(self.norm.weight, norm_scale)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        maps = [to_tokens(x) for x in self._transform_inputs(inputs)]
        maps.append(self.aspp(maps[-1]))
        # Linear maps commute with resizing, so each embedding and its share of `fuse` act as one matrix on the map
        # at its own size.
        shares = self.fuse.weight.chunk(len(maps), 1)
        bias = self.fuse(torch.cat([embed.bias for embed in self.embeds]))
        parts = [
            ops.linear(x, share @ embed.weight, None if i else bias)
            for i, (x, share, embed) in enumerate(zip(maps, shares, self.embeds, strict=True))
        ]
        fused, *others = *parts[:-2], parts[-2] + parts[-1]
        for part in others:
            fused = ops.resize_add(fused, part, backend=self.backend)
        _, normed = self.norm.after_adding(fused, recomputed(self.with_cp, self.mlp, fused))
        return self.cls_seg(to_planes(normed))
