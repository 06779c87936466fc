"""Jobs on pictures: arrays in, arrays out."""

from pgm_vision.tasks import layering, restoration, tracking
from pgm_vision.tasks.alignment import Alignment, align, detail
from pgm_vision.tasks.clips import Clip, crossing_objects, walker_and_horse
from pgm_vision.tasks.epitomes import Epitome, EpitomeLayers, epitome, epitome_layers
from pgm_vision.tasks.layering import LayeredFrame, Layers, layers, remove, stabilize
from pgm_vision.tasks.restoration import Prior, denoise, estimate_noise, inpaint, restore, upscale
from pgm_vision.tasks.scenes import Scenes, scattered_objects
from pgm_vision.tasks.tracking import Presence, TrackedFrame, Tracker, least_certain, track

__all__ = [
    "Alignment",
    "Clip",
    "Epitome",
    "EpitomeLayers",
    "LayeredFrame",
    "Layers",
    "Presence",
    "Prior",
    "Scenes",
    "TrackedFrame",
    "Tracker",
    "align",
    "crossing_objects",
    "denoise",
    "detail",
    "epitome",
    "epitome_layers",
    "estimate_noise",
    "inpaint",
    "layering",
    "layers",
    "least_certain",
    "remove",
    "restoration",
    "restore",
    "scattered_objects",
    "stabilize",
    "track",
    "tracking",
    "upscale",
    "walker_and_horse",
]
