"""A fitted model, and everything that can be asked of it."""

import functools
import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, overload

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree
from scipy.special import logsumexp

from pgm_vision.inference import queries, storage
from pgm_vision.inference.constraints import Values
from pgm_vision.inference.engine import Arrays, Engine, Status
from pgm_vision.inference.errors import ProgramError, quoted
from pgm_vision.inference.kernels import Clock
from pgm_vision.inference.loop import Outcome
from pgm_vision.inference.memory import require_room
from pgm_vision.inference.model import Model
from pgm_vision.inference.preparation import check_shape, open_program, prepare
from pgm_vision.inference.program.arguments import Arguments
from pgm_vision.inference.program.reading import Reading, read
from pgm_vision.inference.program.sites import Kind, Site, unflatten
from pgm_vision.inference.program.survey import Opening, Survey, survey
from pgm_vision.inference.running import best_run
from pgm_vision.inference.simulation import simulate

_MOST_DRAWS = 64  # that a score or a posterior averages over


class TopStates(NamedTuple):
    """A discrete site's most probable states, best first."""

    states: Int[Array, "*plates top"]
    probabilities: Float[Array, "*plates top"]


@dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """What `pgv.fit` returns.

    Methods that take data take it as the program does. Without any, they use the training data,
    which a loaded fit does not have. The program's other arguments stay as they were fitted.
    """

    model: Model[...]
    engine: Engine
    arguments: Arguments
    outcome: Outcome

    @functools.cached_property
    def params(self) -> dict[str, PyTree]:
        """The constrained value of each parameter and held latent; for draws, their mean."""
        values = self.outcome.solution.values
        if values.keys() <= self.routes.keys():
            return {name: values[name] for name in self.routes if name in values}
        modules = survey(self.model.program, self.arguments).modules
        plain = {name: values[name] for name in self.routes if name in values}
        return plain | {name: unflatten(name, like, values) for name, like in modules.items()}

    @property
    def objective(self) -> Float[np.ndarray, " steps"]:
        """The engine's objective after each step, summed over items."""
        return self.outcome.objective

    @property
    def status(self) -> Status:
        return self.outcome.status

    @property
    def message(self) -> str:
        """The status, and the reason for it."""
        empty = "".join(
            f"; {name!r} has empty states {states}" for name, states in self.empty.items()
        )
        return f"{self.status}: {self.outcome.message}{empty}"

    @property
    def routes(self) -> dict[str, str]:
        """How each parameter and latent was dealt with."""
        return self.outcome.solution.routes

    @property
    def empty(self) -> dict[str, list[int]]:
        """After EM, the states of each discrete site that explain no item."""
        return self.outcome.solution.empty

    @property
    def draws(self) -> Arrays:
        """After MCMC or SVI, posterior draws with axes (chains, draws, ...)."""
        return self.outcome.solution.draws

    @property
    def seconds(self) -> Float[np.ndarray, " steps"]:
        """Wall time until each step had ended, without compiling."""
        return self.outcome.seconds

    @property
    def compile_seconds(self) -> float:
        return self.outcome.compile_seconds

    def __repr__(self) -> str:
        lines = [f"Fit of {self.model.name} by {type(self.engine).__name__}, {self.message}"]
        lines += [f"  {self.engine.objective_name}: {value:.7g}" for value in self.objective[-1:]]
        return "\n".join(lines + [f"  {name}: {route}" for name, route in self.routes.items()])

    @overload
    def score(self, *data: Any, per_item: Literal[False] = False, **keywords: Any) -> float: ...
    @overload
    def score(self, *data: Any, per_item: Literal[True], **keywords: Any) -> np.ndarray: ...
    def score(self, *data: Any, per_item: bool = False, **keywords: Any) -> float | np.ndarray:
        """The log likelihood of data, without priors. With draws, the predictive density."""
        reading, _, draws = self._prepare(self._survey(data, keywords))
        count = max((len(x) for x in draws.values()), default=1)
        tables = [
            queries.log_likelihoods(reading, {key: x[i] for key, x in draws.items()})
            for i in range(count)
        ]
        by_plate: dict[Any, np.ndarray] = {}
        for group, parts in zip(reading.groups, zip(*tables, strict=True), strict=True):
            if parts[0] is not None:
                by_plate[group.plate] = by_plate.get(group.plate, 0) + np.array(parts, float)
        scores = [np.asarray(logsumexp(x, axis=0) - np.log(count)) for x in by_plate.values()]
        if not per_item:
            return float(sum(score.sum() for score in scores))
        if len(scores) != 1 or None in by_plate:
            raise ProgramError(
                "The data are not the independent items of one plate, so have no score each."
            )
        return scores[0]

    def score_by(self, site: str, /, *data: Any, **keywords: Any) -> Float[Array, "items states"]:
        """log p(item, state) under `params`: how well each class explains each item.

        Unlike a posterior, it still tells the states apart when one of them is all but certain.
        """
        surveyed = self._survey(data, keywords)
        states = _discrete(surveyed, site).states or 1
        reading, opening, _ = self._prepare(surveyed)
        group = reading.group_of(site)
        if surveyed.sites[site].plates != {group.plate}:
            raise ProgramError(f"Site {site!r} does not have exactly one value for each item.")
        size = states * max(surveyed.sites[site].size, states * group.chunks.size)
        require_room(size, f"Scoring by {site!r}", "Use posterior(top=k).", copies=1)
        return queries.log_likelihoods_by_state(reading, opening.values, site)

    @overload
    def posterior(self, site: str, /, *data: Any, top: None = None, **keywords: Any) -> Array: ...
    @overload
    def posterior(self, site: str, /, *data: Any, top: int, **keywords: Any) -> TopStates: ...
    def posterior(
        self, site: str, /, *data: Any, top: int | None = None, **keywords: Any
    ) -> Array | TopStates:
        """A discrete site's marginals, states on the last axis; or only its `top` states."""
        surveyed = self._survey(data, keywords)
        states = _discrete(surveyed, site).states or 1
        if top is not None and not 1 <= top <= states:
            raise ValueError(f"top must be from 1 to the {states} states of {site!r}, not {top}.")
        require_room(
            surveyed.sites[site].size * (top if top and not self.draws else states),
            f"The posterior of {site!r}",
            "Pass top=k for the k best states, or fewer items at a time.",
            copies=1,
        )
        reading, opening, draws = self._prepare(surveyed, may_hold=not data and not keywords)
        if site in reading.held:
            result = queries.frequencies(self.draws[site], opening.supports[site], top)
        else:
            result = queries.marginals(reading, draws, site, top)
        return result[0] if top is None else TopStates(*result)

    def decode(self, *data: Any, **keywords: Any) -> Values:
        """The jointly most probable discrete values, and each Gaussian latent's mean given them."""
        surveyed = self._survey(data, keywords)
        reading, opening, _ = self._prepare(surveyed, may_hold=not data and not keywords)
        values = opening.values
        decoded = {k: values[k] for k in surveyed.named(Kind.LOCAL, Kind.DISCRETE) if k in values}
        for name, value in queries.best_explanation(reading, values).items():
            decoded[name] = opening.supports[name][value] if name in opening.supports else value
        return decoded

    def sample(
        self, *data: Any, count: int | None = None, seed: int = 0, **keywords: Any
    ) -> Values:
        """New values of every latent and observed site, for `count` items or as many as the data.

        Data are needed only where distributions depend on them, as in a regression.
        """
        surveyed = self._survey(data, keywords, need_contents=False)
        arguments = surveyed.arguments
        needed = surveyed.covariate_keys & arguments.data_keys
        if needed and (count is not None or not self._with(data, keywords).has_contents):
            raise ProgramError(
                f"The program's distributions depend on {quoted(sorted(needed))}. Pass data to "
                "sample(), with as many items as you want, and no count."
            )
        if count is not None:
            if count < 1:
                raise ValueError(f"count must be at least 1, not {count}.")
            if (resized := surveyed.of_items(np.zeros(count, int))) is None:
                raise ProgramError(
                    "The program's size does not follow its data, so count cannot set it."
                )
            self._check_shapes(surveyed := resized)
        shared = self._draws(surveyed.keys(Kind.PARAM, Kind.GLOBAL))
        which = np.random.default_rng(seed).integers(
            max((len(x) for x in shared.values()), default=1)
        )
        return simulate(
            surveyed, {key: x[which] for key, x in shared.items()}, jax.random.key(seed)
        )

    def resume(
        self,
        *data: Any,
        engine: Engine | None = None,
        seed: int = 0,
        progress: bool | None = None,
        **keywords: Any,
    ) -> "Fit":
        """Carry on from here. Give the training data again if the fit was loaded.

        With the same kind of engine, the objective and any MCMC draws continue this fit's.
        """
        engine = engine or self.engine
        same = type(engine) is type(self.engine)
        with Clock().running() as clock:
            surveyed = survey(self.model.program, self._with(data, keywords).complete())
            outcome = best_run(
                self.model,
                surveyed,
                engine,
                clock,
                seed=seed,
                init=self.outcome.solution.values,
                progress=progress,
                previous=self.outcome.solution if same else None,
                steps_done=len(self.objective) if same else 0,
            )
        if same:
            outcome = replace(
                outcome,
                objective=np.concatenate([self.objective, outcome.objective]),
                seconds=np.concatenate([self.seconds, self.seconds[-1:].sum() + outcome.seconds]),
                compile_seconds=self.compile_seconds + outcome.compile_seconds,
            )
        return Fit(self.model, engine, surveyed.marked_arguments, outcome)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file, atomically. It holds no code and no training data."""
        storage.write(path, self.model, self.engine, self.arguments, self.outcome)

    def _with(self, data: tuple[Any, ...], keywords: dict[str, Any]) -> Arguments:
        return self.arguments.updated(Arguments.of(data, keywords))

    def _survey(
        self, data: tuple[Any, ...], keywords: dict[str, Any], need_contents: bool = True
    ) -> Survey:
        arguments = self._with(data, keywords)
        surveyed = survey(self.model.program, arguments.complete(need_contents))
        if (data or keywords) and (own := surveyed.per_item_keys()):
            raise ProgramError(
                f"{quoted(own)} has a value for each training item, so none for other data. "
                "Make it a latent in the items' plate, or fit the new data."
            )
        self._check_shapes(surveyed)
        return surveyed

    def _check_shapes(self, surveyed: Survey) -> None:
        values = self.outcome.solution.values
        for key in surveyed.keys(Kind.PARAM, Kind.GLOBAL):
            if key not in values:
                raise ProgramError(
                    f"The program has a site {key!r}, which this fit has no value for."
                )
            check_shape(key, values[key].shape, surveyed.shapes.values[key].shape)

    def _prepare(self, surveyed: Survey, may_hold: bool = False) -> tuple[Reading, Opening, Arrays]:
        """Marginalise every local latent or, failing that on the training data, use its draws."""

        def holding(latents: Collection[str]) -> tuple[Reading, Opening, Arrays]:
            reading = read(surveyed, latents, self.engine.chunk_size)
            draws, values = self._draws(reading.held), self.outcome.solution.values
            point = {key: values[key] if key in values else draws[key][-1] for key in reading.held}
            opening = open_program(surveyed, (), jax.random.key(0))._replace(values=point)
            return prepare(surveyed, reading, opening), opening, draws

        try:
            return holding(())
        except ProgramError:
            if not (may_hold and self.draws):
                raise
            return holding(self.draws)

    def _draws(self, keys: Collection[str]) -> Arrays:
        """Evenly spaced draws of these keys, on one leading axis."""
        flat = {k: np.reshape(x, (-1, *x.shape[2:])) for k, x in self.draws.items() if k in keys}
        total = max((len(x) for x in flat.values()), default=1)
        chosen = np.linspace(0, total - 1, min(total, _MOST_DRAWS)).round().astype(int)
        values = self.outcome.solution.values
        return {
            k: flat[k][chosen]
            if k in flat
            else np.broadcast_to(values[k], (len(chosen), *values[k].shape))
            for k in keys
        }


def _discrete(surveyed: Survey, name: str) -> Site:
    if name not in (discrete := surveyed.named(Kind.DISCRETE)):
        raise ProgramError(
            f"{name!r} is not among the discrete latents ({quoted(discrete) or 'none'}). "
            "For a continuous latent, use decode() or draws."
        )
    return surveyed.sites[name]
