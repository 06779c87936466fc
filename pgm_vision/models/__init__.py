"""The shipped models. Each is a NumPyro program, with an initialiser where it helps."""

from pgm_vision.inference.model import SHIPPED
from pgm_vision.models.epitomes import epitome, layered_epitome
from pgm_vision.models.layered import layered_frame
from pgm_vision.models.mixtures import gaussian, gaussian_mixture
from pgm_vision.models.patches import look_alikes, patch_mixture
from pgm_vision.models.regression import line, lines
from pgm_vision.models.sprites import (
    deformable_sprites,
    flexible_sprites,
    subspace_sprites,
    translucent_sprites,
)
from pgm_vision.models.subspaces import factor_analysis, ppca
from pgm_vision.models.transformed import tca, transformed_mixture

__all__ = [
    "deformable_sprites",
    "epitome",
    "factor_analysis",
    "flexible_sprites",
    "gaussian",
    "gaussian_mixture",
    "layered_epitome",
    "layered_frame",
    "line",
    "lines",
    "look_alikes",
    "patch_mixture",
    "ppca",
    "subspace_sprites",
    "tca",
    "transformed_mixture",
    "translucent_sprites",
]

SHIPPED.update({name: globals()[name] for name in __all__})
