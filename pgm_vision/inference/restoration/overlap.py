"""What all patch priors share: how patches are prepared, and how their opinions add up.

By Tweedie's formula, the noise in a patch is expected to be −level² ∇ log p(patch). A prior's
*excess* is the sum of that over overlapping patches, and its *coverage* counts them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool, Float, Int

from pgm_vision.distributions.patches import cut, paste

Volume = Float[np.ndarray, "channels frames height width"]
Wanted = Bool[np.ndarray, "frames height width"] | None
Flat = Float[Array, "*patches channels pixels"]
Axes = tuple[int, ...]  # along which patches lose their mean


class Excess(Protocol):
    def __call__(self, picture: Volume, *, linear: bool = False) -> tuple[Array, Array]:
        """The excess and the coverage. With `linear`, the patches' means are taken to be zero."""
        ...


class PatchPrior(Protocol):
    def excess(
        self, guide: Volume, pilot: Volume, level: float, wanted: Wanted, turn: int
    ) -> Excess:
        """Choose a Gaussian for each patch that touches `wanted`, by how it looks in `guide`.

        `pilot` is the best estimate so far. Each `turn` lays the patches out a little differently.
        """
        ...


class Batches(NamedTuple):
    """Groups of patches that share a Gaussian. Only the first `used` batches hold any."""

    corners: Int[Array, "batches groups members 3"]
    present: Float[Array, "batches groups members"]
    used: Int[Array, ""]

    @classmethod
    def of(cls, corners: np.ndarray, present: np.ndarray, most: int, groups: int) -> Batches:
        """Padded to room for `most` groups, so that one compiled loop serves any number."""
        padded = (in_batches(x, most, groups) for x in (corners, present.astype(np.float32)))
        return cls(*padded, used=jnp.asarray(-(-len(corners) // groups)))


def in_batches(rows: Any, most: int, size: int) -> Array:
    padded = np.zeros((-(-most // size) * size, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return jax.device_put(padded.reshape(-1, size, *rows.shape[1:]))


def opponent(channels: int) -> Float[np.ndarray, "channels channels"]:
    """An orthonormal basis of brightness and colour differences, which leaves noise white."""
    return np.asarray(scipy.fft.dct(np.eye(channels, dtype=np.float32), axis=0, norm="ortho"))


def in_opponent_colours(planes: Array, *, undo: bool = False) -> Array:
    basis = opponent(len(planes))
    rows = basis.T if undo else basis
    return jnp.stack([sum(a * plane for a, plane in zip(row, planes, strict=True)) for row in rows])


def flat_patches(planes: Array, corners: Array, patch: tuple[int, ...], centred: Axes) -> Flat:
    patches = cut(planes, corners, patch)
    return _centred(patches.reshape(*patches.shape[: -len(patch)], -1), centred)


def overlap_add(
    picture: Array,
    batches: Batches,
    patch: tuple[int, ...],
    centred: Axes,
    noise_in: Callable[[Array, Flat], tuple[Flat, Float[Array, " groups"]]],
    channels: int | None = None,
) -> tuple[Array, Array]:
    """The excess and coverage, in the first opponent channels.

    `noise_in(batch, patches)` gives the noise in each patch, and a weight for each group.
    """
    planes = in_opponent_colours(picture)[:channels]

    def add(batch: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        corners = batches.corners[batch]
        noise, weights = noise_in(batch, flat_patches(planes, corners, patch, centred))
        present = batches.present[batch] * weights[:, None]
        noise = _centred(noise, centred) * present[..., None, None]
        excess = paste(totals[0], corners, noise.reshape(*noise.shape[:-1], *patch))
        return excess, totals[1].at[*jnp.unstack(corners, axis=-1)].add(present)

    nothing = jnp.zeros_like(planes), jnp.zeros(planes.shape[1:])
    excess, coverage = jax.lax.fori_loop(0, batches.used, add, nothing)
    for axis, side in enumerate(patch):  # from corners to the pixels of their patches
        coverage = sum((jnp.roll(coverage, k, axis) for k in range(1, side)), coverage)
    excess = jnp.concatenate([excess, jnp.zeros_like(picture[len(planes) :])])
    return in_opponent_colours(excess, undo=True), coverage


def touching(
    wanted: Wanted, corners: np.ndarray, patch: tuple[int, ...]
) -> Bool[np.ndarray, "..."]:
    """Which of the patches at these corners hold a wanted pixel."""
    if wanted is None:
        return np.ones(corners.shape[:-1], bool)
    origin = [-(side // 2) for side in patch]
    reach = scipy.ndimage.maximum_filter(wanted, patch, mode="constant", origin=origin)
    return reach[*np.moveaxis(corners, -1, 0)]


def phases(turn: int) -> tuple[int, int, int]:
    return turn, turn, turn + turn // 2


def _centred(patches: Flat, centred: Axes) -> Flat:
    return patches - patches.mean(centred, keepdims=True) if centred else patches
