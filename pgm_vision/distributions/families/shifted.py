"""Independent Normal pixels under every cyclic shift at once, by FFT.

An FFT's error is relative to its largest term, which in float32 can swamp a small variance. So
each picture's best shift under each cell is also computed directly. That anchors the table, and
where the posterior is that one shift, as it soon is, the statistics need no FFT at all.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float, Int, Shaped

from pgm_vision.distributions.families.arrays import as_float, pooled_axes, sum_product
from pgm_vision.distributions.families.diagonal import DiagonalNatural, Rearranged, Sums
from pgm_vision.distributions.families.gaussian import Moments, Quadratic
from pgm_vision.distributions.families.protocol import Estimate
from pgm_vision.distributions.torus import roll

Spectrum = Complex[Array, "*batch channels height frequencies"]
# What multiplies x, for each of (1, *latents), and what multiplies x².
Filters = tuple[Complex[Array, "*cells terms channels height frequencies"], Spectrum]
# Posterior mass away from the best shift that is too small to change a float32 statistic.
_NEGLIGIBLE = 1e-6
# A variance this far below the picture's average would drown the other pixels in FFT error.
_VARIANCE_RANGE = 1e-4


class Spectra(NamedTuple):
    pixels: Float[Array, "*batch height width channels"]
    level: Float[Array, "*batch channels 1 1"]
    first: Spectrum
    second: Spectrum


class ShiftedNatural(NamedTuple):
    aligned: DiagonalNatural
    centre: Float[Array, "*ones channels"]
    filters: Filters
    linear_offset: Float[Array, "*cells latent 1"] | None


class OffPeak(NamedTuple):
    """Sums over all shifts but the best: of ỹ, and the transforms of those of ỹx and x²."""

    regressors: Float[Array, "*cells terms"]
    spectra: Filters


class ShiftedGaussian(Rearranged):
    """A diagonal Gaussian picture of `shape` (height, width, channels), moved by `index`."""

    index: Int[Array, "..."]
    shape: tuple[int, ...] = eqx.field(static=True)

    def features(self, value: Shaped[Array, "*batch event"], mask: Array | None) -> Spectra:
        pixels = as_float(value).reshape(*value.shape[:-1], *self.shape)
        planes = jnp.moveaxis(pixels, -1, -3)
        level = planes.mean((-2, -1), keepdims=True)
        centred = planes - level
        return Spectra(pixels, level, jnp.fft.rfft2(centred), jnp.fft.rfft2(centred**2))

    def natural(self) -> ShiftedNatural:
        aligned = self.aligned.natural()
        by_channel = aligned.loc.reshape(*aligned.loc.shape[:-1], -1, self.shape[2])
        centre = by_channel.mean(range(aligned.loc.ndim), keepdims=True)[..., 0, :]
        centre = jax.lax.stop_gradient(centre)
        loc = aligned.loc - self._flat(centre)
        rows, offset = (loc * aligned.precision)[..., None, :], None
        if (weighted := aligned.weighted_loadings) is not None:
            rows = jnp.concatenate([rows, weighted], axis=-2)
            offset = sum_product(weighted, loc[..., None, :], [-1])
        squares = jnp.broadcast_to(-aligned.precision / 2, loc.shape)
        return ShiftedNatural(aligned, centre, self._filters((rows, squares)), offset)

    def log_table(self, natural: ShiftedNatural, features: Spectra) -> Array | Quadratic:
        tables = self._correlate(natural.filters, natural.centre, features)
        table, linear = tables[..., 0, :], tables[..., 1:, :]
        peak = self._peak(table)
        pixels_only = natural.aligned._replace(loadings=None)
        exact = self.aligned.log_table(pixels_only, self._undo(features, peak))
        table = (table - _at(table, peak)[..., None]) + jnp.asarray(exact)[..., None]
        if natural.linear_offset is None or natural.aligned.latent_precision is None:
            return table
        return Quadratic(table, linear - natural.linear_offset, natural.aligned.latent_precision)

    def sums(
        self, natural: ShiftedNatural, features: Spectra, weights: Array | Quadratic
    ) -> tuple[Sums, OffPeak]:
        posterior = weights.constant if isinstance(weights, Quadratic) else weights
        peak = self._peak(posterior)
        peak_weights, rows = _at(posterior, peak), [posterior[..., None, :]]
        spread = (posterior.sum(-1) - peak_weights).max() > _NEGLIGIBLE
        if isinstance(weights, Quadratic):
            linear = _at(weights.linear, peak[..., None])
            peak_weights = Quadratic(peak_weights, linear, weights.precision)
            rows.append(weights.linear)

        def off_peak() -> OffPeak:
            every = jnp.concatenate(rows, axis=-2)
            shifts = jax.lax.broadcasted_iota(int, every.shape, every.ndim - 1)
            rest = jnp.where(shifts == peak[..., None, None], 0, every)
            transposed = jax.linear_transpose(
                lambda filters: self._correlate(filters, natural.centre, features), natural.filters
            )
            pooled = pooled_axes(natural.aligned.loc.shape[:-1])
            return OffPeak(rest.sum(-1).sum(pooled, keepdims=True), transposed(rest)[0])

        def nothing() -> OffPeak:
            regressors = jnp.zeros(natural.filters[0].shape[:-3])
            return OffPeak(regressors, jax.tree.map(jnp.zeros_like, natural.filters))

        return (
            self.aligned.sums(natural.aligned, self._undo(features, peak), peak_weights),
            jax.lax.cond(spread, off_peak, nothing),
        )

    def statistics(self, natural: ShiftedNatural, sums: tuple[Sums, OffPeak]) -> Moments:
        (gram, cross, square), (regressors, spectra) = sums
        first, second = jax.linear_transpose(self._filters, (cross, square))(spectra)[0]
        loc = natural.aligned.loc - self._flat(natural.centre)
        regressors = regressors[..., None]
        rest = second - loc * (2 * first[..., 0, :] - regressors[..., 0, :] * loc)
        resolution = 8 * jnp.finfo(rest.dtype).eps * second.mean(-1, keepdims=True)
        gram = gram.at[..., 0, :, :].add(regressors).at[..., 1:, 0, :].add(regressors[..., 1:, :])
        cross += first - regressors * loc[..., None, :]
        return Moments(natural.aligned.loc, gram, cross, square + jnp.maximum(rest, resolution))

    def estimates(self, statistics: Moments) -> dict[str, Estimate]:
        rule, scatter, count = self.aligned.estimates(statistics)["variance"]
        floor = _VARIANCE_RANGE * scatter.mean(-1, keepdims=True)
        scatter = jnp.maximum(scatter, jnp.minimum(floor, count * self.variance))
        return {"variance": Estimate(rule, scatter, count)}

    def _flat(self, levels: Float[Array, "*batch channels"]) -> Float[Array, "*batch event"]:
        return jnp.tile(levels, math.prod(self.shape[:2]))

    def _undo(self, features: Spectra, shift: Int[Array, "*batch"]) -> tuple[Array, None]:
        return roll(features.pixels, shift, undo=True).reshape(*shift.shape, -1), None

    def _filters(self, rows: tuple[Array, Array]) -> Filters:
        def transform(flat: Array) -> Spectrum:
            planes = jnp.moveaxis(flat.reshape(*flat.shape[:-1], *self.shape), -1, -3)
            return jnp.fft.rfft2(planes).conj()

        return transform(rows[0]), transform(rows[1])

    def _correlate(
        self, filters: Filters, centre: Array, features: Spectra
    ) -> Float[Array, "*batch terms shifts"]:
        """Each filter's product with the picture less `centre`, under every shift."""
        height, width, _ = self.shape
        # The cached spectra are about each picture's own level; move them to the centre.
        gap = features.level - centre[..., None, None]
        constant = jnp.zeros(features.first.shape[-2:]).at[0, 0].set(height * width)
        constant = constant.reshape((1,) * (gap.ndim - 2) + constant.shape)
        first = features.first + gap * constant
        second = features.second + gap * (features.first + first)
        products = sum_product(filters[0], first[..., None, :, :, :], [-3])[..., 0, :, :]
        squares = sum_product(filters[1], second, [-3])
        padding = [(0, 0)] * (products.ndim - 3) + [(0, products.shape[-3] - 1), (0, 0), (0, 0)]
        tables = jnp.fft.irfft2(products + jnp.pad(squares, padding), (height, width))
        return tables.reshape(*tables.shape[:-2], -1)

    def _peak(self, table: Float[Array, "*batch shifts"]) -> Int[Array, "*batch"]:
        """The argmax, by way of each row's maximum: that vectorises on CPU, and argmax does not."""
        rows = table.reshape(*table.shape[:-1], *self.shape[:2])
        dy = rows.max(-1).argmax(-1)
        row = jnp.take_along_axis(rows, dy[..., None, None], axis=-2, mode="clip")[..., 0, :]
        return dy * self.shape[1] + row.argmax(-1)


def _at(
    table: Float[Array, "*batch shifts"], shift: Int[Array, "*#batch"]
) -> Float[Array, "*batch"]:
    return jnp.take_along_axis(table, shift[..., None], axis=-1, mode="clip")[..., 0]
