"""Conjugate priors, which add pseudo-counts to the statistics of the parameter they describe."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import numpyro.distributions as dist
from jaxtyping import Array, Float

from pgm_vision.distributions.families import rules
from pgm_vision.distributions.families.protocol import Estimate, Family, Rule


class Conjugacy(NamedTuple):
    """A prior's arguments, and the total and weight that they amount to under `rule`."""

    arguments: tuple[str, ...]
    rule: Rule
    pseudo_counts: Callable[..., tuple[Any, Any]]


CONJUGACIES: dict[type, Conjugacy] = {
    dist.Dirichlet: Conjugacy(("concentration",), rules.FREQUENCIES, lambda a: (a - 1, 1.0)),
    dist.Beta: Conjugacy(
        ("concentration1", "concentration0"), rules.PROPORTION, lambda a, b: (a - 1, a + b - 2)
    ),
    dist.Gamma: Conjugacy(("concentration", "rate"), rules.RATE, lambda a, b: (a - 1, b)),
    dist.InverseGamma: Conjugacy(
        ("concentration", "rate"), rules.VARIANCE, lambda a, b: (2 * b, 2 * (a + 1))
    ),
}


class ConjugatePrior(Family):
    """One of `CONJUGACIES`, at a value that is being learned."""

    value: Float[Array, "*cells event"]
    arguments: tuple[Float[Array, "*cells event"], ...]
    kind: type = eqx.field(static=True)

    def natural(self) -> Float[Array, "*cells event"]:
        prior = self.kind(*self.arguments, validate_args=False)
        log_prob = prior.log_prob(self.value)
        return log_prob[..., None] if prior.event_dim else log_prob

    def log_table(self, natural: Array, features: Any) -> Float[Array, "*cells"]:
        return natural.sum(-1)

    def estimates(self, statistics: Array) -> dict[str, Estimate]:
        conjugacy = CONJUGACIES[self.kind]
        total, weight = conjugacy.pseudo_counts(*self.arguments)
        return {"value": Estimate(conjugacy.rule, statistics * total, statistics * weight)}
