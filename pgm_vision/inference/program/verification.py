"""Checking that enumeration has not changed what a program means.

Code such as `z.sum()` or `jnp.roll(z, 1)` runs without complaint on an enumerated `z`, and
computes something else. So each new program is also run on ordinary random values of its latents,
and every factor must come out the same both ways.
"""

import functools
import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pgm_vision.inference.constraints import Values, constrain, unconstrain
from pgm_vision.inference.elimination import Table
from pgm_vision.inference.errors import ProgramError
from pgm_vision.inference.program.factors import Factor
from pgm_vision.inference.program.groups import Group, Term
from pgm_vision.inference.program.reading import Reading, axes_error, read, trace_factors
from pgm_vision.inference.program.recording import Opening
from pgm_vision.inference.program.sites import Kind, Site
from pgm_vision.inference.program.staging import run, stage
from pgm_vision.inference.program.survey import Survey

_FEW_ITEMS = 11
_TRIALS = 6
_AFFORDABLE = 2**22  # numbers in the factors of an ordinary run
_verified: set[bytes] = set()


def verify(survey: Survey, reading: Reading, opening: Opening) -> None:
    """Refuse a program whose enumerated factors differ from its ordinary ones."""
    # Two programs can agree when enumerated and differ when run in the ordinary way.
    computation = reading.build.graph.digest + survey.opening.graph.digest
    if computation in _verified or not reading.routes():
        return
    subject = survey, reading, opening
    size = _size(survey, reading)
    if size > _AFFORDABLE and (few := _on_few_items(*subject)) is not None:
        subject, size = few, 0
    # Where even that is too large, all items share one value, which still checks the extra axes.
    _compare(*subject, per_item=size <= 16 * _AFFORDABLE)
    _verified.add(computation)


def _size(survey: Survey, reading: Reading) -> int:
    latents = {name: survey.shapes.values[name] for name in (*reading.routes(), *reading.held)}
    _, factors = stage(
        functools.partial(trace_factors, survey, reading.groups), latents, survey.data
    )
    return sum(leaf.size for leaf in jax.tree.leaves(factors))


def _on_few_items(
    survey: Survey, reading: Reading, opening: Opening
) -> tuple[Survey, Reading, Opening] | None:
    plate = survey.item_plate
    few = None if plate is None else survey.of_items(np.arange(min(_FEW_ITEMS, plate.size)))
    if few is None or any(
        few.shapes.values[key].shape != opening.values[key].shape for key in reading.held
    ):
        return None
    return few, read(few, reading.held), opening


def _compare(survey: Survey, reading: Reading, opening: Opening, per_item: bool) -> None:
    rng = np.random.default_rng(0)

    def draw(site: Site) -> np.ndarray:
        shape = site.batch_shape if per_item else (1,) * len(site.batch_shape)
        if site.states:
            return rng.integers(site.states, size=shape)
        return rng.normal(size=shape + site.event_shape)

    trials = [{name: draw(survey.sites[name]) for name in reading.routes()} for _ in range(_TRIALS)]
    # Symmetric starting values would hide a mix-up between states.
    jittered = set(survey.keys(Kind.PARAM, Kind.GLOBAL)) & set(reading.held)
    reals = jax.eval_shape(
        unconstrain, {k: opening.values[k] for k in jittered}, opening.constraints
    )
    noise = {key: rng.normal(0, 0.1, reals[key].shape) for key in sorted(jittered)}

    def agreement(reading: Reading, opening: Opening, drawn: Values, noise: Values) -> Values:
        reals = unconstrain({key: opening.values[key] for key in noise}, opening.constraints)
        reals = {key: real + noise[key] * (1 + jnp.abs(real)) for key, real in reals.items()}
        values = {key: opening.values[key] for key in reading.held}
        values |= constrain(reals, opening.constraints)
        latents = {
            name: opening.supports[name][value] if name in opening.supports else value
            for name, value in drawn.items()
        }
        ordinary = trace_factors(survey, reading.groups, values | latents, reading.data)
        enumerated = reading.factors(values)
        return {
            term.name: _agree(group, term, enumerated[term.name], ordinary[term.name], drawn)
            for group in reading.groups
            for term in group.terms
            if term.scope.latents or term.linear
        }

    check, _ = stage(agreement, reading, opening, trials[0], noise)
    for drawn in trials:
        results = run(check, reading, opening, drawn, noise)
        for name in (name for name in survey.sites if not results.get(name, True)):
            raise _disagreement(reading, name)


def _disagreement(reading: Reading, name: str) -> ProgramError:
    group = reading.group_of(name)
    shapes = {}
    for site in group.discrete + group.gaussian:
        axes = group.term(site.name).axes
        ones = len(axes) - axes.index(site.name) - 1 if site.states else len(site.batch_shape)
        shape = (site.states, *[1] * ones) if site.states else (1,) * ones + site.event_shape
        if site.name in group.term(name).site.parents:
            shapes[site.name] = jax.ShapeDtypeStruct(shape, float)
    return axes_error(shapes, f"site {name!r} then differs from what ordinary values give.")


def _agree(group: Group, term: Term, enumerated: Factor, ordinary: Factor, drawn: Values) -> Array:
    rank = len(term.axes)

    def spread(site: Site) -> Table:
        value, plates = drawn[site.name], group.term(site.name).axes
        axes: list[Any] = list(plates[rank - len(site.batch_shape) :])
        if site.states:
            return Table.of(value, axes)
        flat = value.reshape(*value.shape[: len(axes)], math.prod(site.event_shape))
        return Table(flat.reshape((1,) * (rank - len(axes)) + flat.shape), ())

    states = {site.name: spread(site) for site in group.discrete}

    def at_states(array: Array) -> Array:
        axes = (*term.axes, *(f"trailing {i}" for i in range(array.ndim - rank)))
        return Table.of(array, axes).at(states).along(axes)

    picked = jax.tree.map(at_states, enumerated)
    if term.linear:
        latent = jnp.concatenate([spread(site).values for site in group.gaussian], axis=-1)
        loc = picked.family.loc + (latent[..., None] * picked.family.loadings).sum(-2)
        picked = replace(picked, family=replace(picked.family, loc=loc, loadings=None))
    if enumerated.index_axis is not None:
        ordinary = replace(ordinary, index=None)

    if ordinary.mask is not None:
        picked, ordinary = (replace(x, value=x.value * ordinary.mask) for x in (picked, ordinary))

    def close(a: Array, b: Array) -> Array:
        a, b = a.astype(float), b.astype(float)
        if ordinary.weight is not None and picked.weight is not None:
            # Masked places are filled in differently, and count for nothing.
            ignored = (ordinary.weight == 0) & (picked.weight == 0)
            ignored = ignored.reshape(ignored.shape + (1,) * (a.ndim - rank))
            a, b = jnp.where(ignored, 0, a), jnp.where(ignored, 0, b)
        typical = jnp.where(jnp.isfinite(b), jnp.abs(b), 0).mean()
        return jnp.isclose(a, b, rtol=1e-3, atol=1e-3 * typical, equal_nan=True).all()

    pairs = zip(jax.tree.leaves(picked), jax.tree.leaves(ordinary), strict=True)
    return jnp.stack([close(a, b) for a, b in pairs]).all()
