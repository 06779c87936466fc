"""Rough views of what holes hide, from other frames and from the texture around them."""

import numpy as np

from pgm_vision.tasks.footage import Missing, Planes
from pgm_vision.tasks.restoration import motion, views
from pgm_vision.tasks.restoration.copying import LARGE, copied, large_parts
from pgm_vision.tasks.restoration.restoring import GREY, Show
from pgm_vision.tasks.restoration.views import View

_PASSES = 3  # each finds the motion better, since the holes disturb it less
_COPY_DEVIATION = GREY
_NEW_SCENE = 0.1  # a mismatch around a hole, beyond which the frame before says nothing of it
_VAGUE = 0.15


def guide(
    rng: np.random.Generator,
    planes: Planes,
    missing: Missing,
    deviation: Planes,
    contrast: float,
    show: Show,
) -> None:
    """Write a view of each hole into `planes`, and how rough it is into `deviation`."""
    known, dropped = ~missing.any(0), missing.all((0, 2, 3))
    damaged = np.flatnonzero(missing.all(0).any((1, 2)) & known.any((1, 2))).tolist()
    passes = _PASSES if known.any((1, 2)).sum() > 1 else 1

    exact = np.float32(contrast * _COPY_DEVIATION) ** -2

    def write(index: int, view: View) -> None:
        shown = missing[:, index] & (view.precision > 0)
        np.copyto(planes[:, index], np.moveaxis(view.picture, -1, 0), where=shown)
        np.divide(1, np.sqrt(view.precision), out=deviation[:, index], where=shown)

    def seen(index: int) -> View:
        """All that is known or guessed of a frame."""
        return View(views.frame_of(planes, index), deviation[:, index].max(0) ** -2)

    def carry_on(index: int, neighbourhood: views.Neighbourhood) -> None:
        """What was made up for the frame before moves on with it, so that it does not flicker."""
        if not (large := _unseen(deviation, index)).any():
            return
        before = neighbourhood.carried(index, seen(index - 1))
        around = motion.grown(large, LARGE) & known[index] & (before.precision > 0)
        errors = np.square(before.picture - seen(index).picture)[around]
        if errors.size and errors.mean() < (contrast * _NEW_SCENE) ** 2:
            write(index, View(before.picture, large * np.minimum(before.precision, exact)))

    def make_up(index: int) -> None:
        if (large := _unseen(deviation, index)).any():
            now = seen(index)
            picture, filled = copied(rng, motion.spread(now.picture, now.precision > 0), large)
            write(index, View(picture, filled * exact))

    for turn in range(passes):
        guessed = np.isfinite(deviation).all(0) if turn else None
        neighbourhood = views.Neighbourhood(planes, known, guessed)
        for done, index in enumerate(damaged):
            show(turn * len(damaged) + done, passes * len(damaged))
            if passes > 1:
                write(index, neighbourhood.view(index))
            if turn == passes - 1:
                if index - 1 in damaged:
                    carry_on(index, neighbourhood)
                make_up(index)
        neighbourhood.forget()
    for index in np.flatnonzero(dropped).tolist():
        write(index, views.between(planes, np.flatnonzero(~dropped), index))


def fill_vaguely(planes: Planes, deviation: Planes) -> None:
    """Give what is still far from anything seen a faint, smooth view: a tile may hold no more."""
    for index in range(planes.shape[1]):
        if (large := _unseen(deviation, index)).any():
            shown = np.isfinite(deviation).any((0, 2, 3)).nonzero()[0] if large.all() else [index]
            nearest = int(min(shown, key=lambda other: abs(other - index)))
            seen = np.isfinite(deviation[:, nearest]).any(0)
            picture = motion.spread(views.frame_of(planes, nearest), seen)
            planes[:, index, large], deviation[:, index, large] = picture[large].T, _VAGUE


def _unseen(deviation: Planes, index: int) -> motion.Region:
    return large_parts(np.isinf(deviation[:, index]).all(0))
