"""The first look at a program: its sites and plates, and what depends on what."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.core import Tracer
from jaxtyping import Array, PyTree
from numpyro.distributions import constraints

from pgm_vision.distributions.families import unwrap
from pgm_vision.inference.constraints import Constraints, Values, constrain, unconstrain
from pgm_vision.inference.errors import ProgramError, quoted
from pgm_vision.inference.program import sites as tracing
from pgm_vision.inference.program.arguments import Arguments, Placeholder
from pgm_vision.inference.program.dataflow import dependencies, union
from pgm_vision.inference.program.sites import Kind, Message, Plate, Site
from pgm_vision.inference.program.staging import Staged, stage

RANDOM = "the random key"
_NEEDS_CONTENTS = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


class Opening(NamedTuple):
    """What a program provides for a fit to start from."""

    values: Values
    constraints: Constraints
    supports: dict[str, Array]
    valid: dict[str, Array]


@dataclass(frozen=True)
class Survey:
    """A program, as called with certain arguments.

    Attributes:
        opening: from `{RANDOM: key}` and `data` to an `Opening`.
        shapes: that `Opening`'s shapes.
        modules: each parameter that is not a single array, with its arrays left out.
        data: the arguments that are traced. Empty if the program needs NumPy on their contents.
    """

    program: Callable[..., Any]
    arguments: Arguments
    data: dict[str, Any]
    sites: dict[str, Site]
    opening: Staged
    shapes: Opening
    modules: dict[str, PyTree]

    def named(self, *kinds: Kind) -> list[str]:
        return [name for name, site in self.sites.items() if site.kind in kinds]

    def keys(self, *kinds: Kind) -> list[str]:
        return [key for name in self.named(*kinds) for key in self.sites[name].keys]

    def trace(self, data: dict[str, Any], choose: Callable[[Message], Any]) -> dict[str, Message]:
        """Run the program where nothing that matters is drawn at random."""
        return tracing.trace(self.program, self.arguments.with_arrays(data), _any_key(), choose)

    @property
    def observed_size(self) -> int:
        """How many numbers are observed: the scale on which objectives are compared."""
        return max(1, sum(self.sites[name].size for name in self.named(Kind.OBSERVED)))

    @property
    def item_plate(self) -> Plate | None:
        """The plate that is most likely to count the items of the data."""
        plates = {
            plate
            for name in self.named(Kind.OBSERVED, Kind.FACTOR)
            for plate in self.sites[name].plates
        }
        leading = {array.shape[0] for array in self.arguments.arrays.values() if array.shape}
        return max(plates, key=lambda p: (p.size in leading, p.size, p.name), default=None)

    @property
    def marked_arguments(self) -> Arguments:
        """The arguments, with the arrays that are data told from those that are settings."""
        read = union([(site.value_parents, site.mask_parents) for site in self.sites.values()])
        plate, positional = self.item_plate, Arguments.of(tuple(self.arguments.positional), {})
        keys = frozenset(
            key
            for key, array in self.arguments.arrays.items()
            if key in read
            or key in positional.arrays
            or key not in self.data
            or (plate is not None and plate.size in array.shape)
        )
        return replace(self.arguments, data_keys=keys)

    @property
    def covariate_keys(self) -> frozenset[str]:
        """The array arguments that some distribution depends on, or may."""
        read = union([site.distribution_parents for site in self.sites.values()])
        return frozenset(
            key for key in self.arguments.arrays if key in read or key not in self.data
        )

    def per_item_keys(self) -> list[str]:
        """The parameters that have an element for each item of the data."""
        plate, shapes = self.item_plate, self.shapes.values
        keys = [
            k for k in self.keys(Kind.PARAM, Kind.GLOBAL) if plate and plate.size in shapes[k].shape
        ]
        if not keys or not plate or (more := self.of_items(np.zeros(plate.size + 1, int))) is None:
            return keys
        return [key for key in keys if more.shapes.values[key].shape != shapes[key].shape]

    def of_items(self, items: np.ndarray) -> "Survey | None":
        """The same program on some of the items, or None if its size does not follow the data."""
        if (plate := self.item_plate) is None:
            return None
        try:
            subset = survey(self.program, self.marked_arguments.select(plate.size, items))
        except (TypeError, ValueError, IndexError):
            return None
        wanted = plate._replace(size=len(items))
        return subset if any(wanted in site.plates for site in subset.sites.values()) else None


def survey(program: Callable[..., Any], arguments: Arguments) -> Survey:
    """Trace a program twice, on shapes alone: for its starting values, and for its structure."""
    for key, array in arguments.arrays.items():
        if array.shape[:1] == (0,) and key == "argument 0":
            raise ProgramError(f"The data are empty: the first argument has shape {array.shape}.")
    try:
        data = {
            k: x if isinstance(x, Placeholder) else jnp.asarray(x)
            for k, x in arguments.arrays.items()
        }
        return _survey(program, arguments, data)
    except _NEEDS_CONTENTS:
        contents = {
            key: np.zeros(x.shape, x.dtype) if isinstance(x, Placeholder) else np.asarray(x)
            for key, x in arguments.arrays.items()
        }
        return _survey(program, arguments.with_arrays(contents), {})


def _survey(program: Callable[..., Any], arguments: Arguments, data: dict[str, Any]) -> Survey:
    sites: dict[str, Site] = {}
    modules: dict[str, PyTree] = {}

    def open_program(random: Values, data: Values) -> Opening:
        messages = tracing.trace(program, arguments.with_arrays(data), random[RANDOM], _start)
        opening = Opening({}, {}, {}, {})
        for name, message in messages.items():
            sites[name] = _record(message, opening)
            if message["type"] == "param" and sites[name].keys != (name,):
                blanks = dict.fromkeys(sites[name].keys, 0)
                modules[name] = tracing.unflatten(name, message["value"], blanks)
        return opening

    def parts(inputs: Values, data: Values) -> dict[str, tuple[PyTree, ...]]:
        called = arguments.with_arrays(data)
        messages = tracing.trace(program, called, inputs[RANDOM], tracing.given(inputs))
        return {name: _parts(message, inputs["any value"]) for name, message in messages.items()}

    random = {RANDOM: _any_key()}
    opening, shapes = stage(open_program, random, data)
    inputs = {**shapes.values, **random, "any value": Placeholder((), jnp.float32)}
    parents = dependencies(stage(parts, inputs, data)[0].graph)
    for name, site in sites.items():
        distribution, value, mask, support = (union(x) - {"any value"} for x in parents[name])
        sites[name] = replace(
            site, distribution_parents=distribution, value_parents=value, mask_parents=mask
        )
        _check_parents(sites[name], support & shapes.values.keys())
    return Survey(program, arguments, data, _classify(sites), opening, shapes, modules)


@functools.cache
def _any_key() -> Array:
    with jax.ensure_compile_time_eval():
        return jax.random.key(0)


def _start(message: Message) -> PyTree:
    """A parameter starts where the program says; a latent, near its prior's median."""
    name, distribution = message["name"], message["fn"]
    if message["type"] == "param":
        if (value := tracing.initial_value(message)) is None:
            raise ProgramError(f"Parameter {name!r} needs an initial value.")
        flat = tracing.flatten(name, value)
        return flat[name].astype(float) if name in flat else value
    key, sets = numpyro.prng_key(), {name: distribution.support}
    try:
        if distribution.support.is_discrete:
            return distribution.sample(key).astype(int)
        draws = unconstrain({name: distribution.sample(key, (15,))}, sets)[name]
        return constrain({name: jnp.median(draws, axis=0)}, sets)[name]
    except NotImplementedError:  # an improper prior cannot be sampled
        return tracing.feasible(distribution, jnp.zeros(distribution.shape()))


def _record(message: Message, opening: Opening) -> Site:
    """Describe one site, and add what it provides to `opening`."""
    name, distribution = message["name"], message["fn"]
    if message["type"] == "param":
        values = tracing.flatten(name, message["value"])
        opening.values.update(values)
        opening.constraints.update({key: _constraint(message) for key in values})
        return Site(name, Kind.PARAM, tuple(values))
    value = jnp.asarray(message["value"])
    value_batch = value.shape[: max(value.ndim - distribution.event_dim, 0)]
    try:
        shape = np.broadcast_shapes(distribution.shape(), value.shape)
        batch_shape = np.broadcast_shapes(distribution.batch_shape, value_batch)
    except ValueError:
        raise ProgramError(
            f"Site {name!r} observes shape {value.shape}, but its plates and distribution have "
            f"batch shape {distribution.batch_shape} and event shape {distribution.event_shape}. "
            "Use .to_event(n) for the last n axes of each item."
        ) from None
    plates = {f.dim: Plate(f.name, f.dim, f.size) for f in message["cond_indep_stack"]}
    for dim in range(-len(batch_shape), 0):
        if batch_shape[dim] != (plates[dim].size if dim in plates else 1):
            plates[dim] = Plate(f"axis {dim} of {name}", dim, batch_shape[dim], declared=False)
    event_shape = shape[len(batch_shape) :]
    site = Site(name, Kind.GLOBAL, (name,), frozenset(plates.values()), batch_shape, event_shape)
    site = replace(site, scaled=message["scale"] is not None)
    if not message.get("unknown"):
        opening.valid[name] = _is_valid(distribution, value)
        auxiliary = message["infer"].get("is_auxiliary")
        return replace(site, kind=Kind.FACTOR if auxiliary else Kind.OBSERVED, keys=())
    opening.values[name] = value
    if not distribution.support.is_discrete:
        opening.constraints[name] = _constraint(message)
        return site
    if (support := tracing.support_of(message)) is not None:
        opening.supports[name] = support
    return replace(site, kind=Kind.DISCRETE, states=None if support is None else len(support))


def _constraint(message: Message) -> Any:
    if message["type"] == "param":
        return message["kwargs"].get("constraint", constraints.real)
    return unwrap(message["fn"])[0].support


def _is_valid(distribution: Any, value: Array) -> Array:
    """Whether every observed value that is not masked is finite and possible."""
    base, masks = unwrap(distribution)
    valid = jnp.isfinite(value)
    categorical = isinstance(
        base, numpyro.distributions.CategoricalProbs | numpyro.distributions.CategoricalLogits
    )
    fixed = not any(isinstance(x, Tracer) for x in jax.tree.leaves(base.support))
    if value.size and fixed and (categorical or getattr(base, "_validate_args", False)):
        possible = jnp.asarray(base.support(value))
        valid &= possible.reshape(possible.shape + (1,) * (value.ndim - possible.ndim))
    for mask, event_dim in masks:
        valid |= ~jnp.reshape(jnp.asarray(mask), jnp.shape(mask) + (1,) * event_dim)
    return valid.all()


def _parts(message: Message, any_value: Array) -> tuple[PyTree, ...]:
    """A site's distribution, value, mask and support, to learn what each of them depends on."""
    if message["type"] == "param":
        return (), (), (), _constraint(message)
    base, masks = unwrap(message["fn"])
    value = jnp.asarray(message["value"])
    density = base.log_prob(jnp.broadcast_to(any_value, value.shape).astype(value.dtype))
    continuous = message.get("unknown") and not message["fn"].support.is_discrete
    mask = [mask for mask, _ in masks], message["scale"]
    return density, value, mask, _constraint(message) if continuous else ()


def _check_parents(site: Site, support_parents: frozenset[str]) -> None:
    if RANDOM in site.parents:
        raise ProgramError(
            f"Site {site.name!r} depends on numpyro.prng_key(). Draw random values with "
            "numpyro.sample, so that they have a density."
        )
    if support_parents:
        raise ProgramError(
            f"The bounds of {site.name!r} depend on {quoted(sorted(support_parents))}. Give it "
            "fixed bounds, and rescale its value in the program."
        )


def _classify(sites: dict[str, Site]) -> dict[str, Site]:
    """Tell local latents from global ones, and find those that nothing observed depends on."""
    observed = [site for site in sites.values() if site.kind in (Kind.OBSERVED, Kind.FACTOR)]
    if not observed:
        raise ProgramError(
            f"Nothing is observed among the sites {quoted(sites)}. Pass the data to the program, "
            "and on to a site's obs=."
        )
    needed: set[str] = set()
    classified = {}
    for name, site in reversed(sites.items()):
        if site.kind in (Kind.GLOBAL, Kind.DISCRETE) and not site.states and name not in needed:
            site = replace(site, kind=Kind.BARREN)
        else:
            needed |= site.parents
        plates = {plate.name for plate in site.plates if plate.declared}
        among_data = plates and any(plates <= {p.name for p in other.plates} for other in observed)
        classified[name] = (
            replace(site, kind=Kind.LOCAL) if site.kind is Kind.GLOBAL and among_data else site
        )
    return dict(reversed(classified.items()))
