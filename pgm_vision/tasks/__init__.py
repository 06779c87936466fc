"""Jobs on pictures: arrays in, arrays out."""

from pgm_vision.tasks.alignment import Alignment, align, detail
from pgm_vision.tasks.scenes import Scenes, scattered_objects

__all__ = ["Alignment", "Scenes", "align", "detail", "scattered_objects"]
