"""Statements that several programs share."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import constraints


def mixing_weights(count: int) -> Float[Array, " count"]:
    """The parameter "weights": how common each class is."""
    if count < 1:
        raise ValueError(f"A model needs at least one class, not {count}.")
    uniform = jnp.full(count, 1 / count)
    return jnp.asarray(numpyro.param("weights", uniform, constraint=constraints.simplex))


def variances(shape: tuple[int, ...], start: ArrayLike, floor: float = 0.0) -> Float[Array, "..."]:
    """The parameter "variance", which starts at `start` above its floor."""
    if not floor >= 0:
        raise ValueError(f"A variance floor cannot be negative, and is {floor}.")
    value = jnp.broadcast_to(jnp.where(jnp.asarray(start) > 0, start, 1.0) + floor, shape)
    return jnp.asarray(numpyro.param("variance", value, constraint=constraints.greater_than(floor)))


def subspace_offset(loadings: Float[Array, "..."], event_dim: int) -> Float[Array, "..."]:
    """Sample the site "factors", and combine loadings of shape (*batch, factors, *event) by it."""
    *batch, count = loadings.shape[:-event_dim]
    if count < 1:
        raise ValueError("A subspace needs at least one factor.")
    factors = numpyro.sample("factors", dist.Normal().expand([count]).to_event(1))
    offset = jnp.einsum("...k,...kd->...d", factors, loadings.reshape(*batch, count, -1))
    return offset.reshape(offset.shape[:-1] + loadings.shape[-event_dim:])


def as_data(array: ArrayLike, axes: dict[int, str]) -> Float[Array, "items ..."]:
    """Floating-point data, whose rank must be one of those that `axes` describes."""
    array = jnp.asarray(array, float)
    if array.ndim not in axes:
        raise ValueError(f"Expected shape {' or '.join(axes.values())}, not {array.shape}.")
    return array
