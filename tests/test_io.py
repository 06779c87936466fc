"""Pictures as people save them, written here by Pillow and read by us."""

import csv

import numpy as np
import pytest
from PIL import Image

from pgm_vision import io
from pgm_vision.io import pictures

COLOUR = np.random.default_rng(0).choice([0, 128, 255], (5, 7, 3)).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", "RGB"), ("a.png", "RGBA"), ("a.png", "P"), ("a.bmp", "RGB"), ("é 名.TIF", "RGB")],
)
def test_colour_files_read_alike(tmp_path, name, mode):
    Image.fromarray(COLOUR).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    np.testing.assert_allclose(io.read_picture(tmp_path / name) * 255, COLOUR, atol=1e-4)


@pytest.mark.parametrize("mode", ["L", "LA", "RGB"])
def test_grey_is_grey_however_it_is_stored(tmp_path, mode):
    Image.fromarray(COLOUR[..., 0]).convert(mode).save(tmp_path / "a.png")
    np.testing.assert_allclose(io.read_picture(tmp_path / "a.png") * 255, COLOUR[..., 0], atol=1e-4)


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(COLOUR[..., 0]).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(
        io.read_picture(tmp_path / "a.jpg") * 255, np.rot90(COLOUR[..., 0], -1), atol=2
    )


@pytest.mark.parametrize("depth", [np.uint16, np.float32])
def test_deep_colour_survives_a_round_trip(rng, tmp_path, depth):
    stack = rng.random((2, 5, 7, 3))
    io.write_folder(tmp_path, stack, depth)
    found = io.read_folder(tmp_path)
    assert found.depth == depth
    np.testing.assert_allclose(found.pixels, stack, atol=1e-5)


def test_a_folder_is_read_in_natural_order_without_its_litter(tmp_path):
    for name, picture in {"10.png": COLOUR, "2.PNG": COLOUR[..., 0]}.items():
        Image.fromarray(picture).save(tmp_path / name)
    for name in ("._2.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("litter")
    found = io.read_folder(tmp_path)
    assert found.names == ["2.PNG", "10.png"]
    np.testing.assert_allclose(found.pixels * 255, [COLOUR[..., [0, 0, 0]], COLOUR], atol=1e-4)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("share", [0, 0.8])
def test_a_file_that_is_cut_short_is_refused(rng, tmp_path, suffix, share):
    path = tmp_path / f"a{suffix}"
    Image.fromarray(rng.integers(256, size=(64, 64), dtype=np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="cut short"):
        io.read_picture(path)


def test_pages_are_never_dropped_silently(tmp_path):
    page = Image.fromarray(COLOUR)
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page])
    with pytest.raises(ValueError, match="several pictures"):
        io.read_folder(tmp_path)


def test_mixed_sizes_and_oversized_folders_are_refused(tmp_path, monkeypatch):
    io.write_folder(tmp_path, [np.zeros((4, 5)), np.zeros((5, 4))])
    with pytest.raises(ValueError, match=r"00000\.png is 5×4 and 00001\.png is 4×5"):
        io.read_folder(tmp_path)
    monkeypatch.setattr(pictures, "MOST_VALUES", 39)
    with pytest.raises(ValueError, match="limit of 39"):
        io.read_folder(tmp_path)


def test_stale_frames_go_and_other_files_stay(tmp_path):
    io.write_folder(tmp_path, np.zeros((3, 2, 2)))
    (tmp_path / "mine.png").touch()
    io.write_folder(tmp_path, np.zeros((1, 2, 2)))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["00000.png", "mine.png"]


def test_file_names_stay_text_in_a_table(tmp_path):
    io.write_table(tmp_path / "t.csv", ["=1+1.png", 'a,"b".png'], {"class": [0, 1]})
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert rows == [["image", "class"], ["./=1+1.png", "0"], ['a,"b".png', "1"]]
