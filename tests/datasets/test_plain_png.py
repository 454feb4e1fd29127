"""The short cut gives Pillow's pixels, or leaves the file alone."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from mmengine import init_default_scope
from PIL import Image
from support import draw_folder

from mswin_ext.data.plain_png import PlainPng, open_plain_png, read_plain_png
from mswin_ext.datasets.folder import FolderDataset
from mswin_ext.errors import UserError

pytest.importorskip("imagecodecs")


@pytest.mark.parametrize("channels", [1, 3])
def test_plain_files_give_their_pixels(tmp_path, channels):
    rng, path = np.random.default_rng(0), str(tmp_path / "a.png")
    for size in [(1, 1), (1, 300), (300, 1), (700, 500), *rng.integers(2, 200, (20, 2)).tolist()]:
        pixels = cv2.resize(rng.integers(0, 256, (40, 40, channels), np.uint8), size)
        Image.fromarray(pixels).save(path, compress_level=int(rng.integers(10)), dpi=(72, 72))
        np.testing.assert_array_equal(read_plain_png(path, channels), pixels, strict=True)


def test_other_files_are_left_to_the_reader(tmp_path):
    path, grey = tmp_path / "a.png", Image.fromarray(np.arange(48, dtype=np.uint8).reshape(6, 8))
    turned = Image.Exif()
    turned[274] = 3
    others = [(grey.convert(mode), {}) for mode in ("RGB", "P", "LA", "1", "I;16")]
    for image, options in [
        *others,
        (grey, dict(exif=turned)),
        (grey, dict(transparency=0)),
        (grey, dict(format="BMP")),
    ]:
        image.save(path, **options)
        assert read_plain_png(str(path), 1) is None
    assert read_plain_png(str(tmp_path / "missing.png"), 1) is None


def test_damage_never_gives_other_pixels(tmp_path):
    path, pixels = tmp_path / "a.png", np.random.default_rng(0).integers(0, 4, (6, 8), np.uint8)
    Image.fromarray(pixels).save(path)
    data = path.read_bytes()
    for at in range(len(data)):
        path.write_bytes(data[:at])
        assert read_plain_png(str(path), 1) is None
        path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        found = read_plain_png(str(path), 1)
        assert found is None or np.array_equal(found, pixels)


def write_rows(path, rows, size, channels):
    """A PNG with these filtered rows, whatever they hold."""
    chunks = [b"IHDR" + struct.pack(">II5B", *size, 8, channels - 1, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


@pytest.mark.parametrize("channels", [1, 3])
def test_any_rectangle_under_any_filters_is_pillows(tmp_path, channels):
    rng, path = np.random.default_rng(0), tmp_path / "a.png"
    for _ in range(200):
        height, width = rng.integers(1, 30, 2)
        rows = rng.integers(0, 256, (height, 1 + width * channels), np.uint8)
        rows[:, 0] = rng.integers(rng.choice([0, 2]), 5, height)
        write_rows(path, rows, (width, height), channels)
        starts = rng.integers((height, width))
        area = tuple(slice(start, start + rng.integers(1, 30)) for start in starts)
        found = open_plain_png(str(path), channels).pixels(*area)
        np.testing.assert_array_equal(found, np.asarray(Image.open(path))[area], strict=True)


def test_damage_outside_the_rectangle_counts_too(tmp_path):
    path, rows = tmp_path / "a.png", np.zeros((6, 9), np.uint8)
    for damaged in (rows[:5], np.vstack([rows[:5], rows[5:] + 5])):
        write_rows(path, damaged, (8, 6), 1)
        assert open_plain_png(str(path), 1).pixels(slice(2), slice(2)) is None


def cropping_dataset(root, *between):
    init_default_scope("mmseg")
    crop = dict(type="RandomScaleCrop", scale=None, ratio_range=(0.3, 3), crop_size=(20, 24))
    steps = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations"), *between, crop]
    return FolderDataset(data_root=str(root), split="train", pipeline=steps)


def test_a_dataset_decodes_less_for_the_same_crops(tmp_path, monkeypatch):
    root, areas, pixels = draw_folder(tmp_path), [], PlainPng.pixels
    monkeypatch.setattr(PlainPng, "pixels", lambda png, *area: areas.append(area) or pixels(png, *area))
    crops = []
    for between, is_cut in (([lambda results: results], False), ([], True)):
        dataset = cropping_dataset(root, *between)
        np.random.seed(0)
        crops.append([dataset[i % 4]["img"] for i in range(40)])
        assert any(areas) == is_cut
    np.testing.assert_equal(*crops)


def test_a_pipeline_that_is_edited_or_stepped_through_gets_the_whole_photo(tmp_path):
    dataset = cropping_dataset(draw_folder(tmp_path))
    assert dataset[0]["img"].any()
    found = dataset.pipeline.transforms[0](dataset.get_data_info(0))["img"]
    np.testing.assert_array_equal(found, cv2.imread(str(tmp_path / "images/train/train0.png")))
    dataset.pipeline.transforms.insert(2, lambda results: results["img"][:, :].fill(0) or results)
    assert not dataset[0]["img"].any()


def test_a_photo_damaged_during_training_is_named(tmp_path):
    dataset = cropping_dataset(draw_folder(tmp_path))
    write_rows(tmp_path / "images/train/train0.png", np.zeros((47, 193), np.uint8), (64, 48), 3)
    with pytest.raises(UserError, match=r"train0\.png is cut off or damaged"):
        dataset[0]
