"""Closed forms for parameters that reach their distributions through links.

The statistics of every cell that uses an element are pooled by transposing the program's own
indexing, so tying a parameter, or giving it a conjugate prior, needs no code here.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from pgm_vision.distributions.families import Estimate, Rule
from pgm_vision.inference.constraints import Constraints, Values, bounds, elementary
from pgm_vision.inference.program.dataflow import dependencies
from pgm_vision.inference.program.links import PROBE, Link, links
from pgm_vision.inference.program.reading import Reading

Estimates = dict[str, dict[str, Estimate]]


class Ratio(NamedTuple):
    """A parameter's rule and link, which are the same at each (site, field) that it reaches."""

    rule: Rule
    link: Link
    uses: list[tuple[str, str]]


def find_ratios(
    reading: Reading, sets: Constraints, keys: list[str], estimates: Estimates
) -> dict[str, Ratio]:
    """Those of `keys` that have a closed form."""
    parents = dependencies(reading.build.graph)
    ratios = {}
    for key in keys:
        uses = [
            (name, path[0].name)
            for name in estimates
            for path, sources in jax.tree.leaves_with_path(parents[name].family)
            if key in sources
        ]
        if len(dict(uses)) < len(uses) or any(field not in estimates[name] for name, field in uses):
            continue
        reached = links(reading.build.graph, key)
        found = [getattr(reached[name].family, field) for name, field in uses]
        rules = {estimates[name][field].rule for name, field in uses}
        if all(isinstance(link, Link) for link in found) and len(rules) == 1:
            link, rule = min(found, key=lambda link: link.intact), rules.pop()
            if all(other.chain == link.chain for other in found) and _suits(rule, link, sets[key]):
                ratios[key] = Ratio(rule, link, uses)
    return ratios


def _suits(rule: Rule, link: Link, constraint: object) -> bool:
    if rule.event_dim == 0:
        return bounds(constraint) is not None and 0 < abs(link.slope()) < math.inf
    whole = not link.chain and link.intact >= rule.event_dim
    return whole and elementary(constraint) is rule.support


def solve_ratios(
    reading: Reading,
    sets: Constraints,
    values: Values,
    ratios: dict[str, Ratio],
    estimates: Estimates,
) -> Values:
    """The best value of each parameter. An element that no data reached stays where it is."""
    uses = sorted({use for ratio in ratios.values() for use in ratio.uses})

    def fields(parameters: Values) -> list[Array]:
        factors = reading.factors(values | parameters)
        return [getattr(factors[name].family, field) for name, field in uses]

    # The indexing is the same everywhere, so transpose it where the links' slopes are tame.
    arguments, transpose = jax.vjp(
        fields, {key: jnp.full_like(values[key], PROBE) for key in ratios}
    )

    def pool(part: str) -> Values:
        sums = [getattr(estimates[name][field], part) for name, field in uses]
        return transpose(list(map(_sum_like, sums, arguments)))[0]

    totals, weights = pool("total"), pool("weight")
    solved = {}
    for key, (rule, link, _) in ratios.items():
        total, weight = totals[key] / link.slope(), weights[key] / link.slope()
        best = link.invert(rule.solve(total, weight))
        if rule.event_dim == 0 and (limits := bounds(sets[key])) is not None:
            low, high = (jnp.asarray(limit, best.dtype) for limit in limits)
            best = jnp.clip(best, jnp.nextafter(low, high), jnp.nextafter(high, low))
        reached = (weight > 1e-30) & jnp.isfinite(best)
        reached = reached.all(range(best.ndim - rule.event_dim, best.ndim), keepdims=True)
        solved[key] = jnp.where(reached, best, values[key])
    return solved


def _sum_like(statistic: Array, argument: Array) -> Array:
    """Broadcast along the axes that the argument has, and add along those that it lacks."""
    statistic = jnp.broadcast_to(statistic, jnp.broadcast_shapes(statistic.shape, argument.shape))
    return statistic.sum([axis for axis, n in enumerate(argument.shape) if n == 1], keepdims=True)
