"""Condensing a picture or a video into its epitome, and taking a picture apart into two layers."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from jaxtyping import ArrayLike, Float, Int
lazy from matplotlib.colors import hsv_to_rgb

from pgm_vision import models
from pgm_vision.distributions.patches import covering
from pgm_vision.inference.fitting import fit
from pgm_vision.inference.progress import counted_bar
from pgm_vision.inference.result import Fit
from pgm_vision.tasks import footage
from pgm_vision.tasks.footage import Form, Pixels, Planes

Space = tuple[int, ...]
MOST_POSITIONS = 2**16
MOST_LAYERED_PIXELS = 2**20
# For pictures and for videos: the share of the pixels that an epitome has by default, and patches.
_SHARES = 1 / 4, 1 / 20
_PATCHES = ((16, 16), (8, 8)), ((6, 6, 6),)
_USUAL_POSITIONS = 2**13
_EXAMPLES = 2**13  # of each size
_STRIDE = 3
_BATCH = 2**14


@dataclass(frozen=True, eq=False)
class Epitome:
    """A fitted epitome, and where in it each patch of the input lies.

    Attributes:
        corners: the first pixel of each of the smallest patches, as (frame, y, x).
        positions: the same for its window in the epitome.
    """

    fit: Fit
    corners: Int[np.ndarray, "patches 3"]
    positions: Int[np.ndarray, "patches 3"]
    patch: Space
    space: Space
    form: Form

    @property
    def mean(self) -> Pixels:
        """The epitome as a small picture or video, in the input's type."""
        return self.form.restored(self._planes("mean"))

    @property
    def deviation(self) -> Pixels:
        return self.form.restored(np.sqrt(self._planes("variance")))

    @property
    def compression(self) -> float:
        """How many times fewer pixels it has than the input."""
        return math.prod(self.space) / math.prod(self._size)

    @functools.cached_property
    def reconstruction(self) -> Pixels:
        """The input, rebuilt from the epitome's means alone."""
        mean = self._planes("mean")
        return self.form.restored(
            self._averaged(lambda offset: mean[:, *((self.positions + offset) % self._size).T])
        )

    @property
    def key(self) -> Pixels:
        """The colour that `mapping` gives to each place in the epitome."""
        places = np.indices(self._size).reshape(3, -1).T
        return self._in_colour.restored(self._colours(places).reshape(3, *self._size))

    @property
    def mapping(self) -> Pixels:
        """Each pixel in the colour of the place that it comes from."""
        return self._in_colour.restored(
            self._averaged(lambda offset: self._colours(self.positions + offset))
        )

    @functools.cached_property
    def velocities(self) -> Float[np.ndarray, "frames height width 2"]:
        """For a video, each pixel's (dy, dx) for each frame: the motion within its window."""
        if self.patch[0] < 2:
            raise ValueError("Motion needs a video, and patches of two frames or more.")
        own = _window_velocities(self._planes("mean"), self.patch)[:, *self.positions.T]
        return np.moveaxis(self._averaged(lambda _: own), 0, -1)

    @property
    def motion(self) -> Pixels:
        """The video by its `velocities`: hue is the direction, and white is still."""
        dy, dx = np.moveaxis(self.velocities, -1, 0)
        speed, hue = np.hypot(dy, dx), np.arctan2(dy, dx) / (2 * np.pi) % 1
        fast = max(np.quantile(speed, 0.99), 0.5)
        colours = [
            hsv_to_rgb(np.dstack([h, np.minimum(s / fast, 1), 1 + 0 * s]))
            for h, s in zip(hue, speed, strict=True)
        ]
        return self._in_colour.restored(np.moveaxis(np.stack(colours), -1, 0))

    @property
    def _size(self) -> Space:
        return self._planes("mean").shape[1:]

    @property
    def _in_colour(self) -> Form:
        return Form(self.form.video, True, np.dtype(np.uint8))

    def _planes(self, name: str) -> Planes:
        return self.form._replace(channel_axis=True).planar(np.asarray(self.fit.params[name]))

    def _colours(self, places: np.ndarray) -> Float[np.ndarray, "3 places"]:
        t, y, x = 2 * np.pi * places.T / np.array(self._size)[:, None]
        return np.float32(0.5 + np.stack([np.cos(y), np.cos(x), np.sin(t + y + x)]) / 2)

    def _averaged(self, values: Callable[[Space], np.ndarray]) -> Planes:
        """The mean over overlapping patches of their values at each offset."""
        total = np.zeros((len(values((0, 0, 0))), math.prod(self.space)), np.float32)
        count = np.zeros(total.shape[1], np.float32)
        first = np.ravel_multi_index(tuple(self.corners.T), self.space)
        for offset in np.ndindex(self.patch):
            places = first + np.ravel_multi_index(offset, self.space)
            total[:, places] += values(offset)
            count[places] += 1
        total /= count
        return total.reshape(-1, *self.space)


@dataclass(frozen=True, eq=False)
class EpitomeLayers:
    """A picture's two layers, each whole, and how much of the front one shows at each pixel."""

    fit: Fit
    mask: Float[np.ndarray, "height width"]
    front: Pixels
    back: Pixels
    mean: Pixels
    reconstruction: Pixels

    @property
    def shapes(self) -> Float[np.ndarray, "height width"]:
        """The epitome of the mask."""
        return np.asarray(self.fit.params["shapes"])[..., 0]


def epitome(
    pixels: ArrayLike,
    size: Space | None = None,
    patches: Sequence[Space] | None = None,
    *,
    mask: ArrayLike | None = None,
    model: Callable[..., Any] = models.epitome,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Epitome:
    """Learn the epitome of a picture or a video.

    Args:
        size: (height, width), or (frames, height, width). By default, a quarter of a picture's
            pixels or a twentieth of a video's, and at most 8,192.
        patches: the sizes of patch to learn from. The smallest also rebuilds the input.
        mask: non-zero where pixels are missing.
        options: for `pgv.fit`, such as an engine.
    """
    missing = None if mask is None else footage.as_missing(mask, np.asarray(pixels))
    if missing is not None and missing.all():
        raise ValueError("The mask marks every pixel as missing, so there is nothing to go on.")
    planes, form = footage.as_planes(pixels, missing)
    size, shapes = _sizes(planes.shape[1:], form.video, size, patches)
    space, rng, axes = planes.shape[1:], np.random.default_rng(seed), slice(not form.video, None)

    def cut(corners: Sequence[np.ndarray]) -> dict[str, Any]:
        def pieces(array: np.ndarray) -> list[np.ndarray]:
            found = (footage.patches_at(array, *x) for x in zip(corners, shapes, strict=True))
            return [x if form.video else x[:, 0] for x in found]

        known = {} if missing is None else {"known": [~x for x in pieces(missing)]}
        return {"patches": pieces(planes), **known}

    with counted_bar("epitome", progress) as show:
        data = cut([footage.random_corners(rng, space, x, _EXAMPLES) for x in shapes])
        found = fit(model, data.pop("patches"), size=size[axes], seed=seed, **data, **options)
        corners, positions = covering(space, shapes[-1], _STRIDE).reshape(-1, 3), []
        site = "position" if len(shapes) == 1 else f"position {len(shapes) - 1}"
        batch = min(_BATCH, len(corners))
        for start in range(0, len(corners), batch):
            show(start, len(corners))
            larger = [np.zeros((1, 3), int)] * (len(shapes) - 1)
            data = cut([*larger, np.resize(corners[start : start + batch], (batch, 3))])
            positions.append(np.asarray(found.decode(data.pop("patches"), **data)[site]))
    places = np.unravel_index(np.concatenate(positions)[: len(corners)], size)
    return Epitome(found, corners, np.stack(places, -1), shapes[-1], space, form)


def epitome_layers(
    pixels: ArrayLike,
    size: tuple[int, int] = (32, 64),
    patch: int = 8,
    *,
    model: Callable[..., Any] = models.layered_epitome,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> EpitomeLayers:
    """Split a picture of two textures into a front and a back layer, and fill in each."""
    planes, form = footage.as_planes(pixels)
    if form.video:
        raise ValueError("Two layers are found in one picture. For a video, use `layers`.")
    if len(size) != 2:
        raise ValueError(f"The epitome of a picture has a height and a width, not {size}.")
    if planes[0].size > MOST_LAYERED_PIXELS or math.prod(size) > MOST_POSITIONS // 16:
        raise ValueError(
            f"Two layers are found in up to {MOST_LAYERED_PIXELS:,} pixels, with an epitome of up "
            f"to {MOST_POSITIONS // 16:,}. Make them smaller."
        )
    footage.require_fits((1, patch, patch), planes.shape[1:])
    footage.require_fits((1, patch, patch), (1, size[0], size[1] // 2), "half of the epitome")
    stride = int(np.clip(np.sqrt(planes[0].size / _BATCH).round(), min(2, patch), patch))
    options = {
        "size": size,
        "shape_size": (3 * patch,) * 2,
        "patch": patch,
        "stride": stride,
    } | options
    found = fit(model, np.moveaxis(planes[:, 0], 0, -1), seed=seed, progress=progress, **options)
    mask, front, back, mean = (
        np.asarray(found.params[x]) for x in ("mask", "front", "back", "mean")
    )
    pictures = front, back, mean, mask * front + (1 - mask) * back
    restored = (form.restored(np.moveaxis(x, -1, 0)[:, None]) for x in pictures)
    return EpitomeLayers(found, mask[..., 0].clip(0, 1), *restored)


def _sizes(
    space: Space, video: bool, size: Space | None, patches: Sequence[Space] | None
) -> tuple[Space, list[Space]]:
    """The epitome's size and the patches', largest first, each as (frames, height, width)."""
    for given in [*(patches or []), *([] if size is None else [size])]:
        if len(given) != 2 + video or min(given) < 1:
            axes = "a video needs frames, a height" if video else "a picture needs a height"
            raise ValueError(f"A size for {axes} and a width, each 1 or more, not {tuple(given)}.")
    limit = np.minimum(space, space if size is None else (1, *size)[-3:])
    if patches:
        shapes = sorted({(1, *x)[-3:] for x in patches}, key=math.prod, reverse=True)
    else:  # the large patches are only a help, and a video may be as short as it likes
        *large, small = ((1, *x)[-3:] for x in _PATCHES[video])
        shapes = [x for x in large if (np.array(x) <= limit).all()]
        shapes.append((min(small[0], int(limit[0])), *small[1:]))
    if size is None:
        share = min(_SHARES[video], _USUAL_POSITIONS / math.prod(space)) ** (1 / (2 + video))
        sides = np.maximum(np.round(share * np.array(space)), np.max(shapes, 0))
        size = tuple(sides.astype(int).tolist())
    size = (1, *size)[-3:]
    for shape in shapes:
        footage.require_fits(shape, space)
        footage.require_fits(shape, size, "the epitome")
    if math.prod(size) > MOST_POSITIONS:
        raise ValueError(
            f"An epitome has at most {MOST_POSITIONS:,} pixels, not {math.prod(size):,}."
        )
    return size, shapes


def _window_velocities(mean: Planes, patch: Space) -> Float[np.ndarray, "2 frames height width"]:
    """The one motion that best explains how each window changes (Lucas and Kanade 1981)."""
    smooth = scipy.ndimage.gaussian_filter(mean, 0.7, mode="wrap", axes=(2, 3))

    def slope(along: int) -> Planes:
        """At the middle of each cube of eight pixels."""
        result = smooth
        for axis in (1, 2, 3):
            after = np.roll(result, -1, axis)
            result = after - result if axis == along else (after + result) / 2
        return result

    def pooled(products: Planes) -> np.ndarray:
        sides = np.maximum(np.subtract(patch, 1), 1)
        return scipy.ndimage.uniform_filter(
            products.mean(0), sides, mode="wrap", origin=-(sides // 2)
        )

    dt, dy, dx = map(slope, (1, 2, 3))
    yy, yx, xx, yt, xt = map(pooled, (dy * dy, dy * dx, dx * dx, dy * dt, dx * dt))
    yy, xx = (x + 0.02 * (yy + xx).mean() + 1e-12 for x in (yy, xx))
    return np.stack([yx * xt - xx * yt, yx * yt - yy * xt]) / (yy * xx - yx**2)
