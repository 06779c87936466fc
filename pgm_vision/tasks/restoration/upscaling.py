"""Enlarging pictures and videos."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike

from pgm_vision.inference.progress import counted_bar
from pgm_vision.io.pictures import MOST_VALUES
from pgm_vision.models.degradations import reduced, reduced_and_glimpsed
from pgm_vision.tasks.footage import Pixels, Planes, as_planes, require_fits
from pgm_vision.tasks.restoration import motion, sharp_views
from pgm_vision.tasks.restoration.priors import MIXTURE, Prior, contrast_of, examples
from pgm_vision.tasks.restoration.restoring import GREY, Restoration, Show
from pgm_vision.tasks.restoration.views import frame_of

MOST_SCALE = 8
_SIDE = 8
_EXAMPLES = 48_000
_SHRINK = 0.6  # a smaller copy of a photograph has crisper edges
_LEVELS, _STEPS = (30, 22, 16, 11, 8, 6), 3
_CLOSER_LEVELS = 17, 13, 10, 7
_DOUBT = 1.0


def upscale(
    pixels: ArrayLike,
    scale: int,
    like: ArrayLike | Sequence[ArrayLike] | None = None,
    *,
    prior: Prior = MIXTURE,
    seed: int = 0,
    progress: bool | None = None,
) -> Pixels:
    """A picture or a video `scale` times as wide and as high, in the same type.

    Args:
        like: sharp examples: a picture, a video, or a list of them, in grey or colour. Frames of
            the same scene and of the result's size lend it their detail. By default, the input
            at its own scale and smaller.
    """
    if scale not in range(2, MOST_SCALE + 1):
        raise ValueError(f"The scale must be a whole number from 2 to {MOST_SCALE}, not {scale}.")
    (small, form), scale = as_planes(pixels), int(scale)
    shape = (*small.shape[:2], scale * small.shape[2], scale * small.shape[3])
    if small.size * scale**2 > MOST_VALUES:
        raise ValueError(f"The result would exceed the limit of {MOST_VALUES:,} values.")
    given = [] if like is None else like if isinstance(like, list | tuple) else [like]
    sharp, rng = [as_planes(x)[0] for x in given], np.random.default_rng(seed)
    job = Restoration(reduced, (small,), shape, prior, scale)
    patches = _examples(rng, sharp or [small], job.patch(_SIDE), len(small))
    contrast = contrast_of(patches.mean(-1))

    with counted_bar("upscale", progress) as show:
        with counted_bar("matching the sharp frames", progress) as looked:
            glimpse = _glimpse(small, scale, sharp, looked)
        if glimpse:
            job = Restoration(reduced_and_glimpsed, (small, *glimpse), shape, prior, scale)
        own = contrast_of(small[:, :: 1 + small.shape[1] // 8].mean(0))
        components = prior.learned(patches * np.float32(own / contrast), len(small), seed)
        rounds = job.rounds(components, GREY * own * np.array(_LEVELS), _STEPS)
        rounds += job.closer_rounds(GREY * own * np.array(_CLOSER_LEVELS))
        return form.restored(job.run(rounds, (), show))


def _examples(
    rng: np.random.Generator, pictures: list[Planes], patch: tuple[int, ...], channels: int
) -> np.ndarray:
    """Grey patches at two scales and in every orientation. Flat ones teach little, so are fewer."""
    greys = []
    for planes in pictures:
        require_fits(patch, planes.shape[1:], "the sharp example")
        grey = planes[: 3 if len(planes) > 2 else 1].mean(0)
        shape = [max(round(_SHRINK * side), _SIDE) for side in grey.shape[1:]]
        greys += [grey[None], np.stack([motion.resized(x, shape) for x in grey])[None]]
    patches = np.concatenate([examples(rng, greys[k::2], patch, _EXAMPLES) for k in (0, 1)])
    chances = np.sqrt(patches.std((1, 2, 3, 4), dtype=float)) + 1e-9
    patches = rng.choice(patches, _EXAMPLES, replace=False, p=chances / chances.sum())
    patches[::2] = patches[::2, :, ::-1]
    patches[: _EXAMPLES // 2] = patches[: _EXAMPLES // 2].swapaxes(2, 3)
    return patches


def _glimpse(
    small: Planes, scale: int, sharp: list[Planes], show: Show
) -> tuple[Planes, Planes] | None:
    """A view of each frame at full size and its deviation, if the examples show the same scene."""
    (channels, frames, *size), shape = small.shape, [scale * side for side in small.shape[2:]]
    sources = [
        (planes, index)
        for planes in sharp
        if len(planes) in (1, channels) and (np.abs(np.subtract(planes.shape[2:], shape)) < scale).all()
        for index in range(planes.shape[1])
    ]
    if not sources:
        return None
    thumbnails = np.stack([sharp_views.thumbnail(x[:, index].mean(0)) for x, index in sources])
    chosen = [sharp_views.likeliest(small[:, t].mean(0), thumbnails) for t in range(frames)]
    if not any(chosen):
        return None
    view, deviation = np.zeros((channels, frames, *shape), "f4"), np.full((1, frames, *shape), np.inf, "f4")
    for t in filter(chosen.__getitem__, range(frames)):
        show(t, frames)
        pictures = [motion.resized(frame_of(*sources[k]), shape) for k in chosen[t]]
        picture, precision = sharp_views.sharp_view(frame_of(small, t), scale, pictures)
        view[:, t] = np.moveaxis(picture, -1, 0)
        np.divide(_DOUBT, np.sqrt(precision), out=deviation[0, t], where=precision > 0)
    return view, deviation
