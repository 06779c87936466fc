"""Moving between a value's constrained set and the real numbers."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool
from numpyro.distributions import biject_to, constraints

Values = dict[str, Array]
Constraints = dict[str, constraints.Constraint]
# Where a value on the edge of its set goes: close to that edge, but still able to leave it.
_EDGE = 15.0


def elementary(constraint: Any) -> Any:
    """The constraint without any `independent` around it."""
    while isinstance(constraint, constraints.independent):
        constraint = constraint.base_constraint
    return constraint


def bounds(constraint: Any) -> tuple[Any, Any] | None:
    """The lower and upper bounds, if the constraint is nothing but those."""
    constraint = elementary(constraint)
    low = getattr(constraint, "lower_bound", None)
    high = getattr(constraint, "upper_bound", None)
    if constraint is not constraints.real and low is None and high is None:
        return None
    return -jnp.inf if low is None else low, jnp.inf if high is None else high


def admit(value: Array, constraint: Any) -> tuple[Array, Bool[Array, ""]]:
    """A starting value, with simplexes normalised, and whether it lies in its closed set."""
    if (limits := bounds(constraint)) is not None:
        inside = (value >= limits[0]) & (value <= limits[1])
    elif elementary(constraint) is constraints.simplex:
        value = value / value.sum(-1, keepdims=True)
        inside = value >= 0
    else:
        inside = jnp.asarray(constraint(value))
    return value, inside.all() & jnp.isfinite(value).all()


def unconstrain(values: Values, sets: Constraints) -> Values:
    """Each value as real numbers, all finite even on the edge of its set."""
    return {
        key: jnp.nan_to_num(biject_to(sets[key]).inv(value), posinf=_EDGE, neginf=-_EDGE)
        for key, value in values.items()
    }


def constrain(reals: Values, sets: Constraints) -> Values:
    """The inverse of `unconstrain`."""
    return {key: jnp.asarray(biject_to(sets[key])(real)) for key, real in reals.items()}
