"""Denoising, inpainting and enlarging, on photographs that ship with scikit-image."""

import cv2
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy
import skimage
from PIL import Image
from typer.testing import CliRunner

import pgm_vision as pgv
from pgm_vision.cli import app
from pgm_vision.tasks.restoration import EPITOME, tiles

CAMERA = np.asarray(Image.fromarray(skimage.data.camera()).reduce(2))
GREY = CAMERA[30:94, 80:144]  # most tests share its shape, and so their compiled code
SCRATCH = np.subtract(*np.indices(GREY.shape)) % 40 < 3


def psnr(found, truth):
    return -10 * np.log10(np.mean(np.square((found - truth.astype(float)) / 255)))


def noisy(rng, pixels, sigma):
    return np.rint(pixels + rng.normal(0, sigma, pixels.shape)).clip(0, 255).astype(np.uint8)


def panning(count):
    return np.stack([CAMERA[30 + t : 94 + t, 80 + 2 * t : 144 + 2 * t] for t in range(count)])


def command(*words):
    done = CliRunner().invoke(app, [*map(str, words), "--quiet"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def test_denoising_follows_its_programs_and_beats_non_local_means(rng):
    def broader(patches, examples, noise):
        pgv.models.look_alikes(patches, 3 * examples, noise)

    seen = noisy(rng, GREY, 20)
    assert pgv.tasks.estimate_noise(seen) == pytest.approx(20, rel=0.1)
    peer = skimage.restoration.denoise_nl_means(seen / 255, 5, 6, 0.06, sigma=20 / 255)
    best = psnr(pgv.tasks.denoise(seen, 20), GREY)
    assert best > psnr(255 * peer, GREY) + 0.3
    for prior in EPITOME, pgv.tasks.Prior(look_alikes=broader):
        assert best - 0.3 > psnr(pgv.tasks.denoise(seen, 20, prior=prior), GREY) > psnr(seen, GREY)


def test_the_type_the_scale_and_clipping_do_not_matter(rng):
    seen = noisy(rng, GREY, 20)
    usual, deep = pgv.tasks.denoise(seen, 20), pgv.tasks.denoise(seen * np.uint16(257), 20)
    assert deep.dtype == np.uint16 and len(np.unique(deep)) > 256
    assert np.abs(deep / 257 - usual).max() < 0.6
    unclipped = (GREY + rng.normal(0, 20, GREY.shape)) / 255
    dim = pgv.tasks.denoise(0.5 + unclipped / 100, 0.2)
    assert psnr(25500 * (dim - 0.5), GREY) == pytest.approx(psnr(usual, GREY), abs=0.6)
    assert usual[GREY < 20].mean() == pytest.approx(GREY[GREY < 20].mean(), abs=2.5)


def test_a_video_in_tiles_is_denoised_better_than_its_frames(rng, monkeypatch):
    monkeypatch.setattr(tiles, "_PIXELS", 1)
    video = np.concatenate([panning(4), panning(4)[..., ::-1]], 2)
    seen = noisy(rng, video, 20)
    alone = psnr(pgv.tasks.denoise(seen[1, :, :64], 20), video[1, :, :64])
    assert psnr(pgv.tasks.denoise(seen, 20), video) > alone + 1


@pytest.mark.parametrize("sparse", [False, True])
def test_inpainting_beats_smooth_filling_and_keeps_what_is_known(rng, sparse):
    mask = rng.random(GREY.shape) < 0.7 if sparse else SCRATCH
    filled = pgv.tasks.inpaint(GREY * ~mask, mask)
    np.testing.assert_array_equal(filled[~mask], GREY[~mask])
    smooth = 255 * skimage.restoration.inpaint_biharmonic(GREY, mask)
    assert psnr(filled[mask], GREY[mask]) > psnr(smooth[mask], GREY[mask])


def test_neither_the_kind_of_mask_nor_what_the_hole_held_matters():
    expected = pgv.tasks.inpaint(GREY, SCRATCH)
    for value in np.uint8([1, 7, 255]):
        found = pgv.tasks.inpaint(np.where(SCRATCH, value, GREY), value * SCRATCH)
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("held", [0, 1e9, np.nan])
def test_a_constant_picture_stays_constant_at_every_edge_and_corner(held):
    ends = np.isin(np.arange(64) // 4, (0, 8, 15))
    mask = np.outer(ends, ends)
    filled = pgv.tasks.inpaint(np.where(mask, held, 0.3), mask)
    np.testing.assert_allclose(filled, 0.3, atol=1e-6)
    assert (filled[~mask] == 0.3).all()


def test_a_large_hole_continues_the_texture():
    grass, mask = skimage.data.grass()[:128:2, :128:2], np.pad(np.ones((30, 30), bool), 17)

    def grain(picture):
        return np.diff(picture[22:42, 22:42] / 255).std() / np.diff(grass / 255).std()

    assert 0.6 < grain(pgv.tasks.inpaint(grass, mask)) < 1.3
    assert grain(pgv.tasks.inpaint(grass, mask, guided=False)) < 0.3


def test_an_object_and_dropped_frames_are_filled_from_other_frames():
    video, mask = panning(9), np.zeros((9, 64, 64), bool)
    for t in range(9):
        mask[t, 20:40, 4 * t : 4 * t + 20] = True
    mask[[3, 4]] = True
    filled = pgv.tasks.inpaint(video * ~mask, mask)
    np.testing.assert_array_equal(filled[~mask], video[~mask])
    assert min(psnr(a[m], b[m]) for a, b, m in zip(filled, video, mask, strict=True)) > 24


def test_each_tile_weighs_its_own_data_even_if_the_first_has_none():
    mask = np.zeros((2, 64, 64), bool)
    mask[0], mask[1] = True, SCRATCH
    filled = pgv.tasks.inpaint(np.stack([GREY, GREY]), mask, guided=False)
    assert psnr(filled[1], GREY) > 30
    assert filled[0].mean() == pytest.approx(GREY.mean(), abs=5)


def test_grey_stored_as_colour_is_treated_as_grey_and_stays_opaque(rng):
    seen = noisy(rng, GREY, 20)
    rgba = np.dstack([seen, seen, seen, np.full_like(seen, 255)])
    np.testing.assert_array_equal(pgv.tasks.denoise(rgba)[..., 2], pgv.tasks.denoise(seen))
    assert (pgv.tasks.inpaint(rgba[..., 2:], SCRATCH)[..., 1] == 255).all()
    assert (pgv.tasks.upscale(rgba[::2, ::2, 2:], 2, rgba)[..., 1] == 255).all()


def test_enlarging_beats_lanczos_and_sharp_frames_lend_their_detail():
    small = Image.fromarray(GREY).resize((32, 32), Image.Resampling.BICUBIC)
    plain = psnr(np.asarray(small.resize((64, 64), Image.Resampling.LANCZOS)), GREY)
    alone = psnr(pgv.tasks.upscale(np.asarray(small), 2), GREY)
    helped = psnr(pgv.tasks.upscale(np.asarray(small), 2, panning(3)[1:]), GREY)
    assert plain + 0.5 < alone < helped - 3


def test_a_users_own_degradation_is_undone(rng):
    def shaken(clean, seen):
        mean = sum(jnp.roll(clean, dx, -1) for dx in range(-2, 3)) / 5
        numpyro.sample("seen", dist.Normal(mean, 2 / 255), obs=seen)

    seen = noisy(rng, scipy.ndimage.uniform_filter1d(GREY * 1.0, 5, mode="wrap"), 2)
    found = pgv.tasks.restore(shaken, seen, like=CAMERA[128:])
    assert psnr(found, GREY) > psnr(seen, GREY) + 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pgv.tasks.inpaint(GREY, np.ones((64, 64))), "every pixel as missing"),
        (lambda: pgv.tasks.inpaint(GREY, np.ones((64, 63))), r"\(64, 63\) does not fit"),
        (lambda: pgv.tasks.inpaint(GREY[:6], SCRATCH[:6]), "does not fit in the picture, of 64×6"),
        (lambda: pgv.tasks.denoise(GREY[:, :5], 9), "A patch of 7×7 does not fit"),
        (lambda: pgv.tasks.denoise(GREY * np.nan), "NaN"),
        (lambda: pgv.tasks.denoise(GREY.astype(int)), "Pass uint8"),
        (lambda: pgv.tasks.denoise(GREY, -1), "not negative"),
        (lambda: pgv.tasks.upscale(GREY, 1.5), "whole number from 2 to 8"),
        (lambda: pgv.tasks.upscale(GREY, 2, GREY[:4]), "does not fit in an example"),
    ],
)
def test_bad_input_gets_a_clear_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_commands_keep_the_depth_and_the_known_pixels(rng, tmp_path):
    deep = GREY * np.uint16(256) + rng.integers(256, size=GREY.shape, dtype=np.uint16)
    source, mask, out = (tmp_path / f"{name}.png" for name in ("in", "mask", "out"))
    cv2.imwrite(source, deep)
    cv2.imwrite(mask, SCRATCH * rng.integers(1, 256, GREY.shape, np.uint8))
    command("inpaint", source, "--mask", mask, "--out", out)
    np.testing.assert_array_equal(cv2.imread(out, -1), pgv.tasks.inpaint(deep, SCRATCH))
    assert "The noise is about" in command("denoise", source, "--out", tmp_path / "folder")
    assert cv2.imread(tmp_path / "folder/00000.png", -1).dtype == np.uint16
    cv2.imwrite(source, deep[::2, ::2])
    command("upscale", source, "--scale", 2, "--out", tmp_path / "large.jpg")
    assert psnr(cv2.imread(tmp_path / "large.jpg", -1), GREY) > 20


def test_a_video_is_inpainted_from_a_folder_of_masks(tmp_path):
    pgv.io.write_folder(tmp_path / "in", panning(3) / 255)
    pgv.io.write_folder(tmp_path / "masks", np.arange(3)[:, None, None] % 2 * np.ones((64, 64)))
    given = "inpaint", tmp_path / "in", "--mask", tmp_path / "masks", "--out"
    command(*given, tmp_path / "out.mp4")
    assert psnr(pgv.io.read_footage(tmp_path / "out.mp4").frames[..., 0], panning(3)) > 28
    for out, message in ("masks", "overwrite"), ("in", "overwrite"), ("a.png", "3 frames"):
        with pytest.raises(ValueError, match=message):
            command(*given, tmp_path / out)
    (tmp_path / "masks/00002.png").unlink()
    with pytest.raises(ValueError, match="2 masks, for 3 frames"):
        command(*given, tmp_path / "out")


def test_transparency_survives_denoising_in_colour(rng, tmp_path):
    clean = skimage.data.astronaut()[60:156:2, 170:266:2]
    alpha = rng.integers(256, size=(48, 48), dtype=np.uint8)
    Image.fromarray(np.dstack([noisy(rng, clean, 20), alpha])).save(tmp_path / "in.png")
    command("denoise", tmp_path / "in.png", "--out", tmp_path / "out.png")
    found = np.asarray(Image.open(tmp_path / "out.png"))
    np.testing.assert_array_equal(found[..., 3], alpha)
    assert psnr(found[..., :3], clean) > 27


def test_the_epitome_command_takes_sizes_as_width_by_height(tmp_path):
    pgv.io.write_folder(tmp_path / "in", panning(4)[:, :24, :32] / 255)
    command("epitome", tmp_path / "in", "--size", "12x8x2", "--patch", "4x4x2", "--out", tmp_path)
    assert pgv.io.read_folder(tmp_path / "epitome").pixels.shape == (2, 8, 12)
    assert pgv.io.read_folder(tmp_path / "motion").pixels.shape == (4, 24, 32, 3)
    rebuilt = pgv.io.read_folder(tmp_path / "reconstruction").pixels
    assert psnr(255 * rebuilt, panning(4)[:, :24, :32]) > 22
    (tmp_path / ".pgm-vision").unlink()
    with pytest.raises(ValueError, match="would overwrite its epitome"):
        command("epitome", tmp_path / "in", "--out", tmp_path)
