"""Which family each of NumPyro's distributions belongs to."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array

from pgm_vision.distributions.families.arrays import Layout, as_float
from pgm_vision.distributions.families.counts import Arrivals, Binomial, Categorical, Multinomial
from pgm_vision.distributions.families.diagonal import DiagonalGaussian
from pgm_vision.distributions.families.full import FullGaussian
from pgm_vision.distributions.families.priors import CONJUGACIES, ConjugatePrior
from pgm_vision.distributions.families.protocol import Family

# By exact type: a subclass may have changed `log_prob`, and must not inherit a stale table.
_BUILDERS: dict[type, Callable[[Any, Layout], Family | None]] = {}


def register_family[Builder: Callable[[Any, Layout], Family | None]](
    *kinds: type[dist.Distribution],
) -> Callable[[Builder], Builder]:
    """Decorate a function from a distribution of these types and a `Layout` to its `Family`."""

    def register(builder: Builder) -> Builder:
        _BUILDERS.update(dict.fromkeys(kinds, builder))
        return builder

    return register


def family_of(distribution: dist.Distribution, layout: Layout) -> Family | None:
    """The family of an unwrapped distribution, or None if only its `log_prob` is known."""
    builder = _BUILDERS.get(type(distribution))
    return None if builder is None else builder(distribution, layout)


def prior_family_of(distribution: dist.Distribution, layout: Layout, value: Array) -> Family | None:
    """The family of a site whose value is itself unknown, with that value among its fields."""
    if conjugacy := CONJUGACIES.get(type(distribution)):
        arguments = [as_float(getattr(distribution, name)) for name in conjugacy.arguments]
        return ConjugatePrior(value, tuple(map(layout.arrange, arguments)), type(distribution))
    family = family_of(distribution, layout)
    return None if family is None else family.of_unknown(value)


def unwrap(distribution: dist.Distribution) -> tuple[Any, list[tuple[Any, int]]]:
    """Strip `expand`, `to_event` and `mask`. Each mask comes with the event rank that it lacks."""
    masks = []
    while isinstance(
        distribution, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution
    ):
        if isinstance(distribution, dist.MaskedDistribution):
            masks.append((distribution._mask, distribution.event_dim))  # it has no public name
        distribution = distribution.base_dist
    return distribution, masks


def _chances(distribution: Any) -> tuple[Array, bool]:
    logits = "logits" in distribution.arg_constraints
    return as_float(distribution.logits if logits else distribution.probs), logits


@register_family(dist.Normal)
def _normal(distribution: Any, layout: Layout) -> Family:
    variance = jnp.square(as_float(distribution.scale))
    return DiagonalGaussian(layout.arrange(as_float(distribution.loc)), layout.arrange(variance))


@register_family(dist.MultivariateNormal)
def _multivariate_normal(distribution: Any, layout: Layout) -> Family:
    # Only the matrix that the program passed, and the Cholesky factor, exist before they are used.
    form = next(
        name
        for name in ("covariance_matrix", "precision_matrix", "scale_tril")
        if name in vars(distribution)
    )
    matrix = layout.arrange(getattr(distribution, form), trailing=1)
    return FullGaussian(layout.arrange(as_float(distribution.loc)), matrix, form)


@register_family(dist.CategoricalProbs, dist.CategoricalLogits)
def _categorical(distribution: Any, layout: Layout) -> Family:
    chances, logits = _chances(distribution)
    return Categorical(layout.arrange(chances, trailing=1), logits)


@register_family(dist.MultinomialProbs, dist.MultinomialLogits)
def _multinomial(distribution: Any, layout: Layout) -> Family:
    chances, logits = _chances(distribution)
    return Multinomial(layout.arrange(chances), logits)


@register_family(dist.BernoulliProbs, dist.BernoulliLogits, dist.BinomialProbs, dist.BinomialLogits)
def _binomial(distribution: Any, layout: Layout) -> Family:
    chance, logits = _chances(distribution)
    trials = getattr(distribution, "total_count", None)
    trials = None if trials is None else layout.arrange(trials)
    return Binomial(layout.arrange(chance), trials, logits)


@register_family(dist.Poisson, dist.Exponential)
def _arrivals(distribution: dist.Poisson | dist.Exponential, layout: Layout) -> Family:
    waiting = isinstance(distribution, dist.Exponential)
    return Arrivals(layout.arrange(as_float(distribution.rate)), waiting)
