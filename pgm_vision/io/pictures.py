"""Reading and writing pictures. In memory they are float32, grey or RGB, with white at 1."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from natsort import natsorted
lazy import cv2

from pgm_vision.io.atomic import write_atomically
from pgm_vision.io.numbered import NumberedFolder

Picture = Float[np.ndarray, "height width *channels"]
Stored = Shaped[np.ndarray, "height width *channels"]
SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pbm", ".pgm", ".png"),
    *(".ppm", ".tif", ".tiff", ".webp"),
}
MOST_VALUES = 2**29  # pictures × height × width × channels, in one folder


class Pictures(NamedTuple):
    """A folder's pictures in natural order, and the type that would hold them all on disk."""

    names: list[str]
    pixels: Float[np.ndarray, "images height width *channels"]
    depth: np.dtype = np.dtype(np.uint8)


def read_picture(path: str | os.PathLike[str]) -> Picture:
    """One picture, turned as its EXIF data say. Transparency is ignored."""
    return scaled(decode(Path(path)))


def list_pictures(folder: str | os.PathLike[str]) -> list[Path]:
    """The pictures of a folder in natural order. There is at least one."""
    folder = Path(folder)
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder.")
    paths = natsorted(
        (
            p
            for p in sorted(folder.iterdir())
            if p.suffix.lower() in SUFFIXES and p.name[0] != "." and not p.is_dir()
        ),
        key=lambda path: path.name.casefold(),
    )
    if not paths:
        raise ValueError(f"{folder} holds no pictures ({' '.join(sorted(SUFFIXES))}).")
    return paths


def read_folder(folder: str | os.PathLike[str]) -> Pictures:
    """Every picture in a folder, all of one size. If any is in colour, all are."""
    paths = list_pictures(folder)
    stored: list[Stored] = []
    for path in paths:
        stored.append(decode(path))
        height, width = stored[-1].shape[:2]
        require_one_size("pictures", (paths[0].name, stored[0]), (path.name, stored[-1]))
        if len(paths) * stored[-1].size > MOST_VALUES:
            raise ValueError(
                f"{len(paths):,} pictures of {width}×{height} exceed the limit of {MOST_VALUES:,} "
                "values. Use fewer or smaller pictures."
            )
    pixels = np.empty((len(paths), *max((x.shape for x in stored), key=len)), np.float32)
    for index, picture in enumerate(stored):
        pixels[index, ...].T[...] = scaled(picture).T
    depth = np.result_type(*{picture.dtype for picture in stored})
    return Pictures(
        [path.name for path in paths], pixels, depth if depth.kind == "u" else np.dtype("f4")
    )


def write_picture(path: str | os.PathLike[str], picture: Picture, depth: Any = np.uint8) -> None:
    """Write atomically, in the format of the suffix."""
    ordered = picture
    if picture.ndim == 3:  # OpenCV's order is blue, green, red and then any alpha
        ordered = np.dstack([picture[..., 2::-1], picture[..., 3:]])
    held, encoded = cv2.imencode(Path(path).suffix, np.ascontiguousarray(quantised(ordered, depth)))
    if not held:
        raise ValueError(f"Cannot write {path}: the picture is too large for that format.")
    write_atomically(path, encoded.tobytes())


def write_flow(path: str | os.PathLike[str], flow: Float[np.ndarray, "height width 2"]) -> None:
    """Write (dy, dx) as KITTI's 16-bit PNG: 32768 + 64 dx, the same for dy, and 1 unless NaN."""
    known = np.isfinite(flow).all(-1)
    stored = np.dstack([2**15 + 64 * np.nan_to_num(flow[..., ::-1]), known])
    write_picture(path, stored / np.iinfo(np.uint16).max, np.uint16)


def write_folder(
    folder: str | os.PathLike[str], pictures: Iterable[Picture], depth: Any = np.uint8
) -> None:
    """Write 00000.png and so on (.tif for floats), and remove other such files left from before."""
    suffix = ".png" if np.dtype(depth).kind == "u" else ".tif"
    with NumberedFolder(folder) as numbered:
        for index, picture in enumerate(pictures):
            write_picture(numbered.path(index, suffix), picture, depth)


def require_one_size(what: str, *named: tuple[str, Stored]) -> None:
    """Refuse named pictures of different sizes."""
    if len({picture.shape[:2] for _, picture in named}) > 1:
        sizes = " and ".join(f"{name} is {x.shape[1]}×{x.shape[0]}" for name, x in named)
        raise ValueError(f"The {what} must all be one size, but {sizes}.")


def quantised(picture: Picture, depth: Any) -> Stored:
    """Values as a file of this depth holds them."""
    if np.dtype(depth).kind == "u":
        picture = np.rint(np.clip(picture, 0, 1) * np.iinfo(depth).max)
    return picture.astype(depth)


def scaled(picture: Stored) -> Picture:
    """A file's values with white at 1."""
    white = np.iinfo(picture.dtype).max if picture.dtype.kind == "u" else 1
    return np.divide(picture, white, dtype=np.float32, order="C")


def decode(path: Path) -> Stored:
    """As `read_picture`, with the values as the file holds them."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    content, flags = np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    try:
        _, pages = cv2.imdecodemulti(content, flags, None, (0, 2))
    except cv2.error:
        pages = ()
    if not pages:
        raise ValueError(
            f"{path} is not a picture that can be read: it may be damaged or cut short."
        )
    if len(pages) > 1:
        raise ValueError(f"{path} holds several pictures. Save each as a file of its own.")
    picture = pages[0]
    if picture.ndim == 2:
        return picture
    rgb = picture[..., 2::-1]
    return rgb[..., 0] if (rgb == rgb[..., :1]).all() else rgb
