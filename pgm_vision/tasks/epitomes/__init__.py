"""Epitomes of pictures, of videos and of two layers."""

from pgm_vision.tasks.epitomes.layers import EpitomeLayers, epitome_layers
from pgm_vision.tasks.epitomes.learning import epitome
from pgm_vision.tasks.epitomes.mapping import Epitome

__all__ = ["Epitome", "EpitomeLayers", "epitome", "epitome_layers"]
