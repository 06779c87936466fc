"""Independent Normal elements."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Shaped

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

Features = tuple[Float[Array, "*batch event"], Float[Array, "*batch event"] | None]
Sums = tuple[Array, Array, Array]


class DiagonalNatural(NamedTuple):
    loc: Float[Array, "*cells event"]
    precision: Float[Array, "*cells event"]
    log_normalisers: Float[Array, "*cells event"]
    log_normaliser: Float[Array, "*cells"]
    loadings: Float[Array, "*cells latent event"] | None = None
    weighted_loadings: Float[Array, "*cells latent event"] | None = None
    latent_precision: Float[Array, "*cells latent latent"] | None = None


class DiagonalGaussian(Gaussian):
    """Independent Normal elements, any of which may be missing."""

    variance: Float[Array, "*cells event"]

    def features(
        self, value: Shaped[Array, "*batch event"], mask: Bool[Array, "*batch event"] | None
    ) -> Features:
        return as_float(value), None if mask is None else as_float(mask)

    def of_unknown(self, value: Float[Array, "*batch event"]) -> Family:
        return self.less(value)

    def natural(self) -> DiagonalNatural:
        loc, variance = jnp.broadcast_arrays(as_float(self.loc), as_float(self.variance))
        weighted = latent_precision = None
        if self.loadings is not None:
            weighted = self.loadings / variance[..., None, :]
            loc = jnp.broadcast_to(loc, weighted[..., 0, :].shape)
            latent_precision = sum_product(
                weighted[..., :, None, :], self.loadings[..., None, :, :], [-1]
            )[..., 0]
        logs = jnp.log(2 * math.pi * variance) / 2
        return DiagonalNatural(
            loc, 1 / variance, logs, logs.sum(-1), self.loadings, weighted, latent_precision
        )

    def log_table(self, natural: DiagonalNatural, features: Features) -> Array | Quadratic:
        mask, residual = features[1], _residual(natural, features)
        normaliser = natural.log_normaliser
        if mask is not None:
            normaliser = sum_product(natural.log_normalisers, mask, [-1])[..., 0]
        constant = -sum_product(residual**2, natural.precision, [-1])[..., 0] / 2 - normaliser
        weighted, precision = natural.weighted_loadings, natural.latent_precision
        if weighted is None or precision is None or natural.loadings is None:
            return constant
        if mask is not None:
            pairs = weighted[..., :, None, :] * natural.loadings[..., None, :, :]
            precision = sum_product(mask[..., None, None, :], pairs, [-1])[..., 0]
        linear = sum_product(residual[..., None, :], weighted, [-1])[..., 0]
        return Quadratic(constant, linear, precision)

    def sums(
        self, natural: DiagonalNatural, features: Features, weights: Array | Quadratic
    ) -> Sums:
        pooled, residual = pooled_axes(natural.loc.shape[:-1]), _residual(natural, features)
        regressors = regressor_weights(weights)
        return (
            gram_matrix(weights, features[1], pooled),
            sum_product(regressors[..., None], residual[..., None, :], pooled),
            sum_product(regressors[..., :1], residual**2, pooled),
        )

    def statistics(self, natural: DiagonalNatural, sums: Sums) -> Moments:
        return Moments(natural.loc, *sums)

    def scatter(self, moments: Moments) -> Float[Array, "*cells event"]:
        """The expected sum of squared errors under the present coefficients."""
        both = moments.cross + self.residual(moments)
        return moments.square - sum_product(self.coefficients(moments), both, [-2])[..., 0, :]

    def expected_log_prob(self, statistics: Moments) -> Float[Array, ""]:
        misfit = self.scatter(statistics) / self.variance
        return -(misfit + statistics.counts * jnp.log(self.variance)).sum() / 2

    def estimates(self, statistics: Moments) -> dict[str, Estimate]:
        floor = unresolved_scatter(statistics, statistics.square, self.variance)
        scatter = jnp.maximum(self.scatter(statistics), floor)
        return {"variance": Estimate(rules.VARIANCE, scatter, statistics.counts)}

    def normal_equations(self, moments: Moments) -> NormalEquations:
        precision = 1 / self.variance
        return NormalEquations(
            moments, self.residual(moments), lambda rows: rows * precision[..., None, :], precision
        )


class Rearranged(Gaussian):
    """Independent Normal elements that a site sees in another order. Its moments are in theirs."""

    variance: Float[Array, "*cells event"]

    @property
    def aligned(self) -> DiagonalGaussian:
        return DiagonalGaussian(self.loc, self.variance, loadings=self.loadings)

    def expected_log_prob(self, statistics: Moments) -> Float[Array, ""]:
        return self.aligned.expected_log_prob(statistics)

    def estimates(self, statistics: Moments) -> dict[str, Estimate]:
        return self.aligned.estimates(statistics)

    def normal_equations(self, moments: Moments) -> NormalEquations:
        return self.aligned.normal_equations(moments)


def _residual(natural: DiagonalNatural, features: Features) -> Float[Array, "*batch event"]:
    value, mask = features
    return value - natural.loc if mask is None else (value - natural.loc) * mask
