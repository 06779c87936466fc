"""A mixture of Gaussian patches as a prior: each patch takes its best state's filter."""

import math
from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pgm_vision.distributions.patches import covering
from pgm_vision.inference.kernels import kernel
from pgm_vision.inference.restoration import overlap
from pgm_vision.inference.restoration.gaussians import read_gaussians
from pgm_vision.inference.restoration.overlap import Batches, Excess, Flat, Volume, Wanted
from pgm_vision.inference.result import Fit

_BATCH = 1024  # patches
_BLOCK = 64  # patches that go through one state's matrix together


class Components(eqx.Module):
    """Gaussian patches in opponent colours. Their values fall into independent blocks.

    Attributes:
        variances: along each of the `axes`, which are the pixels themselves if None.
        centred: the axes along which patches have lost their mean, if any.
        stride: how far apart to lay the patches.
    """

    log_weights: Float[Array, " states"]
    means: Float[Array, "states blocks size"]
    variances: Float[Array, "states blocks size"]
    axes: Float[Array, "states blocks size size"] | None
    patch: tuple[int, ...] = eqx.field(static=True)
    centred: overlap.Axes = eqx.field(static=True)
    stride: int = eqx.field(static=True, default=2)

    @classmethod
    def of(cls, fit: Fit, *, centred: bool, noise: float = 0.0) -> Components:
        """Read a fit to patches (count, *patch, channels) that had noise of this deviation."""
        count, *patch, channels = fit.arguments.named["0"].shape
        log_weights, means, spreads = read_gaussians(fit, (*patch, channels))
        axes, ratios = None, np.zeros((1, 1, 1))
        if spreads.ndim > means.ndim:
            spreads, axes = np.linalg.eigh(spreads)
            ratios = spreads.shape[-1] / np.maximum(count * np.exp(log_weights), 1)[:, None, None]
        variances = _without_noise(spreads, noise**2, ratios)
        arrays = jax.tree.map(
            lambda x: jnp.asarray(x, float), (log_weights, means, variances, axes)
        )
        return cls(*arrays, patch=(1, *patch)[-3:], centred=(-1,) if centred else ())

    def in_colour(self, channels: int, share: float) -> Components:
        """From grey: colour differences vary like brightness, with this share of its variance."""
        scales = channels * np.array([1, *[share] * (channels - 1)], np.float32)[:, None]
        return replace(
            self,
            means=np.sqrt(scales) * (np.arange(channels) == 0)[:, None] * self.means,
            variances=scales * self.variances,
        )

    def excess(
        self, guide: Volume, pilot: Volume, level: float, wanted: Wanted, turn: int
    ) -> Excess:
        space = pilot.shape[1:]
        corners = covering(space, self.patch, self.stride, overlap.phases(turn)).reshape(-1, 3)
        corners = corners[overlap.touching(wanted, corners, self.patch)]
        most = math.prod(
            min(size - side + 1, size // min(side, self.stride) + 2)
            for size, side in zip(space, self.patch, strict=True)
        )
        batches = overlap.in_batches(corners, most, _BATCH)
        states = _best_states(self, jnp.asarray(guide), batches, -(-len(corners) // _BATCH), level)
        states = np.asarray(states).ravel()[: len(corners)]

        members = 1 if self.axes is None else _BLOCK
        order, present, shared = _in_blocks(states, members)
        groups, most = _BATCH // members, most // members + (members > 1) * len(self.means)
        batches = Batches.of(corners[order], present, most, groups)
        shared, filters = overlap.in_batches(shared, most, groups), _filters(self, level)
        return lambda picture, linear=False: _excess(
            self, jnp.asarray(picture), batches, shared, filters, 1.0 - linear
        )


def _without_noise(variances: np.ndarray, noise: float, ratios: np.ndarray) -> np.ndarray:
    """Few examples for each dimension spread the noise's eigenvalues (Baik and Silverstein)."""
    above = variances - noise * (1 + ratios)
    root = np.sqrt(np.maximum(above**2 - 4 * ratios * noise**2, 0))
    return np.where(above > 2 * np.sqrt(ratios) * noise, (above + root) / 2, 0)


def _in_blocks(states: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Patches in rows of one state: their indices, which places are filled, and that state."""
    counts = np.bincount(states)
    rows = -(-counts // size)
    shared = np.repeat(np.arange(len(counts), dtype=np.int32), rows)
    within = (np.arange(len(shared)) - (rows.cumsum() - rows)[shared])[:, None] * size + np.arange(
        size
    )
    present = within < counts[shared, None]
    places = (counts.cumsum() - counts)[shared, None] + within * present
    return np.argsort(states, kind="stable")[places], present, shared


@kernel
def _best_states(
    prior: Components,
    picture: Array,
    corners: Int[Array, "batches size 3"],
    count: int,
    level: float,
) -> Int[Array, "batches size"]:
    planes, precisions = overlap.in_opponent_colours(picture), 1 / (prior.variances + level**2)
    means = (
        prior.means if prior.axes is None else (prior.means[..., None, :] @ prior.axes)[..., 0, :]
    )
    constant = prior.log_weights + (jnp.log(precisions) - precisions * means**2).sum((1, 2)) / 2
    linear, whiteners = precisions * means, ()
    if prior.axes is not None:
        linear = (prior.axes @ linear[..., None])[..., 0]
        whiteners = (prior.axes * jnp.sqrt(precisions)[..., None, :]).transpose(1, 2, 0, 3)

    def powers(patches: Float[Array, "count blocks size"]) -> Float[Array, "count states"]:
        if prior.axes is None:
            return jnp.tensordot(patches**2, precisions, [(1, 2), (1, 2)])
        pairs = zip(jnp.unstack(patches, axis=1), whiteners, strict=True)
        return jnp.asarray(sum(jnp.square(jnp.tensordot(x, own, 1)).sum(-1) for x, own in pairs))

    def classify(batch: Array, states: Array) -> Array:
        patches = overlap.flat_patches(planes, corners[batch], prior.patch, prior.centred)
        patches = patches.reshape(-1, *means.shape[1:])
        table = constant + jnp.tensordot(patches, linear, [(1, 2), (1, 2)]) - powers(patches) / 2
        return states.at[batch].set(table.argmax(1))

    return jax.lax.fori_loop(0, count, classify, jnp.zeros(corners.shape[:2], int))


@kernel
def _filters(prior: Components, level: float) -> Array:
    """What takes a patch's offset from its mean to the noise in it."""
    shares = level**2 / (prior.variances + level**2)
    return shares if prior.axes is None else (prior.axes * shares[..., None, :]) @ prior.axes.mT


@kernel
def _excess(
    prior: Components, picture: Array, batches: Batches, states: Array, filters: Array, means: float
) -> tuple[Array, Array]:
    # Otherwise the flat patches beside an edge would outweigh those that lie across it.
    shares = filters if prior.axes is None else jnp.diagonal(filters, axis1=2, axis2=3)
    weights = 1 / shares.mean((1, 2))

    def noise_in(batch: Array, patches: Flat) -> tuple[Flat, Array]:
        own, mean = filters[states[batch]], means * prior.means[states[batch], None]
        offsets = patches.reshape(*patches.shape[:2], *mean.shape[2:]) - mean
        if prior.axes is None:
            noise = offsets * own[:, None]
        else:
            noise = (offsets.swapaxes(1, 2) @ own).swapaxes(1, 2)
        return noise.reshape(patches.shape), weights[states[batch]]

    return overlap.overlap_add(picture, batches, prior.patch, prior.centred, noise_in)
