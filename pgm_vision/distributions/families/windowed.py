"""Independent Normal pixels seen through a window, at every position on a torus at once.

The table is a correlation of each patch with the torus. Down the rows, and through time, that is
a matrix product with unfolded windows. Along a row it is taken in the Hartley basis, which is
real, and needs less than half of the arithmetic.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from pgm_vision.distributions.families import rules
from pgm_vision.distributions.families.arrays import as_float
from pgm_vision.distributions.families.diagonal import Rearranged
from pgm_vision.distributions.families.gaussian import (
    Coefficients,
    Gaussian,
    Moments,
    NormalEquations,
)
from pgm_vision.distributions.families.protocol import Estimate, Family

Patches = tuple[Float[Array, "*batch event"], Float[Array, "*batch event"] | None]
Table = Float[Array, "*batch positions"]
Bank = Float[Array, "*cells width taps rows"]
# The transform's rounding gives a pixel up to this share of the count of the most used one.
_UNRESOLVED = 3e-5


class Filters(NamedTuple):
    """What multiplies a patch's terms. Without a mask, `constant` stands for the last term."""

    bank: Bank
    constant: Float[Array, "*cells positions"] | None


class WindowedNatural(NamedTuple):
    centre: Float[Array, "*ones channels"]
    filters: Filters


class WindowedGaussian(Rearranged):
    """The `patch` at position `index` of a diagonal Gaussian torus of `shape` (*space, channels).

    Attributes:
        known: which of each patch's values count, if not all.
    """

    index: Int[Array, "..."]
    known: Bool[Array, "*batch event"] | None
    shape: tuple[int, ...] = eqx.field(static=True)
    patch: tuple[int, ...] = eqx.field(static=True)

    least_chunk = 128

    def features(self, value: Shaped[Array, "*batch event"], mask: Array | None) -> Patches:
        if self.known is None:
            return as_float(value), None
        return jnp.where(self.known, as_float(value), 0), as_float(self.known)

    def natural(self) -> WindowedNatural:
        if self.loadings is not None:
            raise ValueError("A Window's picture cannot vary with a Gaussian latent of each item.")
        loc, variance = jnp.broadcast_arrays(self.loc, self.variance)
        by_channel = loc.reshape(*loc.shape[:-1], -1, self.shape[-1])
        centre = jax.lax.stop_gradient(by_channel.mean(range(loc.ndim), keepdims=True)[..., 0, :])
        loc = _less(loc, centre)
        constant = -(loc**2 / variance + jnp.log(2 * math.pi * variance)) / 2
        return WindowedNatural(centre, self._filters((loc / variance, -0.5 / variance, constant)))

    def log_table(self, natural: WindowedNatural, features: Patches) -> Table:
        return self.correlate(natural.filters, self.terms(natural, features))

    def sums(self, natural: WindowedNatural, features: Patches, weights: Table) -> Filters:
        terms = self.terms(natural, features)
        return jax.linear_transpose(lambda x: self.correlate(x, terms), natural.filters)(weights)[0]

    def statistics(self, natural: WindowedNatural, sums: Filters) -> Moments:
        reference = jnp.broadcast_arrays(self.loc, self.variance)[0]
        first, second, count = jax.linear_transpose(self._filters, (reference,) * 3)(sums)[0]
        loc = _less(reference, natural.centre)
        moments = (
            count,
            first - count * loc,
            jnp.maximum(second - loc * (2 * first - count * loc), 0),
        )
        reached = count > _UNRESOLVED * count.max(-1, keepdims=True)
        count, cross, square = (jnp.where(reached, x, 0) for x in moments)
        return Moments(reference, count[..., None, None, :], cross[..., None, :], square)

    def of_unknown(self, value: Float[Array, "*batch event"]) -> Family | None:
        return None if self.known is not None else HiddenWindow.of(self, value)

    def terms(self, natural: WindowedNatural, features: Patches) -> tuple[Array, ...]:
        """What the log density is linear in: x and x² about the centre, and any mask."""
        value, known = _less(features[0], natural.centre), features[1]
        if known is None:
            return value, value**2
        return known * value, known * value**2, jnp.broadcast_to(known, value.shape)

    def correlate(self, filters: Filters, terms: tuple[Array, ...]) -> Table:
        table = self._through(filters.bank, terms)
        return table if filters.constant is None else table + filters.constant

    def _filters(self, planes: tuple[Array, ...]) -> Filters:
        if self.known is not None:
            return Filters(self._bank(planes), None)
        ones = jnp.ones((1,) * (planes[2].ndim - 1) + (math.prod(self.patch) * self.shape[-1],))
        return Filters(self._bank(planes[:2]), self._through(self._bank(planes[2:]), (ones,)))

    def _bank(self, planes: tuple[Array, ...]) -> Bank:
        *outer, width, channels = self.shape
        stacked = jnp.stack([x.reshape(*x.shape[:-1], -1, width, channels) for x in planes], -1)
        rows = stacked.reshape(*stacked.shape[:-2], -1)
        bases = np.stack([_hartley(width), _hartley(width, -1)], 1)
        spectra = jnp.einsum("fqx,...rxk->...fqrk", bases, rows, precision="highest")
        unfolded = spectra[..., window_indices(outer, self.patch[:-1]).T, :].mT
        return unfolded.reshape(*unfolded.shape[:-4], -1, unfolded.shape[-1])

    def _through(self, bank: Bank, terms: tuple[Array, ...]) -> Table:
        (*_, width, channels), side = self.shape, self.patch[-1]
        stacked = jnp.stack([x.reshape(*x.shape[:-1], -1, side, channels) for x in terms], -1)
        batch = stacked.shape[:-4]
        rows = stacked.reshape(math.prod(batch), *stacked.shape[-4:-2], -1)
        angles = _angles(width)[:, :side]
        turns = np.stack([np.cos(angles), -np.sin(angles)], 1).reshape(-1, side)
        with jax.default_matmul_precision("highest"):
            turned = turns @ rows.transpose(2, 1, 3, 0).reshape(side, -1)
            spectra = jnp.einsum("fk...,...fkr->f...r", turned.reshape(width, -1, *batch), bank)
            table = jnp.tensordot(spectra, _hartley(width) / width, (0, 0))
        return table.reshape(*table.shape[:-2], -1)


class Pull(NamedTuple):
    """A hidden patch's posterior over positions, and the Gaussian that this draws it towards."""

    weights: Table
    moments: Moments


class HiddenWindow(Gaussian):
    """A window whose value is unknown too, as `loc`, so that engines solve for it as for a mean."""

    picture: Float[Array, "*cells pixels"]
    variance: Float[Array, "*cells pixels"]
    index: Int[Array, "..."]
    shape: tuple[int, ...] = eqx.field(static=True)
    patch: tuple[int, ...] = eqx.field(static=True)

    least_chunk = WindowedGaussian.least_chunk

    @classmethod
    def of(cls, seen: WindowedGaussian, value: Float[Array, "*batch event"]) -> HiddenWindow:
        return cls(value, seen.loc, seen.variance, seen.index, seen.shape, seen.patch)

    @property
    def _seen(self) -> WindowedGaussian:
        return WindowedGaussian(
            self.picture, self.variance, self.index, None, self.shape, self.patch
        )

    def natural(self) -> tuple[WindowedNatural, Patches]:
        return replace(self._seen, loadings=self.loadings).natural(), (self.loc, None)

    def log_table(self, natural: tuple[WindowedNatural, Patches], features: Array) -> Table:
        return self._seen.log_table(*natural)

    def sums(self, natural: object, features: Array, weights: Table) -> Table:
        return weights

    def statistics(self, natural: tuple[WindowedNatural, Patches], sums: Table) -> Pull:
        terms, filters = self._seen.terms(*natural), natural[0].filters._replace(constant=None)
        transposed = jax.linear_transpose(lambda x: self._seen.correlate(filters, x), terms)
        linear, quadratic = transposed(sums)[0]
        gram, cross = -2 * quadratic, linear + 2 * quadratic * terms[0]
        return Pull(sums, Moments(self.loc, gram[..., None, None, :], cross[..., None, :], cross))

    def expected_log_prob(self, statistics: Pull) -> Float[Array, ""]:
        return (statistics.weights * self._seen.log_table(*self.natural())).sum()

    def coefficients(self, moments: Pull | Moments) -> Coefficients:
        return super().coefficients(moments.moments if isinstance(moments, Pull) else moments)

    def normal_equations(self, moments: Pull | Moments) -> NormalEquations:
        own = moments.moments if isinstance(moments, Pull) else moments
        return NormalEquations(own, self.residual(own), lambda x: x, jnp.ones_like(self.loc))

    def estimates(self, statistics: Pull) -> dict[str, Estimate]:
        natural, patches = self.natural()
        pooled = self._seen.statistics(
            natural, self._seen.sums(natural, patches, statistics.weights)
        )
        total = pooled.counts * pooled.reference + pooled.cross[..., 0, :]
        return self._seen.estimates(pooled) | {
            "picture": Estimate(rules.MEAN, total, pooled.counts)
        }


def window_indices(
    space: list[int] | tuple[int, ...], patch: tuple[int, ...]
) -> Int[np.ndarray, "positions pixels"]:
    """The flat index of each pixel of each window of a torus."""
    indices = np.zeros((1, 1), np.int32)
    for size, side in zip(space, patch, strict=True):
        along = (np.arange(size)[:, None] + np.arange(side)) % size
        indices = (size * indices[:, None, :, None] + along[:, None]).reshape(
            len(indices) * size, -1
        )
    return indices


def _less(flat: Float[Array, "*batch event"], centre: Array) -> Float[Array, "*batch event"]:
    return flat - jnp.tile(centre, flat.shape[-1] // centre.shape[-1])


def _angles(width: int) -> Float[np.ndarray, "width width"]:
    return 2 * np.pi / width * np.outer(np.arange(width), np.arange(width))


def _hartley(width: int, sign: int = 1) -> Float[np.ndarray, "width width"]:
    return np.cos(_angles(width)) + sign * np.sin(_angles(width))
