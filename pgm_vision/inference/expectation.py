"""The E-step. Posteriors and sufficient statistics are gradients of one scalar, the evidence."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pgm_vision.distributions.families import IMPOSSIBLE
from pgm_vision.inference.constraints import Values
from pgm_vision.inference.elimination import Table
from pgm_vision.inference.kernels import kernel
from pgm_vision.inference.program.groups import Group
from pgm_vision.inference.program.reading import Factors, Reading
from pgm_vision.inference.sweep import Chunk, Potentials, sweep

Statistics = dict[str, PyTree]
_MOST_COMPONENTS = 1024


class Expectation(NamedTuple):
    """The result of an E-step.

    Attributes:
        log_joint: the log density of the data and the held values.
        statistics: for each site that depends on a held value, its family's statistics.
        usage: for each discrete site that selects components, the expected count of each.
    """

    log_joint: Float[Array, ""]
    statistics: Statistics
    usage: dict[str, Float[Array, " states"]]


@kernel
def expect(reading: Reading, values: Values, temperature: float | None = None) -> Expectation:
    """Run the E-step. A temperature flattens the posterior, but does not change `log_joint`."""
    factors = reading.factors(values)
    parts = [_expect_group(reading, group, factors, temperature) for group in reading.groups]
    return Expectation(
        jnp.stack([part.log_joint for part in parts]).sum(),
        {name: value for part in parts for name, value in part.statistics.items()},
        {name: value for part in parts for name, value in part.usage.items()},
    )


def expected_log_joint(factors: Factors, statistics: Statistics) -> Float[Array, ""]:
    """EM's Q, up to a constant. It touches the data only where arguments differ between items."""
    terms = [factors[name].family.expected_log_prob(stats) for name, stats in statistics.items()]
    return sum(terms, jnp.zeros(()))


@kernel
def log_joint(reading: Reading, values: Values) -> Float[Array, ""]:
    """The log density of the data and `values`, for engines that follow its gradient.

    That gradient is Q's (Fisher's identity), so it takes one E-step and a chunk's memory.
    """
    expectation = expect(reading, jax.lax.stop_gradient(values))
    surrogate = expected_log_joint(reading.factors(values), expectation.statistics)
    return expectation.log_joint + (surrogate - jax.lax.stop_gradient(surrogate))


def possible(log_density: Array) -> Array:
    """Turn the finite stand-in for log 0 back into minus infinity."""
    return jnp.where(log_density < IMPOSSIBLE / 10, -jnp.inf, log_density)


def _expect_group(
    reading: Reading, group: Group, factors: Factors, temperature: float | None
) -> Expectation:
    learned = [term.name for term in group.terms if not term.site.parents.isdisjoint(reading.held)]
    indices = {factors[term.name].index_axis for term in group.terms}
    counted = {
        site.name: jnp.zeros(site.states)
        for site in group.discrete
        if site.plates and site.name not in indices and 1 < (site.states or 0) <= _MOST_COMPONENTS
    }

    def visit(chunk: Chunk) -> tuple[Array, Statistics, Values]:
        def evidence(potentials: Potentials, probes: Values) -> tuple[Array, Array]:
            named = {name: Table(probe, (name,)) for name, probe in probes.items()}
            tables, _ = chunk.tables(fixed | potentials, named)
            per_item = chunk.log_evidence(tables, temperature)
            total = (per_item * chunk.fresh).sum()
            return total, per_item if temperature is None else chunk.log_evidence(tables)

        fixed = chunk.potentials()
        gradient = jax.grad(evidence, (0, 1), has_aux=True)
        (weights, usage), per_item = gradient({name: fixed[name] for name in learned}, counted)
        sums = {
            name: chunk.factors[name].family.sums(
                chunk.naturals[name], chunk.features[name], weight
            )
            for name, weight in weights.items()
        }
        ones = (1,) * len(group.terms[0].axes)
        return chunk.per_item(per_item), sums, {k: x.reshape(*ones, -1) for k, x in usage.items()}

    (per_item, sums, usage), naturals = sweep(reading, group, factors, visit)
    return Expectation(
        possible(per_item.sum()),
        {name: factors[name].family.statistics(naturals[name], sums[name]) for name in learned},
        {name: counts.ravel() for name, counts in usage.items()},
    )
