"""Pictures of fits. Each function returns a Matplotlib figure, and shows or saves nothing."""

from pgm_vision.plots.curves import lines, mixture, objective
from pgm_vision.plots.editor import Editor
from pgm_vision.plots.epitomes import epitome, restorations
from pgm_vision.plots.pictures import alignment, components
from pgm_vision.plots.sprites import edits, layers, subspace
from pgm_vision.plots.tracks import tracking

__all__ = [
    "Editor",
    "alignment",
    "components",
    "edits",
    "epitome",
    "layers",
    "lines",
    "mixture",
    "objective",
    "restorations",
    "subspace",
    "tracking",
]
