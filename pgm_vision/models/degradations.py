"""How a clean picture comes to be seen. Any of these goes with any patch prior.

`clean` and the data are planes of (channels, frames, height, width).
"""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float

Planes = Float[Array, "#channels #frames #height #width"]
EXACT = 1e-9  # a deviation


def noisy(clean: Planes, seen: Planes, deviation: Planes) -> None:
    """Each value has noise of its own deviation. Where that is infinite, it is missing."""
    shown = jnp.isfinite(deviation)
    pixels = dist.Normal(clean, jnp.where(shown, deviation, 1))
    numpyro.sample("seen", pixels.mask(shown), obs=seen)


def reduced(clean: Planes, small: Planes) -> None:
    """Blurred and decimated by the antialiased bicubic filter that picture editors use."""
    mean = jax.image.resize(clean, small.shape, "cubic")
    numpyro.sample("small", dist.Normal(mean, EXACT), obs=small)


def reduced_and_glimpsed(clean: Planes, small: Planes, view: Planes, deviation: Planes) -> None:
    """Reduced, and also seen roughly at full size."""
    reduced(clean, small)
    noisy(clean, view, deviation)
