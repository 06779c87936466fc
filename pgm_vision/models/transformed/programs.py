"""Transformed mixtures and transformation-invariant component analysis.

Frey and Jojic (1999, 2003); Kannan, Jojic and Frey (2002). A latent picture is drawn and then
shifted. With sensor noise of one variance, only its sum with the latent picture's variance can be
learned, so there is a single "variance", and `noise` is its floor.
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import ArrayLike, Float

from pgm_vision.distributions import Shifted, UniformShift
from pgm_vision.models.parts import as_data, mixing_weights, subspace_offset, variances

Images = Float[ArrayLike, "images height width"] | Float[ArrayLike, "images height width channels"]
_AXES = {3: "(images, height, width)", 4: "(images, height, width, channels)"}


def transformed_mixture(
    images: Images, classes: int = 1, noise: float = 0.0, max_shift: int | None = None
) -> None:
    """Each image is the Gaussian picture of its "class", moved cyclically by its "shift".

    Args:
        noise: the least variance that a pixel may have.
        max_shift: the furthest that a picture moves along either axis. By default, any distance.
    """
    images = as_data(images, _AXES)
    count, *shape = images.shape
    weights = mixing_weights(classes)
    mean = jnp.asarray(numpyro.param("mean", images[jnp.arange(classes) % count]))
    variance = variances((classes, *shape), images.var(), floor=noise)
    with numpyro.plate("images", count):
        c = numpyro.sample("class", dist.CategoricalProbs(weights))
        shift = numpyro.sample("shift", UniformShift(images.shape[1:], max_shift))
        picture = dist.Normal(mean[c], jnp.sqrt(variance[c])).to_event(len(shape))
        numpyro.sample("image", Shifted(picture, shift), obs=images)


def tca(
    images: Images, factors: int, classes: int = 1, noise: float = 0.0, max_shift: int | None = None
) -> None:
    """A `transformed_mixture` whose pictures also vary along "loadings", by Gaussian "factors"."""
    images = as_data(images, _AXES)
    count, *shape = images.shape
    weights = mixing_weights(classes)
    mean = jnp.asarray(numpyro.param("mean", images[jnp.arange(classes) % count]))
    small, axes = 0.01 * images.std(), (classes, factors, *shape)
    loadings = jnp.asarray(numpyro.param("loadings", lambda k: small * jax.random.normal(k, axes)))
    variance = variances((classes, *shape), images.var(), floor=noise)
    with numpyro.plate("images", count):
        c = numpyro.sample("class", dist.CategoricalProbs(weights))
        shift = numpyro.sample("shift", UniformShift(images.shape[1:], max_shift))
        clean = mean[c] + subspace_offset(loadings[c], len(shape))
        picture = dist.Normal(clean, jnp.sqrt(variance[c])).to_event(len(shape))
        numpyro.sample("image", Shifted(picture, shift), obs=images)
