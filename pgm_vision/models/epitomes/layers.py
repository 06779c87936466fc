"""The start of a two-layer epitome. From a flat mask, EM would leave both layers the same."""

from typing import Any

import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Bool, Float, Int
from numpy.lib.stride_tricks import sliding_window_view

from pgm_vision.inference.em import EM
from pgm_vision.inference.fitting import fit
from pgm_vision.inference.model import Model
from pgm_vision.models.epitomes import programs
from pgm_vision.models.epitomes.flat import epitome
from pgm_vision.models.starts import clusters, generator, some_items

Picture = Float[np.ndarray, "height width channels"]
_PATCHES = 4096
_WORDS = 48
_WINDOWS = 8, 7, 6, 6, 5, 5, 4, 4, 3
_DOUBTFUL = 1.0  # pixels from the first boundary


def rough_front(rng: np.random.Generator, picture: Picture) -> Bool[np.ndarray, "height width"]:
    """Two regions with different words, a word being a kind of small patch.

    The front one is that with less of the picture's edge.
    """
    blur, shape = scipy.ndimage.gaussian_filter, picture.shape[:2]
    padded = np.pad(picture, [(2, 2), (2, 2), (0, 0)], "reflect")
    rows = sliding_window_view(padded, (5, 5), (0, 1)).reshape(*shape, -1, 25)
    rows = (rows - rows.mean(-1, keepdims=True)).reshape(*shape, -1)
    rows /= np.sqrt(np.linalg.norm(rows, axis=-1, keepdims=True) + 1e-6)  # tames strong edges
    words = [_nearest(rng, x, count) for x, count in ((rows, _WORDS), (picture, _WORDS // 4))]
    counts = np.dstack([x[..., None] == np.arange(x.max() + 1) for x in words]).astype(np.float32)
    front = _nearest(rng, np.sqrt(blur(counts, _WINDOWS[0], axes=(0, 1))), 2) > 0
    for window in _WINDOWS:
        chances = [(counts[x].sum(0) + 1) / (x.sum() + 1) for x in (front, ~front)]
        front = blur(np.tanh(counts @ np.log(chances[0] / chances[1])), window) > 0
    edge = np.concatenate([front[0], front[-1], front[:, 0], front[:, -1]])
    return front ^ (edge.mean() > 0.5)


def _nearest(
    rng: np.random.Generator, features: Picture, count: int
) -> Int[np.ndarray, "height width"]:
    """Each pixel's cluster."""
    centres = clusters(rng, some_items(rng, features.reshape(-1, features.shape[-1])), count)[0]
    return (features @ np.float32(centres.T) - np.square(centres).sum(1) / 2).argmax(-1)


def _start(
    key: Array,
    picture: Float[ArrayLike, "height width channels"],
    size: tuple[int, int] = (32, 64),
    shape_size: tuple[int, int] = (24, 24),
    patch: int = 8,
    stride: int = 2,
    noise: float = 1e-4,
) -> dict[str, Any]:
    """Each layer learns half of the epitome from its own region, and is tiled with it elsewhere."""
    rng, picture = generator(key), np.asarray(picture, np.float32)
    front = rough_front(rng, picture)
    mask = scipy.ndimage.gaussian_filter(front.astype(np.float32), _DOUBTFUL)[..., None]
    windows = sliding_window_view(picture, (patch, patch), (0, 1))
    shares = sliding_window_view(mask[..., 0], (patch, patch)).mean((2, 3))
    left = np.arange(size[1]) < size[1] // 2
    start, halves = {"mask": mask}, []
    for name, own, share, columns in (
        ("front", mask, shares, left),
        ("back", 1 - mask, 1 - shares, ~left),
    ):
        chances = share.ravel().astype(float).clip(1e-3) ** 8
        places = np.unravel_index(
            rng.choice(share.size, _PATCHES, p=chances / chances.sum()), share.shape
        )
        half = size[0], int(columns.sum())
        halves.append(fit(epitome, np.moveaxis(windows[places], 1, -1), half).params)
        tiled = np.asarray(halves[-1]["mean"])[
            np.ix_(*(np.arange(n) % m for n, m in zip(front.shape, half, strict=True)))
        ]
        weights = np.broadcast_to(columns + 1e-3, size).ravel()
        start |= {
            name: np.where(own > 0.5, picture, tiled),
            f"{name} weights": weights / weights.sum(),
        }
    start |= {name: np.hstack([x[name] for x in halves]) for name in ("mean", "variance")}
    # A disc has an edge in every direction.
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape_size), indexing="ij")
    return start | {"shapes": np.where(np.hypot(y, x) < 0.6, 0.99, 0.01)[..., None]}


layered_epitome = Model(programs.layered_epitome, init=_start, engine=EM(max_steps=20, tol=1e-3))
