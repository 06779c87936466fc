"""A program as engines see it: groups of factors, as a function of the values that they hold."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from pgm_vision.distributions.families import Gaussian, Tabulated
from pgm_vision.inference.chunks import Chunks
from pgm_vision.inference.constraints import Values
from pgm_vision.inference.errors import ProgramError, quoted
from pgm_vision.inference.memory import chunk_budget, require_room
from pgm_vision.inference.program import dataflow
from pgm_vision.inference.program.arguments import Placeholder
from pgm_vision.inference.program.factors import Factor, build_factor, working_size
from pgm_vision.inference.program.groups import Group, Term, find_groups
from pgm_vision.inference.program.sites import Kind, Message, given, support_of
from pgm_vision.inference.program.staging import Staged, stage
from pgm_vision.inference.program.survey import Survey

Factors = dict[str, Factor]
_LARGEST_CHUNK = 2**22  # numbers, however many items a family would like at a time


class Reading(eqx.Module):
    """Everything that compiled code needs of a program and its data.

    Two readings of the same computation have equal static fields, so share their compiled code.

    Attributes:
        held: the keys of the values that `factors` takes. Other latents are marginalised.
        in_modules: those of the keys that belong to an Equinox module.
        features: what each site's family computes from the data alone, chunk by chunk.
    """

    groups: tuple[Group, ...] = eqx.field(static=True)
    held: tuple[str, ...] = eqx.field(static=True)
    in_modules: frozenset[str] = eqx.field(static=True)
    build: Staged
    data: dict[str, Array]
    features: dict[str, PyTree]

    def factors(self, values: Values) -> Factors:
        return self.build({key: values[key] for key in self.held}, self.data)

    def group_of(self, name: str) -> Group:
        return next(g for g in self.groups if any(term.name == name for term in g.terms))

    def routes(self) -> dict[str, str]:
        """How each marginalised site is dealt with."""
        routes = {site.name: "enumerated" for group in self.groups for site in group.discrete}
        return routes | {site.name: "integrated" for g in self.groups for site in g.gaussian}


def read(
    survey: Survey,
    hold: Collection[str] = (),
    chunk_size: int | None = None,
    along: str | None = None,
) -> Reading:
    """Read a program, marginalising its discrete and local latents except those in `hold`.

    This works on shapes alone: whatever it refuses, it refuses before anything is allocated.
    """
    if fields := [name for name in survey.named(Kind.DISCRETE) if survey.sites[name].is_field]:
        raise ProgramError(
            f"Site {quoted(fields)} is a BinaryField, which has too many states to sum over. Only "
            "pgv.fit(program, data, engine=pgv.TopologyMH()) infers it, anew for each data set."
        )
    check_observed_fields(survey)
    marginal = [name for name in survey.named(Kind.DISCRETE, Kind.LOCAL) if name not in hold]
    groups = find_groups(survey, marginal, along)
    unknown = survey.keys(Kind.PARAM, Kind.GLOBAL, Kind.LOCAL, Kind.DISCRETE)
    held = {key: survey.shapes.values[key] for key in unknown if key not in marginal}
    # One value stands for all items, as with an enumerated latent.
    gaussian = {
        site.name: Placeholder(
            (1,) * len(site.batch_shape) + site.event_shape, jnp.result_type(float)
        )
        for group in groups
        for site in group.gaussian
    }

    def enumerated_factors(values: Values, data: Values) -> Factors:
        return trace_factors(survey, groups, values, data)

    build, shapes = stage(enumerated_factors, held | gaussian, survey.data)
    _check_masks(survey, groups, shapes)
    if gaussian:
        _check_linear(groups, build)
        with_latents = build
        build, shapes = stage(
            lambda values, data: _linearise(with_latents, groups, gaussian, values, data),
            held,
            survey.data,
        )
    groups = tuple(replace(group, chunks=_chunks(group, shapes, chunk_size)) for group in groups)
    in_modules = frozenset(key for name in survey.modules for key in survey.sites[name].keys)
    return Reading(groups, tuple(sorted(held)), in_modules, build, survey.data, {})


def unread(survey: Survey, keys: Collection[str] | None = None) -> Reading:
    """A reading that holds these keys, or every unknown, and has no factors."""
    unknown = survey.keys(Kind.PARAM, Kind.GLOBAL, Kind.LOCAL, Kind.DISCRETE)
    keys = sorted(unknown if keys is None else keys)
    build, _ = stage(lambda *_: {}, {key: survey.shapes.values[key] for key in keys}, survey.data)
    return Reading((), tuple(keys), frozenset(), build, survey.data, {})


def check_observed_fields(survey: Survey) -> None:
    """Refuse to infer anything from a field's density, since that leaves out its normaliser."""
    for site in (survey.sites[name] for name in survey.named(Kind.OBSERVED)):
        if site.is_field and (unknown := site.distribution_parents & survey.shapes.values.keys()):
            raise ProgramError(
                f"Field {site.name!r} depends on {quoted(sorted(unknown))}, but its density is not "
                "normalised, so cannot be used to infer that. Give it a fixed value, or write a "
                "pseudo-likelihood with Bernoulli."
            )


def trace_factors(
    survey: Survey, groups: tuple[Group, ...], values: Values, data: Values
) -> Factors:
    """Run the program, enumerating each discrete latent of `groups` that has no value."""
    terms = {term.name: term for group in groups for term in group.terms}
    listed = {site.name for group in groups for site in group.discrete} - values.keys()
    enumerated: dict[str, Array] = {}

    def choose(message: Message) -> Any:
        if (name := message["name"]) not in listed:
            return given(values)(message)
        axes, support = terms[name].axes, support_of(message)
        assert support is not None
        enumerated[name] = support.reshape(-1, *[1] * (len(axes) - axes.index(name) - 1))
        return enumerated[name]

    continuous = survey.keys(Kind.PARAM, Kind.GLOBAL, Kind.LOCAL)
    try:
        messages = survey.trace(data, choose)
        for name, term in terms.items():
            _check_shape(term, messages[name])
        return {
            name: build_factor(term.site, messages[name], term.axes, enumerated, continuous)
            for name, term in terms.items()
        }
    except (TypeError, ValueError, IndexError) as error:
        # The survey ran this program with ordinary values, so their new shapes are the cause.
        local = {site.name: values[site.name] for group in groups for site in group.gaussian}
        if not enumerated and not local:
            raise
        raise axes_error(enumerated | local, str(error)) from error


def axes_error(latents: dict[str, Any], symptom: str) -> ProgramError:
    """Explain the extra axes that marginalised latents have, to a program that tripped on them."""
    shapes = ", ".join(f"{name!r} has shape {value.shape}" for name, value in latents.items())
    return ProgramError(
        "This program does not work with its latents enumerated. A discrete site then holds all "
        "of its states at once, on an extra axis of its own to the left of the plates, and every "
        f"latent has size 1 along the plates: {shapes}. Write code that broadcasts over those "
        "axes: index as table[z], count axes from the right, call jnp.broadcast_arrays before "
        "stacking, and never combine the latents of different items. Or use "
        f'pgv.MCMC(discrete="gibbs"). What went wrong: {symptom}'
    )


def _check_shape(term: Term, message: Message) -> None:
    distribution, site = message["fn"], term.site
    shape = jnp.broadcast_shapes(distribution.shape(), jnp.shape(message["value"]))
    split = len(shape) - len(site.event_shape)
    plates = shape[split - len(site.batch_shape) : split]
    fits = split <= len(term.axes) and shape[split:] == site.event_shape
    if not fits or any(a not in (1, b) for a, b in zip(plates, site.batch_shape, strict=False)):
        expected = site.batch_shape + site.event_shape
        raise ValueError(f"site {site.name!r} has shape {shape}, which does not end in {expected}.")


def _check_masks(survey: Survey, groups: tuple[Group, ...], shapes: Factors) -> None:
    continuous = survey.keys(Kind.PARAM, Kind.GLOBAL, Kind.LOCAL)
    for group in groups:
        for term in group.terms:
            if learned := sorted(term.site.mask_parents.intersection(continuous)):
                raise ProgramError(
                    f"The mask or scale of site {term.name!r} depends on {quoted(learned)}. "
                    "Compute it from the data or from discrete sites, or use numpyro.factor."
                )
        for site in group.discrete + group.gaussian:
            factor = shapes[site.name]
            masked = factor.weight is not None or factor.mask is not None
            if site.scaled or (masked and site in group.gaussian):
                raise ProgramError(
                    f"Latent site {site.name!r} is scaled or masked, so cannot be marginalised. "
                    "Put handlers.scale and handlers.mask around the observed sites only."
                )


def _check_linear(groups: tuple[Group, ...], build: Staged) -> None:
    for group in (group for group in groups if group.gaussian):
        names = [site.name for site in group.gaussian]
        degrees = dataflow.degrees(build.graph, names)
        for term in (term for term in group.terms if term.linear):
            factor = degrees[term.name]
            mean = factor.family.loc if isinstance(factor.family, Gaussian) else dataflow.NONLINEAR
            if mean == dataflow.NONLINEAR or sum(jax.tree.leaves(factor)) > mean:
                culprits = quoted(name for name in names if name in term.site.parents)
                raise ProgramError(
                    f"Continuous site {culprits} is in a plate with the data, so has to be "
                    f"integrated out, but site {term.name!r} is not linear-Gaussian in it. Use "
                    "pgv.SVI() or pgv.MCMC(). If it is a parameter, make it a numpyro.param, or "
                    "move it out of the plate with .to_event()."
                )


def _linearise(
    build: Staged, groups: tuple[Group, ...], latents: dict[str, Any], values: Values, data: Values
) -> Factors:
    """The factors at latents of zero, with each mean's slope in its group's latents as loadings."""
    zeros = {name: jnp.zeros(shape.shape) for name, shape in latents.items()}
    factors = build(values | zeros, data)
    for group in (group for group in groups if group.gaussian):

        def means(vector: Array, group: Group = group) -> Values:
            parts = split_gaussian(group, vector)
            point = {name: part.reshape(zeros[name].shape) for name, part in parts.items()}
            moved = build(values | zeros | point, data)
            return {term.name: moved[term.name].family.loc for term in group.terms if term.linear}

        size = sum(math.prod(site.event_shape) for site in group.gaussian)
        slope = jax.linearize(means, jnp.zeros(size))[1]
        for name, loadings in jax.vmap(slope, out_axes=-2)(jnp.eye(size)).items():
            family = replace(factors[name].family, loadings=loadings)
            factors[name] = replace(factors[name], family=family)
    return factors


def split_gaussian(group: Group, vector: Array) -> Values:
    """Each Gaussian latent's part of the last axis of the group's one vector."""
    parts, start = {}, 0
    for site in group.gaussian:
        stop = start + math.prod(site.event_shape)
        parts[site.name] = vector[..., start:stop].reshape(vector.shape[:-1] + site.event_shape)
        start = stop
    return parts


def _chunks(group: Group, shapes: Factors, chunk_size: int | None) -> Chunks:
    rank = len(group.terms[0].axes)
    plate = group.plate
    whole = Chunks() if plate is None else Chunks(rank + plate.dim, plate.size, plate.size)
    item_size, budget = group.item_size, chunk_budget()
    for term in group.terms:
        factor = shapes[term.name]
        size = working_size(factor, rank, whole.axis)
        item_size = max(item_size, size)
        fields = sum(leaf.size for leaf in jax.tree.leaves(factor.family))
        if isinstance(factor.family, Tabulated):
            fields *= max(1, math.prod(term.site.event_shape))
        elif not whole.varies(factor.family):
            # Each chunk reads the arguments and adds to their statistics, so must outweigh them.
            budget = max(budget, fields)
        require_room(
            max(fields, size * min(2, whole.items)),
            f"Scoring site {term.name!r} under every state of {quoted(sorted(term.scope.latents))}",
            "Only a distribution with a family, whose arguments are the same for every item, is "
            "scored a chunk at a time. Use one (for shifts, pgv.distributions.Shifted), or fewer "
            "states or items.",
        )
    if whole.axis is None:
        return whole
    least = max(shapes[term.name].family.least_chunk for term in group.terms)
    size = max(budget // item_size, min(least, _LARGEST_CHUNK // item_size))
    return Chunks.of_about(chunk_size or size, whole.axis, whole.items)
