"""Cheap first guesses that initialisers share. Only the programs decide the answer."""

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

Rows = Float[np.ndarray, "items features"]
_MOST_ITEMS = 4000


def generator(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def some_items(rng: np.random.Generator, data: ArrayLike, most: int = _MOST_ITEMS) -> np.ndarray:
    """A random subset, in order, so that a first guess costs the same however long the data."""
    data = np.asarray(data)
    return data[np.sort(rng.choice(len(data), min(most, len(data)), replace=False))].astype(
        np.float32, copy=False
    )


def clusters(
    rng: np.random.Generator, rows: Rows, count: int
) -> tuple[Float[np.ndarray, "count features"], Int[np.ndarray, " items"]]:
    """Centres and labels from greedy k-means++ and a few rounds of Lloyd's algorithm."""
    origin = rows.mean(0, dtype=float)
    rows = rows - origin
    lengths = (rows**2).sum(1)

    def distances(centres: np.ndarray) -> np.ndarray:
        return np.maximum(lengths - 2 * centres @ rows.T + (centres**2).sum(1)[:, None], 0)

    centres = rows[rng.integers(len(rows), size=count)]
    nearest = distances(centres[:1])[0]
    for k in range(1, count):
        chances = nearest / nearest.sum() if nearest.any() else None
        candidates = rows[rng.choice(len(rows), 5, p=chances)]
        outcomes = np.minimum(nearest, distances(candidates))
        best = outcomes.sum(1).argmin()
        centres[k], nearest = candidates[best], outcomes[best]
    for _ in range(10):
        members = distances(centres).argmin(0) == np.arange(count)[:, None]
        sizes = members.sum(1, keepdims=True)
        centres = np.where(sizes > 0, members @ rows / sizes.clip(1), centres)
    return centres + origin, distances(centres).argmin(0)


def principal_axes(
    rng: np.random.Generator, residuals: Rows, count: int
) -> Float[np.ndarray, "count features"]:
    """The leading directions of variation, each as long as its deviation, by randomised SVD."""
    # EM can never grow a loading from exactly zero, so those that the rows lack start small.
    axes = (
        1e-3
        * (np.abs(residuals).max(initial=0) or 1)
        * rng.normal(size=(count, residuals.shape[1]))
    )
    if len(residuals) > 1 and residuals.any():
        basis = rng.standard_normal((len(residuals), count + 5), np.float32)
        for _ in range(3):
            basis = np.linalg.qr(residuals @ (residuals.T @ basis / np.abs(residuals).max()))[0]
        _, lengths, directions = np.linalg.svd(basis.T @ residuals, full_matrices=False)
        found = min(count, len(residuals) - 1, len(lengths))
        axes[:found] = lengths[:found, None] * directions[:found] / np.sqrt(len(residuals))
    return axes
