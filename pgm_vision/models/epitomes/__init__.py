"""The epitomes: their programs, each with the initialiser that starts it."""

from pgm_vision.models.epitomes.flat import epitome
from pgm_vision.models.epitomes.layers import layered_epitome

__all__ = ["epitome", "layered_epitome"]
