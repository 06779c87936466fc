"""`pgm-vision epitome`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
lazy import numpy as np

import pgm_vision as pgv
from pgm_vision.cli.common import (
    Input,
    Out,
    Quiet,
    Seed,
    drafted,
    keep_compiled_code,
    make_writable,
    write_figure,
)
from pgm_vision.cli.outputs import DRAFT, MARK, is_file, spare_frames
from pgm_vision.cli.restoration import pictures

_NAMES = "epitome", "deviation", "reconstruction", "mapping", "key", "motion"
_LAYERED = "front", "back", "mask", "shapes"
_OUTPUTS = (
    *(f"{name}{suffix}" for name in _NAMES + _LAYERED for suffix in ("", ".png", ".tif")),
    *(DRAFT, "summary.png", "fit.safetensors"),
)
_SIZE = "WIDTHxHEIGHT[xFRAMES]"


def epitome(
    source: Input,
    out: Out,
    layers: Annotated[
        int, Option(min=1, max=2, help="With 2, split a picture into a front and a back.")
    ] = 1,
    size: Annotated[str | None, Option(metavar=_SIZE, help="The epitome's size.")] = None,
    patch: Annotated[
        list[str] | None, Option(metavar=_SIZE, help="A size of patch. Repeat it for several.")
    ] = None,
    mask: Annotated[Path | None, Option(help="Non-zero where pixels are missing.")] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Condense a picture or a video into a small one that holds its patches."""
    is_file(out, ())
    for path in filter(None, [source, mask]):
        spare_frames(path, out, [out / name for name in _OUTPUTS])
    present = [name for name in _OUTPUTS if name != DRAFT and (out / name).exists()]
    if present and not (out / MARK).exists():
        raise ValueError(
            f"Writing to {out} would overwrite its {present[0]}. Choose another --out."
        )
    space, patches = size and _parsed(size), [_parsed(x) for x in patch or []]
    footage = pgv.io.read_footage(source)
    missing = mask and pgv.io.read_missing(mask, footage)
    make_writable(out)
    keep_compiled_code()
    pixels, common = footage.pixels, dict[str, Any](seed=seed, progress=not quiet)
    if layers == 2:
        if mask or len(patches) > 1 or any(x[::-1] != x[:2] for x in patches):
            raise ValueError("--layers 2 takes one square --patch, and no --mask.")
        given = {"size": space, "patch": patches and patches[0][0]}
        found = pgv.tasks.epitome_layers(pixels, **common, **{k: x for k, x in given.items() if x})
        planes = {"mask": found.mask, "shapes": found.shapes}
        results = {name: np.rint(255 * x[..., None]).astype("u1") for name, x in planes.items()}
        results |= {"front": found.front, "back": found.back}
    else:
        found = pgv.tasks.epitome(pixels, space or None, patches, mask=missing, **common)
        results = {"deviation": found.deviation, "mapping": found.mapping, "key": found.key}
        results |= {"motion": found.motion} if found.patch[0] > 1 else {}
    results |= {"epitome": found.mean, "reconstruction": found.reconstruction}
    with drafted(out, DRAFT, *(f"{name}/" for name in _NAMES)) as draft:
        for name, x in results.items():
            if x.ndim == 4:
                pgv.io.write_folder(draft / name, pictures(x), x.dtype)
            else:
                suffix = ".png" if x.dtype.kind == "u" else ".tif"
                pgv.io.write_picture(draft / f"{name}{suffix}", next(pictures(x)), x.dtype)
        write_figure(draft / "summary.png", pgv.plots.epitome(found, pixels))
        found.fit.save(draft / "fit.safetensors")
        (draft / MARK).touch()
    typer.echo(f"Look at {out / 'summary.png'}")


def _parsed(text: str) -> tuple[int, ...]:
    """As (frames, height, width), or the last two."""
    if not re.fullmatch(r"[1-9]\d*([x×][1-9]\d*){1,2}", text, re.IGNORECASE):
        raise ValueError(f"A size is {_SIZE}, such as 64x48, not {text!r}.")
    return tuple(map(int, reversed(re.findall(r"\d+", text))))
