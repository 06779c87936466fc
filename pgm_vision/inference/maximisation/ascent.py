"""Gradient ascent on Q, for the parameters that have no closed form."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from pgm_vision.inference.constraints import Constraints, Values, constrain, unconstrain
from pgm_vision.inference.expectation import Statistics, expected_log_joint
from pgm_vision.inference.program.reading import Reading


def ascend(
    reading: Reading,
    sets: Constraints,
    values: Values,
    keys: list[str],
    statistics: Statistics,
    max_steps: int,
) -> Values:
    """Take L-BFGS steps for as long as they raise Q."""

    def loss_at(moved: Values) -> Array:
        loss = -expected_log_joint(reading.factors(values | moved), statistics)
        return jnp.where(jnp.isnan(loss), jnp.inf, loss)

    def loss(reals: Values) -> Array:
        return loss_at(constrain(reals, sets))

    optimiser = optax.lbfgs()
    value_and_grad = optax.value_and_grad_from_state(loss)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        reals, state, count, _ = carry
        before, gradient = value_and_grad(reals, state=state)
        change, state = optimiser.update(
            gradient, state, reals, value=before, grad=gradient, value_fn=loss
        )
        after = optax.tree.get(state, "value")
        moved = _where(after <= before, optax.apply_updates(reals, change), reals)
        return moved, state, count + 1, after < before

    old = {key: values[key] for key in keys}
    reals = unconstrain(old, sets)
    start = reals, optimiser.init(reals), 0, True
    reals, *_ = jax.lax.while_loop(lambda carry: carry[3] & (carry[2] < max_steps), step, start)
    new = constrain(reals, sets)
    return _where(loss_at(new) <= loss_at(old), new, old)


def _where(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, otherwise)
