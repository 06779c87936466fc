"""What the Gaussian families share: means that are linear in parameters and in latents.

A site's mean is `loc + y @ loadings` for a Gaussian latent y. With ỹ = (1, y), the rows
(loc, *loadings) are the *coefficients* of a regression on ỹ. Moments are taken about the `loc`
that the E-step used, not about zero, so that float32 has nothing large to cancel.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from pgm_vision.distributions.families.arrays import sum_product
from pgm_vision.distributions.families.protocol import Family

Coefficients = Float[Array, "*cells terms event"]


class Quadratic(NamedTuple):
    """A table that is `constant + linear·y − ½ y·precision·y` in the Gaussian latent y."""

    constant: Float[Array, "..."]
    linear: Float[Array, "..."]
    precision: Float[Array, "*batch latent latent"]


class Moments(NamedTuple):
    """Posterior sums of ỹỹᵀ, ỹe and ee, for the residual e = value − reference."""

    reference: Float[Array, "*cells event"]
    gram: Float[Array, "*cells terms terms #event"]
    cross: Coefficients
    square: Float[Array, "*cells event"] | Float[Array, "*cells event event"]

    @property
    def counts(self) -> Float[Array, "*cells #event"]:
        return self.gram[..., 0, 0, :]

    def times_gram(self, coefficients: Coefficients) -> Coefficients:
        return sum_product(self.gram, coefficients[..., None, :, :], [-2])[..., 0, :]


class NormalEquations(NamedTuple):
    """Q's gradient in the coefficients is `weigh(residual)`; its Hessian is −weigh∘times_gram."""

    moments: Moments
    residual: Coefficients
    weigh: Callable[[Coefficients], Coefficients]
    precision_diagonal: Float[Array, "*cells event"]


class Gaussian(Family):
    """A family whose mean engines may solve for by least squares, and make linear in a latent.

    Where `loadings` is not None, `log_table` returns a `Quadratic`.
    """

    loc: Float[Array, "*cells event"]
    loadings: Float[Array, "*cells latent event"] | None = eqx.field(default=None, kw_only=True)

    @abstractmethod
    def normal_equations(self, moments: Moments) -> NormalEquations:
        """The least-squares problem for the coefficients, at their present value."""

    def less(self, value: Float[Array, "*batch event"]) -> Self:
        """The density of `value` about `loc` is that of zero about their difference."""
        return replace(self, loc=self.loc - value)

    def coefficients(self, moments: Moments) -> Coefficients:
        """The rows (loc − reference, *loadings)."""
        rows = (self.loc - moments.reference)[..., None, :]
        if self.loadings is None:
            return rows
        loadings = jnp.broadcast_to(self.loadings, rows.shape[:-2] + self.loadings.shape[-2:])
        return jnp.concatenate([rows, loadings], axis=-2)

    def residual(self, moments: Moments) -> Coefficients:
        """The sum of ỹ times what the present coefficients leave unexplained."""
        return moments.cross - moments.times_gram(self.coefficients(moments))


def regressor_weights(weights: Array | Quadratic) -> Float[Array, "*batch terms"]:
    """Posterior weight times E[ỹ], from the gradient of the evidence in a table."""
    if not isinstance(weights, Quadratic):
        return weights[..., None]
    return jnp.concatenate([weights.constant[..., None], weights.linear], axis=-1)


def gram_matrix(
    weights: Array | Quadratic, mask: Array | None, pooled: tuple[int, ...]
) -> Float[Array, "*cells terms terms #event"]:
    """The posterior sum of ỹỹᵀ. Under a mask, each element of the event has its own."""

    def pool(x: Array) -> Array:
        if mask is None:
            return x.sum(pooled, keepdims=True)[..., None]
        return sum_product(x[..., None], mask[..., None, None, :], pooled)

    first_row = pool(regressor_weights(weights)[..., None, :])
    if not isinstance(weights, Quadratic):
        return first_row
    first_column = jnp.swapaxes(first_row[..., 1:, :], -2, -3)
    other_rows = jnp.concatenate([first_column, pool(-2 * weights.precision)], axis=-2)
    return jnp.concatenate([first_row, other_rows], axis=-3)


def unresolved_scatter(
    moments: Moments, square: Float[Array, "*cells event"], variance: Float[Array, "*cells event"]
) -> Float[Array, "*cells event"]:
    """The scatter that rounding alone could produce, which is the least that we ever estimate.

    It keeps constant data finite, and is far too small to bias data that float32 can represent.
    It never exceeds what the present `variance` implies, so cannot make the likelihood fall.
    """
    eps = jnp.finfo(square.dtype).eps
    cells = tuple(range(square.ndim - 1))
    power = moments.counts * moments.reference**2 + square
    total = moments.counts.sum(cells, keepdims=True)
    typical = power.sum(cells, keepdims=True) / jnp.where(total > 0, total, 1)
    typical = jnp.where(typical > eps**4, typical, jnp.maximum(typical.max(), eps**2))
    # Integrating a latent out subtracts two large terms in every table, so resolves less.
    cancellation = eps * (4 if moments.cross.shape[-2] == 1 else 128)
    floor = cancellation * square + eps**2 * (16 * power + moments.counts * typical)
    return jnp.minimum(floor, moments.counts * variance)
