"""A fitted epitome, and the pictures that come from where each patch lies in it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float, Int
lazy from matplotlib.colors import hsv_to_rgb

from pgm_vision.inference.result import Fit
from pgm_vision.tasks.footage import Form, Pixels, Planes
from pgm_vision.tasks.restoration.motion import solved

Space = tuple[int, ...]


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


def _window_velocities(mean: Planes, patch: Space) -> Float[np.ndarray, "2 frames height width"]:
    """The one motion that best explains how each window changes (Lucas and Kanade 1981)."""
    smooth: Any = scipy.ndimage.gaussian_filter(mean, 0.7, mode="wrap", axes=(2, 3))

    def slope(along: int) -> Any:
        """At the middle of each cube of eight pixels."""
        result: Any = smooth
        for axis in (1, 2, 3):
            after: Any = np.roll(result, -1, axis)
            result = after - result if axis == along else (after + result) / 2
        return result

    def pooled(products: Any) -> Any:
        sides = [max(side - 1, 1) for side in patch]
        origin: Any = [-(side // 2) for side in sides]
        return scipy.ndimage.uniform_filter(products.mean(0), sides, mode="wrap", origin=origin)

    dt, dy, dx = slope(1), slope(2), slope(3)
    yy, xx = pooled(dy * dy), pooled(dx * dx)
    damping = 0.02 * (yy + xx).mean() + 1e-12
    return -np.stack(
        solved(yy + damping, pooled(dy * dx), xx + damping, pooled(dy * dt), pooled(dx * dt))
    )
