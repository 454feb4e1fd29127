"""The base of all our datasets."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mmengine.logging import print_log
from mmseg.datasets import BaseSegDataset

from mswin_ext.data.classes import pick_classes
from mswin_ext.data.masks import IGNORE, MaskCoding, some
from mswin_ext.datasets.augment import RandomScaleCrop
from mswin_ext.datasets.loading import CROP_FOLLOWS, LoadMask, LoadPhoto
from mswin_ext.errors import UserError

_LOAD_THEN_CROP = [LoadPhoto, LoadMask, RandomScaleCrop]


class SegDataset(BaseSegDataset):
    """An mmseg dataset whose photos and masks go through our reader, whichever pipeline it is given.

    A subclass implements `load_data_list`, returning dicts with `img_path` and, if labelled, `seg_map_path`. It sets
    `coding`, or gives a sample a `mask_coding` of its own. `image_root` is the folder that relative output paths start
    from: `data_prefix["img_path"]` or else `data_root`, by default.
    """

    coding: MaskCoding

    def __init__(
        self,
        *,
        pipeline: Sequence = (),
        image_root: str | None = None,
        ignore_index: int = IGNORE,
        reduce_zero_label: bool = False,
        **kwargs: Any,
    ) -> None:
        if ignore_index != IGNORE:
            raise UserError(
                f"{type(self).__name__} always loads ignored pixels as {IGNORE}, so that the crop, the loss and the "
                f"metric agree. Drop ignore_index={ignore_index}, and name that class `ignore` in the class table."
            )
        if reduce_zero_label:
            self._decline_shift()
        super().__init__(pipeline=self._with_our_loaders(list(pipeline)), **kwargs)
        if image_root := image_root or self.data_prefix.get("img_path") or self.data_root:
            self._metainfo.setdefault("image_root", str(image_root))

    def get_label_map(self, new_classes: Sequence[str] | None = None) -> dict[int, int] | None:
        classes = self.METAINFO.get("classes", ())
        label_map = pick_classes(classes, new_classes or classes, str(self.data_root))
        if left_out := [classes[old] for old, new in (label_map or {}).items() if new == IGNORE]:
            message = f"The config's metainfo leaves out {some(left_out, 255)}, whose pixels are therefore ignored."
            print_log(message, logger="current", level=logging.WARNING)
        return label_map

    def get_data_info(self, idx: int) -> dict:
        info = super().get_data_info(idx)
        info.update(seg_fields=[], reduce_zero_label=False)
        if info.get("seg_map_path") is None:
            info.pop("seg_map_path", None)
            return info
        coding = info.get("mask_coding") or self.coding
        if self.label_map:
            values, colours = (
                {code: self.label_map.get(train_id, IGNORE) for code, train_id in known.items()}
                for known in (coding.values, coding.colours)
            )
            coding = replace(coding, values=values, colours=colours)
        return {**info, "mask_coding": coding}

    def prepare_data(self, idx: int) -> Any:
        info = self.get_data_info(idx)
        # For each sample, since the pipeline may be edited, or its steps used elsewhere.
        if [type(step) for step in getattr(self.pipeline, "transforms", ())[:3]] == _LOAD_THEN_CROP:
            info[CROP_FOLLOWS] = True
        return self.pipeline(info)

    def _with_our_loaders(self, step: Any) -> Any:
        """A pipeline, or any part of one, with mmseg's two loading steps replaced."""
        if isinstance(step, list | tuple):
            return type(step)(self._with_our_loaders(item) for item in step)
        kind = step.get("type") if isinstance(step, dict) else type(step)
        name = str(getattr(kind, "__name__", kind)).rpartition(".")[2]
        if name in ("LoadImageFromFile", "LoadAnnotations"):
            options = step if isinstance(step, dict) else vars(step)
            if options.get("reduce_zero_label"):
                self._decline_shift()
            if name == "LoadAnnotations":
                return dict(type=LoadMask.__name__)
            return dict(type=LoadPhoto.__name__, to_float32=options.get("to_float32", False))
        return {key: self._with_our_loaders(item) for key, item in step.items()} if isinstance(step, dict) else step

    def _decline_shift(self) -> None:
        message = f"reduce_zero_label has no effect on {type(self).__name__}: its classes say which ids are ignored."
        print_log(message, logger="current", level=logging.WARNING)
