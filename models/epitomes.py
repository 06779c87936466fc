"""The epitome papers: compression, two layers, motion, and restoration by both priors."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import skimage
from PIL import Image

import pgm_vision as pgv
from pgm_vision.models.epitomes.layers import rough_front
from pgm_vision.tasks.restoration import EPITOME, MIXTURE, VIDEO_EPITOME, Prior

SIDE = 160  # of the central crops
PUBLISHED = """Published:
  Jojic, Frey and Kannan (2003): pictures, with epitomes of about a quarter of the pixels
  Cheung, Frey and Jojic (2005): videos, with epitomes 20 times smaller
  Denoising all of Set12 at 25 grey levels, unclipped: EPLL 29.69, BM3D 29.97, WNNM 30.26 dB
  Enlarging Set5 three times, in luma: bicubic 30.39, A+ 32.59 dB"""
QUIET = {"progress": False}
Case = Callable[[Prior], float]


def psnr(found: np.ndarray, truth: np.ndarray) -> float:
    return -10 * np.log10(np.mean(np.square((found - truth.astype(float)) / 255)))


def centre(path: Path, height: int = SIDE, width: int = SIDE) -> np.ndarray:
    pixels = pgv.io.read_footage(path).pixels
    top, left = (pixels.shape[-3] - height) // 2, (pixels.shape[-2] - width) // 2
    return pixels[..., top : top + height, left : left + width, :]


def compression(data: Path, out: Path) -> None:
    picture = centre(data / "colour_photos/bird.png")
    video = centre(data / "vid4/walk/frames", 80, 100)[:20]
    cases = [(picture, (side, side)) for side in (80, 40, 20)]
    for pixels, size in [*cases, (video, (20, 18, 22)), (video, (3, 46, 58))]:
        found = pgv.tasks.epitome(pixels, size, **QUIET)
        quality = psnr(found.reconstruction, pixels)
        print(f"{size}: {found.compression:.0f} times smaller, {quality:.1f} dB")
        pgv.plots.epitome(found, pixels).savefig(out / f"epitome_{size[0]}_{size[1]}.png")


def motion(data: Path, out: Path) -> None:
    """Three textures slide in known directions."""
    grass = skimage.transform.rescale(skimage.data.gravel(), 0.5)
    truths = np.array([(1, 0), (0, 1), (0, -1)])
    video = np.stack(
        [
            np.hstack([np.roll(grass, t * v, (0, 1))[40:88, 40:88] for v in truths])
            for t in range(20)
        ]
    )
    found = pgv.tasks.epitome(video, **QUIET)
    nearest = (found.velocities @ truths.T).argmax(-1)
    print(f"The motion is right at {np.mean(nearest == np.arange(144) // 48):.0%} of the pixels")
    pgv.plots.epitome(found, video).savefig(out / "motion.png")


def two_layers(data: Path, out: Path) -> None:
    y, x = np.mgrid[-56:56, -56:56]
    truth = np.hypot(y, x) < 30 + 7 * np.sin(3 * np.arctan2(y, x))
    greys = {name: getattr(skimage.data, name)() for name in ("grass", "brick", "gravel")}
    colours = {"fur": skimage.data.chelsea()[:, 200:], "cells": skimage.data.immunohistochemistry()}
    for textures in greys, colours:
        for a, b in itertools.combinations(textures, 2):
            front, back = (
                np.atleast_3d(Image.fromarray(textures[k][:224, :224]).reduce(2)) for k in (a, b)
            )
            picture = np.where(truth[..., None], front, back)
            found = pgv.tasks.epitome_layers(picture, **QUIET)
            masks = rough_front(np.random.default_rng(0), picture / 255), found.mask > 0.5
            first, last = ((m & truth).sum() / (m | truth).sum() for m in masks)
            print(f"{a} on {b}: IoU {last:.2f}, from {first:.2f} at the start")
            pgv.plots.epitome(found, picture).savefig(out / f"{a}_on_{b}.png")


def cases(truth: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, Case]]:
    noisy = np.rint(truth + rng.normal(0, 25, truth.shape)).clip(0, 255).astype(np.uint8)
    yield (
        "noise of 25",
        lambda prior: psnr(pgv.tasks.denoise(noisy, 25, prior=prior, **QUIET), truth),
    )
    if truth.ndim == 4:
        return
    masks = {"80% lost": rng.random(truth.shape[:2]) < 0.8}
    masks |= {"scratches": np.subtract(*np.indices(truth.shape[:2])) % 50 < 5}
    small = np.asarray(Image.fromarray(truth).resize((SIDE // 2,) * 2, Image.Resampling.BICUBIC))
    yield (
        "twice as large",
        lambda prior: psnr(pgv.tasks.upscale(small, 2, prior=prior, **QUIET), truth),
    )
    for name, m in masks.items():
        yield (
            name,
            lambda prior, m=m: psnr(pgv.tasks.inpaint(truth, m, prior=prior, **QUIET)[m], truth[m]),
        )


def priors(data: Path, out: Path) -> None:
    picture, video = (
        centre(data / "colour_photos/butterfly.png"),
        centre(data / "vid4/walk/frames", 64, 64)[:8],
    )
    for kind, truth, faithful in ("picture", picture, EPITOME), ("video", video, VIDEO_EPITOME):
        for name, case in cases(truth, np.random.default_rng(0)):
            print(f"{kind}, {name}: epitome {case(faithful):.2f}, mixture {case(MIXTURE):.2f} dB")


def large_holes(data: Path, out: Path) -> None:
    for name in "brick", "grass", "chelsea":
        picture = getattr(skimage.data, name)()[:192, :192]
        mask = np.pad(np.ones((64, 64), bool), 64)
        versions = {
            "truth": picture,
            "mask": mask * 1.0,
            "filled": pgv.tasks.inpaint(picture, mask, **QUIET),
        }
        pgv.plots.restorations(versions).savefig(out / f"hole_{name}.png")


if __name__ == "__main__":
    experiments = {x.__name__: x for x in (compression, motion, two_layers, priors, large_holes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=experiments, default=experiments)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        experiments[name](arguments.data, arguments.out)
    print(PUBLISHED)
