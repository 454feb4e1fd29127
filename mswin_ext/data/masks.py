"""Reading masks: first what a file stores, then the train ids that a coding gives it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np

from mswin_ext.data.images import Picture, read_picture
from mswin_ext.data.matlab import read_matlab_ids
from mswin_ext.data.plain_png import read_plain_png
from mswin_ext.errors import UserError

IGNORE = 255
MAX_SWATCHES = 4096
SMOOTHED = (
    "Smoothed edges or an earlier lossy save cause this: export it with hard edges, resized by nearest neighbour."
)

# How each kind of file is read unless a coding says otherwise. "grey rgb" has three equal channels.
_READINGS = {
    "grey": "value",
    "grey rgb": "value",
    "colour": "colour",
    "palette": "entry",
    "grey palette": "entry",
    "one-bit": "entry",
}


class Swatch(NamedTuple):
    """One distinct pixel of a mask, in each of the ways that it could be read; None where it has no such part."""

    value: int | None  # the number or grey level
    colour: int | None  # 0xRRGGBB
    entry: int | None = None  # the index into the palette
    alpha: int | None = None


def colour_text(colour: int) -> str:
    """0xRRGGBB as people write it in a class table."""
    return str(tuple(colour.to_bytes(3, "big")))


def some(items: Sequence[object], shown: int = 6) -> str:
    """The first few of a list, and how many more there are."""
    return ", ".join(map(str, items[:shown])) + (f" and {len(items) - shown} more" if len(items) > shown else "")


@dataclass(frozen=True)
class MaskCoding:
    """What a dataset's masks mean: the train id of each stored value and colour, and how each kind of file is read."""

    values: Mapping[int, int]
    colours: Mapping[int, int] = field(default_factory=dict)
    readings: Mapping[str, str] = field(default_factory=dict)
    drawn_in_alpha: bool = False
    table: str = "this dataset's classes"  # for messages

    @classmethod
    def from_ids(cls, ids: Mapping[int, int]) -> "MaskCoding":
        """The coding of masks that store numbers, as grey levels or palette indices. Any other number is an error."""
        return cls({int(value): int(train_id) for value, train_id in ids.items()})

    def reading(self, kind: str, swatches: Sequence[Swatch]) -> str:
        """The field of `Swatch` that carries the class in this file."""
        if self.drawn_in_alpha and swatches[0].entry is None and swatches[0].alpha is not None:
            return "alpha"
        reading = self.readings.get(kind, _READINGS[kind])
        if kind == "grey rgb" and reading == "colour":  # Among colour masks, one may still hold ids.
            painted = all(swatch.colour in self.colours for swatch in swatches)
            return "value" if not painted and all(swatch.value in self.values for swatch in swatches) else "colour"
        return reading

    def train_ids(self, path: str | os.PathLike, kind: str, swatches: Sequence[Swatch]) -> list[int]:
        """The train id of each swatch of one file."""
        reading = self.reading(kind, swatches)
        known = self.colours if reading == "colour" else self.values
        ids, unknown = [], []
        for swatch in swatches:
            code = getattr(swatch, reading)
            if code in known:
                ids.append(known[code])
            elif reading == "colour" and swatch.entry == IGNORE and self.values.get(IGNORE) == IGNORE:
                ids.append(IGNORE)  # The outline in a VOC-style mask, whatever its colour.
            else:
                unknown.append(swatch)
        if unknown:
            raise UserError(f"{path} {self._explain(reading, unknown)}")
        if reading != "alpha" and swatches[0].entry is None:
            # Editors store erased pixels as black or white, which may also be the colour of a class.
            erased = {s.colour for s in swatches if s.alpha == 0} & {s.colour for s in swatches if s.alpha}
            if any(s.colour in erased & {0, 0xFFFFFF} and i != IGNORE for s, i in zip(swatches, ids, strict=True)):
                raise UserError(
                    f"{path} has transparent pixels that store the same black or white as opaque ones, so they may be "
                    "that class or unlabelled. Fill them with the colour of their class, or of a class named ignore."
                )
        return ids

    def _explain(self, reading: str, unknown: Sequence[Swatch]) -> str:
        codes = sorted({getattr(swatch, reading) for swatch in unknown}, key=lambda code: code or 0)
        noun = {"value": "id", "entry": "palette index", "alpha": "alpha value", "colour": "colour"}[reading]
        if all(swatch.alpha == 0 for swatch in unknown) and reading != "alpha":
            noun = f"transparent {noun}"
        listed = some([colour_text(code or 0) for code in codes] if reading == "colour" else codes)
        remedy = "Correct the mask, or list it as a class (one named ignore is left out of training and scores)."
        if len(codes) > 6:
            remedy = f"List them as classes if they are. {SMOOTHED}"
        elif reading == "colour" and not self.colours:
            remedy = "Give each class its colour in a classes.csv with the columns name,r,g,b, or save ids instead."
        elif reading == "colour" and unknown[0].entry is not None:
            remedy += " If the palette's indices are the ids, drop the colours from the table."
        elif reading != "colour":
            remedy = f"The known ids are {some(sorted(self.values), 12) or 'none'}. {remedy}"
        return f"holds the {noun} {listed}, not found in {self.table}. {remedy}"


class StoredMask:
    """A mask file's distinct pixels. Masks are flat areas, so the work is done on runs of equal pixels."""

    def __init__(self, path: str | os.PathLike) -> None:
        name = os.fspath(path)
        ids = read_matlab_ids(name) if name.endswith(".mat") else read_plain_png(name, channels=1)
        picture = read_picture(path) if ids is None else Picture(ids)
        if picture.lossy:
            raise UserError(
                f"{path} is stored as {picture.lossy}, which is lossy: it changes the ids in a mask. "
                "Export it from the labelling tool as PNG; converting this file does not restore them."
            )
        self.path, self.codes = path, _one_number_a_pixel(path, picture.pixels)
        self._starts = _run_starts(self.codes.ravel())
        self._values = self.codes.ravel()[self._starts]
        if self.codes.dtype == np.uint8:
            self.distinct = np.flatnonzero(np.bincount(self._values)).astype(np.uint8)
        else:
            # The first runs are enough to recognise a photo, before all of it is sorted.
            self._limit(len(np.unique(self._values[: 16 * MAX_SWATCHES])))
            self.distinct = np.unique(self._values)
            self._limit(len(self.distinct))
        self.kind, self.swatches = _describe(picture, self.distinct)

    def _limit(self, distinct: int) -> None:
        if distinct > MAX_SWATCHES:
            raise UserError(f"{self.path} has over {MAX_SWATCHES} different values, as a photo has. {SMOOTHED}")

    def _runs(self) -> tuple[np.ndarray, np.ndarray]:
        """The swatch and the length of each run."""
        return np.searchsorted(self.distinct, self._values), np.diff(self._starts, append=self.codes.size)

    def counts(self) -> list[int]:
        """The number of pixels of each swatch."""
        return np.bincount(*self._runs()).astype(np.int64).tolist()

    def solid(self) -> list[bool]:
        """Whether each swatch fills a 2 x 2 square anywhere, as the blends along a smoothed edge do not."""
        corner = self.codes[:-1, :-1]
        filled = corner[
            (corner == self.codes[1:, :-1]) & (corner == self.codes[:-1, 1:]) & (corner == self.codes[1:, 1:])
        ]
        return np.isin(self.distinct, filled[_run_starts(filled)] if filled.size else filled).tolist()

    def labels(self, coding: MaskCoding) -> np.ndarray:
        """The train ids, uint8, (H, W)."""
        ids = np.array(coding.train_ids(self.path, self.kind, self.swatches), np.uint8)
        if self.codes.dtype != np.uint8:
            swatches, lengths = self._runs()
            return np.repeat(ids[swatches], lengths).reshape(self.codes.shape)
        if np.array_equal(ids, self.distinct):
            return np.require(self.codes, requirements=("C", "W"))
        table = np.zeros(256, np.uint8)
        table[self.distinct] = ids
        return cv2.LUT(self.codes, table)


def read_mask(path: str | os.PathLike, coding: MaskCoding) -> np.ndarray:
    """A mask as displayed: uint8 train ids, (H, W), with 255 for ignored pixels."""
    return StoredMask(path).labels(coding)


def require_same_size(mask: str, mask_shape: Sequence[int], photo: str, photo_shape: Sequence[int]) -> None:
    """Refuse a mask whose (height, width) is not its photo's."""
    (mask_height, mask_width), (height, width) = mask_shape, photo_shape
    if (mask_height, mask_width) != (height, width):
        remedy = "Export the mask at the photo's size, or resize it by nearest neighbour."
        if (mask_height, mask_width) == (width, height):
            remedy = "Turn the mask to match the photo as it is displayed, after its EXIF orientation."
        raise UserError(
            f"{mask} is {mask_width} x {mask_height}, but its photo {photo} is {width} x {height}. {remedy}"
        )


def _run_starts(flat: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])


def _one_number_a_pixel(path: str | os.PathLike, pixels: np.ndarray) -> np.ndarray:
    """The values of a single channel, or else all the channels of a pixel side by side in one integer."""
    if pixels.dtype.kind == "f" and not (np.isfinite(pixels).all() and (pixels == np.rint(pixels)).all()):
        raise UserError(
            f"{path} holds fractions or NaN where class ids belong. Save whole numbers, one for each class."
        )
    if pixels.ndim == 2:
        return pixels
    if pixels.dtype not in (np.uint8, np.uint16):
        if pixels.min() < 0 or pixels.max() > 0xFFFF:
            raise UserError(f"{path} has channels with values outside 0 to 65535. Save it as one channel of ids.")
        pixels = pixels.astype(np.uint16)
    if pixels.shape[2] == 3:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
    return np.ascontiguousarray(pixels).view(f"u{pixels.shape[2] * pixels.itemsize}")[..., 0]


def _describe(picture: Picture, distinct: np.ndarray) -> tuple[str, list[Swatch]]:
    """The kind of a file, and the swatch behind each of its distinct numbers."""
    if picture.palette is not None:
        swatches = [_swatch(*picture.palette[entry].tolist())._replace(entry=entry) for entry in distinct.tolist()]
        colours = picture.palette[:, :3]
        if (colours != colours[:, :1]).any():
            return "palette", swatches
        if not colours[0].any() and (colours[1:] == 255).all():
            return "one-bit", swatches
        return "grey" if all(swatch.value == swatch.entry for swatch in swatches) else "grey palette", swatches
    if picture.pixels.ndim == 2:
        return "grey", [_swatch(level, level, level) for level in map(int, distinct.tolist())]
    channels = picture.pixels.shape[2]
    depth = np.uint8 if picture.pixels.dtype == np.uint8 else np.uint16
    rows: np.ndarray = distinct.view(depth).reshape(len(distinct), -1)
    if channels == 2:
        return "grey", [_swatch(level, level, level, alpha) for level, alpha in rows.tolist()]
    if (rows[:, :3] == rows[:, :1]).all():
        return "grey rgb", [_swatch(*row) for row in rows[:, :channels].tolist()]
    return "colour", [_swatch(*row) for row in (rows >> 8 if rows[:, :3].max() > 255 else rows)[:, :channels].tolist()]


def _swatch(red: int, green: int, blue: int, alpha: int | None = None) -> Swatch:
    colour = red << 16 | green << 8 | blue if min(red, green, blue) >= 0 and max(red, green, blue) <= 255 else None
    return Swatch(red if red == green == blue else None, colour, alpha=alpha)
