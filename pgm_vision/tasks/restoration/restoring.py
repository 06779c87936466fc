"""The one path that every restoration takes: tile by tile, from a rough draft to the answer."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgm_vision.inference.restoration import (
    Components,
    Evidence,
    Neighbours,
    Pass,
    Round,
    completed,
    denoised,
    smoothed,
)
from pgm_vision.inference.threads import in_threads
from pgm_vision.tasks.footage import Missing, Planes, require_fits
from pgm_vision.tasks.restoration.motion import spread
from pgm_vision.tasks.restoration.priors import Prior
from pgm_vision.tasks.restoration.tiles import Tile, tiling

Show = Callable[[int, int], None]
GREY = 1 / 255
_TILE_FRAMES = 8
_DRAFT_LEVEL, _DRAFT_STEPS = 4 * GREY, 200
_MOST_DRAFTS = 4
_UNSEEN = 1e-3
# The level and the share of each pass over look-alikes.
_PASSES = (0.8, 1.0), (0.95, 0.68), (0.72, 0.75), (0.5, 0.67), (0.28, 0.5)
_CLOSER_STEPS = 3


@dataclass(frozen=True)
class Restoration:
    """A degradation and its data, from which to infer clean planes of this `shape`.

    Attributes:
        across_frames: whether look-alikes may come from other frames.
        wanted: if given, only tiles that hold some of these pixels are restored.
    """

    degradation: Callable[..., Any]
    data: Sequence[np.ndarray]
    shape: tuple[int, ...]
    prior: Prior
    scale: int = 1
    across_frames: bool = False
    wanted: Missing | None = None

    def patch(self, side: int) -> tuple[int, int, int]:
        require_fits(patch := (self.prior.frames, side, side), self.shape[1:])
        return patch

    @functools.cached_property
    def tiles(self) -> list[Tile]:
        depth = self.prior.frames
        frames = max(_TILE_FRAMES, 3 * depth) if self.across_frames or depth > 1 else 1
        tiles = tiling(self.shape[1:], frames, depth - 1, self.scale)
        return [x for x in tiles if self.wanted is None or self.wanted[:, *x.core].any()]

    def evidence(self, tile: Tile) -> Evidence:
        return self._read.on(self._cut(tile))

    def drafts(self, rounds: Sequence[Round] = ()) -> list[Planes]:
        """A few of the tiles, restored roughly, to learn a prior from."""
        evidence = map(self.evidence, self.tiles[:: -(-len(self.tiles) // _MOST_DRAFTS)])
        return [completed(x, _draft(x), rounds) for x in evidence]

    def rounds(self, components: Components, levels: Iterable[float], steps: int) -> list[Round]:
        return [Round(components, float(level), steps) for level in levels]

    def closer_rounds(self, levels: Iterable[float]) -> list[Round]:
        """Those that follow, among look-alikes. Brightness holds all that they add."""
        look_alikes = self._neighbours(side=8, members=32, channels=1)
        return (
            [Round(look_alikes, float(level), _CLOSER_STEPS) for level in levels]
            if look_alikes
            else []
        )

    def passes(self, components: Components) -> list[Pass]:
        moving = self.tiles[0].shape[0] > 1  # other frames' groups then cover a frame too
        look_alikes = self._neighbours(side=7, members=24, stride=7 if moving else 4, weighted=True)
        return [Pass(components), *(Pass(look_alikes, *x) for x in _PASSES if look_alikes)]

    def run(
        self,
        rounds: Sequence[Round],
        passes: Sequence[Pass],
        show: Show,
        into: Planes | None = None,
    ) -> Planes:
        """Complete each tile by `rounds`, and then denoise it by `passes`."""

        def restored(tile: Tile, evidence: Evidence) -> Planes:
            if rounds:
                picture = completed(evidence, _draft(evidence), rounds)
            else:
                picture = evidence.glimpse(evidence.noise())[0]
            return tile.inner(denoised(picture, evidence.noise(), passes))

        clean = np.empty(self.shape, np.float32) if into is None else into
        show(0, len(self.tiles))
        work = ((tile, self.evidence(tile)) for tile in self.tiles)  # traced in this thread alone
        for done, core in enumerate(in_threads(restored, work)):
            clean[:, *self.tiles[done].core] = core
            show(done + 1, len(self.tiles))
        return clean

    @functools.cached_property
    def _read(self) -> Evidence:
        first = self.tiles[0]
        return Evidence.of(self.degradation, (self.shape[0], *first.shape), self._cut(first))

    def _cut(self, tile: Tile) -> list[np.ndarray]:
        return [tile.cut(array, self.shape[1:]) for array in self.data]

    def _neighbours(self, side: int, **options: Any) -> Neighbours | None:
        space, program = self.tiles[0].shape, self.prior.look_alikes
        patch = (1, min(side, space[1]), min(side, space[2]))
        return program and Neighbours.of(program, space, patch, **options)


def _draft(evidence: Evidence) -> Planes:
    level = max(_DRAFT_LEVEL, evidence.noise())
    totals, weights = evidence.glimpse(level)
    rough = np.empty_like(totals)
    for plane in np.ndindex(totals.shape[:2]):
        weight = weights[plane]
        # A pixel that is seen at all is a better guess than its surroundings.
        trust = np.where(weight > _UNSEEN, np.minimum(30 * weight, 1), 0)
        rough[plane] = spread(totals[plane] / np.maximum(weight, _UNSEEN), trust)
    return smoothed(evidence, rough, level, _DRAFT_STEPS)
