"""The start of an epitome, and the model that it makes with its program."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from pgm_vision.inference.em import EM
from pgm_vision.inference.model import Model
from pgm_vision.models.epitomes import programs
from pgm_vision.models.starts import generator

_MOSAIC_VARIANCE = 0.3  # as a share of the video's


def _start(
    key: Array,
    patches: Any,
    size: tuple[int, ...] = (48, 48),
    known: Any = None,
    noise: float = 1e-4,
) -> dict[str, Any]:
    """For a picture, nearly flat and wide, so that the first steps lay colours out smoothly.

    From there a video's motions would blur into one another, so it starts as a mosaic of patches.
    """
    rng, values = generator(key), np.asarray(jax.tree.leaves(patches)[0], np.float32)
    counted = True if known is None else np.asarray(jax.tree.leaves(known)[0], bool)
    values = np.ma.masked_array(values, ~np.broadcast_to(counted, values.shape))
    pixels = values.reshape(-1, values.shape[-1])
    centre, variance = pixels.mean(0).filled(0), pixels.var(0).filled(0)
    mean = centre + 0.02 * np.sqrt(variance) * rng.standard_normal((*size, len(centre)))
    if len(size) == values.ndim - 2 == 3:
        blocks, within = np.divmod(np.indices(size).T, values.shape[1:-1])
        chosen = rng.integers(len(values), size=size)[*blocks.T]
        mosaic = values[chosen, *within.T]
        mean, variance = np.where(mosaic.mask, mean, mosaic), _MOSAIC_VARIANCE * variance
    return {
        "weights": np.full(math.prod(size), 1 / math.prod(size)),
        "mean": mean,
        "variance": np.full(mean.shape, 2 * noise + 1e-12 + variance),
    }


epitome = Model(programs.epitome, init=_start, engine=EM(max_steps=20, tol=3e-3))
