"""Epitomes, and pictures before and after they are restored."""

import numpy as np
from jaxtyping import ArrayLike
from matplotlib.figure import Figure

from pgm_vision.io.pictures import scaled
from pgm_vision.plots.pictures import Cell, grid
from pgm_vision.tasks import Epitome, EpitomeLayers
from pgm_vision.tasks.footage import Form, without_alpha

_MOST_FRAMES = 4


def epitome(result: Epitome | EpitomeLayers, pixels: ArrayLike) -> Figure:
    """The input beside its epitome and what that makes of it. A video has a row for some frames."""
    if isinstance(result, EpitomeLayers):
        shown = {"mask": result.mask, "front": result.front, "back": result.back}
        shown |= {"epitome": result.mean, "shape epitome": result.shapes}
    else:
        shown = {f"epitome, {result.compression:.3g} times smaller": result.mean}
        shown |= {"reconstruction": result.reconstruction}
        moving = result.patch[0] > 1
        shown |= (
            {"motion": result.motion}
            if moving
            else {"mapping": result.mapping, "its key": result.key}
        )
    return restorations({"input": pixels, **shown})


def restorations(versions: dict[str, ArrayLike]) -> Figure:
    """Titled pictures or videos side by side, such as one before and after it is restored."""
    arrays = {title: np.asarray(x) for title, x in versions.items()}
    planes = {title: Form.of(x).planar(x) for title, x in arrays.items()}
    count = max(x.shape[1] for x in planes.values())
    moments = np.linspace(0, 1, min(count, _MOST_FRAMES) + 2)[1:-1]

    def cell(title: str, moment: float) -> Cell:
        frame = scaled(planes[title][:, int(moment * planes[title].shape[1])])
        return title, np.moveaxis(without_alpha(frame), 0, -1).clip(0, 1)

    rows = [[cell(title, moment) for title in planes] for moment in moments]
    return grid(rows, [f"frame {int(x * count)}" if count > 1 else "" for x in moments], side=2.6)
