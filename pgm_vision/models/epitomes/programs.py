"""Epitomes (Jojic, Frey and Kannan 2003; Cheung, Frey and Jojic 2005).

An epitome is a small picture or video of Normal pixels that wraps at its edges. Each patch of the
data is a window on it, at a position of its own.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Bool, Float
from numpyro.distributions import constraints

from pgm_vision.distributions import Window
from pgm_vision.distributions.patches import covering, cut
from pgm_vision.models.parts import as_data, variances

Patches = Float[ArrayLike, " patches *patch channels"]
Known = Bool[ArrayLike, " patches *patch #channels"]
_AXES = {4: "(patches, height, width, channels)", 5: "(patches, frames, height, width, channels)"}


def epitome(
    patches: Patches | Sequence[Patches],
    size: tuple[int, ...] = (48, 48),
    known: Known | Sequence[Known] | None = None,
    noise: float = 1e-4,
) -> None:
    """Each patch is a window on the epitome's "mean" and "variance", at its own "position".

    Args:
        patches: or a list with an array for each patch size, whose sites are then numbered.
        size: the epitome's (height, width), or (frames, height, width).
        known: which values of the patches count. The others may hold anything.
        noise: the least variance that a pixel may have.
    """
    groups = [as_data(x, _AXES) for x in _listed(patches)]
    masks = [None] * len(groups) if known is None else _listed(known)
    picture = _normal_picture((*size, groups[0].shape[-1]), noise)
    weights = _usage("weights", size)
    for k, (seen, mask) in enumerate(zip(groups, masks, strict=True)):
        tag = f" {k}" if len(groups) > 1 else ""
        seen = seen if mask is None else jnp.where(mask, seen, 0)
        with numpyro.plate(f"patches{tag}", len(seen)):
            position = numpyro.sample(f"position{tag}", dist.CategoricalProbs(weights))
            window = Window(picture, position, seen.shape[1:-1], mask)
            numpyro.sample(f"patch{tag}", window, obs=seen)


def layered_epitome(
    picture: Float[ArrayLike, "height width channels"],
    size: tuple[int, int] = (32, 64),
    shape_size: tuple[int, int] = (24, 24),
    patch: int = 8,
    stride: int = 2,
    noise: float = 1e-4,
) -> None:
    """The picture is its "front" layer where the "mask" is 1, and its "back" layer where it is 0.

    Patches of both layers come from the epitome "mean" and "variance", where each layer has its
    own favourite positions. Patches of the mask come from the epitome "shapes".

    Args:
        size, shape_size: the two epitomes' (height, width).
        stride: how far apart the patches are.
        noise: the picture's variance about the blend.
    """
    picture = as_data(picture, {3: "(height, width, channels)"})
    appearance, flat = _normal_picture((*size, picture.shape[-1]), 1e-4), (*shape_size, 1)
    shapes = numpyro.param(
        "shapes", lambda key: jax.random.uniform(key, flat), constraint=constraints.unit_interval
    )
    outline = dist.Normal(jnp.asarray(shapes), 0.06).to_event(3)

    def hidden(name: str, start: Array, source: dist.Distribution) -> Array:
        layer = jnp.asarray(numpyro.param(name, start))
        corners = covering(layer.shape[:2], (patch, patch), stride).reshape(-1, 2)
        pieces = jnp.moveaxis(cut(jnp.moveaxis(layer, -1, 0), corners, (patch, patch)), 1, -1)
        weights = _usage(f"{name} weights", source.event_shape[:2])
        with numpyro.plate(f"{name} patches", len(pieces)):
            position = numpyro.sample(f"{name} position", dist.CategoricalProbs(weights))
            numpyro.sample(f"{name} patch", Window(source, position, (patch, patch)), obs=pieces)
        return layer

    front, back = hidden("front", picture, appearance), hidden("back", picture, appearance)
    mask = hidden("mask", jnp.full((*picture.shape[:2], 1), 0.5), outline)
    blend = dist.Normal(mask * front + (1 - mask) * back, math.sqrt(noise))
    numpyro.sample("picture", blend.to_event(3), obs=picture)


def _normal_picture(shape: tuple[int, ...], floor: float) -> dist.Distribution:
    """Independent pixels, with the parameters "mean" and "variance"."""
    mean = numpyro.param("mean", lambda key: 0.5 + 0.01 * jax.random.normal(key, shape))
    deviation = jnp.sqrt(variances(shape, 1.0, floor))
    return dist.Normal(jnp.asarray(mean), deviation).to_event(len(shape))


def _usage(name: str, size: Sequence[int]) -> Float[Array, " positions"]:
    """How common each position is. The prior keeps an unused one alive."""
    return jnp.asarray(numpyro.sample(name, dist.Dirichlet(jnp.full(math.prod(size), 1.1))))


def _listed(arrays: Any) -> Sequence[Any]:
    return arrays if isinstance(arrays, list | tuple) else [arrays]
