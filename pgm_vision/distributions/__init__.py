"""Image-aware NumPyro distributions, and the protocol by which any distribution gets fast EM."""

from pgm_vision.distributions.families import (
    Estimate,
    Family,
    Layout,
    Rule,
    register_family,
    sum_product,
)
from pgm_vision.distributions.shifts import Shifted, UniformShift
from pgm_vision.distributions.torus import shift_offsets

__all__ = [
    "Estimate",
    "Family",
    "Layout",
    "Rule",
    "Shifted",
    "UniformShift",
    "register_family",
    "shift_offsets",
    "sum_product",
]
