"""The peer for the transformed models: their EM by hand, in float32 SciPy FFTs on every core.

The data's spectra are computed once, and statistics are summed in the frequency domain.
"""

from collections.abc import Iterator

import numpy as np
from scipy import fft

BLOCK = 2  # images at a time; the fastest of 1, 2, 4, 16 and 64 at 256×256


def steps(images: np.ndarray, start: dict[str, np.ndarray], noise: float) -> Iterator[float]:
    """Yield the log likelihood of the start, and then after each EM step."""
    count, *shape = images.shape
    pixels = shape[0] * shape[1]
    first, second = fft.rfft2(images, workers=-1), fft.rfft2(images**2, workers=-1)
    weights, variance = start["weights"], start["variance"]
    rows = start["mean"][:, None]  # per class: the mean, then the loadings
    if "loadings" in start:
        rows = np.concatenate([rows, start["loadings"]], axis=1)
    classes, terms = rows.shape[:2]
    while True:
        scaled = rows / variance[:, None]
        filters = fft.rfft2(scaled, workers=-1).conj()
        square_filter = fft.rfft2(-0.5 / variance, workers=-1).conj()
        products = scaled.reshape(classes, terms, -1) @ rows.reshape(classes, terms, -1).mT
        covariance = np.linalg.inv(np.eye(terms - 1, dtype="f4") + products[:, 1:, 1:])
        constant = np.log(weights / pixels) + 0.5 * np.linalg.slogdet(covariance)[1]
        constant -= 0.5 * (np.log(2 * np.pi * variance).sum((1, 2)) + products[:, 0, 0])

        total, gram = 0.0, np.zeros((classes, terms, terms), "f4")
        cross, square = np.zeros_like(filters), np.zeros_like(square_filter)
        for i in range(0, count, BLOCK):
            x, xx = first[i : i + BLOCK, None], second[i : i + BLOCK, None]
            spectra = filters * x[:, :, None]
            spectra[:, :, 0] += square_filter * xx
            tables = fft.irfft2(spectra, shape, workers=-1, overwrite_x=True)
            tables = tables.reshape(-1, classes, terms, pixels)
            posterior, linear = tables[:, :, 0], tables[:, :, 1:]
            posterior += constant[:, None]
            if terms > 1:
                linear -= products[:, 1:, :1]
                factors = covariance @ linear
                posterior += 0.5 * np.einsum("nckp,nckp->ncp", linear, factors)
            peak = posterior.max((1, 2), keepdims=True)
            posterior -= peak
            np.exp(np.maximum(posterior, -60, out=posterior), out=posterior)  # no slow subnormals
            evidence = posterior.sum((1, 2), keepdims=True)
            posterior /= evidence
            total += float((peak + np.log(evidence)).sum(dtype=float))
            if terms > 1:
                np.multiply(factors, posterior[:, :, None], out=linear)
                gram[:, 1:, 1:] += (linear @ factors.mT).sum(0)
            spectra = fft.rfft2(tables.reshape(-1, classes, terms, *shape), workers=-1)
            gram[:, 0] += spectra[..., 0, 0].real.sum(0)
            np.conjugate(spectra, out=spectra)
            square += (spectra[:, :, 0] * xx).sum(0)
            spectra *= x[:, :, None]
            cross += spectra.sum(0)
        yield total

        sizes = gram[:, 0, 0, None, None]
        gram[:, 1:, 0] = gram[:, 0, 1:]
        gram[:, 1:, 1:] += sizes * covariance
        cross = fft.irfft2(cross, shape, workers=-1)
        rows = (np.linalg.inv(gram) @ cross.reshape(classes, terms, -1)).reshape(cross.shape)
        unexplained = fft.irfft2(square, shape, workers=-1) - (rows * cross).sum(1)
        weights, variance = sizes.ravel() / count, np.maximum(unexplained / sizes, noise)
