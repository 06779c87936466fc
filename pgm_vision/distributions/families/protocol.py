"""The protocol by which a distribution tells engines its structure."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree, Shaped

from pgm_vision.distributions.families.arrays import IMPOSSIBLE


@dataclass(frozen=True, eq=False)
class Rule:
    """How pooled statistics give the argument that maximises the expected log density.

    Statistics under the same rule add, which is how tied parameters and conjugate priors work.

    Attributes:
        name: what a fit reports as the parameter's route.
        solve: from the pooled `total` and `weight` to the best argument.
        event_dim: how many trailing axes `solve` treats as one object. At 0 the objective must
            have a single peak in each element, so that clipping to bounds is exact.
        support: the constraint that the result satisfies, where `event_dim` is not 0.
    """

    name: str
    solve: Callable[[Array, Array], Array] = jnp.divide
    event_dim: int = 0
    support: Any = None


class Estimate(NamedTuple):
    """Additive statistics for one argument, each broadcastable to that argument's shape."""

    rule: Rule
    total: Array
    weight: Array


class Family(eqx.Module):
    """A distribution, split by how often each part of its log density has to be computed.

    The fields hold its arguments, arranged by a `Layout`. A *cell* is one position in their batch
    axes: one class of a mixture, say. Every array that a method returns starts with the batch
    axes too, so that engines can cut it along a plate.

    A family may have a field `index` of integers. Its tables then have one more axis, last, from
    which `index` picks; where `index` is an enumerated latent, engines use the table as it is.

    Attributes:
        least_chunk: the fewest items at a time for which its products run at full speed.
    """

    least_chunk: ClassVar[int] = 1

    def features(
        self, value: Shaped[Array, "*batch event"], mask: Bool[Array, "*batch event"] | None
    ) -> PyTree:
        """Whatever depends on the data alone. Runs once per fit, so must read no learned field.

        `mask` marks the elements that count. Only a family of scalars that overrides this
        method ever gets one.
        """
        return value

    @abstractmethod
    def natural(self) -> PyTree:
        """Whatever depends on the arguments alone. Runs once per step."""

    @abstractmethod
    def log_table(self, natural: PyTree, features: PyTree) -> Any:
        """The log density of each item under each cell. Runs once per chunk, reading no field."""

    def sums(self, natural: PyTree, features: PyTree, weights: Any) -> PyTree:
        """A chunk's sufficient statistics, given the posterior weight of each table entry.

        Where the table is affine in the natural parameters, they are simply its gradient.
        """
        return jax.vjp(lambda natural: self.log_table(natural, features), natural)[1](weights)[0]

    def statistics(self, natural: PyTree, sums: PyTree) -> PyTree:
        """Finish the sums over all chunks. Runs once per step."""
        return sums

    def expected_log_prob(self, statistics: PyTree) -> Float[Array, ""]:
        """This site's part of EM's Q, up to a constant, as a function of the fields."""
        products = jax.tree.map(lambda a, b: (a * b).sum(), self.natural(), statistics)
        return jnp.asarray(sum(jax.tree.leaves(products)))

    def estimates(self, statistics: PyTree) -> dict[str, Estimate]:
        """For each field that has a closed-form maximiser given the others, its statistics."""
        return {}

    def of_unknown(self, value: Float[Array, "*batch event"]) -> Family | None:
        """The family of a site whose value is learned too, with that value among its fields."""
        return None


class Tabulated(Family):
    """Any distribution at all, known only by its `log_prob`. Its statistics are the posterior."""

    log_prob: Float[Array, "*batch"]

    def natural(self) -> Float[Array, "*batch"]:
        return jnp.maximum(self.log_prob, IMPOSSIBLE)

    def log_table(self, natural: Array, features: Any) -> Float[Array, "*batch"]:
        return natural
