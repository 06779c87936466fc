"""Condensing a picture or a video into its epitome."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from pgm_vision import models
from pgm_vision.distributions.patches import covering
from pgm_vision.inference.fitting import fit
from pgm_vision.inference.progress import counted_bar
from pgm_vision.tasks import footage
from pgm_vision.tasks.epitomes.mapping import Epitome, Space

MOST_POSITIONS = 2**16
# For pictures and for videos: the share of the pixels that an epitome has by default, and patches.
_SHARES = 1 / 4, 1 / 20
_PATCHES = ((16, 16), (8, 8)), ((6, 6, 6),)
_USUAL_POSITIONS = 2**13
_EXAMPLES = 2**13  # of each size
_STRIDE = 3
_BATCH = 2**14


def epitome(
    pixels: ArrayLike,
    size: Space | None = None,
    patches: Sequence[Space] | None = None,
    *,
    mask: ArrayLike | None = None,
    model: Callable[..., Any] = models.epitome,
    seed: int = 0,
    progress: bool | None = None,
    **options: Any,
) -> Epitome:
    """Learn the epitome of a picture or a video.

    Args:
        size: (height, width), or (frames, height, width). By default, a quarter of a picture's
            pixels or a twentieth of a video's, and at most 8,192.
        patches: the sizes of patch to learn from. The smallest also rebuilds the input.
        mask: non-zero where pixels are missing.
        options: for `pgv.fit`, such as an engine.
    """
    missing = None if mask is None else footage.as_missing(mask, np.asarray(pixels))
    if missing is not None and missing.all():
        raise ValueError("The mask marks every pixel as missing, so there is nothing to go on.")
    planes, form = footage.as_planes(pixels, missing)
    size, shapes = _sizes(planes.shape[1:], form.video, size, patches)
    space, rng, axes = planes.shape[1:], np.random.default_rng(seed), slice(not form.video, None)

    def cut(corners: Sequence[np.ndarray]) -> dict[str, Any]:
        def pieces(array: np.ndarray) -> list[np.ndarray]:
            found = (footage.patches_at(array, *x) for x in zip(corners, shapes, strict=True))
            return [x if form.video else x[:, 0] for x in found]

        known = {} if missing is None else {"known": [~x for x in pieces(missing)]}
        return {"patches": pieces(planes), **known}

    with counted_bar("epitome", progress) as show:
        data = cut([footage.random_corners(rng, space, x, _EXAMPLES) for x in shapes])
        found = fit(model, data.pop("patches"), size=size[axes], seed=seed, **data, **options)
        corners, positions = covering(space, shapes[-1], _STRIDE).reshape(-1, 3), []
        site = "position" if len(shapes) == 1 else f"position {len(shapes) - 1}"
        batch = min(_BATCH, len(corners))
        for start in range(0, len(corners), batch):
            show(start, len(corners))
            larger = [np.zeros((1, 3), int)] * (len(shapes) - 1)
            data = cut([*larger, np.resize(corners[start : start + batch], (batch, 3))])
            positions.append(np.asarray(found.decode(data.pop("patches"), **data)[site]))
    places = np.unravel_index(np.concatenate(positions)[: len(corners)], size)
    return Epitome(found, corners, np.stack(places, -1), shapes[-1], space, form)


def _sizes(
    space: Space, video: bool, size: Space | None, patches: Sequence[Space] | None
) -> tuple[Space, list[Space]]:
    """The epitome's size and the patches', largest first, each as (frames, height, width)."""
    for given in [*(patches or []), *([] if size is None else [size])]:
        if len(given) != 2 + video or min(given) < 1:
            axes = "a video needs frames, a height" if video else "a picture needs a height"
            raise ValueError(f"A size for {axes} and a width, each 1 or more, not {tuple(given)}.")
    limit = space if size is None else tuple(map(min, space, (1, *size)[-3:], strict=True))
    if patches:
        shapes = sorted({(1, *x)[-3:] for x in patches}, key=math.prod, reverse=True)
    else:  # the large patches are only a help, and a video may be as short as it likes
        *large, small = ((1, *x)[-3:] for x in _PATCHES[video])
        shapes = [x for x in large if all(map(operator.le, x, limit, strict=True))]
        shapes.append((min(small[0], limit[0]), *small[1:]))
    if size is None:
        share = min(_SHARES[video], _USUAL_POSITIONS / math.prod(space)) ** (1 / (2 + video))
        size = tuple(
            max(round(share * n), *sides) for n, *sides in zip(space, *shapes, strict=True)
        )
    size = (1, *size)[-3:]
    for shape in shapes:
        footage.require_fits(shape, space)
        footage.require_fits(shape, size, "the epitome")
    if math.prod(size) > MOST_POSITIONS:
        raise ValueError(
            f"An epitome has at most {MOST_POSITIONS:,} pixels, not {math.prod(size):,}."
        )
    return size, shapes
