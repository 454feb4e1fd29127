"""Pipeline steps that load photos and masks with the reader that the dataset check uses."""

import os

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from mswin_ext.data.masks import read_mask, require_same_size
from mswin_ext.data.photos import read_photo
from mswin_ext.data.plain_png import PlainPng, open_plain_png

# A dataset sets this key in a sample if the next step to read its photo is `RandomScaleCrop`.
CROP_FOLLOWS = "_crop_follows"


class _UncutPhoto:
    """Stands in for a BGR photo that is about to be cropped, and decodes only what that needs."""

    def __init__(self, path: str, png: PlainPng) -> None:
        self.path, self.png, self.shape = path, png, png.shape

    def __getitem__(self, area: tuple[slice, slice]) -> np.ndarray:
        pixels = self.png.pixels(*area)
        return cv2.cvtColor(read_photo(self.path)[area] if pixels is None else pixels, cv2.COLOR_RGB2BGR)


@TRANSFORMS.register_module()
class LoadPhoto(BaseTransform):
    """Load `img_path` as displayed, into `img` (BGR), `img_shape` and `ori_shape`."""

    def __init__(self, to_float32: bool = False) -> None:
        self.to_float32 = to_float32

    def _load(self, path: str, crop_follows: bool) -> np.ndarray | _UncutPhoto:
        if crop_follows and not self.to_float32 and (png := open_plain_png(path, channels=3)):
            return _UncutPhoto(path, png)
        photo = read_photo(path)
        photo = cv2.cvtColor(photo, cv2.COLOR_RGB2BGR, dst=photo)
        return photo.astype(np.float32) if self.to_float32 else photo

    def transform(self, results: dict) -> dict:
        results["img"] = photo = self._load(os.fspath(results["img_path"]), results.pop(CROP_FOLLOWS, False))
        results["img_shape"] = results["ori_shape"] = photo.shape[:2]
        return results


@TRANSFORMS.register_module()
class LoadMask(BaseTransform):
    """Load `seg_map_path` into `gt_seg_map`, as the train ids of `mask_coding`. An unlabelled sample passes through."""

    def transform(self, results: dict) -> dict:
        path = results.get("seg_map_path")
        if path is None:
            return results
        labels = read_mask(path, results["mask_coding"])
        if "ori_shape" in results:
            require_same_size(path, labels.shape, results["img_path"], results["ori_shape"])
        results["gt_seg_map"] = labels
        results["seg_fields"] = [*results.get("seg_fields", ()), "gt_seg_map"]
        return results
