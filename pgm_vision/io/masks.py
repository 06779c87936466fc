"""Reading and writing label masks. In memory they are uint8, with 0 for background."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Integer, Shaped, UInt8
lazy from PIL import Image, ImageOps
lazy from scipy import ndimage

from pgm_vision.io.atomic import open_atomically
from pgm_vision.io.pictures import SUFFIXES

Labels = UInt8[np.ndarray, "height width"]
Colours = UInt8[np.ndarray, "height width 3"]

# DAVIS and VOC deal a label's bits out to red, green and blue in turn, from the top bit down.
_BITS = (np.arange(256)[:, None] >> np.arange(9) & 1).reshape(256, 3, 3)
_VOC = np.array([128, 64, 32]) @ _BITS
PALETTE: UInt8[np.ndarray, "256 3"] = _VOC.astype(np.uint8)
PALETTE[[64, 128, 192], 2] = 224  # nearly black in the original
PALETTE.flags.writeable = False
_FAINT = 32  # a darker value is a label's number, not paint


def read_mask(path: str | os.PathLike[str]) -> Labels:
    """A mask's labels, turned as its EXIF data say. Black or transparent is background."""
    return _read(path, _labels)


def read_holes(path: str | os.PathLike[str]) -> Bool[np.ndarray, "height width"]:
    """Where a mask is not zero, however faintly. In a JPEG, only what is more than noise."""

    def holes(image: Image.Image, lossy: bool) -> Labels:
        alpha = np.asarray(image.convert("RGBA").getchannel("A"))
        if lossy or image.mode == "P" or alpha.min() < 255:
            return _labels(image, lossy)
        values = np.asarray(image.convert("RGB") if "A" in image.mode else image)
        return np.count_nonzero(values.reshape(*alpha.shape, -1), axis=-1).astype(np.uint8)

    return _read(path, holes) > 0


def _read(path: str | os.PathLike[str], meaning: Callable[[Image.Image, bool], Labels]) -> Labels:
    kinds = [kind for suffix, kind in Image.registered_extensions().items() if suffix in SUFFIXES]
    with Path(path).open("rb") as file:
        try:
            stored = Image.open(file, formats=kinds)
            image = ImageOps.exif_transpose(stored)
            lossy = stored.format in {"JPEG", "MPO"}
            if not lossy and getattr(stored, "is_animated", False):
                raise ValueError("it holds several pictures. Save each as a file of its own.")
            return meaning(image, lossy)
        except OSError, SyntaxError:
            cause = "it is not a picture, or it is damaged or cut short."
        except (ValueError, Image.DecompressionBombError) as error:
            cause = error
    raise ValueError(f"Cannot read {path} as a mask: {cause}")


def write_mask(path: str | os.PathLike[str], labels: Shaped[np.ndarray, "height width"]) -> None:
    """Write an indexed PNG in the colours of `PALETTE`, atomically."""
    if np.ndim(labels) != 2:
        raise ValueError(f"A mask has a height and a width, but this has shape {np.shape(labels)}.")
    image = Image.fromarray(as_bytes(np.asarray(labels)))
    image.putpalette(PALETTE.tobytes())
    with open_atomically(path) as file:
        image.save(file, "PNG", compress_level=1)


def _labels(image: Image.Image, lossy: bool) -> Labels:
    values = np.array(image)
    if image.mode == "1":
        return values.astype(np.uint8)
    if image.mode == "P" and (image.getpalette() or [])[:6] == PALETTE[:2].ravel().tolist():
        return values
    if values.dtype != np.uint8:
        widened = not (values % 257).any()  # 8-bit grey, saved with 16
        return _from_colours(np.dstack([as_bytes(values // 257 if widened else values)] * 3), lossy)
    rgba = np.asarray(image.convert("RGBA"))
    colours, alpha = rgba[..., :3], rgba[..., 3]
    painted = alpha > alpha.max() // 2
    if image.mode == "P":
        # Programs that shrink files renumber the palette, and then only the colours mean anything.
        empty = ~(painted & colours.any(-1))
        renumbered = empty.mean() > 0.5 and (values[empty] > 0).mean() > 0.5
        if not renumbered and painted[values > 0].all() and _crisp(colours):
            return values
    if not painted.all():
        dark = colours[painted].max(-1) == 0
        if dark.all():
            return painted * np.uint8(255)
        if dark.mean() > 0.01:
            raise ValueError("it has both black and transparent parts. Use one for the background.")
    return _from_colours(colours * painted[..., None], lossy)


def _from_colours(colours: Colours, lossy: bool) -> Labels:
    """Grey gives its value, and a colour the nearest in the palette, whatever else is present."""
    if lossy or not _crisp(colours):
        colours = _hardened(colours)
    if _grey(colours):
        return colours[..., 0].copy()
    paints, where = np.unique(_packed(colours), return_inverse=True)
    if paints[0] and len(paints) > 1:
        raise ValueError("it has no background. Make that black or transparent.")
    labels = np.array([_nearest(paint) if paint else 0 for paint in paints[:256]], np.uint8)
    if len(set(labels)) < len(paints):
        raise ValueError("two of its colours are nearly the same. Give each object a distinct one.")
    return labels[where]


def _nearest(code: int) -> int:
    distances = np.square(np.stack([_VOC, PALETTE]) - _unpacked(code)).sum(-1).min(0)
    return 1 + int(distances[1:].argmin())


def _crisp(colours: Colours) -> bool:
    """Whether every colour is meant: blends and noise are many, and fill no 2×2 squares."""
    codes, bright = _packed(colours), colours.max(-1) >= _FAINT
    paints, areas = np.unique(codes[bright], return_counts=True)
    corner = codes[1:, 1:]
    square = (corner == codes[:-1, 1:]) & (corner == codes[1:, :-1]) & (corner == codes[:-1, :-1])
    filled, squares = np.unique(corner[square & np.isin(corner, paints)], return_counts=True)
    solid = filled[4 * squares >= areas[np.searchsorted(paints, filled)]]
    if len(paints) in {2, 3} and solid.tolist() == [paints[-1]] and _grey(colours):
        # A few greys are thin labels, unless they only line the edge of a brighter object.
        return bool((bright > ndimage.maximum_filter(codes == paints[-1], 3)).any())
    return len(paints) <= max(3, 2 * len(solid))


def _hardened(colours: Colours) -> Colours:
    """One paint on black, without its blended edges and compression noise."""
    brightness = colours.max(-1)
    if not brightness.any():
        return colours
    codes, areas = np.unique(
        _packed(colours)[brightness > brightness.max() // 2], return_counts=True
    )
    paint = _unpacked(codes[areas.argmax()])
    paint = np.full(3, 255) if paint.min() > 255 - _FAINT else paint
    cover = colours @ (paint / (paint @ paint))
    hard = (cover > 0.5)[..., None] * paint
    off = np.abs(colours - hard).max(-1) > paint.max() / 8
    # An edge is a narrow slope. A level patch of another colour is something else.
    other = ndimage.minimum_filter(off, 5)[ndimage.morphological_gradient(cover, 5) < 0.1]
    if paint.max() < _FAINT or off.mean() > 1 / 3 or other.any():
        raise ValueError(
            "it looks like a photograph, or like several labels blurred by soft edges or JPEG. "
            "Save flat colours on black as PNG."
        )
    return hard.astype(np.uint8)


def as_bytes(values: Shaped[np.ndarray, "height width"]) -> Labels:
    if not ((values >= 0) & (values <= 255)).all() or (values != values.astype(np.uint8)).any():
        raise ValueError("labels must be whole numbers from 0 to 255.")
    return values.astype(np.uint8)


def _grey(colours: Colours) -> bool:
    return bool((colours == colours[..., :1]).all())


def _packed(colours: Colours) -> Integer[np.ndarray, "height width"]:
    return colours @ np.array([1 << 16, 1 << 8, 1], np.int32)


def _unpacked(code: int) -> Integer[np.ndarray, "3"]:
    return code >> np.array([16, 8, 0]) & 255
