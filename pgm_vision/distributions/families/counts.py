"""Families whose tables are linear in counts: categories, successes and arrivals."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Bool, Float, Shaped
from numpyro.distributions.util import clamp_probs

from pgm_vision.distributions.families import rules
from pgm_vision.distributions.families.arrays import IMPOSSIBLE, as_float, safe_log, sum_product
from pgm_vision.distributions.families.protocol import Estimate, Family

Value = Shaped[Array, "*batch event"]
Mask = Bool[Array, "*batch event"] | None
Pair = Float[Array, "*batch 2 event"]
Counts = tuple[Float[Array, "*batch statistics event"], Float[Array, "*batch"]]


def _counts(statistics: list[Array], base_measure: Array, mask: Mask) -> Counts:
    kept = True if mask is None else mask
    *arrays, base = jnp.broadcast_arrays(
        *(jnp.where(kept, x, 0) for x in [*statistics, base_measure])
    )
    return jnp.stack(arrays, axis=-2), base.sum(-1)


def _log_table(natural: Float[Array, "*cells statistics event"], features: Counts) -> Array:
    statistics, base_measure = features
    return sum_product(natural, statistics, (-2, -1))[..., 0, 0] + base_measure


def _log_simplex(chances: Array, logits: bool) -> Array:
    return jnp.maximum(jax.nn.log_softmax(chances), IMPOSSIBLE) if logits else safe_log(chances)


def _frequencies(counts: Array, logits: bool) -> dict[str, Estimate]:
    rule = rules.LOG_FREQUENCIES if logits else rules.FREQUENCIES
    return {"chances": Estimate(rule, counts, counts.sum(-1, keepdims=True))}


class Categorical(Family):
    """One of several states per element. `chances` are probabilities, or else `logits`."""

    chances: Float[Array, "*cells event states"]
    logits: bool = eqx.field(static=True)

    def features(self, value: Value, mask: Mask) -> tuple[Value, Mask]:
        return value.astype(int), mask

    def natural(self) -> Float[Array, "*cells event states"]:
        return _log_simplex(self.chances, self.logits)

    def log_table(self, natural: Array, features: tuple[Value, Mask]) -> Float[Array, "*batch"]:
        value, mask = features
        picked = jnp.take_along_axis(natural, value[..., None], axis=-1, mode="clip")[..., 0]
        return (picked if mask is None else jnp.where(mask, picked, 0)).sum(-1)

    def estimates(self, statistics: Array) -> dict[str, Estimate]:
        return _frequencies(statistics, self.logits)


class Multinomial(Family):
    """A histogram over states. `chances` are probabilities, or else `logits`."""

    chances: Float[Array, "*cells states"]
    logits: bool = eqx.field(static=True)

    def features(self, value: Value, mask: Mask) -> Counts:
        value = as_float(value)
        return value[..., None, :], gammaln(value.sum(-1) + 1) - gammaln(value + 1).sum(-1)

    def natural(self) -> Float[Array, "*cells 1 states"]:
        return _log_simplex(self.chances, self.logits)[..., None, :]

    def log_table(self, natural: Array, features: Counts) -> Float[Array, "*batch"]:
        return _log_table(natural, features)

    def estimates(self, statistics: Array) -> dict[str, Estimate]:
        return _frequencies(statistics[..., 0, :], self.logits)


class Binomial(Family):
    """Successes in `trials`, or in one if that is None. `chance` may be `logits`."""

    chance: Float[Array, "*cells event"]
    trials: Shaped[Array, "*batch event"] | None
    logits: bool = eqx.field(static=True)

    def features(self, value: Value, mask: Mask) -> Counts:
        wins = as_float(value)
        if self.trials is None:
            return _counts([wins, 1 - wins], jnp.zeros(()), mask)
        losses = self.trials - wins
        ways = gammaln(wins + losses + 1) - gammaln(wins + 1) - gammaln(losses + 1)
        return _counts([wins, losses], ways, mask)

    def natural(self) -> Pair:
        if self.logits:
            return jax.nn.log_sigmoid(jnp.stack([self.chance, -self.chance], axis=-2))
        chance = jnp.asarray(clamp_probs(self.chance))
        return jnp.stack([jnp.log(chance), jnp.log1p(-chance)], axis=-2)

    def log_table(self, natural: Pair, features: Counts) -> Float[Array, "*batch"]:
        return _log_table(natural, features)

    def estimates(self, statistics: Pair) -> dict[str, Estimate]:
        rule = rules.LOG_ODDS if self.logits else rules.PROPORTION
        return {"chance": Estimate(rule, statistics[..., 0, :], statistics.sum(-2))}


class Arrivals(Family):
    """A Poisson process, seen as events in unit time or, if `waiting`, as the time to one event."""

    rate: Float[Array, "*cells event"]
    waiting: bool = eqx.field(static=True)

    def features(self, value: Value, mask: Mask) -> Counts:
        value, one = as_float(value), jnp.ones(())
        events, time = (one, value) if self.waiting else (value, one)
        return _counts([events, time], -gammaln(events + 1), mask)

    def natural(self) -> Pair:
        return jnp.stack([safe_log(self.rate), -self.rate], axis=-2)

    def log_table(self, natural: Pair, features: Counts) -> Float[Array, "*batch"]:
        return _log_table(natural, features)

    def estimates(self, statistics: Pair) -> dict[str, Estimate]:
        return {"rate": Estimate(rules.RATE, statistics[..., 0, :], statistics[..., 1, :])}
