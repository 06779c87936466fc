"""Taking white noise away."""

import numpy as np
import scipy
from jaxtyping import ArrayLike

from pgm_vision.inference.progress import counted_bar
from pgm_vision.models.degradations import noisy
from pgm_vision.tasks.footage import Pixels, Planes, as_planes, require_fits, without_alpha
from pgm_vision.tasks.restoration.priors import MIXTURE, Prior, examples, worth_taking
from pgm_vision.tasks.restoration.restoring import GREY, Restoration

_SIDE = 7
_EXAMPLES = 24_000
_NO_NOISE = 1e-6


def denoise(
    pixels: ArrayLike,
    sigma: float | None = None,
    *,
    prior: Prior = MIXTURE,
    seed: int = 0,
    progress: bool | None = None,
) -> Pixels:
    """A picture or a video without its white noise, in the same shape and type.

    Args:
        sigma: the noise's deviation in 8-bit grey levels, whatever the type. By default, estimated.
    """
    if sigma is not None and not 0 <= sigma < np.inf:
        raise ValueError(f"sigma must be finite and not negative, and is {sigma}.")
    planes, form = as_planes(pixels)
    colours, rng = _distinct(planes), np.random.default_rng(seed)
    noise = GREY * (estimate_noise(pixels) if sigma is None else sigma)
    data = colours, np.full((1, 1, 1, 1), noise, np.float32)
    job = Restoration(noisy, data, colours.shape, prior, across_frames=True)
    patches = examples(rng, [colours], job.patch(_SIDE), worth_taking(_EXAMPLES, [colours]))
    if noise < _NO_NOISE:
        return np.array(pixels)
    with counted_bar("denoise", progress) as show:
        components = prior.learned(patches, len(colours), seed, noise=noise)
        clean = job.run((), job.passes(components), show)
    clipped = colours.min() == 0, colours.max() == 1
    for plane in np.ndindex(clean.shape[:2]):
        colours[plane] = _unclipped(clean[plane], noise, *clipped)
    without_alpha(planes)[len(colours) :] = colours[:1]
    return form.restored(planes)


def estimate_noise(pixels: ArrayLike) -> float:
    """The deviation of white noise, in 8-bit grey levels.

    Clean patches fill few dimensions, so the smallest principal variances are the noise's. The
    largest are set aside until the rest have a mean no higher than their median (Chen et al. 2015).
    """
    colours = _distinct(as_planes(pixels)[0])
    require_fits(patch := (1, _SIDE, _SIDE), colours.shape[1:])
    patches = examples(np.random.default_rng(0), [colours], patch, _EXAMPLES)
    # JPEG keeps little of the noise in colour differences, so only brightness can tell.
    rows = patches.sum(-1).reshape(len(patches), -1) / np.sqrt(len(colours))
    # Borders and clipped highlights have less noise than the picture has.
    live = (np.ptp(rows, axis=1) > 0) & (np.isin(patches, (0, 1)).mean((1, 2, 3, 4)) < 0.02)
    rows = rows[live] if live.mean() > 0.05 else rows
    variances = np.linalg.eigvalsh(np.cov(rows.T)).clip(0)
    while variances.mean() > np.median(variances) and len(variances) > 2:
        variances = variances[:-1]
    return float(np.sqrt(variances.mean()) / GREY)


def _distinct(planes: Planes) -> Planes:
    """A view of the colours, or of just one if they are all the same."""
    colours = without_alpha(planes)
    return colours[:1] if all(np.array_equal(x, colours[0]) for x in colours[1:]) else colours


def _unclipped(means: np.ndarray, noise: float, at_black: bool, at_white: bool) -> np.ndarray:
    """The values whose noisy copies have these means once they are clipped."""
    if not (at_black or at_white):
        return means

    def overshoot(distance: np.ndarray) -> np.ndarray:
        """The mean of how far noise carries a value beyond a limit this far away."""
        z = distance / noise
        return noise * (np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) - z * scipy.special.ndtr(-z))

    ends = 0 if at_black else min(0, means.min()), 1 if at_white else max(1, means.max())
    values = np.linspace(*ends, 512)
    seen = values + at_black * overshoot(values) - at_white * overshoot(1 - values)
    return np.interp(means, seen, values)
