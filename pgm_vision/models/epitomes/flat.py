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


def _start(
    key: Array,
    patches: Any,
    size: tuple[int, ...] = (48, 48),
    known: Any = None,
    noise: float = 1e-4,
) -> dict[str, Any]:
    """Nearly flat and wide, so that the first steps lay the colours out smoothly."""
    values = np.asarray(jax.tree.leaves(patches)[0], np.float32)
    counted = True if known is None else np.asarray(jax.tree.leaves(known)[0], bool)
    values = np.ma.masked_array(values, ~np.broadcast_to(counted, values.shape))
    values = values.reshape(-1, values.shape[-1])
    centre, spread = values.mean(0).filled(0), values.std(0).filled(0)
    shape = (*size, len(centre))
    return {
        "weights": np.full(math.prod(size), 1 / math.prod(size)),
        "mean": centre + 0.02 * spread * generator(key).standard_normal(shape),
        "variance": np.full(shape, 2 * noise + 1e-12 + spread**2),
    }


epitome = Model(programs.epitome, init=_start, engine=EM(max_steps=30, tol=1e-3))
