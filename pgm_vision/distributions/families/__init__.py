"""What engines need from a distribution: tables, sufficient statistics and their maximisers."""

from pgm_vision.distributions.families.arrays import IMPOSSIBLE, Layout, pooled_axes, sum_product
from pgm_vision.distributions.families.diagonal import DiagonalGaussian
from pgm_vision.distributions.families.gaussian import Gaussian, NormalEquations, Quadratic
from pgm_vision.distributions.families.protocol import Estimate, Family, Rule, Tabulated
from pgm_vision.distributions.families.shifted import ShiftedGaussian
from pgm_vision.distributions.families.stock import (
    family_of,
    prior_family_of,
    register_family,
    unwrap,
)
from pgm_vision.distributions.families.windowed import WindowedGaussian

__all__ = [
    "IMPOSSIBLE",
    "DiagonalGaussian",
    "Estimate",
    "Family",
    "Gaussian",
    "Layout",
    "NormalEquations",
    "Quadratic",
    "Rule",
    "ShiftedGaussian",
    "Tabulated",
    "WindowedGaussian",
    "family_of",
    "pooled_axes",
    "prior_family_of",
    "register_family",
    "sum_product",
    "unwrap",
]
