"""A picture or a whole video in memory, in the type and the channels that its file has."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped
lazy from PIL import Image, ImageOps

from pgm_vision.io.masks import read_holes
from pgm_vision.io.pictures import (
    MOST_VALUES,
    SUFFIXES,
    decode,
    list_pictures,
    quantised,
    read_folder,
    require_one_size,
    scaled,
)
from pgm_vision.io.video import DEFAULT_RATE, read_video

Frames = Shaped[np.ndarray, "frames height width channels"]
_MAY_BE_ANIMATED = ".gif"
_MAY_BE_TRANSPARENT = ".png", ".tif", ".tiff", ".webp"


class Footage(NamedTuple):
    """Grey, RGB or RGBA frames, with each one's time in seconds. A picture is one frame."""

    frames: Frames
    times: list[float]
    rate: float = DEFAULT_RATE

    @property
    def pixels(self) -> Shaped[np.ndarray, "*frames height width channels"]:
        """As tasks take them: a picture has no axis of frames."""
        return self.frames[0] if len(self.frames) == 1 else self.frames


def read_footage(path: str | os.PathLike[str]) -> Footage:
    """A picture, a video file or a folder of frames."""
    path = Path(path)
    if path.is_dir():
        names, pixels, depth = read_folder(path)
        frames = np.stack([np.atleast_3d(quantised(x, depth)) for x in pixels])
        return Footage(frames, [index / DEFAULT_RATE for index in range(len(names))])
    if _is_picture(path):
        return Footage(_with_transparency(path)[None], [0.0])
    video, times, frames = read_video(path), [], []
    for seconds, frame in video.timed():
        if frame.size * max(len(frames) + 1, 0.9 * (video.count or 0)) > MOST_VALUES:
            raise ValueError(f"{path} exceeds the limit of {MOST_VALUES:,} values. Cut it shorter.")
        times.append(seconds)
        frames.append(quantised(frame, video.depth))
    grey = all((x == x[..., :1]).all() for x in frames)
    return Footage(np.stack([x[..., :1] if grey else x for x in frames]), times, video.rate)


def read_examples(path: str | os.PathLike[str]) -> list[np.ndarray]:
    """A picture, a video, or the pictures of a folder, which may differ in size."""
    if Path(path).is_dir():
        return [np.atleast_3d(decode(x)) for x in list_pictures(path)]
    return [read_footage(path).pixels]


def read_missing(path: str | os.PathLike[str], footage: Footage) -> Bool[np.ndarray, "..."]:
    """The holes in some footage: one mask, a folder of them, or a video that is bright in them."""
    path = Path(path)
    if path.is_dir() or _is_picture(path):
        masks = [
            (x.name, read_holes(x)) for x in (list_pictures(path) if path.is_dir() else [path])
        ]
    else:
        brightness = read_footage(path).frames.max(-1)
        masks = [(path.name, x) for x in brightness > brightness.max() / 2]
    for named in masks:
        require_one_size("pictures and masks", ("the input", footage.frames[0]), named)
    if len(masks) not in (1, count := len(footage.frames)):
        raise ValueError(
            f"{path} has {len(masks)} masks, for {count} frames. Give one, or one each."
        )
    return masks[0][1] if len(masks) == 1 else np.stack([mask for _, mask in masks])


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES - {_MAY_BE_ANIMATED}


def _with_transparency(path: Path) -> Shaped[np.ndarray, "height width channels"]:
    picture = np.atleast_3d(decode(path))
    if path.suffix.lower() not in _MAY_BE_TRANSPARENT or picture.dtype.kind != "u":
        return picture
    with Image.open(path) as image:
        if not image.has_transparency_data:
            return picture
        rgba = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))
    if picture.dtype == np.uint8:  # OpenCV would multiply a TIFF's colours by its alpha
        return rgba
    colours = np.broadcast_to(picture, rgba[..., :3].shape)
    return np.dstack([colours, quantised(scaled(rgba[..., 3]), picture.dtype)])
