"""The transformed models: their programs, each with the search that starts it."""

from pgm_vision.inference.model import Model
from pgm_vision.models.transformed import programs

transformed_mixture = Model(programs.transformed_mixture)
tca = Model(programs.tca)
