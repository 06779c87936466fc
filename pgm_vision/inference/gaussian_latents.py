"""Integrating a group's Gaussian latents out of the tables that are quadratic in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pgm_vision.distributions.families import pooled_axes, sum_product
from pgm_vision.inference.elimination import Table, add

# The names of the latent vector's axis, and of a matrix's second one.
ROW, COLUMN = "latent row", "latent column"
Linear = Float[Array, "*batch latent 1 columns"]
Precision = Float[Array, "*#batch latent latent 1"]


class QuadraticTables(NamedTuple):
    """`constant + linear·y − ½ y·precision·y`, with named axes."""

    constant: Table
    linear: Table
    precision: Table


def integrate(quadratics: Sequence[QuadraticTables]) -> tuple[Table, Table]:
    """The log integral over y of the product of these factors, and y's mean, along ROW."""
    constant, linear, precision = (add(tables) for tables in zip(*quadratics, strict=True))
    batch = [
        name for name in dict.fromkeys(linear.axes + precision.axes) if name not in (ROW, COLUMN)
    ]
    # The longest axis that shares one precision goes last, where it vectorises.
    sizes = dict(zip(linear.axes, linear.values.shape, strict=True))
    last = max((n for n in batch if n not in precision.axes), key=sizes.__getitem__, default=None)
    batch = [name for name in batch if name != last]
    b, a = linear.along([*batch, ROW, None, last]), precision.along([*batch, ROW, COLUMN, None])
    gain = Table.of(_log_integral(b, a), [*batch, None, None, last])
    return add([constant, gain]), Table.of(_solve(b, a)[0], [*batch, ROW, None, last])


def _solve(linear: Linear, precision: Precision) -> tuple[Linear, Precision, Array]:
    """The mean, the covariance, and the log of the integral at linear = 0."""
    factor = jnp.linalg.cholesky(precision[..., 0])
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1]), factor.shape)
    covariance = jax.scipy.linalg.cho_solve((factor, True), identity)[..., None]
    scales = jnp.diagonal(factor, axis1=-2, axis2=-1) / math.sqrt(2 * math.pi)
    log_volume = -jnp.log(scales).sum(-1)[..., None, None, None]
    return sum_product(covariance, linear.swapaxes(-3, -2), [-2]), covariance, log_volume


@jax.custom_vjp
def _log_integral(linear: Linear, precision: Precision) -> Float[Array, "*batch 1 1 columns"]:
    return _forward(linear, precision)[0]


def _forward(
    linear: Linear, precision: Precision
) -> tuple[Array, tuple[Linear, Linear, Precision]]:
    mean, covariance, log_volume = _solve(linear, precision)
    return sum_product(linear, mean, [-3]) / 2 + log_volume, (linear, mean, covariance)


def _backward(saved: tuple[Linear, Linear, Precision], weight: Array) -> tuple[Linear, Precision]:
    """The derivatives are E[y] and −½E[yyᵀ]. Going through the Cholesky factor loses digits."""
    linear, mean, covariance = saved
    first = weight * mean
    shared = pooled_axes(covariance.shape)
    second = sum_product(first, mean.swapaxes(-3, -2), shared) + covariance * weight.sum(
        shared, keepdims=True
    )
    return first.sum(pooled_axes(linear.shape), keepdims=True), -second / 2


_log_integral.defvjp(_forward, _backward)
