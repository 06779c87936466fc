"""The two halves of every restoration: complete a noisy picture, and then take its noise away.

At any `level`, the data are a partial view of the clean picture plus white noise of that
deviation (Figueiredo and Nowak 2003). Under a patch prior, that noisy picture is Gaussian once
each patch has chosen its state, so the choices alternate with a linear solve.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import ArrayLike

from pgm_vision.inference.restoration.evidence import Evidence
from pgm_vision.inference.restoration.overlap import PatchPrior, Volume


class Round(NamedTuple):
    """One choice of each patch's Gaussian at this `level`, and then `steps` of the solve."""

    prior: PatchPrior
    level: float
    steps: int


class Pass(NamedTuple):
    """One estimate of the noise, after only a `share` of the last estimate has been put back.

    The prior takes what is left to have `level` times the deviation that there first was.
    """

    prior: PatchPrior
    level: float = 1.0
    share: float = 1.0


def completed(evidence: Evidence, picture: Volume, rounds: Sequence[Round]) -> Volume:
    """The most probable picture that agrees with the data, as the level falls."""
    for turn, (prior, level, steps) in enumerate(rounds):
        pulled, gaps = evidence.pull(picture, level), evidence.gaps(level)
        if not gaps.any():
            picture = pulled
            continue
        excess = prior.excess(pulled, pulled, level, gaps, turn)
        noise, coverage = map(np.asarray, excess(pulled))
        typical = coverage[gaps].mean()
        picture = _solved(
            evidence,
            level,
            pulled,
            pulled - picture - noise / typical,
            lambda x, excess=excess, typical=typical: (
                np.asarray(excess(x, linear=True)[0]) / typical
            ),
            steps,
        )
    return picture


def smoothed(evidence: Evidence, picture: Volume, level: float, steps: int) -> Volume:
    """As `completed`, under the prior that each frame bends as little as it can."""

    def bending(x: Volume) -> Volume:
        for _ in range(2):
            padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], "edge")
            around = padded[..., 2:, 1:-1] + padded[..., :-2, 1:-1]
            x = x / 2 - (around + padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2]) / 8
        return x

    pulled = evidence.pull(picture, level)
    return _solved(evidence, level, pulled, pulled - picture - bending(pulled), bending, steps)


def denoised(noisy: Volume, noise: float, passes: Sequence[Pass]) -> Volume:
    """The mean of the patches' estimates. The noise goes by degrees (Herbreteau, Kervrann 2024)."""
    clean = noisy
    for turn, (prior, level, share) in enumerate(passes):
        noisy = clean + share * (noisy - clean)
        excess = prior.excess(noisy if share < 1 else clean, clean, level * noise, None, turn)
        total, coverage = map(np.asarray, excess(noisy))
        clean = noisy - total / coverage
    return clean


def _solved(
    evidence: Evidence,
    level: float,
    pulled: Volume,
    shortfall: Volume,
    excess: Callable[[Volume], Volume],
    steps: int,
) -> Volume:
    """Solve z = pull(z − excess(z)), by conjugate gradients on what the data leave free."""

    def free(x: np.ndarray) -> Volume:
        return evidence.pull(x.reshape(pulled.shape), level, linear=True)

    def operator(x: np.ndarray) -> ArrayLike:
        moved = free(x)
        return free(x.reshape(pulled.shape) - moved + excess(moved)).ravel()

    system = scipy.sparse.linalg.LinearOperator((pulled.size,) * 2, operator, dtype=np.float32)
    step, _ = scipy.sparse.linalg.cg(system, free(shortfall).ravel(), rtol=1e-3, maxiter=steps)
    return pulled + free(step)
