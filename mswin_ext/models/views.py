"""From a network's coarse logits to a label map at the photo's size, a strip of rows at a time.

The result is mmseg's: resize to the input, average the sliding windows, crop the padding, undo the flip, and resize
to the photo. Working in strips keeps memory bounded whatever the photo's size and the number of classes.
"""

import math
from collections.abc import Callable, Iterable
from functools import partial

import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.structures import SegDataSample
from torch import Tensor

from mswin_ext.errors import UserError
from mswin_ext.models.precision import autocast
from mswin_ext.ops.replay import release_graphs

# The most scores (classes x pixels) that are held at once. Above it, `seg_logits` is a subsample.
MAX_SCORES = 2**26

Size = tuple[int, int]
# Gives rows of a (K, H, W) map.
Rows = Callable[[range], Tensor]


def _resized(source: Rows, height: int, size: Size, align_corners: bool, rows: range) -> Tensor:
    """Some rows of the bilinear resize of a map, reading only the rows of it that they need."""
    if height == size[0]:
        band = source(rows)
    elif len(rows) == size[0]:
        band = source(range(height))
    else:
        scale = (height - 1) / (size[0] - 1) if align_corners else height / size[0]
        offset = 0.0 if align_corners else (scale - 1) / 2
        first = int(max(rows[0] * scale + offset, 0))
        band = source(range(first, min(int(rows[-1] * scale + offset) + 2, height)))
        # Relative to the band, positions are small enough for fp32. They are made on the device, to spare a copy.
        position = torch.arange(len(rows), device=band.device) * scale + (rows[0] * scale + offset - first)
        position = position.clamp(0, band.shape[1] - 1)
        above = position.long()
        below = (above + 1).clamp(max=band.shape[1] - 1)
        band = band[:, above].lerp_(band[:, below], (position - above)[:, None])
    if band.shape[1:] == (len(rows), size[1]):
        return band
    return F.interpolate(band[None], (len(rows), size[1]), mode="bilinear", align_corners=align_corners)[0]


def _rows_of(x: Tensor, rows: range) -> Tensor:
    return x[:, rows.start : rows.stop]


def _spans(length: int, crop: int, stride: int) -> list[range]:
    """mmseg's sliding windows along one axis: the last one is moved back to end at the edge."""
    if stride > crop:
        raise UserError(f"A sliding-window stride of {stride} leaves gaps between crops of {crop}: lower the stride.")
    last = max(length - crop, 0)
    return [range(start, min(start + crop, length)) for start in (*range(0, last, stride), last)]


def _network_logits(model: EncoderDecoder, images: Tensor) -> Tensor:
    try:
        return _run_network(model, images)
    except torch.cuda.OutOfMemoryError:
        if not release_graphs():
            raise
    # Outside the handler, whose traceback holds the maps of the first try.
    return _run_network(model, images)


def _run_network(model: EncoderDecoder, images: Tensor) -> Tensor:
    with autocast(images.device, getattr(model, "precision", "fp32")):
        head = model.decode_head
        if isinstance(head, BaseDecodeHead) and type(head).predict is BaseDecodeHead.predict:
            logits = head(model.extract_feat(images))
        else:
            logits = model.encode_decode(images, [dict(img_shape=images.shape[2:]) for _ in images])
    return logits.float().contiguous()


class View:
    """The logits of one network input, at any rows of its photo. Sliding windows run when a row needs them."""

    def __init__(self, model: EncoderDecoder, image: Tensor, sample: SegDataSample, logits: Tensor | None) -> None:
        self.model, self.image = model, image
        height, width = image.shape[1:]
        if logits is None:
            crop, stride = model.test_cfg["crop_size"], model.test_cfg["stride"]
            self.tile_rows, self.tile_columns = _spans(height, crop[0], stride[0]), _spans(width, crop[1], stride[1])
            self.tiles: dict[range, list[Tensor]] = {}
        else:
            self.tile_rows, self.tile_columns, self.tiles = [range(height)], [range(width)], {range(height): [logits]}
        left, right, top, bottom = sample.get("img_padding_size", sample.get("padding_size", (0, 0, 0, 0)))
        self.rows, self.columns = range(top, height - bottom), slice(left, width - right)
        self.flip = sample.get("flip_direction") if sample.get("flip") else None
        self.size = tuple(sample.get("ori_shape", (height, width))[:2])

    def _run(self, span: range) -> list[Tensor]:
        crops = (self.image[None, :, span.start : span.stop, c.start : c.stop] for c in self.tile_columns)
        return [_network_logits(self.model, crop)[0] for crop in crops]

    def _input_rows(self, rows: range) -> Tensor:
        needed = [span for span in self.tile_rows if span.start < rows.stop and rows.start < span.stop]
        self.tiles = {span: self.tiles.get(span) or self._run(span) for span in needed}
        shape = (len(rows), self.image.shape[2])
        total = count = None
        for span, tiles in self.tiles.items():
            top, bottom = max(span.start, rows.start), min(span.stop, rows.stop)
            for columns, tile in zip(self.tile_columns, tiles, strict=True):
                size, inside = (len(span), len(columns)), range(top - span.start, bottom - span.start)
                part = _resized(partial(_rows_of, tile), tile.shape[1], size, self.model.align_corners, inside)
                if len(self.tiles) == len(tiles) == 1:
                    return part
                if total is None or count is None:
                    total, count = part.new_zeros(len(part), *shape), part.new_zeros(1, *shape)
                area = (..., slice(top - rows.start, bottom - rows.start), slice(columns.start, columns.stop))
                total[area] += part
                count[area] += 1
        assert total is not None and count is not None
        return total.div_(count)

    def _upright_rows(self, rows: range) -> Tensor:
        """Rows of the input without its padding and its flip."""
        if self.flip in ("vertical", "diagonal"):
            band = self._input_rows(self.rows[len(self.rows) - rows.stop : len(self.rows) - rows.start]).flip(1)
        else:
            band = self._input_rows(self.rows[rows.start : rows.stop])
        band = band[:, :, self.columns]
        return band.flip(2) if self.flip in ("horizontal", "diagonal") else band

    def logits(self, rows: range) -> Tensor:
        return _resized(self._upright_rows, len(self.rows), self.size, self.model.align_corners, rows)


def views_of(model: EncoderDecoder, images: Tensor, samples: list[SegDataSample]) -> list[View]:
    """One view for each image of a preprocessed batch."""
    mode = (model.test_cfg or {}).get("mode", "whole")
    if mode not in ("whole", "slide"):
        raise UserError(f"model.test_cfg.mode is {mode!r}: use whole or slide.")
    logits = _network_logits(model, images) if mode == "whole" else [None] * len(images)
    return [View(model, *each) for each in zip(images, samples, logits, strict=True)]


def probabilities(logits: Tensor) -> Tensor:
    return logits.sigmoid() if len(logits) == 1 else logits.softmax(0)


def strips(classes: int, size: Size) -> tuple[list[range], int]:
    """Split a photo's rows into strips, and give the step at which its scores are kept."""
    step = math.ceil(math.sqrt(classes * size[0] * size[1] / MAX_SCORES))
    height = size[0] if step == 1 else step * max(MAX_SCORES // (8 * classes * size[1] * step), 1)
    return [range(top, min(top + height, size[0])) for top in range(0, size[0], height)], step


def set_prediction(model: EncoderDecoder, sample: SegDataSample, scores: Iterable[Tensor], step: int) -> SegDataSample:
    """Fill in `pred_sem_seg` and `seg_logits` from the scores of each strip."""
    labels, kept = [], []
    for strip in scores:
        labels.append((strip > model.decode_head.threshold).long() if len(strip) == 1 else strip.max(0, True).indices)
        kept.append(strip[:, ::step, ::step].contiguous())
    sample.pred_sem_seg = PixelData(data=torch.cat(labels, 1))
    sample.seg_logits = PixelData(data=torch.cat(kept, 1) if len(kept) > 1 else kept[0])
    return sample
