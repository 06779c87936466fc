"""Patch priors with full covariances, which restore pictures better than an epitome does."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import constraints

from pgm_vision.inference.em import EM
from pgm_vision.inference.model import model
from pgm_vision.models.parts import mixing_weights

Patches = Float[ArrayLike, " patches *patch channels"]
_CLASSES_PER_CONTRAST = 8


def _by_edges(key: Array, patches: Patches, classes: int = 24) -> dict[str, Any]:
    """Classes by contrast and then by direction, with more directions where contrast is high."""
    patches = np.asarray(patches, np.float32)
    grey = patches[..., 0].reshape(len(patches), -1, *patches.shape[-3:-1]).mean(1)
    for _ in range(2):  # the last sum is across the direction of each difference
        grey = grey[:, 1:] + grey[:, :-1] if min(grey.shape[1:]) > 2 else grey
        grey = grey.mT
    rising, falling = grey[:, 1:, 1:] - grey[:, :-1, :-1], grey[:, 1:, :-1] - grey[:, :-1, 1:]
    direction = np.angle(((rising + 1j * falling) ** 2).sum((1, 2))) / (2 * np.pi)
    rank = (rising**2 + falling**2).sum((1, 2)).argsort().argsort() / len(patches)
    bands = math.ceil(classes / _CLASSES_PER_CONTRAST)
    first = np.round(classes * np.linspace(0, 1, bands + 1) ** 2).clip(np.arange(bands + 1))
    band = (rank * bands).astype(int)
    labels = first[band] + np.round(direction * np.diff(first)[band]) % np.diff(first)[band]

    planes = np.moveaxis(patches, -1, 0).reshape(patches.shape[-1], len(patches), -1)
    floor = (1e-4 * planes.var() + 1e-12) * np.eye(planes.shape[-1])
    members = [planes[:, labels == k] for k in range(classes)]
    sizes = np.array([x.shape[1] + 1 for x in members])
    covariances = [x.mT @ x / size + floor for x, size in zip(members, sizes, strict=True)]
    return {"weights": sizes / sizes.sum(), "covariance": np.stack(covariances)}


@model(init=_by_edges, engine=EM(max_steps=4, tol=0))
def patch_mixture(patches: Patches, classes: int = 24) -> None:
    """Each patch has a "class", whose "covariance" each of its channels varies by about zero.

    It suits patches without their means, in colours that are decorrelated.
    """
    planes = jnp.moveaxis(jnp.asarray(patches, float), -1, 0)
    planes = planes.reshape(*planes.shape[:2], -1)
    channels, count, size = planes.shape
    weights = mixing_weights(classes)
    start = jnp.linspace(0.1, 2, classes)[:, None, None, None] * planes.var() * jnp.eye(size)
    start = jnp.broadcast_to(start, (classes, channels, size, size))
    covariance = numpyro.param("covariance", start, constraint=constraints.positive_definite)
    with numpyro.plate("patches", count):
        c = numpyro.sample("class", dist.CategoricalProbs(weights))
        with numpyro.plate("channels", channels):
            own = jnp.asarray(covariance)[c, jnp.arange(channels)[:, None]]
            numpyro.sample("patch", dist.MultivariateNormal(jnp.zeros(size), own), obs=planes)


@model()
def look_alikes(
    patches: Float[Array, "patches pixels"], examples: Float[Array, "examples pixels"], noise: Array
) -> None:
    """Patches are random mixtures of some examples that look like them, plus `noise` of variance.

    It is a `patch_mixture` with a class for each place in a picture, so has nothing to learn.
    """
    count, size = examples.shape
    spanned = dist.LowRankMultivariateNormal(
        jnp.zeros(size), examples.T / math.sqrt(count), jnp.full(size, noise)
    )
    with numpyro.plate("patches", len(patches)):
        numpyro.sample("patch", spanned, obs=patches)
