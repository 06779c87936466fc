"""Each site as a factor: a family, with the value, masks and weights that the site gives it."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from pgm_vision.distributions.families import (
    Family,
    Layout,
    Tabulated,
    family_of,
    prior_family_of,
    unwrap,
)
from pgm_vision.inference.program.sites import Message, Site, feasible


class Factor(eqx.Module):
    """One site's term in the joint density. Every array starts with the same batch axes.

    Attributes:
        mask: which elements of the event count.
        weight: what multiplies the whole term: a mask over items, times any scale.
        index: what picks from the last axis of the family's table, if it has such an axis.
        index_axis: instead of `index`, the enumerated latent that the last axis runs over.
    """

    family: Family
    value: Shaped[Array, "*batch event"]
    mask: Bool[Array, "*batch event"] | None
    weight: Float[Array, "*batch"] | None
    index: Int[Array, "*batch"] | None
    index_axis: str | None = eqx.field(static=True)


def build_factor(
    site: Site,
    message: Message,
    axes: tuple[str | None, ...],
    enumerated: dict[str, Array],
    continuous: Collection[str],
) -> Factor:
    """The factor of a site whose batch axes have these names, None for those it must not have."""
    layout = Layout(len(axes), site.event_shape)
    base, masks = unwrap(message["fn"])

    def trim(array: Array, parents: frozenset[str]) -> Array:
        """Drop the copies that broadcasting made along latents other than `parents`."""
        for axis, name in enumerate(axes):
            if array.shape[axis] > 1 and (name is None or name in enumerated.keys() - parents):
                array = jax.lax.slice_in_dim(array, 0, 1, axis=axis)
        return array

    reinterpreted = len(site.event_shape) - base.event_dim
    element_mask = item_mask = None
    for mask, event_dim in masks:
        depth = len(site.event_shape) - event_dim
        mask = trim(layout.pad(mask, depth), site.mask_parents)
        if depth == 0:
            item_mask = _both(item_mask, mask)
        else:
            element_mask = _both(element_mask, _extend(mask, reinterpreted - depth))

    value = trim(layout.pad(message["value"], len(site.event_shape)), site.value_parents)
    counted = _both(element_mask, None if item_mask is None else _extend(item_mask, reinterpreted))
    if counted is not None and not message.get("unknown"):
        # Whatever a masked place holds, even NaN, must not reach any product.
        latent_axes = [axis for axis, name in enumerate(axes) if name in enumerated]
        counted = _extend(counted.any(latent_axes, keepdims=True), base.event_dim)
        value = jnp.where(counted, value, feasible(base, value))

    family, flat_value = None, layout.arrange(value)
    if not (reinterpreted and base.event_dim):
        if site.value_parents.isdisjoint(continuous):
            family = family_of(base, layout)
        else:
            family = prior_family_of(base, layout, flat_value)
            flat_value = layout.arrange(jnp.zeros(()))
    mask = None if element_mask is None else layout.arrange(_extend(element_mask, base.event_dim))
    takes_mask = (
        not base.event_dim and type(family).features is not Family.features if family else False
    )
    if family is None or (mask is not None and not takes_mask):
        log_prob = layout.pad(base.log_prob(value), reinterpreted)
        if element_mask is not None:
            log_prob = jnp.where(element_mask, log_prob, 0)
        log_prob = jnp.broadcast_to(
            log_prob, log_prob.shape[: len(axes)] + site.event_shape[:reinterpreted]
        )
        family = Tabulated(log_prob.sum(range(len(axes), log_prob.ndim)))
        flat_value, mask = layout.pad(jnp.zeros(1), 1), None

    family, index, index_axis = _split_index(family, layout, axes, enumerated)
    weight: Any = message["scale"]
    if item_mask is not None:
        weight = item_mask * (1.0 if weight is None else weight)
    return Factor(
        jax.tree.map(lambda field: trim(field, site.parents), family),
        flat_value,
        mask,
        None if weight is None else layout.pad(weight).astype(float),
        index,
        index_axis,
    )


def working_size(factor: Factor, rank: int, skip: int | None) -> int:
    """Roughly how many numbers scoring a factor holds at once, leaving out batch axis `skip`."""
    shapes = [
        leaf.shape[:rank] for leaf in jax.tree.leaves((factor.family, factor.value, factor.mask))
    ]
    cells = math.prod(n for axis, n in enumerate(np.broadcast_shapes(*shapes)) if axis != skip)
    loadings = getattr(factor.family, "loadings", None)
    terms = 1 if loadings is None else 1 + loadings.shape[-2]
    event = factor.value.shape[-1]
    if factor.index is not None or factor.index_axis is not None:
        return cells * terms * event
    return cells * (event + terms**2)


def _split_index(
    family: Family, layout: Layout, axes: tuple[str | None, ...], enumerated: dict[str, Array]
) -> tuple[Family, Array | None, str | None]:
    if (index := getattr(family, "index", None)) is None:
        return family, None, None
    family = replace(family, index=None)
    for name, values in enumerated.items():
        if values is index:
            axis = axes.index(name)
            if all(leaf.shape[axis] == 1 for leaf in jax.tree.leaves(family)):
                return family, None, name
    return family, layout.pad(index), None


def _extend(array: Array, count: int) -> Array:
    return array.reshape(array.shape + (1,) * count)


def _both(a: Array | None, b: Array | None) -> Array | None:
    return b if a is None else a if b is None else a & b
