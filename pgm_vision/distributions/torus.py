"""Cyclic shifts of pictures. A shift is one integer, `dy * width + dx`."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Shaped


def shift_offsets(
    shift: Int[ArrayLike, "*batch"], shape: tuple[int, ...]
) -> Int[Array, "*batch 2"]:
    """The (dy, dx) of each shift of a picture of this shape, taking the shorter way round."""
    size = np.array(shape[:2])
    offsets = jnp.stack(jnp.divmod(jnp.asarray(shift), shape[1]), axis=-1)
    size = size.reshape((1,) * (offsets.ndim - 1) + (2,))
    return (offsets + size // 2) % size - size // 2


def roll(
    pictures: Shaped[Array, "*#batch height width channels"],
    shift: Int[Array, "*#batch"],
    *,
    undo: bool = False,
) -> Shaped[Array, "*batch height width channels"]:
    """Move each picture down and right by its own shift, or back again if `undo`."""
    height, width, channels = pictures.shape[-3:]

    def move(tiled: Array, shift: Array) -> Array:
        dy, dx = jnp.divmod(shift, width)
        top, left = (dy, dx) if undo else (height - dy, width - dx)
        return jax.lax.dynamic_slice(tiled, (top, left, 0 * top), (height, width, channels))

    rank = max(pictures.ndim - 3, shift.ndim)
    tiled = jnp.tile(pictures, (1,) * rank + (2, 2, 1))
    shift = shift.reshape((1,) * (rank - shift.ndim) + shift.shape)
    return jnp.vectorize(move, signature="(a,b,c),()->(h,w,c)")(tiled, shift)
