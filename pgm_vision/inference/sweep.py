"""One pass over a group's items, a chunk at a time: what the E-step and all queries are made of."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from pgm_vision.distributions.families import IMPOSSIBLE, Quadratic
from pgm_vision.inference.constraints import Values
from pgm_vision.inference.elimination import Table, add, combine, eliminate
from pgm_vision.inference.gaussian_latents import COLUMN, ROW, QuadraticTables, integrate
from pgm_vision.inference.kernels import kernel
from pgm_vision.inference.program.dataflow import dependencies, union
from pgm_vision.inference.program.factors import Factor
from pgm_vision.inference.program.groups import Group, Term
from pgm_vision.inference.program.reading import Factors, Reading
from pgm_vision.inference.program.staging import stage

Potentials = dict[str, Array | Quadratic]


@dataclass(frozen=True)
class Chunk:
    """Some of a group's items, with each site's factor, natural parameters and features."""

    group: Group
    factors: Factors
    naturals: dict[str, PyTree]
    features: dict[str, PyTree]
    fresh: Float[Array, " items"]

    def potentials(self) -> Potentials:
        """Each site's table, as its family gives it."""
        tables = {
            name: factor.family.log_table(self.naturals[name], self.features[name])
            for name, factor in self.factors.items()
        }
        return {
            name: table if isinstance(table, Quadratic) else jnp.maximum(table, IMPOSSIBLE)
            for name, table in tables.items()
        }

    def tables(
        self, potentials: Potentials, probes: Mapping[str, Table] | None = None
    ) -> tuple[list[Table], Table | None]:
        """The tables that the group's plan starts from, and the mean of its Gaussian latents.

        Each probe is added to the table of the latent that it is keyed by. The gradient of the
        evidence in a probe of zeros is that latent's posterior.
        """
        tables, quadratics, probes = [], [], probes or {}
        for term in self.group.terms:
            potential = potentials[term.name]
            if isinstance(potential, Quadratic):
                quadratics.append(self._quadratic(term, potential))
            else:
                table = self._table(term, potential)
                tables.append(add([table, probes[term.name]]) if term.name in probes else table)
        if not quadratics:
            return tables, None
        integral, mean = integrate(quadratics)
        return [*tables, integral], mean

    def log_evidence(
        self, tables: list[Table], temperature: float | None = None
    ) -> Float[Array, " items"]:
        """Each item's log density, with all latents marginalised."""
        if temperature is not None:
            cooled = [Table(table.values / temperature, table.axes) for table in tables]
            return temperature * self.log_evidence(cooled)
        result = eliminate(tables, self.group.steps, self.group.sizes)[-1]
        plate = self.group.plate
        return jnp.broadcast_to(result.along([plate and plate.name]), self.fresh.shape)

    def per_item(self, values: Float[Array, " items"]) -> Float[Array, "*batch"]:
        """One number for each item, on the batch axis where `sweep` will join it up."""
        axis, rank = self.group.chunks.axis, len(self.group.terms[0].axes)
        return values.reshape([-1 if i == axis else 1 for i in range(rank)])

    def _named(self, term: Term, array: Array, *latent_axes: str, indexed: bool = True) -> Table:
        factor = self.factors[term.name]
        axes = [*term.axes, *latent_axes]
        if indexed and factor.index_axis is not None:
            axes = [None if name == factor.index_axis else name for name in axes]
            axes.append(factor.index_axis)
        elif indexed and factor.index is not None:
            index = factor.index.reshape(factor.index.shape + (1,) * (len(latent_axes) + 1))
            array = jnp.take_along_axis(array, index, axis=-1)[..., 0]
        return Table.of(array, axes)

    def _weighted(self, term: Term, table: Table, fill: float = 0.0) -> Table:
        if (weight := self.factors[term.name].weight) is None:
            return table
        return combine(
            lambda t, w: jnp.where(w == 0, fill, t * w), table, Table.of(weight, term.axes)
        )

    def _table(self, term: Term, potential: Array) -> Table:
        # A masked latent has to sum to one, like any other.
        enumerated = term.site in self.group.discrete
        fill = -math.log(term.site.states or 1) if enumerated else 0.0
        return self._weighted(term, self._named(term, potential), fill)

    def _quadratic(self, term: Term, potential: Quadratic) -> QuadraticTables:
        inner = term.site.plates - self.group.gaussian[0].plates
        tables = (
            self._named(term, potential.constant),
            self._named(term, potential.linear, ROW),
            self._named(term, potential.precision, ROW, COLUMN, indexed=False),
        )
        sizes = {plate.name: plate.size for plate in sorted(inner)}
        return QuadraticTables(*(self._weighted(term, table).total(sizes) for table in tables))


def sweep(
    reading: Reading, group: Group, factors: Factors, visit: Callable[[Chunk], PyTree]
) -> tuple[Any, dict[str, PyTree]]:
    """Gather `visit` over a group's chunks, as `Chunks.fold` does. Also returns the naturals."""
    factors = {term.name: factors[term.name] for term in group.terms}
    naturals = {name: factor.family.natural() for name, factor in factors.items()}
    prepared = {name: reading.features[name] for name in factors if name in reading.features}

    def on_chunk(arrays: tuple[Factors, PyTree], prepared: PyTree, fresh: Array) -> PyTree:
        features = {
            name: prepared[name] if name in prepared else _features(factor)
            for name, factor in arrays[0].items()
        }
        return visit(Chunk(group, *arrays, features, fresh))

    return group.chunks.fold(on_chunk, (factors, naturals), prepared), naturals


def with_features(reading: Reading, values: Values) -> Reading:
    """Compute, once, whatever the families need from data that no held value affects."""
    return replace(reading, features=_prepare(reading, values))


@kernel
def _prepare(reading: Reading, values: Values) -> dict[str, PyTree]:
    def features(values: Values) -> dict[str, PyTree]:
        factors = reading.factors(values)
        return {name: _features(factor) for name, factor in factors.items()}

    factors, parents = reading.factors(values), dependencies(stage(features, values)[0].graph)
    return {
        term.name: group.chunks.prepare(_features, factors[term.name])
        for group in reading.groups
        for term in group.terms
        if group.chunks.varies(factors[term.name].value) and not union(parents[term.name])
    }


def _features(factor: Factor) -> PyTree:
    return factor.family.features(factor.value, factor.mask)
