"""`pgm-vision denoise`, `inpaint` and `upscale`."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
lazy import numpy as np

import pgm_vision as pgv
from pgm_vision.cli.common import Input, Quiet, Seed, keep_compiled_code, make_writable
from pgm_vision.cli.outputs import PICTURES, check_frames_out, write_frames
lazy from pgm_vision.io import Footage
lazy from pgm_vision.io.pictures import Picture, scaled
lazy from pgm_vision.tasks import restoration

# The formats that hold more than 8 bits, with the most that each does.
_DEEP = {".png": "u2", ".tif": "f4", ".tiff": "f4"}


class Kind(StrEnum):
    MIXTURE = "mixture"
    EPITOME = "epitome"


Restored = Annotated[Path, Option(help="A picture, a video file, or a folder for the frames.")]
Chosen = Annotated[Kind, Option("--prior", help="The best patch prior, or the papers' own.")]


def denoise(
    source: Input,
    out: Restored,
    sigma: Annotated[
        float | None, Option(min=0, help="The noise in 8-bit grey levels. By default, estimated.")
    ] = None,
    prior: Chosen = Kind.MIXTURE,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Take white noise out of a picture or a video."""
    footage = _prepared(out, source)
    if sigma is None:
        sigma = pgv.tasks.estimate_noise(footage.pixels)
        typer.echo(f"The noise is about {sigma:.3g} grey levels.")
    _write(
        pgv.tasks.denoise(footage.pixels, sigma, **_options(footage, prior, seed, quiet)),
        out,
        footage,
    )


def inpaint(
    source: Input,
    mask: Annotated[
        Path, Option(help="Non-zero where pixels are missing: one picture, or one for each frame.")
    ],
    out: Restored,
    prior: Chosen = Kind.MIXTURE,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Fill in scratches, holes, a marked object or dropped frames."""
    footage = _prepared(out, source, mask)
    missing = pgv.io.read_missing(mask, footage)
    if not missing.any():
        typer.echo("The mask marks nothing as missing, so the result is the input.")
    _write(
        pgv.tasks.inpaint(footage.pixels, missing, **_options(footage, prior, seed, quiet)),
        out,
        footage,
    )


def upscale(
    source: Input,
    scale: Annotated[int, Option(help="How many times wider and higher, from 2 to 8.")],
    out: Restored,
    like: Annotated[
        Path | None, Option(help="Sharp examples: a picture, a folder or a video.")
    ] = None,
    prior: Chosen = Kind.MIXTURE,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Enlarge a picture or a video."""
    footage = _prepared(out, source, *filter(None, [like]))
    examples, options = like and pgv.io.read_examples(like), _options(footage, prior, seed, quiet)
    _write(pgv.tasks.upscale(footage.pixels, scale, examples, **options), out, footage)


def pictures(pixels: np.ndarray) -> Iterator[Picture]:
    """The frames of a task's result, as writers take them."""
    for frame in pixels.reshape(-1, *pixels.shape[-3:]):
        yield scaled(frame[..., 0] if frame.shape[2] == 1 else frame)


def _prepared(out: Path, source: Path, *others: Path) -> Footage:
    folder = check_frames_out(out, source, *others)
    footage = pgv.io.read_footage(source)
    if len(footage.frames) > 1 and out.suffix.lower() in PICTURES:
        raise ValueError(
            f"{source} has {len(footage.frames)} frames, so --out must be a folder or a video."
        )
    make_writable(folder)
    keep_compiled_code()
    return footage


def _options(footage: Footage, kind: Kind, seed: int, quiet: bool) -> dict[str, Any]:
    moving = len(footage.frames) >= restoration.VIDEO_EPITOME.frames
    faithful = restoration.VIDEO_EPITOME if moving else restoration.EPITOME
    prior = faithful if kind is Kind.EPITOME else restoration.MIXTURE
    return {"prior": prior, "seed": seed, "progress": not quiet}


def _write(pixels: np.ndarray, out: Path, footage: Footage) -> None:
    if (suffix := out.suffix.lower()) in PICTURES:
        depth = min(pixels.dtype, np.dtype(_DEEP.get(suffix, "u1")), key=lambda x: x.itemsize)
        pgv.io.write_picture(out, next(pictures(pixels)), depth)
    else:
        opaque = pixels[..., :3] if suffix in pgv.io.VIDEO_SUFFIXES else pixels
        write_frames(pictures(opaque), out, footage.times, footage.rate, pixels.dtype)
    typer.echo(f"Wrote {out}")
