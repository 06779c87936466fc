"""Cutting patches out of pictures and videos, and adding them back.

Arrays here are *planes*: the channels come first, so that a patch's rows lie together in memory.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

Planes = Float[Array, " channels *space"]
Corners = Int[ArrayLike, "*patches axes"]


def lattice(size: int, side: int, stride: int, phase: int = 0) -> Int[np.ndarray, " places"]:
    """Where patches start along one axis. The first and the last touch its ends."""
    last = size - side
    return np.unique(np.r_[0, np.arange(phase % stride, last, stride), last]).astype(np.int32)


def covering(
    space: Sequence[int], patch: Sequence[int], stride: int, phases: Sequence[int] = (0, 0, 0)
) -> Int[np.ndarray, "*grid axes"]:
    """The corners of patches that cover everything, at most `stride` apart."""
    axes = [
        lattice(size, side, min(stride, side), phase)
        for size, side, phase in zip(space, patch, phases, strict=False)
    ]
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


def cut(planes: Planes, corners: Corners, patch: Sequence[int]) -> Float[Array, "..."]:
    """The patches at these corners, with shape (*patches, channels, *patch)."""
    corners, size = jnp.asarray(corners), (len(planes), *patch)
    numbers = jax.lax.GatherDimensionNumbers(*_axes(corners))
    return jax.lax.gather(planes, corners, numbers, size, mode="clip")


def paste(planes: Planes, corners: Corners, patches: Float[Array, "..."]) -> Planes:
    """The planes with patches added, as `cut` arranges them."""
    corners = jnp.asarray(corners)
    numbers = jax.lax.ScatterDimensionNumbers(*_axes(corners))
    return jax.lax.scatter_add(planes, corners, patches, numbers, mode="clip")


def _axes(corners: Array) -> tuple[tuple[int, ...], tuple[()], tuple[int, ...]]:
    rank = corners.shape[-1]
    return tuple(range(corners.ndim - 1, corners.ndim + rank)), (), tuple(range(1, rank + 1))
