"""First guesses at motion, with (dx, dy) on the last axis as OpenCV has it.

A flow says where in another picture each pixel is found.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Shaped
lazy import cv2

Plane = Float[np.ndarray, "height width"]
Picture = Float[np.ndarray, "height width *channels"]
Flow = Float[np.ndarray, "height width 2"]
Region = Bool[np.ndarray, "height width"]

_MOST_PIXELS = 2**18  # at which a flow is first found
_OUTLIER = 0.04  # a mismatch in brightness
_DAMPING = (1 / 255) ** 2
_WIDER_WINDOWS, _WIDER_SHARE = 3, 0.3


def first_flow(here: Plane, there: Plane, patch: int = 8) -> Flow:
    """DIS flow, with fewer rows and columns than the pictures if they are large."""
    height, width = here.shape
    shrink = max(1, math.sqrt(here.size / _MOST_PIXELS))
    size = [max(round(side / shrink), 4 * patch) for side in (width, height)]
    low, high = min(here.min(), there.min()), max(here.max(), there.max())
    greys = [
        cv2.convertScaleAbs(resized(x, size[::-1]) - low, alpha=255 / (float(high - low) or 1))
        for x in (here, there)
    ]
    search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    search.setPatchSize(patch)
    search.setPatchStride(patch // 3)
    flow = search.calc(greys[0], greys[1], None)  # pyright: ignore[reportCallIssue, reportArgumentType]
    return flow * np.array([width / size[0], height / size[1]], np.float32)


def refined(
    places: Flow,
    here: Plane,
    weights: Plane,
    there: Plane,
    shown: Callable[[Flow], Region],
    *,
    steps: int = 4,
    octave: int = 2,
    degrade: Callable[[Picture], Picture] = lambda x: x,
) -> Flow:
    """Robust Gauss-Newton steps, so that `degrade(sampled(there, places))` matches `here`.

    The windows are about 2^octave pixels wide. Their long tails carry the motion across holes.
    """

    def step(places: Flow) -> Flow:
        view = sampled(there, places, cv2.INTER_CUBIC)
        seen, dy, dx = _planes(degrade(cv2.merge([view, *np.gradient(view)])))
        error, counted = here - seen, weights * shown(places)
        weight = counted / (1 + blurred(counted * error**2, 1.5) / _OUTLIER**2)
        products = dx * dx, dx * dy, dy * dy, dx * error, dy * error
        xx, xy, yy, x, y = _planes(_pooled(cv2.merge([weight * p for p in products]), octave))
        return places + cv2.merge(solved(xx + _DAMPING, xy, yy + _DAMPING, x, y))

    for _ in range(steps):
        places = step(places)
    return places


def solved(aa: Any, ab: Any, bb: Any, a: Any, b: Any) -> list[np.ndarray]:
    """The two unknowns of a symmetric 2×2 system at each pixel."""
    determinant: Any = np.maximum(aa * bb - ab**2, 1e-6 * aa * bb)
    return [(bb * a - ab * b) / determinant, (aa * b - ab * a) / determinant]


def grid(height: int, width: int) -> Flow:
    """Each pixel's own place."""
    return cv2.merge(np.meshgrid(*(np.arange(n, dtype=np.float32) for n in (width, height))))


def sampled(picture: Picture, places: Flow, kind: int | None = None) -> Picture:
    """The picture at these places, by Lanczos's filter unless another is named."""
    kind = cv2.INTER_LANCZOS4 if kind is None else kind
    found = cv2.remap(picture, places, None, kind, borderMode=cv2.BORDER_REPLICATE)  # pyright: ignore[reportCallIssue, reportArgumentType]
    return found.reshape(places.shape[:2] + picture.shape[2:])


def flow_at(flow: Flow, places: Flow, shape: tuple[int, ...]) -> Flow:
    """A flow of any resolution, at some places in a picture of this shape."""
    ratios = np.divide(flow.shape[1::-1], shape[1::-1], dtype=np.float32)
    return sampled(flow, (places + 0.5) * ratios - 0.5, cv2.INTER_LINEAR)


def inside(places: Flow, shape: tuple[int, ...]) -> Region:
    return cv2.inRange(places, np.full(2, -0.5), np.subtract(shape[1::-1], 0.5)) > 0


def spread(picture: Picture, weights: Shaped[np.ndarray, "height width"]) -> Picture:
    """Fill in smoothly wherever the weight is below 1, from ever coarser copies."""
    own: Any = np.asarray(weights, np.float32)
    share: Any = own.reshape(own.shape + (1,) * (picture.ndim - 2))
    if own.size == 1 or own.min() >= 1:
        return picture * (share > 0)
    coarse, sums = _halved(own), _halved(picture * share)
    means = sums.reshape(*coarse.shape, -1) / (coarse[..., None] + 1e-30)
    coarser = spread(means, (4 * coarse).clip(max=1))
    filled = cv2.pyrUp(coarser, dstsize=own.shape[::-1]).reshape(picture.shape)
    return share * picture + (1 - share) * filled


def _halved(picture: Any) -> Any:
    return cv2.pyrDown(picture)


def blurred(picture: Picture, deviation: float) -> Picture:
    return cv2.GaussianBlur(picture, (0, 0), deviation).reshape(picture.shape)


def resized(picture: Picture, shape: tuple[int, ...] | list[int]) -> Picture:
    kind = cv2.INTER_AREA if shape[0] <= len(picture) else cv2.INTER_LINEAR
    found = cv2.resize(picture, (shape[1], shape[0]), interpolation=kind)
    return found.reshape(*shape[:2], *picture.shape[2:])


def grown(region: Region, radius: int) -> Region:
    return cv2.dilate(region.astype(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def _planes(picture: Picture) -> Any:
    """Untyped, since Pyright takes minutes over long sums of OpenCV's arrays."""
    return cv2.split(picture)


def _pooled(values: Picture, octave: int, level: int = 0) -> Picture:
    if level == octave + _WIDER_WINDOWS:
        return values
    coarser = _pooled(cv2.pyrDown(values), octave, level + 1)
    wider = np.asarray(cv2.pyrUp(coarser, dstsize=values.shape[1::-1]))
    return values + _WIDER_SHARE * wider if level >= octave else wider
