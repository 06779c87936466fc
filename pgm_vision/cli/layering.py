"""`pgm-vision layers`, `remove` and `stabilize`."""

import itertools
import re
from collections import defaultdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer import Option

import pgm_vision as pgv
from pgm_vision.cli.common import (
    Quiet,
    Seed,
    VideoPath,
    drafted,
    keep_compiled_code,
    make_writable,
    write_figure,
)
from pgm_vision.cli.outputs import (
    PICTURES,
    check_frames_out,
    is_file,
    spare_frames,
    write_frames,
)
lazy from pgm_vision.tasks import Layers

_DRAFT = "unfinished-layers"
_OUTPUTS = _DRAFT, "masks", "sprites", "background.png", "trajectories.csv", "summary.png"


class Kind(StrEnum):
    FLEXIBLE = "flexible"
    DEFORMABLE = "deformable"
    TRANSLUCENT = "translucent"
    SUBSPACE = "subspace"


Count = Annotated[int | None, Option("--layers", help="How many, the background included.")]
Classes = Annotated[int, Option(min=1, max=16, help="How many templates each sprite may have.")]
Chosen = Annotated[Kind, Option("--model", help="Which of the sprite models to fit.")]
Saved = Annotated[
    Path | None,
    Option("--fit", exists=True, dir_okay=False, help="A saved fit to use, in place of --layers."),
]
At = Annotated[str, Option(metavar="X,Y[,FRAME]", help="The click, in frame 0 by default.")]
Edited = Annotated[
    Path, Option(help="A video file, a folder for the frames, or a picture for the clicked frame.")
]


class _Request(NamedTuple):
    layers: int | None
    classes: int
    model: Kind
    saved: Path | None
    seed: int
    quiet: bool

    def learn(self, video: pgv.io.Video) -> Layers:
        keep_compiled_code()
        if self.saved and (self.layers, self.classes, self.model) == (None, 1, Kind.FLEXIBLE):
            return pgv.tasks.Layers(pgv.load(self.saved), video, progress=not self.quiet)
        if self.saved or self.layers is None:
            raise ValueError("Give either --layers, with any --classes and --model, or else --fit.")
        model = getattr(pgv.models, f"{self.model}_sprites")
        return pgv.tasks.layers(
            video, self.layers, self.classes, model=model, seed=self.seed, progress=not self.quiet
        )


def layers(
    video: VideoPath,
    out: Annotated[Path, Option(help="The folder to write into; or a picture, for the summary.")],
    count: Count = None,
    classes: Classes = 1,
    model: Chosen = Kind.FLEXIBLE,
    saved: Saved = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Take a video apart into a background and moving sprites."""
    alone = is_file(out, PICTURES)
    spare_frames(video, out, [out] if alone else [out / name for name in _OUTPUTS])
    frames = pgv.io.read_video(video)
    make_writable(out.parent if alone else out)
    scene = _Request(count, classes, model, saved, seed, quiet).learn(frames)
    if alone:
        write_figure(out, pgv.plots.layers(scene))
    else:
        write_layers(scene, out)
    typer.echo(f"Look at {out if alone else out / 'summary.png'}")


def remove(
    video: VideoPath,
    at: At,
    out: Edited,
    count: Count = None,
    classes: Classes = 1,
    model: Chosen = Kind.FLEXIBLE,
    saved: Saved = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Take the clicked object out of a video."""
    _edit("remove", video, at, out, _Request(count, classes, model, saved, seed, quiet))


def stabilize(
    video: VideoPath,
    at: At,
    out: Edited,
    count: Count = None,
    classes: Classes = 1,
    model: Chosen = Kind.FLEXIBLE,
    saved: Saved = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Hold the clicked object, or the background, still."""
    _edit("stabilize", video, at, out, _Request(count, classes, model, saved, seed, quiet))


def write_layers(scene: Layers, out: Path) -> None:
    names, columns = [], defaultdict[str, list[Any]](list)
    with drafted(out, _DRAFT, "masks/", "sprites/[0-9]*/") as draft:
        for found in scene:
            (draft / "masks").mkdir(exist_ok=True)
            pgv.io.write_mask(draft / "masks" / (name := f"{found.index:05d}.png"), found.labels)
            for label, (y, x) in enumerate(found.corners):
                row = {"frame": found.index, "layer": label, "class": found.classes[label]}
                for column, value in (row | {"x": x, "y": y, "area": found.areas[label]}).items():
                    columns[column].append(value)
                names.append(name)
        pgv.io.write_table(draft / "trajectories.csv", names, columns)
        pgv.io.write_picture(draft / "background.png", scene.background)
        for label, templates in enumerate(scene.sprites, 1):
            pgv.io.write_folder(draft / "sprites" / str(label), templates)
        write_figure(draft / "summary.png", pgv.plots.layers(scene))
        scene.fit.save(draft / "fit.safetensors")
    seen = {label for label, area in zip(columns["layer"], columns["area"], strict=True) if area}
    if not seen - {0}:
        typer.echo("Nothing moves against the background, so every mask is empty.")
    elif unseen := sorted({*scene.order} - seen):
        typer.echo(f"Nothing was found for layer {', '.join(map(str, unseen))}.")


def _edit(verb: str, video: Path, at: str, out: Path, request: _Request) -> None:
    if not (numbers := re.fullmatch(r"\s*(\d+)\s*,\s*(\d+)\s*(?:,\s*(\d+)\s*)?", at)):
        raise ValueError(f"--at must be X,Y or X,Y,FRAME in whole numbers from 0, not {at!r}.")
    x, y, index = map(int, numbers.groups("0"))
    folder = check_frames_out(out, video)
    frames = pgv.io.read_video(video)
    pgv.tasks.layering.check_click((x, y, index), frames)
    make_writable(folder)
    edited = getattr(request.learn(frames), verb)((x, y, index))
    if out.suffix.lower() in PICTURES:
        pgv.io.write_picture(out, next(itertools.islice(edited, index, None)))
    else:
        write_frames(edited, out, (seconds for seconds, _ in frames.timed()), frames.rate)
    typer.echo(f"Wrote {out}")
