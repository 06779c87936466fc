"""What sharp pictures of the same scene show of a small one."""

from collections.abc import Sequence

import numpy as np
lazy from PIL import Image

from pgm_vision.tasks.restoration import motion
from pgm_vision.tasks.restoration.motion import Picture, Plane
from pgm_vision.tasks.restoration.views import View

_SOURCES = 3
_LEAST_LIKENESS = 0.5
_THUMBNAIL = 12, 16
_EVEN_ODDS = 0.3  # the share of a small picture's detail that a view gets wrong, if half believed


def thumbnail(grey: Plane) -> np.ndarray:
    """A vector whose product with another is the two pictures' correlation."""
    small = motion.resized(grey, _THUMBNAIL).ravel()
    return (small - small.mean()) / (np.linalg.norm(small - small.mean()) + 1e-12)


def likeliest(grey: Plane, thumbnails: np.ndarray) -> list[int]:
    """Which pictures may be of the same scene."""
    likeness = thumbnails @ thumbnail(grey)
    return [k for k in np.argsort(-likeness)[:_SOURCES] if likeness[k] > _LEAST_LIKENESS]


def sharp_view(small: Picture, scale: int, sources: Sequence[Picture]) -> View:
    """The enlarged picture, with the sources' detail wherever they agree with what it does show."""
    shape = len(small) * scale, small.shape[1] * scale

    def softened(picture: Picture) -> Picture:
        return _bicubic(_bicubic(picture, small.shape), shape)

    def band(grey: Plane) -> Plane:
        return motion.blurred(np.square(grey - motion.blurred(grey, 0.75 * scale)), 2 * scale)

    enlarged, own = _bicubic(small, shape), motion.grid(*shape)
    grey, ones = enlarged.mean(-1), np.ones(shape, np.float32)
    power = band(grey) + (1 / 255) ** 2
    total, odds, squares = np.zeros_like(enlarged), 0 * ones, 0 * ones
    for source in sources:
        source_grey, options = source.mean(-1), []
        for patch, octave in ((4 * scale, 3), (12 * scale, 4)):
            flow = motion.first_flow(grey, softened(source_grey), patch)
            places = own + motion.blurred(motion.flow_at(flow, own, shape), scale)
            places = motion.refined(
                places,
                grey,
                ones,
                source_grey,
                lambda x: motion.inside(x, shape),
                steps=6,
                octave=octave,
                degrade=softened,
            )
            options.append(places)
        for places in options:
            view = motion.sampled(source, places)
            soft = softened(view)
            error = band(grey - soft.mean(-1)) / power + 0.003
            weight = motion.inside(places, shape) * _EVEN_ODDS / error / (2 * len(sources))
            total += weight[..., None] * (view - soft)
            squares += weight * np.square(view - soft).mean(-1)
            odds += weight
    detail = total / (1 + odds[..., None])
    scatter = motion.blurred(squares / (odds + 1e-9) - np.square(detail).mean(-1), scale).clip(0)
    return View(enlarged + detail, np.minimum(odds, 1) / (scatter + (1 / 255) ** 2))


def _bicubic(picture: Picture, shape: tuple[int, ...]) -> Picture:
    planes = np.moveaxis(np.atleast_3d(picture), -1, 0)
    size, kind = (shape[1], shape[0]), Image.Resampling.BICUBIC
    resized = [np.asarray(Image.fromarray(x).resize(size, kind)) for x in planes]
    return np.stack(resized, -1).reshape(*shape[:2], *picture.shape[2:])
