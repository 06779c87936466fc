"""The choice of a patch prior, and learning one from the pictures at hand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgm_vision.inference.engine import Engine
from pgm_vision.inference.fitting import fit
from pgm_vision.inference.restoration import Components
from pgm_vision.inference.restoration.overlap import opponent
from pgm_vision.models import epitome, look_alikes, patch_mixture
from pgm_vision.tasks.footage import Missing, Planes, patches_at, random_corners

# Levels of noise are set for a photograph of this deviation, and follow a picture's own.
_USUAL_DEVIATION = 0.22
_DITHER = 0.004
_COLOUR_SHARE = 0.05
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
    options: Mapping[str, Any | Engine] = field(default_factory=dict)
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
        corners = random_corners(rng, planes.shape[1:], patch, share * (1 if missing is None else _TRIES))
        if missing is not None:
            corners = corners[~patches_at(missing, corners, patch).any((1, 2, 3, 4))][:share]
        found.append(patches_at(planes, corners, patch))
    patches = np.concatenate(found)
    patches[::2] = patches[::2, :, ::-1, ::-1]
    return patches
