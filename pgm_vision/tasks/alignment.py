"""Sorting pictures into classes, and finding where in each picture its class's template lies."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import ArrayLike, Float, Int, Shaped
from scipy import fft

from pgm_vision import models
from pgm_vision.distributions import shift_offsets
from pgm_vision.inference.em import EM
from pgm_vision.inference.engine import Status
from pgm_vision.inference.fitting import fit
from pgm_vision.inference.result import Fit

_NOISE = 0.05  # the least variance of a pixel, as a share of that of all the pictures' detail


@dataclass(frozen=True)
class Alignment:
    """What `align` found. Pictures here have the channels and the units of its input.

    Attributes:
        labels: each picture's class.
        offsets: (dy, dx), how far down and right the template moves to match the picture.
        templates: the average of each class's pictures, moved back. Zero for an empty class.
        factors: each picture's place in its class's subspace, if there is one.
        fit: the model behind all these, which was fitted to `detail(images)`.
    """

    labels: Int[np.ndarray, " images"]
    offsets: Int[np.ndarray, "images 2"]
    templates: Float[np.ndarray, "classes height width *channels"]
    factors: Float[np.ndarray, "images components"]
    fit: Fit

    def aligned(self, images: Shaped[ArrayLike, "images height width *channels"]) -> np.ndarray:
        """These pictures, each moved cyclically back onto its template."""
        pairs = zip(np.asarray(images), self.offsets, strict=True)
        return np.stack([np.roll(image, -offset, (0, 1)) for image, offset in pairs])


def align(
    images: Shaped[ArrayLike, "images height width *channels"],
    classes: int = 1,
    *,
    components: int = 0,
    max_shift: int | None = None,
    high_pass: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Alignment:
    """Cluster and align pictures of one size, with a transformed mixture or a mixture of TCA.

    Args:
        images: grey or colour, in any units.
        components: how many ways each class's appearance may vary. 0 is a fixed template.
        max_shift: the furthest that a template moves along either axis. By default, any distance.
        high_pass: see `detail`.
    """
    images = np.asarray(images)
    if images.ndim not in (3, 4) or 0 in images.shape:
        raise ValueError(f"Expected shape (images, height, width[, channels]), not {images.shape}.")
    if not 1 <= classes <= len(images):
        raise ValueError(
            f"classes must be from 1 to the number of pictures, {len(images)}, not {classes}."
        )
    if not 0 <= components < len(images):
        raise ValueError(
            f"components must be from 0 to one less than the {len(images)} pictures, not {components}."
        )
    model, sizes = (models.tca, [components]) if components else (models.transformed_mixture, [])
    result = fit(
        model,
        detail(images, high_pass),
        *sizes,
        classes=classes,
        noise=_NOISE,
        max_shift=max_shift,
        engine=EM(max_steps=60, tol=1e-4),
        seed=seed,
        progress=progress,
    )
    if result.status is Status.DIVERGED:
        raise ValueError(f"The fit {result.message}.")
    found = result.decode()
    labels, offsets = (
        np.asarray(found["class"]),
        np.asarray(shift_offsets(found["shift"], images.shape[1:])),
    )
    templates = np.zeros((classes, *images.shape[1:]))
    for image, label, offset in zip(images, labels, offsets, strict=True):
        templates[label] += np.roll(image, -offset, (0, 1))
    templates = (templates.T / np.bincount(labels, minlength=classes).clip(1)).T
    factors = np.asarray(found.get("factors", np.zeros((len(images), 0))))
    return Alignment(labels, offsets, templates, factors, result)


def detail(
    images: Shaped[np.ndarray, "images height width *channels"], high_pass: float | None = None
) -> Float[np.ndarray, "images height width *channels"]:
    """Pictures less their blur, scaled to unit variance.

    Lighting and background are mostly smooth, and would otherwise outweigh the object.

    Args:
        high_pass: the blur's σ in pixels; 0 for none. By default a sixteenth of the picture's size.
    """
    if not np.isfinite(images).all():
        raise ValueError("The pictures hold NaN or infinity.")
    sigma = max(2, np.sqrt(np.prod(images.shape[1:3])) / 16) if high_pass is None else high_pass
    if not 0 <= sigma <= max(16, *images.shape[1:3]):
        raise ValueError(f"high_pass must be from 0 to the size of a picture, not {high_pass}.")
    level, result = images.mean(dtype=float), np.empty(images.shape, np.float32)
    for image, out in zip(images, result, strict=True):
        out[...] = image - level
        if sigma:
            out -= _blur(out, sigma)
    result /= np.sqrt(np.mean([np.square(out, dtype=float).mean() for out in result])) or 1
    return result


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur with mirrored edges, at a cost that does not grow with σ."""
    spectrum = fft.dctn(image, axes=(0, 1))
    gains = [np.exp(-((np.pi * sigma * np.arange(n) / n) ** 2) / 2) for n in image.shape[:2]]
    return np.asarray(fft.idctn((spectrum.T * np.outer(*gains).T).T, axes=(0, 1)))
