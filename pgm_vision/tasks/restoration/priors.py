"""The choice of a patch prior, and learning one from the pictures at hand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from pgm_vision.inference.fitting import fit
from pgm_vision.inference.restoration import Components
from pgm_vision.inference.restoration.overlap import opponent
from pgm_vision.models import epitome, look_alikes, patch_mixture
from pgm_vision.tasks.footage import (
    Missing,
    Planes,
    as_planes,
    patches_at,
    random_corners,
    require_fits,
    without_alpha,
)
from pgm_vision.tasks.restoration.motion import resized

Examples = ArrayLike | Sequence[ArrayLike]
# Levels of noise are set for a photograph of this deviation, and follow a picture's own.
_USUAL_DEVIATION = 0.22
_DITHER = 0.004
_COLOUR_SHARE = 0.05
_SHRINK = 0.6  # a smaller copy of a photograph has crisper edges
_TRIES = 4  # times as many patches as are wanted, among which to find intact ones


@dataclass(frozen=True)
class Prior:
    """What clean patches look like.

    Attributes:
        model: a program of patches (count, *patch, channels), which are in opponent colours. Given
            its discrete latents, it must make a patch Gaussian.
        options: for `pgv.fit`: the program's other arguments, or an engine.
        centred: whether patches lose each channel's mean first.
        look_alikes: a program of patches given others like them, for the last rounds; or None.
        frames: how many a patch of a video spans.
    """

    model: Callable[..., Any] = patch_mixture
    options: Mapping[str, Any] = field(default_factory=dict)
    centred: bool = True
    look_alikes: Callable[..., Any] | None = look_alikes
    frames: int = 1

    def learned(
        self, patches: np.ndarray, channels: int, seed: int, *, noise: float = 0.0
    ) -> Components:
        """Fit to patches with this noise. If they are grey, the result serves any `channels`."""
        patches = patches @ opponent(patches.shape[-1]).T
        # Flat patches would have no variance at all, and nor would a patch's mean.
        dither = _DITHER * contrast_of(patches[..., 0] / np.sqrt(patches.shape[-1]))
        if self.centred:
            patches -= patches.mean((1, 2, 3), keepdims=True)
        patches += dither * np.random.default_rng(seed).standard_normal(patches.shape, np.float32)
        patches = patches if self.frames > 1 else patches[:, 0]
        found = fit(self.model, patches, seed=seed, **self.options)
        components = Components.of(found, centred=self.centred, noise=noise)
        grey = patches.shape[-1] < channels
        return components.in_colour(channels, _COLOUR_SHARE) if grey else components


MIXTURE = Prior()
EPITOME = Prior(epitome, {"size": (64, 64)}, centred=False, look_alikes=None)
VIDEO_EPITOME = Prior(epitome, {"size": (4, 32, 32)}, centred=False, look_alikes=None, frames=3)


def contrast_of(values: np.ndarray) -> float:
    return max(float(values.std(dtype=float)) / _USUAL_DEVIATION, 1e-5)


def worth_taking(count: int, pictures: Sequence[Planes]) -> int:
    """Fewer patches from small pictures, which have no more to give."""
    return min(count, 2 ** sum(planes[0].size for planes in pictures).bit_length())


def examples(
    rng: np.random.Generator,
    pictures: Sequence[Planes],
    patch: tuple[int, ...],
    count: int,
    missing: Missing | None = None,
) -> np.ndarray:
    """Patches from anywhere in the pictures, half of them turned round. None touches `missing`."""
    areas = np.array([x[0].size for x in pictures])
    found = []
    for planes, share in zip(pictures, rng.multinomial(count, areas / areas.sum()), strict=True):
        corners = random_corners(
            rng, planes.shape[1:], patch, share * (1 if missing is None else _TRIES)
        )
        if missing is not None:
            corners = corners[~patches_at(missing, corners, patch).any((1, 2, 3, 4))][:share]
        found.append(patches_at(planes, corners, patch))
    patches = np.concatenate(found)
    patches[::2] = patches[::2, :, ::-1, ::-1]
    return patches


def as_examples(like: Examples | None) -> list[Planes]:
    given = [] if like is None else like if isinstance(like, list | tuple) else [like]
    return [without_alpha(as_planes(np.asarray(x))[0]) for x in given]


def sharp_examples(
    rng: np.random.Generator,
    sets: Sequence[Sequence[Planes]],
    patch: tuple[int, ...],
    count: int,
    contrast: float,
) -> np.ndarray:
    """Grey patches of this contrast, as many from each set, at two scales and every way up.

    Flat ones teach little, so are fewer.
    """

    def smaller(grey: Planes) -> Planes:
        shape = [max(round(_SHRINK * side), patch[-1]) for side in grey.shape[2:]]
        return np.stack([resized(frame, shape) for frame in grey[0]])[None]

    found, count = [], worth_taking(count, [x for pictures in sets for x in pictures])
    for pictures in sets:
        greys = [planes.mean(0)[None] for planes in pictures]
        greys = [x if x.shape[1] >= patch[0] else x.repeat(patch[0], 1) for x in greys]
        for grey in greys:
            require_fits(patch, grey.shape[1:], "an example")
        scales = greys, [*map(smaller, greys)]
        patches = np.concatenate([examples(rng, x, patch, count // len(sets)) for x in scales])
        found.append(patches * np.float32(contrast / contrast_of(patches)))
    patches = np.concatenate(found)
    chances = np.sqrt(patches.std((1, 2, 3, 4), dtype=float)) + 1e-9
    patches = rng.choice(patches, count, replace=False, p=chances / chances.sum())
    patches[::2] = patches[::2, :, ::-1]
    patches[: count // 2] = patches[: count // 2].swapaxes(2, 3)
    return patches
