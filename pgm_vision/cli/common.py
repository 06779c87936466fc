"""The options and preparations that commands share."""

import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option
lazy import jax
lazy from matplotlib.figure import Figure
lazy from platformdirs import user_cache_dir

import pgm_vision as pgv

VideoPath = Annotated[Path, Argument(help="A video file, or a folder of frames.")]
Input = Annotated[
    Path, Argument(metavar="INPUT", help="A picture, a video file, or a folder of frames.")
]
Out = Annotated[Path, Option(help="The folder to write into.")]
Seed = Annotated[int, Option(min=0, help="Decides everything random.")]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress.")]


def make_writable(out: Path) -> None:
    """Fail now, not after the fit."""
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()


def spare(inputs: Iterable[Path], out: Path, written: Iterable[Path]) -> None:
    """Refuse to write over an input."""
    targets = [target.resolve() for target in written]
    for path in inputs:
        if any(path.resolve().is_relative_to(target) for target in targets):
            raise ValueError(f"Writing to {out} would overwrite {path}. Choose another --out.")


@contextmanager
def drafted(out: Path, name: str, *numbered: str) -> Iterator[Path]:
    """A folder whose files replace an earlier run's, but only once they are all there.

    `numbered` are patterns for its folders of numbered pictures; "." is the folder itself.
    """
    draft = out / name
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        yield draft
    except BaseException:
        if any(draft.rglob("*.png")):
            typer.echo(f"The pictures so far are in {draft}", err=True)
        else:
            shutil.rmtree(draft)
        raise
    parts = {Path(x) for x in numbered if x == "."}
    for top, pattern in ((top, x) for top in (out, draft) for x in numbered if x != "."):
        parts |= {path.relative_to(top) for path in top.glob(pattern)}
    for part in parts:
        with pgv.io.NumberedFolder(out / part) as folder:
            for picture in pgv.io.NumberedFolder(draft / part).pictures():
                shutil.move(picture, folder.path(int(picture.stem), picture.suffix))
    for path in [path for path in draft.iterdir() if path.is_file()]:
        path.replace(out / path.name)
    shutil.rmtree(draft)


def write_figure(path: Path, figure: Figure) -> None:
    figure.savefig(content := io.BytesIO(), format=path.suffix[1:], dpi=100)
    pgv.io.write_atomically(path, content.getvalue())


def keep_compiled_code() -> None:
    """So that a later run on data of the same shape need not compile."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", user_cache_dir("pgm-vision"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
