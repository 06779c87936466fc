"""A fitted program of patches, read as one Gaussian for each state of its discrete latents."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy
from jaxtyping import Array

from pgm_vision.distributions import Window
from pgm_vision.distributions.families import unwrap
from pgm_vision.inference.errors import ProgramError, quoted
from pgm_vision.inference.program.arguments import Arguments
from pgm_vision.inference.program.sites import Kind, given, support_of
from pgm_vision.inference.program.staging import run, stage
from pgm_vision.inference.program.survey import survey
from pgm_vision.inference.result import Fit


def read_gaussians(fit: Fit, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Log weights, means, and variances or covariances, with a patch's values in planes."""
    size, channels = math.prod(shape), shape[-1]
    # Each value of this patch is its own place, so shows where the program puts it.
    places = np.moveaxis(np.arange(size, dtype=np.float32).reshape(channels, *shape[:-1]), 0, -1)
    values = fit.outcome.solution.values
    surveyed = survey(
        fit.model.program, Arguments(fit.arguments.named | {"0": places[None]}), values
    )
    observed, discrete = surveyed.named(Kind.OBSERVED), surveyed.named(Kind.DISCRETE)
    if len(observed) != 1 or surveyed.named(Kind.LOCAL, Kind.FACTOR):
        raise ProgramError(
            f"A patch prior observes one site, and has only discrete latents. {fit.model.name} has "
            f"{quoted(observed + surveyed.named(Kind.LOCAL, Kind.FACTOR))}."
        )
    counts = [surveyed.sites[name].states or 1 for name in discrete]

    def gaussian(values: dict[str, Array], data: dict[str, Array], state: Array) -> Any:
        chosen = dict(zip(discrete, jnp.unravel_index(state, counts), strict=True))

        def choose(message: dict[str, Any]) -> Any:
            if (name := message["name"]) not in chosen:
                return given(values)(message)
            return jnp.asarray(support_of(message))[chosen[name], None]

        messages = surveyed.trace(data, choose)
        seen, priors = messages[observed[0]], [messages[name] for name in discrete]
        log_weight = sum((x["fn"].log_prob(x["value"]).sum() for x in priors), jnp.zeros(()))
        return log_weight, seen["value"].ravel(), *_moments(seen)

    arguments = values, surveyed.data, np.arange(math.prod(counts))
    every = stage(jax.vmap(gaussian, (None, None, 0), (0, None, 0, 0)), *arguments)[0]
    log_weights, found, means, spreads = jax.device_get(run(every, *arguments))
    if not np.array_equal(np.sort(found), np.arange(size)):
        raise ProgramError(f"Site {observed[0]!r} must observe the patches' values as they are.")
    order, blocks = np.argsort(found), (len(means), channels, -1)
    if spreads.ndim == 2:
        return log_weights, means[:, order].reshape(blocks), spreads[:, order].reshape(blocks)
    if not np.array_equal(found, np.arange(size)) or spreads.shape[1] != channels:
        whole = np.stack([scipy.linalg.block_diag(*own) for own in spreads])
        spreads, blocks = whole[:, None, order[:, None], order], (len(means), 1, -1)
    return log_weights, means[:, order].reshape(blocks), spreads


def _moments(site: dict[str, Any]) -> tuple[Array, Array]:
    base, shape = unwrap(site["fn"])[0], jnp.shape(site["value"])
    mean = jnp.broadcast_to(base.mean, shape).ravel()
    if isinstance(base, dist.MultivariateNormal | dist.LowRankMultivariateNormal):
        covariance = jnp.broadcast_to(base.covariance_matrix, (*shape, shape[-1]))
        return mean, covariance.reshape(-1, shape[-1], shape[-1])
    if isinstance(base, dist.Normal | Window):
        return mean, jnp.broadcast_to(base.variance, shape).ravel()
    raise ProgramError(f"Site {site['name']!r} must be Gaussian, not {type(base).__name__}.")
