"""Filling holes, in pictures and in videos."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from pgm_vision.inference.progress import counted_bar
from pgm_vision.models.degradations import EXACT, noisy
from pgm_vision.tasks.footage import Missing, Pixels, Planes, as_missing, as_planes
from pgm_vision.tasks.restoration import motion, views
from pgm_vision.tasks.restoration.copying import copied, large_parts
from pgm_vision.tasks.restoration.priors import MIXTURE, Prior, contrast_of, examples
from pgm_vision.tasks.restoration.restoring import GREY, Restoration, Show

_SIDES = 10, 8  # of patches, if they are learned from intact ones and if not
_EXAMPLES, _FEWEST_INTACT = 16_000, 2_000
_LEVELS, _STEPS = (10, 7, 5, 3, 2), 15
_CLOSER_LEVELS = 14, 12, 10, 8, 7, 6, 5, 4
_COPY_DEVIATION = 1 * GREY
_DOUBT = 1.0


def inpaint(
    pixels: ArrayLike,
    mask: ArrayLike,
    *,
    prior: Prior = MIXTURE,
    guided: bool = True,
    seed: int = 0,
    progress: bool | None = None,
) -> Pixels:
    """A picture or a video with its holes filled. Known values stay exactly as they are.

    Args:
        mask: non-zero where values are missing. One picture serves every frame, and one value
            every channel. What the holes hold makes no difference.
        guided: whether to look for what a hole hides in other frames, and to copy texture into
            large holes. Without that, the prior alone decides.
    """
    missing = as_missing(mask, pixels := np.asarray(pixels))
    if missing.all((1, 2, 3)).any():
        what = "pixel" if missing.all() else "value of a channel"
        raise ValueError(f"The mask marks every {what} as missing, so there is nothing to go on.")
    planes, form = as_planes(pixels, missing)
    if not missing.any():
        return pixels.copy()
    rng = np.random.default_rng(seed)
    deviation = np.where(missing, np.float32(np.inf), np.float32(EXACT))
    job = Restoration(noisy, (planes, deviation), planes.shape, prior, wanted=missing)
    patches = examples(rng, [planes], job.patch(_SIDES[0]), _EXAMPLES, missing)
    step = 1 + planes[0].size // 2**20
    known = np.broadcast_to(~missing, planes.shape).flat[::step]
    contrast = contrast_of(planes.flat[::step][known] if known.any() else planes)
    levels = GREY * contrast * np.array(_LEVELS)

    with counted_bar("inpaint", progress) as show:
        if guided:
            with counted_bar("looking behind the holes", progress) as looked:
                _guide(rng, planes, missing, deviation, contrast, looked)
        closer = []
        if len(patches) >= _FEWEST_INTACT:
            components = prior.learned(np.resize(patches, (_EXAMPLES, *patches.shape[1:])), len(planes), seed)
        else:
            rounds: Any = ()
            for _ in range(2):
                patches = examples(rng, job.drafts(rounds), job.patch(_SIDES[1]), _EXAMPLES)
                components = prior.learned(patches, len(planes), seed)
                rounds = job.rounds(components, levels[1::2], _STEPS)
            closer = job.closer_rounds(GREY * contrast * np.array(_CLOSER_LEVELS))
        filled = job.run(job.rounds(components, levels, _STEPS) + closer, (), show, planes.copy())
    result = form.restored(filled)
    np.copyto(form.planar(result), form.planar(pixels), where=~missing)
    return result


def _guide(
    rng: np.random.Generator,
    planes: Planes,
    missing: Missing,
    deviation: Planes,
    contrast: float,
    show: Show,
) -> None:
    """Write a rough view of each hole into `planes`, and how rough it is into `deviation`."""
    holes = missing.all(0)
    dropped, before = holes.all((1, 2)), None
    neighbourhood = views.Neighbourhood(planes, ~missing.any(0))

    def write(index: int, view: views.View) -> None:
        shown = missing[:, index] & (view.precision > 0)
        np.copyto(planes[:, index], np.moveaxis(view.picture, -1, 0), where=shown)
        np.divide(_DOUBT, np.sqrt(view.precision), out=deviation[:, index], where=shown)

    for index in np.flatnonzero(~dropped):
        show(index, len(holes))
        if not holes[index].any():
            before = None
            continue
        view = neighbourhood.view(index, before)
        if (large := large_parts(holes[index] & (view.precision == 0))).any():
            unseen = missing[:, index].any(0) & (view.precision == 0)
            picture, done = copied(rng, motion.spread(_own(planes, missing, index, view), ~unseen), large)
            view.picture[done] = picture[done]
            view.precision[done] = (contrast * _COPY_DEVIATION) ** -2
        write(index, view)
        before = views.View(_own(planes, missing, index, view), view.precision)
    for index in np.flatnonzero(dropped):
        write(index, views.between(planes, np.flatnonzero(~dropped), int(index)))


def _own(planes: Planes, missing: Missing, index: int, view: views.View) -> np.ndarray:
    return np.where(missing[:, index].any(0)[..., None], view.picture, views.frame_of(planes, index))
