"""Coordinates in which a few parameters are well scaled, whatever the units of the data."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Vector = Float[Array, " unknowns"]
Operator = Callable[[Vector], Vector]
MOST_FOR_DENSE = 64
# Curvature, in whitened coordinates, that may be no more than rounding.
_UNRESOLVED = 1e-5


def whitening(
    curvature: Operator, size: int, cost: int
) -> tuple[Float[Array, "unknowns unknowns"], Array]:
    """A basis B in which the Hessian is ±1, and which of its columns have any curvature at all.

    The Hessian is measured twice, the second time in the basis from the first. One float32
    measurement would lose the slope of a regression on calendar years.

    Args:
        curvature: multiplies a vector by the Hessian, holding about `cost` numbers meanwhile.
    """

    def measured(basis: Array) -> Array:
        return basis.T @ jax.lax.map(curvature, basis.T, batch_size=max(1, 2**20 // cost)).T

    hessian = measured(jnp.eye(size))
    diagonal = jnp.abs(jnp.diagonal(hessian))
    units = jnp.where(diagonal > 1e-30, jax.lax.rsqrt(diagonal), 1)[:, None]
    values, vectors = jnp.linalg.eigh(units * hessian * units.T)
    least = 4 * jnp.finfo(values.dtype).eps * jnp.maximum(jnp.abs(values).max(), 1)
    rough = units * vectors * jax.lax.rsqrt(jnp.maximum(jnp.abs(values), least))[None]
    values, vectors = jnp.linalg.eigh(measured(rough))
    curved = jnp.abs(values) > _UNRESOLVED
    scales = jnp.where(curved, jax.lax.rsqrt(jnp.abs(values)), jnp.sqrt(least))
    return rough @ vectors * scales[None], curved
