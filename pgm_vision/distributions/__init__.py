"""Image-aware NumPyro distributions, and the protocol by which any distribution gets fast EM."""

from pgm_vision.distributions.agreement import Agreement
from pgm_vision.distributions.blend import Blend
from pgm_vision.distributions.colours import Either, Nearby, Noisy, Palette
from pgm_vision.distributions.families import (
    Estimate,
    Family,
    Layout,
    Rule,
    register_family,
    sum_product,
)
from pgm_vision.distributions.fields import EDGES, BinaryField, boundary_length, permute, sweep
from pgm_vision.distributions.nearest import Nearest
from pgm_vision.distributions.orders import PlackettLuce
from pgm_vision.distributions.shifts import Shifted, UniformShift
from pgm_vision.distributions.smooth import SmoothField, squared_exponential
from pgm_vision.distributions.textured import Textured
from pgm_vision.distributions.torus import shift_offsets
from pgm_vision.distributions.windows import Window

__all__ = [
    "EDGES",
    "Agreement",
    "BinaryField",
    "Blend",
    "Either",
    "Estimate",
    "Family",
    "Layout",
    "Nearby",
    "Nearest",
    "Noisy",
    "Palette",
    "PlackettLuce",
    "Rule",
    "Shifted",
    "SmoothField",
    "Textured",
    "UniformShift",
    "Window",
    "boundary_length",
    "permute",
    "register_family",
    "shift_offsets",
    "squared_exponential",
    "sum_product",
    "sweep",
]
