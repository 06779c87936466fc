"""The multivariate Normal."""

import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, Shaped

from pgm_vision.distributions.families import rules
from pgm_vision.distributions.families.arrays import as_float, pooled_axes, sum_product
from pgm_vision.distributions.families.gaussian import (
    Gaussian,
    Moments,
    NormalEquations,
    Quadratic,
    gram_matrix,
    regressor_weights,
    unresolved_scatter,
)
from pgm_vision.distributions.families.protocol import Estimate, Family

Matrices = Float[Array, "*cells event event"]
# The last batch axis, usually the items, goes behind the event: short events then vectorise too.
Columns = Float[Array, "*outer event items"]
Sums = tuple[Array, Array, Array]


class FullNatural(NamedTuple):
    loc: Float[Array, "*cells event"]
    whitener: Matrices
    log_normaliser: Float[Array, "*cells"]
    white_loadings: Float[Array, "*cells latent event"] | None


class FullGaussian(Gaussian):
    """A multivariate Normal. `form` names the argument of NumPyro's that `matrix` was given as."""

    matrix: Matrices
    form: str = eqx.field(static=True)

    def features(self, value: Shaped[Array, "*batch event"], mask: Array | None) -> Columns:
        return as_float(value).mT

    def of_unknown(self, value: Float[Array, "*batch event"]) -> Family:
        return self.less(value)

    def natural(self) -> FullNatural:
        whitener = self._whitener()
        loc = jnp.broadcast_arrays(as_float(self.loc), whitener[..., 0])[0]
        white_loadings = None
        if self.loadings is not None:
            white_loadings = self.loadings @ whitener.mT
            loc = jnp.broadcast_arrays(loc, white_loadings[..., 0, :])[0]
        normaliser = loc.shape[-1] * math.log(2 * math.pi) / 2 - _log_determinant(whitener)
        return FullNatural(loc, whitener, normaliser, white_loadings)

    def log_table(self, natural: FullNatural, features: Columns) -> Array | Quadratic:
        white = _apply(natural.whitener, features - natural.loc.mT)
        constant = -sum_product(white, white, [-2])[..., 0, :] / 2 - natural.log_normaliser
        if (loadings := natural.white_loadings) is None:
            return constant
        precision = loadings @ loadings.mT
        precision = jnp.broadcast_to(precision, natural.loc.shape[:-1] + precision.shape[-2:])
        return Quadratic(constant, _apply(loadings, white).mT, precision)

    def sums(self, natural: FullNatural, features: Columns, weights: Array | Quadratic) -> Sums:
        pooled = pooled_axes(natural.loc.shape[:-1])
        residual, regressors = features - natural.loc.mT, regressor_weights(weights).mT
        return (
            gram_matrix(weights, None, pooled),
            _outer(regressors, residual, pooled),
            _outer(regressors[..., :1, :] * residual, residual, pooled),
        )

    def statistics(self, natural: FullNatural, sums: Sums) -> Moments:
        return Moments(natural.loc, *sums)

    def expected_log_prob(self, statistics: Moments) -> Float[Array, ""]:
        whitener = self._whitener()
        misfit = ((whitener @ self._scatter(statistics)) * whitener).sum()
        return (statistics.counts[..., 0] * _log_determinant(whitener)).sum() - misfit / 2

    def estimates(self, statistics: Moments) -> dict[str, Estimate]:
        scatter = self._scatter(statistics)
        variance = 1 / (self._whitener() ** 2).sum(-2)
        floor = unresolved_scatter(statistics, _diagonal(statistics.square), variance)
        shortfall = jnp.maximum(floor - _diagonal(scatter), 0)
        scatter += shortfall[..., None] * jnp.broadcast_to(jnp.eye(floor.shape[-1]), scatter.shape)
        count = statistics.counts[..., None]
        return {"matrix": Estimate(rules.COVARIANCES[self.form], scatter, count)}

    def normal_equations(self, moments: Moments) -> NormalEquations:
        whitener = self._whitener()
        return NormalEquations(
            moments,
            self.residual(moments),
            lambda rows: rows @ whitener.mT @ whitener,
            (whitener**2).sum(-2),
        )

    def _whitener(self) -> Matrices:
        """The triangular U with UᵀU the precision."""
        matrix = as_float(self.matrix)
        if self.form == "precision_matrix":
            return jnp.linalg.cholesky(matrix).mT
        factor = matrix if self.form == "scale_tril" else jnp.linalg.cholesky(matrix)
        identity = jnp.broadcast_to(jnp.eye(factor.shape[-1]), factor.shape)
        return solve_triangular(factor, identity, lower=True)

    def _scatter(self, moments: Moments) -> Matrices:
        coefficients = self.coefficients(moments)
        explained = moments.cross.mT @ coefficients + coefficients.mT @ self.residual(moments)
        return moments.square - explained


def _diagonal(matrices: Matrices) -> Float[Array, "*cells event"]:
    return jnp.diagonal(matrices, axis1=-2, axis2=-1)


def _log_determinant(triangular: Matrices) -> Float[Array, "*cells"]:
    return jnp.log(jnp.abs(_diagonal(triangular))).sum(-1)


def _apply(
    matrices: Float[Array, "*outer #items rows event"], columns: Columns
) -> Float[Array, "*outer rows items"]:
    return sum_product(jnp.moveaxis(matrices, -3, -1), columns[..., None, :, :], [-2])[..., 0, :]


def _outer(
    left: Float[Array, "*outer rows items"], right: Columns, pooled: tuple[int, ...]
) -> Float[Array, "*cells rows event"]:
    axes = [-1 if axis == left.ndim - 2 else axis for axis in pooled]
    return jnp.moveaxis(sum_product(left[..., :, None, :], right[..., None, :, :], axes), -1, -3)
