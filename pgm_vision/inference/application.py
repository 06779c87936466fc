"""Applying fitted values to data: the checks and the preparation that every question shares."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from pgm_vision.inference.engine import Arrays, Solution
from pgm_vision.inference.errors import ProgramError, quoted
from pgm_vision.inference.model import Model
from pgm_vision.inference.preparation import check_shape, open_program, prepare
from pgm_vision.inference.program.arguments import Arguments
from pgm_vision.inference.program.reading import Reading, read
from pgm_vision.inference.program.recording import Opening
from pgm_vision.inference.program.sites import Kind
from pgm_vision.inference.program.survey import Survey, survey

_MOST_DRAWS = 64  # that a score or a posterior averages over


class Applied(NamedTuple):
    """A reading of some data, with the fit's point values and its draws of the held keys."""

    reading: Reading
    opening: Opening
    draws: Arrays


@dataclass(frozen=True, eq=False)
class Application:
    """A solution, with the model and the training arguments that it belongs to."""

    model: Model[...]
    arguments: Arguments
    solution: Solution
    chunk_size: int | None

    @functools.cached_property
    def training(self) -> Survey:
        """The program on the training data, or on their shapes, checked against the solution."""
        surveyed = survey(self.model.program, self.arguments.complete(need_contents=False))
        values = self.solution.values
        for key in surveyed.keys(Kind.PARAM, Kind.GLOBAL):
            if key not in values:
                raise ProgramError(f"The program has a site {key!r}, and this fit has not.")
            if surveyed.data or self.arguments.has_contents:  # else it was run on zeros
                check_shape(key, values[key].shape, surveyed.shapes.values[key].shape)
        return surveyed

    @property
    def shared_keys(self) -> list[str]:
        return self.training.keys(Kind.PARAM, Kind.GLOBAL)

    @functools.cached_property
    def _per_item_keys(self) -> list[str]:
        return self.training.per_item_keys()

    def given(self, data: tuple[Any, ...], keywords: dict[str, Any]) -> Arguments:
        return Arguments.of(data, keywords).spelled_like(self.arguments, self.model.program)

    def survey(self, given: Arguments, need_contents: bool = True) -> Survey:
        """The program with these arguments replaced. Its own starting values play no part."""
        if given.named and self._per_item_keys:
            raise ProgramError(
                f"{quoted(self._per_item_keys)} has a value for each training item, so none for "
                "other data. Make it a latent in the items' plate, or fit the new data."
            )
        arguments = self.arguments.updated(given).complete(need_contents)
        known = {key: self.solution.values[key] for key in self.shared_keys}
        return survey(self.model.program, arguments, known)

    def survey_for_sampling(self, given: Arguments, count: int | None) -> Survey:
        """As `survey`, with shapes alone standing in for data that are only ever observed."""
        if count is not None and count < 1:
            raise ValueError(f"count must be at least 1, not {count}.")
        plate, old = self.training.item_plate, self.arguments
        given = Arguments({name: x for name, x in given.named.items() if x is not None})
        new = {key: x for key, x in given.arrays.items() if key in old.data_keys}
        fresh = bool(new) or count is not None or not old.has_contents
        if fresh and (absent := (self.training.covariate_keys & old.data_keys) - new.keys()):
            raise ProgramError(
                f"The program's distributions depend on {quoted(sorted(absent))}. Pass that to "
                "sample(), with as many items as you want."
            )
        for key, array in new.items():
            if (
                plate
                and plate.size in (shape := old.arrays[key].shape)
                and array.ndim == len(shape)
            ):
                count = count or array.shape[shape.index(plate.size)]
        if count is None:
            return self.survey(given, need_contents=False)
        blank = old.without_contents(old.data_keys).select(
            plate.size if plate else 0, np.arange(count)
        )
        surveyed = self.survey(Arguments(blank.named | given.named), need_contents=False)
        if plate is None or not surveyed.has_plate(plate._replace(size=count)):
            raise ProgramError(f"The program's arguments cannot make it draw {count} items.")
        return surveyed

    def apply(self, surveyed: Survey, may_hold: bool = False, by_item: bool = False) -> Applied:
        """Marginalise every local latent or, failing that on the training data, use its draws."""

        def holding(latents: Collection[str]) -> Applied:
            items = self.training.item_plate
            along = items.name if by_item and items else None
            reading = read(surveyed, latents, self.chunk_size, along)
            draws, values = self.draws(reading.held), self.solution.values
            point = {key: values[key] if key in values else draws[key][-1] for key in reading.held}
            opening = open_program(surveyed, (), jax.random.key(0))._replace(values=point)
            return Applied(prepare(surveyed, reading, opening), opening, draws)

        try:
            return holding(())
        except ProgramError:
            if not (may_hold and self.solution.draws):
                raise
            return holding(self.solution.draws)

    def draws(self, keys: Collection[str]) -> Arrays:
        """Evenly spaced draws of these keys on one leading axis; a point value stands for all."""
        drawn = {k: np.concatenate(x) for k, x in self.solution.draws.items() if k in keys}
        total = max(map(len, drawn.values()), default=1)
        chosen = np.linspace(0, total - 1, min(total, _MOST_DRAWS)).round().astype(int)
        fixed = {key: self.solution.values[key] for key in keys if key not in drawn}
        repeated = {key: np.broadcast_to(x, (len(chosen), *x.shape)) for key, x in fixed.items()}
        return repeated | {key: x[chosen] for key, x in drawn.items()}
