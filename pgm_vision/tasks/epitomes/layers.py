"""Taking a picture of two textures apart."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from pgm_vision import models
from pgm_vision.inference.fitting import fit
from pgm_vision.inference.result import Fit
from pgm_vision.tasks import footage
from pgm_vision.tasks.footage import Pixels

MOST_PIXELS, MOST_POSITIONS = 2**20, 2**12
_USUAL_PATCHES = 2**14  # in each layer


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
    if planes[0].size > MOST_PIXELS or math.prod(size) > MOST_POSITIONS:
        raise ValueError(
            f"Two layers are found in up to {MOST_PIXELS:,} pixels, with an epitome of up "
            f"to {MOST_POSITIONS:,}. Make them smaller."
        )
    footage.require_fits((1, patch, patch), planes.shape[1:])
    footage.require_fits((1, patch, patch), (1, size[0], size[1] // 2), "half of the epitome")
    stride = int(np.clip(np.sqrt(planes[0].size / _USUAL_PATCHES).round(), min(2, patch), patch))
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
