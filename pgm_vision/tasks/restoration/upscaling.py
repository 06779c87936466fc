"""Enlarging pictures and videos."""

import numpy as np
from jaxtyping import ArrayLike

from pgm_vision.inference.progress import counted_bar
from pgm_vision.io.pictures import MOST_VALUES
from pgm_vision.models.degradations import reduced, reduced_and_glimpsed
from pgm_vision.tasks.footage import Pixels, Planes, as_planes, without_alpha
from pgm_vision.tasks.restoration import motion, sharp_views
from pgm_vision.tasks.restoration.priors import (
    MIXTURE,
    Examples,
    Prior,
    as_examples,
    contrast_of,
    sharp_examples,
)
from pgm_vision.tasks.restoration.restoring import GREY, Restoration, Show
from pgm_vision.tasks.restoration.views import frame_of

MOST_SCALE = 8
_SIDE = 8
_EXAMPLES = 48_000
_LEVELS, _STEPS = (30, 22, 16, 11, 8, 6), 3
_CLOSER_LEVELS = 20, 17, 14, 12, 10, 8, 7, 6
_DOUBT = 0.4  # the error of several views together, as a share of their scatter


def upscale(
    pixels: ArrayLike,
    scale: int,
    like: Examples | None = None,
    *,
    prior: Prior = MIXTURE,
    seed: int = 0,
    progress: bool | None = None,
) -> Pixels:
    """A picture or a video `scale` times as wide and as high, in the same type.

    Args:
        like: sharp examples: a picture, a video, or a list of them, in grey or colour. Frames of
            the same scene and of the result's size lend it their detail. The input is
            always an example too, at its own scale and smaller.
    """
    if scale not in range(2, MOST_SCALE + 1):
        raise ValueError(f"The scale must be a whole number from 2 to {MOST_SCALE}, not {scale}.")
    (planes, form), scale = as_planes(pixels), int(scale)
    small = without_alpha(planes)
    shape = (*small.shape[:2], scale * small.shape[2], scale * small.shape[3])
    if small.size * scale**2 > MOST_VALUES:
        raise ValueError(f"The result would exceed the limit of {MOST_VALUES:,} values.")
    sharp, rng = as_examples(like), np.random.default_rng(seed)
    job = Restoration(reduced, (small,), shape, prior, scale)
    patch, contrast = job.patch(_SIDE), contrast_of(small[:, :: 1 + small.shape[1] // 8].mean(0))
    own = [] if sharp and min(small.shape[2:]) < _SIDE else [small]
    patches = sharp_examples(rng, [x for x in (sharp, own) if x], patch, _EXAMPLES, contrast)

    with counted_bar("upscale", progress) as show:
        with counted_bar("matching the sharp frames", progress) as looked:
            glimpse = _glimpse(small, scale, sharp, looked)
        if glimpse:
            job = Restoration(reduced_and_glimpsed, (small, *glimpse), shape, prior, scale)
        levels = GREY * contrast * np.array(_LEVELS), GREY * contrast * np.array(_CLOSER_LEVELS)
        components = prior.learned(patches, len(small), seed)
        rounds = job.rounds(components, levels[0], _STEPS) + job.closer_rounds(levels[1])
        large = np.empty((len(planes), *shape[1:]), np.float32)
        job.run(rounds, (), show, large[: len(small)])
    for index in range(shape[1] if len(planes) > len(small) else 0):
        large[-1, index] = motion.resized(planes[-1, index], shape[2:])
    return form.restored(large)


def _glimpse(
    small: Planes, scale: int, sharp: list[Planes], show: Show
) -> tuple[Planes, Planes] | None:
    """A view of each frame at full size and its deviation, if the examples show the same scene."""
    channels, frames = small.shape[:2]
    shape = [scale * side for side in small.shape[2:]]
    sources = [
        (planes, index)
        for planes in sharp
        if (np.abs(np.subtract(planes.shape[2:], shape)) < scale).all()
        for index in range(planes.shape[1])
    ]
    if not sources:
        return None
    thumbnails = np.stack([sharp_views.thumbnail(x[:, index].mean(0)) for x, index in sources])
    chosen = [sharp_views.likeliest(small[:, t].mean(0), thumbnails) for t in range(frames)]
    if not any(chosen):
        return None
    view, deviation = (
        np.zeros((channels, frames, *shape), "f4"),
        np.full((1, frames, *shape), np.inf, "f4"),
    )
    for t in filter(chosen.__getitem__, range(frames)):
        show(t, frames)
        pictures = [motion.resized(frame_of(*sources[k]), shape) for k in chosen[t]]
        pictures = [x if channels > 1 else x.mean(-1, keepdims=True) for x in pictures]
        picture, precision = sharp_views.sharp_view(frame_of(small, t), scale, pictures)
        view[:, t] = np.moveaxis(picture, -1, 0)
        np.divide(_DOUBT, np.sqrt(precision), out=deviation[0, t], where=precision > 0)
    return view, deviation
