"""Writing frames to wherever --out says: a picture, a video file or a folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pgm_vision as pgv
from pgm_vision.cli.common import drafted, spare
lazy from pgm_vision.io.pictures import Picture

DRAFT = "unfinished"
PICTURES = ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp"
_UNWRITTEN = ".avi", ".pdf", ".svg"
MARK = ".pgm-vision"  # in a folder whose pictures a later run may replace


def is_file(out: Path, written: tuple[str, ...]) -> bool:
    """Whether --out names a file of one of these kinds. Refuses other kinds."""
    suffix = out.suffix.lower()
    if suffix not in written and suffix in {
        *pgv.io.PICTURE_SUFFIXES,
        *pgv.io.VIDEO_SUFFIXES,
        *_UNWRITTEN,
    }:
        raise ValueError(f"--out must be a folder, or end in one of {' '.join(written)}.")
    return suffix in written


def spare_frames(source: Path, out: Path, written: list[Path]) -> None:
    """Refuse to write over an input, or among its frames."""
    spare([source], out, written)
    pictures = out.parent if out.suffix.lower() in PICTURES else out
    if pictures.resolve() == source.resolve():
        raise ValueError(f"Writing to {out} would overwrite or add to the frames in {source}.")


def check_frames_out(out: Path, *sources: Path) -> Path:
    """Refuse an --out that `write_frames` could not safely write. Returns the folder it is in."""
    alone = is_file(out, PICTURES + pgv.io.VIDEO_SUFFIXES)
    replaced = [] if alone else list(pgv.io.NumberedFolder(out).pictures())
    for source in sources:
        spare_frames(source, out, [out] if alone else [out / DRAFT, *replaced])
    if replaced and not (out / MARK).exists():
        raise ValueError(f"Writing to {out} would overwrite its pictures. Choose another --out.")
    return out.parent if alone else out


def write_frames(
    frames: Iterable[Picture], out: Path, times: Iterable[float], rate: float, depth: Any = "u1"
) -> None:
    if out.suffix.lower() in pgv.io.VIDEO_SUFFIXES:
        with pgv.io.VideoWriter(out, rate) as writer:
            for frame, seconds in zip(frames, times, strict=True):
                writer.write(frame, seconds)
    else:
        with drafted(out, DRAFT, ".") as draft:
            pgv.io.write_folder(draft, frames, depth)
            (draft / MARK).touch()
