"""Filling holes, in pictures and in videos."""

import numpy as np
from jaxtyping import ArrayLike

from pgm_vision.inference.progress import counted_bar
from pgm_vision.models.degradations import EXACT, noisy
from pgm_vision.tasks.footage import Missing, Pixels, Planes, as_missing, as_planes, without_alpha
from pgm_vision.tasks.restoration.guiding import fill_vaguely, guide
from pgm_vision.tasks.restoration.motion import spread
from pgm_vision.tasks.restoration.priors import MIXTURE, Prior, contrast_of, examples, worth_taking
from pgm_vision.tasks.restoration.restoring import GREY, Restoration

_SIDES = 10, 8  # of patches, if they are learned from intact ones and if not
_EXAMPLES = 16_000
_FEWEST_INTACT = 1 / 8  # of them
_LEVELS, _STEPS = (10, 7, 5, 3, 2), 15
_CLOSER_LEVELS = 14, 12, 10, 8, 7, 6, 5, 4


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
    colours = without_alpha(planes)
    if (holes := missing[: len(colours)]).any():
        _fill(colours, holes, prior, guided, seed, progress)
    for alpha in planes[len(colours) :]:
        for frame, hole in zip(alpha, missing[-1], strict=True):
            frame[...] = 1 - spread(1 - frame, ~hole)  # a dropped frame is opaque
    result = form.restored(planes)
    np.copyto(form.planar(result), form.planar(pixels), where=~missing)
    return result


def _fill(
    planes: Planes, missing: Missing, prior: Prior, guided: bool, seed: int, progress: bool | None
) -> None:
    rng, count = np.random.default_rng(seed), worth_taking(_EXAMPLES, [planes])
    deviation = np.where(missing, np.float32(np.inf), np.float32(EXACT))
    job = Restoration(noisy, (planes, deviation), planes.shape, prior, wanted=missing)
    patches = examples(rng, [planes], job.patch(_SIDES[0]), count, missing)
    step = 1 + planes[0].size // 2**20
    known = np.broadcast_to(~missing, planes.shape).flat[::step]
    contrast = contrast_of(planes.flat[::step][known] if known.any() else planes)
    levels = GREY * contrast * np.array(_LEVELS)

    with counted_bar("inpaint", progress) as show:
        if guided:
            with counted_bar("looking behind the holes", progress) as looked:
                guide(rng, planes, missing, deviation, contrast, looked)
        fill_vaguely(planes, deviation)
        if len(patches) >= _FEWEST_INTACT * count:
            patches = np.resize(patches, (count, *patches.shape[1:]))
            rounds = job.rounds(prior.learned(patches, len(planes), seed), levels, _STEPS)
        else:
            rounds = []
            for _ in range(2):  # the second prior learns from the first one's work
                drafts = job.drafts(rounds[1::2])
                patches = examples(rng, drafts, job.patch(_SIDES[1]), count)
                rounds = job.rounds(prior.learned(patches, len(planes), seed), levels, _STEPS)
            rounds += job.closer_rounds(GREY * contrast * np.array(_CLOSER_LEVELS))
        planes[...] = job.run(rounds, (), show, planes.copy())
