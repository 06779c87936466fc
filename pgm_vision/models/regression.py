"""Fitting one line, or several at once."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float

from pgm_vision.inference.model import model
from pgm_vision.models.parts import as_data, mixing_weights, variances
from pgm_vision.models.starts import generator, some_items

Coordinates = Float[ArrayLike, " items"]
_AXES = {1: "(items,)"}


@model()
def line(x: Coordinates, y: Coordinates) -> None:
    """y = slope·x + intercept, plus Gaussian noise. EM gives least squares in one step."""
    x, y = as_data(x, _AXES), as_data(y, _AXES)
    slope = jnp.asarray(numpyro.param("slope", 0.0))
    intercept = jnp.asarray(numpyro.param("intercept", y.mean()))
    variance = variances((), y.var())
    with numpyro.plate("items", len(x)):
        numpyro.sample("y", dist.Normal(x * slope + intercept, jnp.sqrt(variance)), obs=y)


def _through_pairs(key: Array, x: Coordinates, y: Coordinates, classes: int = 2) -> dict[str, Any]:
    """Of many sets of lines through random pairs of points, the one that passes closest to all."""
    rng = generator(key)
    u, v = some_items(rng, np.stack([x, y], axis=1), 500).T.astype(float)
    a, b = rng.integers(len(u), size=(2, 200, classes))
    slope = np.divide(v[a] - v[b], u[a] - u[b], out=np.zeros(a.shape), where=u[a] != u[b])
    intercept = v[a] - slope * u[a]
    misses = np.abs(slope[..., None] * u + intercept[..., None] - v).min(1).mean(1)
    best = misses.argmin()
    variance = misses[best] ** 2 + 1e-4 * (v.var() or 1)
    return {"slope": slope[best], "intercept": intercept[best], "variance": variance}


@model(init=_through_pairs)
def lines(x: Coordinates, y: Coordinates, classes: int = 2) -> None:
    """Each point lies near one of several lines, and the latent "class" says which."""
    x, y = as_data(x, _AXES), as_data(y, _AXES)
    weights = mixing_weights(classes)
    slope = jnp.asarray(numpyro.param("slope", jnp.zeros(classes)))
    intercept = jnp.asarray(numpyro.param("intercept", jnp.linspace(y.min(), y.max(), classes)))
    variance = variances((), y.var())
    with numpyro.plate("items", len(x)):
        c = numpyro.sample("class", dist.CategoricalProbs(weights))
        numpyro.sample("y", dist.Normal(slope[c] * x + intercept[c], jnp.sqrt(variance)), obs=y)
