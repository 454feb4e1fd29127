"""A short cut for the plainest PNG files, such as Cityscapes', whose decoding is most of a training sample's cost.

libpng spends two thirds of its time inflating, which libdeflate does in half the time. So libdeflate inflates, and
libpng gets a file that stores the result uncompressed, with only the row filters left to undo. A filter reads only
above and to the left, so for a crop that file leaves out the rest.
"""

import struct
import zlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mswin_ext.data.images import MAX_PIXELS

_HAS_CODECS = find_spec("imagecodecs") is not None
_START, _END = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\0\0\0\0IEND\xaeB`\x82"
_FIRST_CHUNK = 33
_MAX_SIDE = 1_000_000  # libpng's
# Row filters up to the first of these do not read the row above.
_SUB, _LAST_FILTER = 1, 4
_COLOUR_TYPES = {1: 0, 3: 2}
# The reader pays no heed to these chunks either. Text chunks are not among them, since they may hold an orientation.
_IDLE_CHUNKS = {b"pHYs", b"tIME", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"bKGD"}


@dataclass(frozen=True)
class PlainPng:
    """An 8-bit grey (1 channel) or RGB (3) PNG that is not decoded yet."""

    compressed: bytes
    shape: tuple[int, int, int]

    def pixels(self, rows: slice = slice(None), columns: slice = slice(None)) -> np.ndarray | None:
        """A rectangle of its pixels, or None if any part of the file is damaged."""
        import imagecodecs

        height, width, channels = self.shape
        (top, bottom, _), (left, right, _) = rows.indices(height), columns.indices(width)
        size = height * (1 + width * channels)
        # Two halves of one allocation take turns: fresh pages for each step would cost most of what is saved.
        first, second = np.empty((2, size + size // 256 + 256), np.uint8)
        try:
            inflated = len(imagecodecs.deflate_decode(self.compressed, out=first[:size].data))
        except imagecodecs.DeflateError:
            return None
        filtered = first[:size].reshape(height, -1)
        if inflated != size or filtered[:, 0].max() > _LAST_FILTER:
            return None
        start = int(np.flatnonzero(filtered[: top + 1, 0] <= _SUB).max(initial=0))
        needed = filtered[start:bottom, : 1 + right * channels]
        second[: needed.size].reshape(needed.shape)[:] = needed
        file = _stored(second[: needed.size].data, _header(len(needed), right, channels), first.data)
        out = second[: needed.size - len(needed)].reshape((len(needed), right, channels)[: 2 + (channels > 1)])
        return imagecodecs.png_decode(file, out=out)[top - start :, left:]


def open_plain_png(path: str, channels: int) -> PlainPng | None:
    """None leaves any other file to the reader."""
    if not (_HAS_CODECS and path.endswith(".png")):
        return None
    try:
        data = memoryview(Path(path).read_bytes())
        width, height = struct.unpack_from(">II", data, len(_START))
        fits = 0 < width * height <= MAX_PIXELS and max(width, height) <= _MAX_SIDE
        if not fits or data[:_FIRST_CHUNK] != _header(height, width, channels):
            return None
        parts, at = [], _FIRST_CHUNK
        while data[at:] != _END:
            size, name = struct.unpack_from(">I4s", data, at)
            if name == b"IDAT":
                parts.append(data[at + 8 : at + 8 + size])
            elif name not in _IDLE_CHUNKS:
                return None
            at += size + 12
    except (OSError, struct.error):
        return None
    return PlainPng(b"".join(parts), (height, width, channels))


def read_plain_png(path: str, channels: int) -> np.ndarray | None:
    """The pixels of a sound, plain PNG. None leaves any other file to the reader."""
    png = open_plain_png(path, channels)
    return None if png is None else png.pixels()


def _header(height: int, width: int, channels: int) -> bytes:
    fields = struct.pack(">II5B", width, height, 8, _COLOUR_TYPES[channels], 0, 0, 0)
    return _START + fields + struct.pack(">I", zlib.crc32(b"IHDR" + fields))


def _stored(rows: Any, header: bytes, space: Any) -> Any:
    """A PNG file, written into `space`, that holds these filtered rows uncompressed."""
    import imagecodecs

    start = len(header) + 8
    end = start + len(imagecodecs.deflate_encode(rows, level=0, out=space[start:]))
    space[:start] = header + struct.pack(">I4s", end - start, b"IDAT")
    tail = struct.pack(">I", imagecodecs.deflate_crc32(space[start - 4 : end])) + _END
    space[end : end + len(tail)] = tail
    return space[: end + len(tail)]
