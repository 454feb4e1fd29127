"""The Swin backbone, and SwinLab's three-stage variant of it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmcv.cnn import build_activation_layer
from mmengine.dist import is_distributed
from mmengine.logging import print_log
from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from mswin_ext.errors import UserError
from mswin_ext.layers.basic import LayerNorm
from mswin_ext.layers.block import SwinBlock, SwinBlocks
from mswin_ext.layers.patches import OverlapMerging, PatchEmbed, PatchMerging, to_planes
from mswin_ext.weights.pretrained import load_pretrained


class _AllUsed(torch.autograd.Function):
    """Makes maps depend on parameters in name only.

    DDP waits for a gradient for every parameter, and a head may leave some of the maps unread.
    """

    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        return tuple(x.view_as(x) for x in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return (None, *grads, *[None] * (len(ctx.needs_input_grad) - 1 - len(grads)))


def _position_index(window: int) -> Tensor:
    row, column = torch.arange(window**2) // window, torch.arange(window**2) % window
    return (row[:, None] - row + window - 1) * (2 * window - 1) + column[:, None] - column + window - 1


@MODELS.register_module()
class FusedSwinTransformer(BaseModule):
    """mmseg's `SwinTransformer`, with its arguments, state-dict keys and outputs, on our attention operation.

    Args:
        pretrained: a timm name, a file or a URL of Swin weights. It takes the place of any `init_cfg`.
        channels_last: return channels-last views instead of contiguous copies. A few mmseg heads cannot take them.
        backend: "auto", "triton" or "plain".
    """

    is_init: bool

    def __init__(
        self,
        pretrain_img_size: int | Sequence[int] = 224,
        in_channels: int = 3,
        embed_dims: int = 96,
        patch_size: int = 4,
        window_size: int = 7,
        mlp_ratio: float = 4,
        depths: Sequence[int] = (2, 2, 6, 2),
        num_heads: Sequence[int] = (3, 6, 12, 24),
        strides: Sequence[int] = (4, 2, 2, 2),
        out_indices: Sequence[int] | None = None,
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        patch_norm: bool = True,
        drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.1,
        use_abs_pos_embed: bool = False,
        act_cfg: dict | None = None,
        norm_cfg: dict | None = None,
        with_cp: bool = False,
        pretrained: str | None = None,
        frozen_stages: int = -1,
        init_cfg: dict | None = None,
        channels_last: bool = False,
        backend: str = "auto",
    ) -> None:
        super().__init__(dict(type="Pretrained", checkpoint=pretrained) if pretrained else init_cfg)
        norm_cfg = {"type": "LN", "eps": 1e-5, "requires_grad": True, **(norm_cfg or {})}
        if norm_cfg["type"] != "LN" or not norm_cfg.get("elementwise_affine", True):
            raise UserError(f"{type(self).__name__} has LayerNorms only: set the backbone's norm_cfg to type LN.")
        if strides[0] != patch_size:
            raise UserError(f"The backbone's first stride, {strides[0]}, must equal its patch_size, {patch_size}.")
        self.out_indices = tuple(range(len(depths)) if out_indices is None else out_indices)
        self.num_features = [embed_dims * 2**i for i in range(len(depths))]
        self.frozen_stages, self.channels_last = frozen_stages, channels_last
        norm = partial(LayerNorm, eps=norm_cfg["eps"], backend=backend)
        self._patch_norm = norm if patch_norm else nn.Identity

        self.patch_embed = self._stem(in_channels, embed_dims, patch_size)
        self.absolute_pos_embed = None
        if use_abs_pos_embed:
            size = [pretrain_img_size] if isinstance(pretrain_img_size, int) else pretrain_img_size
            patches = (size[0] // patch_size) * (size[-1] // patch_size)
            self.absolute_pos_embed = nn.Parameter(torch.empty(1, patches, embed_dims).normal_(std=0.02))
        self.drop_after_pos = nn.Dropout(drop_rate)

        block = partial(
            SwinBlock,
            window=window_size,
            mlp_ratio=mlp_ratio,
            act=partial(build_activation_layer, act_cfg or dict(type="GELU")),
            eps=norm_cfg["eps"],
            qkv_bias=qkv_bias,
            scale=qk_scale or None,
            drop=drop_rate,
            attn_drop=attn_drop_rate,
            with_cp=with_cp,
            backend=backend,
        )
        rates = iter(torch.linspace(0, drop_path_rate, sum(depths), device="cpu").tolist())
        self.stages = nn.ModuleList()
        for i, width in enumerate(self.num_features):
            shifts = [j % 2 * (window_size // 2) for j in range(depths[i])]
            blocks = [block(width, num_heads[i], shift=shift, drop_path=next(rates)) for shift in shifts]
            for each in blocks:
                # Never read. It is here so that checkpoints move both ways between this class and mmseg's.
                each.attn.w_msa.register_buffer("relative_position_index", _position_index(window_size))
            merge = self._merge(width, strides[i + 1]) if i + 1 < len(depths) else nn.Identity()
            self.stages.append(nn.ModuleDict(dict(blocks=SwinBlocks(*blocks), downsample=merge)))
        for i in self.out_indices:
            self.add_module(f"norm{i}", norm(self.num_features[i]))

        # Frozen now, because DDP lists the trainable parameters before it calls `train`.
        for module in self.modules():
            if isinstance(module, LayerNorm):
                module.requires_grad_(norm_cfg["requires_grad"])
        for module in self._frozen():
            module.requires_grad_(False)
        if self.absolute_pos_embed is not None:
            self.absolute_pos_embed.requires_grad_(frozen_stages < 0)
        self.train()

    def _stem(self, in_channels: int, width: int, stride: int) -> nn.Module:
        return PatchEmbed(in_channels, width, stride, stride, self._patch_norm(width))

    def _merge(self, width: int, stride: int) -> nn.Module:
        return PatchMerging(width, stride, self._patch_norm(4 * width))

    def _frozen(self) -> list[nn.Module]:
        if self.frozen_stages < 0:
            return []
        norms = [getattr(self, f"norm{i}") for i in self.out_indices if i < self.frozen_stages]
        return [self.patch_embed, self.drop_after_pos, *list(self.stages)[: self.frozen_stages], *norms]

    def train(self, mode: bool = True) -> "FusedSwinTransformer":
        super().train(mode)
        for module in self._frozen():
            module.eval()
        return self

    def init_weights(self) -> None:
        """Load the pretrained weights. Without any, the layers keep the random values that they were built with."""
        if self.is_init:
            return
        if self.init_cfg is None:
            print_log(f"{type(self).__name__} starts from random weights.", logger="current")
        elif isinstance(self.init_cfg, dict) and self.init_cfg.get("checkpoint"):
            load_pretrained(self, str(self.init_cfg["checkpoint"]), self.init_cfg.get("prefix"))
        else:
            raise UserError(f"{type(self).__name__} takes only init_cfg=dict(type='Pretrained', checkpoint=...).")
        self.is_init = True

    def forward(self, image: Tensor) -> list[Tensor]:
        x = self.patch_embed(image)
        if self.absolute_pos_embed is not None:
            if x.shape[1] * x.shape[2] != self.absolute_pos_embed.shape[1]:
                raise UserError("With use_abs_pos_embed, every image must have the backbone's pretrain_img_size.")
            x = x + self.absolute_pos_embed.view(1, *x.shape[1:])
        x = self.drop_after_pos(x)
        maps = []
        stages: Any = self.stages
        for i in range(max(self.out_indices) + 1):
            x = stages[i]["blocks"](stages[i - 1]["downsample"](x) if i else x)
            if i in self.out_indices:
                planes = to_planes(getattr(self, f"norm{i}")(x))
                maps.append(planes if self.channels_last else planes.contiguous())
        if self.training and is_distributed():
            return list(_AllUsed.apply(len(maps), *maps, *self.parameters()))
        return maps


@MODELS.register_module()
class SwinLab(FusedSwinTransformer):
    """Three Swin stages, joined by overlapping convolutions. Other arguments are `FusedSwinTransformer`'s.

    Args:
        stem_kernel: size of the convolution of stride 4 that makes the tokens.
        merge_kernel: size of the convolutions of stride 2 between the stages.
    """

    def __init__(
        self,
        depths: Sequence[int] = (2, 2, 6),
        num_heads: Sequence[int] = (3, 6, 12),
        stem_kernel: int = 7,
        merge_kernel: int = 3,
        **swin: Any,
    ) -> None:
        self.stem_kernel, self.merge_kernel = stem_kernel, merge_kernel
        super().__init__(depths=depths, num_heads=num_heads, **swin)

    def _stem(self, in_channels: int, width: int, stride: int) -> nn.Module:
        return PatchEmbed(in_channels, width, self.stem_kernel, stride, self._patch_norm(width))

    def _merge(self, width: int, stride: int) -> nn.Module:
        return OverlapMerging(width, self.merge_kernel, stride, self._patch_norm(width))
