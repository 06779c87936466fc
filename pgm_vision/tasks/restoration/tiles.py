"""Working through a large picture or video in overlapping tiles, all of one shape."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Box = tuple[slice, ...]
_PIXELS = 2**17  # in a tile
_MARGIN = 12
_ROUND = 16  # tiles' sides, so that pictures of many sizes share compiled code


class Tile(NamedTuple):
    """A box of (frames, height, width), and the `core` within it that no other tile answers for."""

    box: Box
    core: Box

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(x.stop - x.start for x in self.box)

    def inner(self, planes: np.ndarray) -> np.ndarray:
        pairs = zip(self.core, self.box, strict=True)
        return planes[:, *(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)]

    def cut(self, planes: np.ndarray, space: Sequence[int]) -> np.ndarray:
        """The same part of an array that may be coarser than `space`, or have axes of size one."""
        axes = zip(self.box, planes.shape[1:], space, strict=True)
        return planes[:, *(slice(x.start * n // m, -(-x.stop * n // m)) for x, n, m in axes)]


def tiling(space: Sequence[int], frames: int, overlap: int, scale: int) -> list[Tile]:
    """Tiles of up to this many frames, whose corners lie on a grid `scale` times coarser."""
    frames = min(frames, space[0])
    margin = max(_MARGIN, 4 * scale)
    side = max(math.isqrt(_PIXELS // frames), 6 * margin)
    axes = [_spans(space[0], frames, overlap, 1, 1)]
    axes += [_spans(size, side, margin, scale, math.lcm(scale, _ROUND)) for size in space[1:]]
    return [Tile(*zip(*spans, strict=True)) for spans in itertools.product(*axes)]


def _spans(
    size: int, most: int, margin: int, unit: int, rounding: int
) -> list[tuple[slice, slice]]:
    if size <= most:
        return [(slice(0, size), slice(0, size))]
    count = math.ceil((size - 2 * margin) / (most - 2 * margin))
    length = (size + 2 * margin * (count - 1)) / count + unit - 1
    length = min(size, rounding * math.ceil(length / rounding))
    starts = [unit * round(x) for x in np.linspace(0, (size - length) / unit, count)]
    cuts = [0, *((a + length + b) // 2 for a, b in itertools.pairwise(starts)), size]
    cores = itertools.starmap(slice, itertools.pairwise(cuts))
    return [(slice(x, x + length), core) for x, core in zip(starts, cores, strict=True)]
