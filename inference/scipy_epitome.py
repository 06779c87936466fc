"""One EM step of an epitome as its paper takes it: FFT correlations for each patch."""

import numpy as np
from scipy import fft, special


def step(
    patches: np.ndarray, mean: np.ndarray, variance: np.ndarray, weights: np.ndarray, batch: int
) -> tuple[np.ndarray, np.ndarray]:
    """The next mean and variance, from patches (count, height, width, channels)."""
    workers = 1 if batch == 1 else -1  # whichever is faster
    size, side, channels = mean.shape[:2], patches.shape[1:3], mean.shape[2]

    def spectra(planes: np.ndarray) -> np.ndarray:
        rows = fft.rfft(planes, size[1], workers=workers)  # before the padding rows are added
        return fft.fft(rows, size[0], axis=-2, workers=workers)

    def planes(spectrum: np.ndarray) -> np.ndarray:
        return fft.irfft2(spectrum, size, workers=workers)

    mean, variance = np.moveaxis(mean, -1, 0), np.moveaxis(variance, -1, 0)
    filters = spectra(np.concatenate([mean / variance, -0.5 / variance]))
    box = spectra(np.ones(side, np.float32))
    constant = -0.5 * (mean**2 / variance + np.log(variance)).sum(0)
    constant = planes(spectra(constant) * box.conj()) + np.log(weights).reshape(size)
    sums, usage = np.zeros_like(filters), np.zeros_like(box)
    for start in range(0, len(patches), batch):
        z = np.moveaxis(patches[start : start + batch], -1, 1)
        terms = spectra(np.concatenate([z, z**2], 1))
        table = planes(np.einsum("nkyx,kyx->nyx", terms, filters.conj()).conj()) + constant
        table -= table.max((1, 2), keepdims=True)
        posterior = spectra(special.softmax(table.clip(-40), (1, 2)))  # subnormals are slow
        sums += np.einsum("nyx,nkyx->kyx", posterior, terms)
        usage += posterior.sum(0)
    moments = np.moveaxis(planes(sums) / planes(usage * box), 0, -1)
    return moments[..., :channels], moments[..., channels:] - moments[..., :channels] ** 2
