"""A first guess at large holes, which a smooth fill would smear: copy the texture around them.

The picture serves as its own epitome. From coarse to fine, each patch in a hole looks for its
best window (Barnes et al. 2009), and the windows are averaged (Wexler et al. 2007).
"""

import numpy as np
import scipy
from jaxtyping import Int
from numpy.lib.stride_tricks import sliding_window_view
lazy import cv2

from pgm_vision.distributions.patches import covering
from pgm_vision.tasks.restoration.motion import Picture, Region, blurred, grown, resized, spread

Corners = Int[np.ndarray, "*patches 2"]
LARGE = 12  # the radius of a disc that fits in a large hole
_SIDE, _STRIDE = 8, 2
_CONTEXT = 64  # pixels around a hole to copy from, at least
_FEWEST_SOURCES = 64
_ROUNDS = 2, 12  # at the finest scale, and at the coarsest
_ROUGHNESS = 4  # its weight beside a colour's
_BATCH = 4096


def large_parts(hole: Region) -> Region:
    """The parts of a hole that discs of radius `LARGE` sweep out, with their corners."""
    return grown(_depth(hole) > LARGE, 2 * LARGE) & hole


def copied(rng: np.random.Generator, picture: Picture, hole: Region) -> tuple[Picture, Region]:
    """The picture with its holes filled, and those for which there was anything to copy."""
    picture, left = picture.copy(), hole.copy()
    labels, _ = scipy.ndimage.label(grown(hole, _SIDE))
    for label, box in enumerate(scipy.ndimage.find_objects(labels), 1):
        margin = _CONTEXT + 2 * int(_depth(np.pad(hole[box], 1)).max())
        box = tuple(slice(max(x.start - margin, 0), x.stop + margin) for x in box)
        own = hole[box] & (labels[box] == label)
        if len(_sources(left[box])) >= _FEWEST_SOURCES:
            picture[box][own] = _filled(rng, picture[box], own, left[box])[own]
            left[box] &= ~own
    return picture, hole & ~left


def _filled(rng: np.random.Generator, picture: Picture, hole: Region, unknown: Region) -> Picture:
    # Averaging hides texture from the coarse scales, so carry it as a channel (Newson et al. 2014).
    slopes = np.hypot(*np.gradient(spread(picture.mean(-1), ~unknown)))
    roughness = blurred(spread(slopes, ~grown(unknown, 1)), 1.5)
    levels = [(np.dstack([picture, _ROUGHNESS * roughness]), hole, unknown)]
    while _depth(levels[-1][1]).max() > _SIDE:
        finer, *regions = levels[-1]
        shape = [(side + 1) // 2 for side in finer.shape[:2]]
        coarse_hole, coarse_unknown = (resized(x.astype(np.float32), shape) > 0 for x in regions)
        if len(_sources(coarse_unknown)) < _FEWEST_SOURCES:
            break
        levels.append((resized(finer, shape), coarse_hole, coarse_unknown))

    search = _Search(rng, *levels.pop(), None)
    for _ in range(_ROUNDS[1]):
        search.improve()
    search.settle(_ROUNDS[1])
    while levels:
        search = _Search(rng, *levels.pop(), search.offsets())
        search.settle(_ROUNDS[0] * (len(levels) + 1))
    search.vote(choosy=True)
    return search.picture[..., :-1]


class _Search:
    """At one scale: the patches that touch the hole, and the best source yet found for each."""

    def __init__(
        self,
        rng: np.random.Generator,
        picture: Picture,
        hole: Region,
        unknown: Region,
        coarser: Corners | None,
    ) -> None:
        self.rng, self.picture, self.hole = rng, spread(picture, ~unknown), hole
        self.windows = sliding_window_view(self.picture, (_SIDE, _SIDE, picture.shape[2]))[:, :, 0]
        self.lattice = covering(hole.shape, (_SIDE, _SIDE), _STRIDE)
        self.active = _touching(hole)[*np.moveaxis(self.lattice, -1, 0)]
        self.corners, self.allowed = self.lattice[self.active], ~_touching(unknown)
        self.sources = np.argwhere(self.allowed)
        self.best = rng.choice(self.sources, len(self.corners))
        if coarser is not None:
            places = np.minimum(self.corners // (2 * _STRIDE), np.subtract(coarser.shape[:2], 1))
            self.best = self._allowed(self.corners + 2 * coarser[*places.T])
        self.costs = np.zeros(len(self.corners), np.float32)
        # What lies near known pixels is more to be believed.
        self.trust = np.power(1.3, -_depth(hole)[*(self.corners + _SIDE // 2).T].clip(0, 50))

    def offsets(self) -> Corners:
        """From each place on the lattice to its source, or to that of the nearest that has one."""
        offsets = np.zeros_like(self.lattice)
        offsets[self.active] = self.best - self.corners
        nearest = scipy.ndimage.distance_transform_edt(~self.active, None, False, True)
        return offsets[*np.asarray(nearest)]

    def settle(self, rounds: int) -> None:
        for _ in range(rounds):
            self.vote()
            self.improve()

    def improve(self) -> None:
        """Try what the neighbours copy, places near the best, and anywhere."""
        offsets, count = self.offsets(), len(self.corners)
        steps = (1, *self.rng.choice([2, 4, 8], 1))
        moved = [
            np.roll(offsets, n * sign, axis) for n in steps for sign in (1, -1) for axis in (0, 1)
        ]
        tries = [self.best, *(self.corners + x[self.active] for x in moved)]
        tries += [self.best + self.rng.integers(-r, r + 1, (count, 2)) for r in (1, 1, 4, 16)]
        tries += [self.rng.choice(self.sources, count) for _ in range(2)]
        tries = np.stack([self._allowed(x) for x in tries])
        costs = np.empty(tries.shape[:2], np.float32)
        for start in range(0, count, _BATCH):
            batch = slice(start, start + _BATCH)
            own = self.windows[*self.corners[batch].T]
            for cost, source in zip(costs, tries, strict=True):
                errors = (self.windows[*source[batch].T] - own).reshape(len(own), -1)
                cost[batch] = np.vecdot(errors, errors)
        self.best, self.costs = tries[costs.argmin(0), np.arange(count)], costs.min(0)

    def vote(self, *, choosy: bool = False) -> None:
        """Average the sources. If `choosy`, the best match nearly decides, which keeps grain."""
        weights = self.trust
        if choosy:
            relative = self.costs / (self.costs.mean() + 1e-12)
            weights = np.power(relative + 1e-2, -8, dtype=float)
        total, count = np.zeros(self.picture.shape), np.zeros(self.hole.shape)
        for offset in np.ndindex(_SIDE, _SIDE):
            places = tuple((self.corners + offset).T)
            total[places] += weights[:, None] * self.picture[*(self.best + offset).T]
            count[places] += weights
        self.picture[self.hole] = total[self.hole] / count[self.hole, None]

    def _allowed(self, corners: Corners) -> Corners:
        corners = corners.clip(0, np.subtract(self.allowed.shape, 1))
        return np.where(self.allowed[*corners.T, None], corners, self.best)


def _touching(region: Region) -> Region:
    """By their corners, the patches that hold some of a region."""
    square = np.ones((_SIDE, _SIDE), np.uint8)
    reach = cv2.dilate(region.astype(np.uint8), square, anchor=(0, 0))
    return reach[: max(len(reach) - _SIDE + 1, 0), : max(reach.shape[1] - _SIDE + 1, 0)] > 0


def _sources(unknown: Region) -> np.ndarray:
    return np.flatnonzero(~_touching(unknown))


def _depth(hole: Region) -> np.ndarray:
    return cv2.distanceTransform(hole.astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
