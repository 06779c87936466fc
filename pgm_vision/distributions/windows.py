"""A patch of a random picture or video that wraps around: the distribution behind epitomes."""

import math
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from numpyro.distributions import constraints

from pgm_vision.distributions.families import (
    Family,
    Layout,
    WindowedGaussian,
    register_family,
    unwrap,
)

# Beyond this share of the positions, a table of them all beats cutting out each window.
_TABLE_BREAK_EVEN = 1 / 16


class Window(dist.Distribution):
    """The patch whose first pixel is at `position` in a Normal picture, which wraps at its edges.

    Args:
        picture: independent Normal pixels, with event shape (*space, channels). The space is
            (height, width), (frames, height, width), or of any other rank.
        position: flat indices into that space.
        patch: the patch's size along each axis of the space.
        known: the values that count, broadcast against the patches. Others may be any number.
    """

    arg_constraints = {}  # noqa: RUF012
    pytree_data_fields = ("picture", "position", "known")

    def __init__(
        self,
        picture: dist.Distribution,
        position: Int[ArrayLike, "*#batch"],
        patch: tuple[int, ...],
        known: Bool[ArrayLike, "..."] | None = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        pixels, masks = unwrap(picture)
        if type(pixels) is not dist.Normal or masks or picture.event_dim != len(patch) + 1:
            raise ValueError(
                f"A Window of {patch} needs a picture of Normal(...).to_event({len(patch) + 1}), "
                f"channels last, not {type(pixels).__name__} with events of {picture.event_shape}."
            )
        *space, channels = picture.event_shape
        if not all(0 < side <= size for side, size in zip(patch, space, strict=True)):
            raise ValueError(f"A patch of {tuple(patch)} does not fit in {tuple(space)}.")
        self.picture, self.position = picture, jnp.asarray(position)
        self.known = None if known is None else jnp.asarray(known, bool)
        batch_shape = jnp.broadcast_shapes(picture.batch_shape, self.position.shape)
        super().__init__(batch_shape, (*patch, channels), validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self.event_dim)

    @property
    def has_rsample(self) -> bool:
        return True

    @property
    def mean(self) -> Float[Array, "..."]:
        return self._cut(self.picture.mean)

    @property
    def variance(self) -> Float[Array, "..."]:
        return self._cut(self.picture.variance)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.asarray(self._pixels.sample(key, sample_shape))

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> Float[Array, "*batch"]:
        value = jnp.asarray(value)
        pairs = jnp.broadcast_shapes(self.picture.batch_shape, value.shape[: -self.event_dim])
        batch_shape = jnp.broadcast_shapes(pairs, self.position.shape)
        entries = math.prod(pairs) * math.prod(self.picture.event_shape[:-1])
        if math.prod(batch_shape) <= max(math.prod(pairs), _TABLE_BREAK_EVEN * entries):
            pixels = self._pixels if self.known is None else self._pixels.mask(self.known)
            return jnp.asarray(pixels.log_prob(value)).sum(range(-self.event_dim, 0))
        layout = Layout(len(batch_shape), self.event_shape)
        family = _windowed(self, layout)
        table = family.log_table(family.natural(), family.features(layout.arrange(value), None))
        return jnp.take_along_axis(table, layout.pad(self.position)[..., None], axis=-1)[..., 0]

    @property
    def _pixels(self) -> dist.Normal:
        return dist.Normal(self.mean, jnp.sqrt(self.variance))

    def _cut(self, whole: ArrayLike) -> Array:
        *space, channels = self.picture.event_shape
        corner, index = jnp.unravel_index(self.position, space), 0
        for axis, (size, side) in enumerate(zip(space, self.event_shape, strict=False)):
            along = (corner[axis][..., None] + jnp.arange(side)) % size
            others = [other - len(space) for other in range(len(space)) if other != axis]
            index = size * index + jnp.expand_dims(along, others)
        layout = Layout(len(self.batch_shape), ())
        pixels = layout.pad(jnp.reshape(whole, (*self.picture.batch_shape, -1, channels)), 2)
        index = layout.pad(jnp.reshape(index, (*self.position.shape, -1, 1)), 2)
        return jnp.take_along_axis(pixels, index, axis=-2, mode="clip").reshape(self.shape())


@register_family(Window)
def _windowed(distribution: Window, layout: Layout) -> Family:
    pixels, shape = unwrap(distribution.picture)[0], distribution.picture.event_shape
    torus, known = Layout(layout.batch_rank, shape), distribution.known
    return WindowedGaussian(
        loc=torus.arrange(jnp.asarray(pixels.loc, float)),
        variance=torus.arrange(jnp.square(jnp.asarray(pixels.scale, float))),
        index=distribution.position,
        known=None if known is None else layout.arrange(known),
        shape=shape,
        patch=distribution.event_shape[:-1],
    )
