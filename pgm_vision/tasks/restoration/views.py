"""What other frames show of this one, and how far to believe it: one more noisy observation."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
lazy import cv2

from pgm_vision.tasks.footage import Planes
from pgm_vision.tasks.restoration import motion
from pgm_vision.tasks.restoration.motion import Flow, Picture, Plane, Region

Regions = Bool[np.ndarray, "frames height width"]
_REACH = 30  # frames, each way
_ENOUGH = 6  # views of every pixel
_SURROUNDINGS = 32
_LEAST_VARIANCE = (2 / 255) ** 2
_DOUBT = 1.5  # how much worse a view is in a hole than around it, for each frame away
_FEWEST_SHARED = 64  # pixels, to judge a view by


class View(NamedTuple):
    """A picture with the precision of each pixel, which is zero where it shows nothing."""

    picture: Picture
    precision: Plane


def fused(views: list[View]) -> View:
    """Their errors are much alike, so the mean is only as precise as the best of them."""
    pictures, precisions = map(np.stack, zip(*views, strict=True))
    total = np.einsum("vyx,vyxc->yxc", precisions, pictures)
    return View(total / (precisions.sum(0)[..., None] + 1e-30), precisions.max(0))


def frame_of(planes: Planes, index: int) -> Picture:
    return np.ascontiguousarray(np.moveaxis(planes[:, index], 0, -1))


class Neighbourhood:
    """Follows the pixels of a hole through a video, to the frames where they are known.

    Args:
        guessed: the pixels that hold a guess from an earlier view, if there was one.
    """

    def __init__(self, planes: Planes, known: Regions, guessed: Regions | None) -> None:
        self._planes, self._known, self._guessed = planes, known, guessed
        self._usable = [index for index, x in enumerate(known) if x.any()]
        self._frame = functools.lru_cache(2 * _REACH + 1)(self._frame)
        self._step = functools.lru_cache(4 * _REACH + 2)(self._step)

    def view(self, index: int) -> View:
        """Of the holes in a frame, from the frames nearest to it that show them."""
        shape, hole = self._known[index].shape, ~self._known[index]
        left, top, width, height = cv2.boundingRect(
            motion.grown(hole, _SURROUNDINGS).view(np.uint8)
        )
        box = np.s_[top : top + height, left : left + width]
        whole = View(np.zeros((*shape, len(self._planes)), np.float32), np.zeros(shape, np.float32))
        views, counts = [View(whole.picture[box], whole.precision[box])], np.zeros(shape, int)[box]
        at = self._usable.index(index)
        paths = self._usable[at::-1][: _REACH + 1], self._usable[at:][: _REACH + 1]
        walks = [self._walk(path, box, counts) for path in paths]
        while walks and counts[hole[box]].min() < _ENOUGH:
            for walk in list(walks):
                if (view := next(walk, None)) is None:
                    walks.remove(walk)
                else:
                    views.append(view)
                    counts += view.precision > 0
        whole.picture[box], whole.precision[box] = fused(views)
        return whole

    def forget(self) -> None:
        """Free the caches, which would otherwise last until the next garbage collection."""
        del self._frame, self._step

    def carried(self, index: int, before: View) -> View:
        """A view of the frame before, moved on to this one."""
        places = motion.grid(*(shape := self._known[index].shape))
        places += motion.flow_at(self._step(index, index - 1), places, shape)
        picture = motion.sampled(motion.spread(before.picture, before.precision > 0), places)
        precision = motion.sampled(before.precision, places, cv2.INTER_NEAREST)
        return View(picture, precision * motion.inside(places, shape))

    def _walk(
        self, path: list[int], box: tuple[slice, slice], counts: np.ndarray
    ) -> Iterator[View]:
        """Views from each frame along a path that shows pixels which have too few."""
        (picture, grey, _), known = self._frame(path[0]), self._known[path[0]]
        shape, places = known.shape, motion.grid(*known.shape)[box]
        picture, grey, known = picture[box], grey[box], known[box]
        for distance, (last, index) in enumerate(itertools.pairwise(path), 1):
            source, source_grey, source_known = self._frame(index)

            def shown(places: Flow, source_known: Plane = source_known) -> Region:
                seen = motion.sampled(source_known, places, cv2.INTER_LINEAR) > 0.99
                return seen & motion.inside(places, shape)

            places = places + motion.flow_at(self._step(last, index), places, shape)
            if not (shown(places) & ~known & (counts < _ENOUGH)).any():
                continue
            places = motion.refined(places, grey, known.astype(np.float32), source_grey, shown)
            seen, view = shown(places), motion.sampled(source, places)
            if (shared := seen & known).sum() >= _FEWEST_SHARED:
                view += motion.spread(errors := picture - view, shared) / 2
                errors = motion.blurred(motion.spread(np.square(errors).mean(-1), shared), 3)
                variance = motion.spread(errors, shared) + _LEAST_VARIANCE
                yield View(view, seen / (_DOUBT * distance * variance))

    def _frame(self, index: int) -> tuple[Picture, Plane, Plane]:
        known = self._known[index].astype(np.float32)
        held = known if self._guessed is None else self._known[index] | self._guessed[index]
        picture = motion.spread(frame_of(self._planes, index), held)
        return picture, picture.mean(-1), known

    def _step(self, index: int, other: int) -> Flow:
        """From one frame to the next. In and around the holes, it is that of the pixels nearby."""
        (_, here, known), (_, there, also_known) = self._frame(index), self._frame(other)
        flow = motion.first_flow(here, there)
        doubtful = motion.grown(known * also_known == 0, 2 if self._guessed is None else 0)
        return motion.spread(flow, motion.resized(doubtful.astype(np.float32), flow.shape) == 0)


def between(planes: Planes, present: np.ndarray, index: int) -> View:
    """Of a dropped frame, from those on each side. Pixels move with constant acceleration."""
    earlier, later = present[present < index][::-1][:2], present[present > index][:2]
    greys = {int(t): planes[:, t].mean(0) for t in (*earlier, *later)}
    own, views = motion.grid(*(shape := planes.shape[2:])), []
    for side, opposite in ((earlier, later), (later, earlier)):
        if not len(side):
            continue
        start, *others = map(int, (side[0], *opposite[:1], *side[1:]))
        velocities = [motion.first_flow(greys[start], greys[t]) / (t - start) for t in others]
        velocity = velocities[0] if velocities else np.zeros_like(own)
        if len(velocities) == 2:
            change = motion.blurred(velocities[1] - velocity, 2) / (others[1] - others[0])
            velocity = velocity + change * (index - others[0])
        places = own
        for _ in range(3):  # the flow is known where pixels leave, not where they arrive
            places = own - (index - start) * motion.flow_at(velocity, places, shape)
        weight = (motion.inside(places, shape) + np.float32(1e-3)) / abs(index - start)
        views.append(View(motion.sampled(frame_of(planes, start), places), weight))
    errors = np.square(views[0].picture - views[-1].picture).mean(-1) / 6
    return View(fused(views).picture, 1 / (motion.blurred(errors, 2) + _LEAST_VARIANCE))
