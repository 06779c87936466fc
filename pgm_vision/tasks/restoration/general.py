"""Restoring from a degradation of the user's own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from pgm_vision.inference.progress import counted_bar
from pgm_vision.inference.restoration import Pass
from pgm_vision.tasks.footage import Form, Pixels, as_planes
from pgm_vision.tasks.restoration.priors import (
    MIXTURE,
    Examples,
    Prior,
    as_examples,
    contrast_of,
    sharp_examples,
)
from pgm_vision.tasks.restoration.restoring import GREY, Restoration

_SIDE = 8
_EXAMPLES = 32_000
_HIGHEST, _LOWEST = 20 * GREY, GREY
_ROUNDS, _CLOSER_ROUNDS, _STEPS = 6, 3, 10


def restore(
    degradation: Callable[..., Any],
    seen: ArrayLike,
    *more: ArrayLike,
    scale: int = 1,
    like: Examples | None = None,
    prior: Prior = MIXTURE,
    seed: int = 0,
    progress: bool | None = None,
) -> Pixels:
    """The clean picture or video behind `seen`, in the same type.

    Args:
        degradation: a program of (clean, seen, *more), each of which it gets as floats of shape
            (channels, frames, height, width), a tile at a time. It observes Normal sites, whose
            means are linear in the clean pixels up to about 10 away.
        more: other arrays laid out like `seen`, such as a mask. Their values are not rescaled.
        scale: how many times wider and higher the clean picture is.
        like: clean examples. Without any, the prior learns from a rough restoration.
    """
    planes, form = as_planes(seen)
    extra = [np.asarray(x, np.float32) for x in more]
    data = planes, *(Form.of(x).planar(x) for x in extra)
    shape = (*planes.shape[:2], *(scale * side for side in planes.shape[2:]))
    job, rng = Restoration(degradation, data, shape, prior, scale), np.random.default_rng(seed)
    patch, drafts, clean = job.patch(_SIDE), job.drafts(), as_examples(like)
    contrast, noise = contrast_of(np.stack(drafts).mean(1)), job.evidence(job.tiles[0]).noise()
    lowest = max(noise, contrast * _LOWEST)
    levels = np.geomspace(max(noise, contrast * _HIGHEST), lowest, _ROUNDS)
    with counted_bar("restore", progress) as show:
        patches = sharp_examples(rng, [clean or drafts], patch, _EXAMPLES, contrast)
        components = prior.learned(patches, len(planes), seed, noise=0 if clean else noise)
        rounds = job.rounds(components, levels, _STEPS) + job.closer_rounds(
            levels[-_CLOSER_ROUNDS:]
        )
        passes = [Pass(components)] if noise == lowest else []
        return form.restored(job.run(rounds, passes, show))
