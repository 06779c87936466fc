"""Pictures and videos as users hold them, and as the planes that patches are cut from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Shaped
from numpy.lib.stride_tricks import sliding_window_view

from pgm_vision.io.pictures import quantised, scaled

Planes = Float[np.ndarray, "channels frames height width"]
Missing = Bool[np.ndarray, "#channels frames height width"]
Pixels = Shaped[np.ndarray, "..."]  # any frames, height, width, and any channels
_MOST_CHANNELS = 4


class Form(NamedTuple):
    """How an array holds its pixels."""

    video: bool
    channel_axis: bool
    dtype: np.dtype

    @classmethod
    def of(cls, array: np.ndarray) -> Form:
        """Three axes are a colour picture if the last has up to four places, else a grey video."""
        channel_axis = array.ndim > 2 and array.shape[-1] <= _MOST_CHANNELS
        if array.ndim - channel_axis not in (2, 3) or not array.size:
            raise ValueError(
                "Expected (height, width) or (frames, height, width), and then up to four "
                f"channels, not shape {array.shape}."
            )
        if array.dtype.kind not in "uf" or (array.dtype.kind == "u" and array.itemsize > 2):
            raise ValueError(f"Pass uint8, uint16, or floats with white at 1, not {array.dtype}.")
        return cls(array.ndim - channel_axis == 3, channel_axis, array.dtype)

    def planar(self, array: Pixels) -> Shaped[np.ndarray, "channels frames height width"]:
        """A view, with the values as they are."""
        array = array if self.video else array[None]
        return np.moveaxis(array, -1, 0) if self.channel_axis else array[None]

    def restored(self, planes: Planes) -> Pixels:
        """The way back, a frame at a time so that rounding needs little memory."""
        channels, *space = planes.shape
        array = np.empty((*space[not self.video :], *[channels] * self.channel_axis), self.dtype)
        for t in range(space[0]):
            self.planar(array)[:, t] = quantised(planes[:, t], self.dtype)
        return array


def as_planes(pixels: ArrayLike, missing: Missing | None = None) -> tuple[Planes, Form]:
    """A float32 copy with white at 1, and with zeros wherever it is `missing`."""
    form = Form.of(pixels := np.asarray(pixels))
    planes = scaled(form.planar(pixels))
    if missing is not None:
        np.copyto(planes, 0, where=missing)
    if not np.isfinite([planes.min(), planes.max()]).all():
        raise ValueError("Some pixels are NaN or infinite. Mark them as missing, and inpaint.")
    return planes, form


def without_alpha(planes: np.ndarray) -> np.ndarray:
    """A view of the grey or the colours."""
    return planes[: {2: 1, 4: 3}.get(len(planes))]


def as_missing(mask: ArrayLike, pixels: np.ndarray) -> Missing:
    """Non-zero is missing. A mask may leave out the channels, the frames, or both."""
    form, mask = Form.of(pixels), np.asarray(mask) != 0
    _, *space = form.planar(pixels).shape
    for video in (form.video, False):
        for channel_axis in (False, form.channel_axis):
            if mask.ndim == 2 + video + channel_axis:
                planes = Form(video, channel_axis, mask.dtype).planar(mask)
                fits = list(planes.shape[2 - video :]) == space[1 - video :]
                if fits and len(planes) in (1, pixels.shape[-1]):
                    return np.broadcast_to(planes, (len(planes), *space))
    raise ValueError(f"A mask of shape {mask.shape} does not fit pixels of shape {pixels.shape}.")


def require_fits(patch: Sequence[int], space: Sequence[int], what: str = "the picture") -> None:
    """Refuse a patch of (frames, height, width) that is larger than this."""
    if any(side > size for side, size in zip(patch, space, strict=True)):
        raise ValueError(f"A patch of {spoken(patch)} does not fit in {what}, of {spoken(space)}.")


def spoken(space: Sequence[int]) -> str:
    frames, height, width = (1, *space)[-3:]
    return f"{width}×{height}" + (f" by {frames} frames" if frames > 1 else "")


def random_corners(
    rng: np.random.Generator, space: Sequence[int], patch: Sequence[int], count: int
) -> np.ndarray:
    return rng.integers(np.subtract(space, patch) + 1, size=(count, len(patch)))


def patches_at(planes: np.ndarray, corners: np.ndarray, patch: Sequence[int]) -> np.ndarray:
    """As programs take them: (patches, frames, height, width, channels)."""
    windows = sliding_window_view(planes, patch, (1, 2, 3))
    return np.moveaxis(windows[:, *corners.T], 0, -1)
