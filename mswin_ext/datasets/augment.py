"""Training augmentations. Those that stand in for mmseg's make the same random draws in the same order."""

import cv2
import mmcv
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.datasets.transforms import PhotoMetricDistortion
from mmseg.registry import TRANSFORMS

_IGNORED = 255
_REDRAWS = 10
_LEVELS = np.arange(256, dtype=np.uint8)


@TRANSFORMS.register_module()
class RandomScaleCrop(BaseTransform):
    """mmseg's `RandomResize(keep_ratio=True)` and then `RandomCrop`, computing only the pixels that the crop keeps.

    Args:
        scale: The (long, short) edges, in either order, that a photo is fitted into at ratio 1. None keeps its size.
        ratio_range: Bounds of the uniform factor on `scale`.
        crop_size: (height, width). A smaller photo is kept whole, for the data preprocessor to pad.
        cat_max_ratio: A crop is drawn again, up to ten times, while one class has this share of its labelled pixels.
    """

    def __init__(
        self,
        scale: tuple[int, int] | None,
        ratio_range: tuple[float, float],
        crop_size: tuple[int, int],
        cat_max_ratio: float = 1.0,
    ) -> None:
        self.scale = scale
        self.ratio_range = ratio_range
        self.crop_size = crop_size
        self.cat_max_ratio = cat_max_ratio

    def transform(self, results: dict) -> dict:
        height, width = results["img"].shape[:2]
        low, high = self.ratio_range
        ratio = np.random.random_sample() * (high - low) + low
        scale = tuple(int(edge * ratio) for edge in self.scale or (width, height))
        new_width, new_height = (max(edge, 1) for edge in mmcv.rescale_size((width, height), scale))
        rows, columns = _nearest_sources(height, new_height), _nearest_sources(width, new_width)

        for redraws_left in range(_REDRAWS, -1, -1):
            top = np.random.randint(max(new_height - self.crop_size[0], 0) + 1)
            left = np.random.randint(max(new_width - self.crop_size[1], 0) + 1)
            kept_rows, kept_columns = rows[top : top + self.crop_size[0]], columns[left : left + self.crop_size[1]]
            masks = {key: results[key][kept_rows].take(kept_columns, axis=1) for key in results.get("seg_fields", [])}
            if self.cat_max_ratio >= 1 or not redraws_left or self._is_mixed(masks["gt_seg_map"]):
                break

        source_rows, (step_y, y) = _linear_sources(height, new_height, top, len(kept_rows))
        source_columns, (step_x, x) = _linear_sources(width, new_width, left, len(kept_columns))
        img = cv2.warpAffine(
            results["img"][source_rows, source_columns],
            np.array([[step_x, 0, x], [0, step_y, y]]),
            (len(kept_columns), len(kept_rows)),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        results.update(masks, img=img, img_shape=img.shape[:2], scale_factor=(new_width / width, new_height / height))
        return results

    def _is_mixed(self, mask: np.ndarray) -> bool:
        # Masks are long runs of one value, so counting runs is several times faster than counting pixels.
        flat = mask.ravel()
        ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
        counts = np.bincount(flat[ends], np.diff(ends, prepend=-1), _IGNORED)[:_IGNORED]
        return bool(counts.any() and counts.max() / counts.sum() < self.cat_max_ratio)


def _linear_sources(size: int, new_size: int, first: int, count: int) -> tuple[slice, tuple[float, float]]:
    """The part of an axis that some positions of its linear resize read, with their step and their start in it."""
    step = size / new_size
    start = (first + 0.5) * step - 0.5
    part = slice(max(int(start) - 1, 0), int(start + (count - 1) * step) + 3)
    return part, (step, start - part.start)


def _nearest_sources(size: int, new_size: int) -> np.ndarray:
    """The source index of each position on an axis under OpenCV's nearest-neighbour resize."""
    return cv2.resize(np.arange(size, dtype=np.int32)[None], (new_size, 1), interpolation=cv2.INTER_NEAREST)[0]


@TRANSFORMS.register_module()
class FastPhotoMetricDistortion(PhotoMetricDistortion):
    """mmseg's `PhotoMetricDistortion`, bit for bit, through look-up tables."""

    def transform(self, results: dict) -> dict:
        img = results["img"]
        if img.strides[1] < 0:
            # `RandomFlip` leaves a mirrored view, which NumPy would copy a byte at a time.
            results["img"] = cv2.flip(img[:, ::-1], 1)
        return super().transform(results)

    def convert(self, img: np.ndarray, alpha: float = 1, beta: float = 0) -> np.ndarray:
        return cv2.LUT(img, super().convert(_LEVELS, alpha, beta))

    def saturation(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        gain = np.random.uniform(self.saturation_lower, self.saturation_upper)
        return _map_hsv_channel(img, 1, super().convert(_LEVELS, gain))

    def hue(self, img: np.ndarray) -> np.ndarray:
        if not np.random.randint(2):
            return img
        turn = np.random.randint(-self.hue_delta, self.hue_delta)
        return _map_hsv_channel(img, 0, ((np.arange(256) + turn) % 180).astype(np.uint8))


def _map_hsv_channel(img: np.ndarray, channel: int, table: np.ndarray) -> np.ndarray:
    hsv = cv2.cvtColor(img, cv2.COLOR_BGR2HSV)
    cv2.insertChannel(cv2.LUT(cv2.extractChannel(hsv, channel), table), hsv, channel)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


@TRANSFORMS.register_module()
class RandomGaussianBlur(BaseTransform):
    """Blur the photo, with probability `prob`, by a Gaussian kernel of odd width `kernel_size`."""

    def __init__(self, prob: float = 0.5, kernel_size: int = 5) -> None:
        self.prob = prob
        self.kernel_size = kernel_size

    def transform(self, results: dict) -> dict:
        if np.random.rand() < self.prob:
            results["img"] = cv2.GaussianBlur(results["img"], (self.kernel_size, self.kernel_size), 0)
        return results
