"""First guesses at motion, with (dx, dy) on the last axis as OpenCV has it.

A flow says where in another picture each pixel is found.
"""

from collections.abc import Callable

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
    shrink = max(1, np.sqrt(here.size / _MOST_PIXELS))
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
    for _ in range(steps):
        view = sampled(there, places, cv2.INTER_CUBIC)
        view, dy, dx = cv2.split(degrade(cv2.merge([view, *np.gradient(view)])))
        error, weight = here - view, weights * shown(places)
        weight /= 1 + blurred(weight * error**2, 1.5) / _OUTLIER**2
        products = dx * dx, dx * dy, dy * dy, dx * error, dy * error
        xx, xy, yy, x, y = cv2.split(_pooled(cv2.merge([weight * p for p in products]), octave))
        xx, yy = xx + _DAMPING, yy + _DAMPING
        determinant = np.maximum(xx * yy - xy**2, _DAMPING**2)
        places = places + cv2.merge(
            [(yy * x - xy * y) / determinant, (xx * y - xy * x) / determinant]
        )
    return places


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
    weights = np.asarray(weights, np.float32)
    share = weights.reshape(weights.shape + (1,) * (picture.ndim - 2))
    if weights.size == 1 or weights.min() >= 1:
        return picture * (share > 0)
    coarse = cv2.pyrDown(weights)
    means = cv2.pyrDown(picture * share).reshape(*coarse.shape, -1) / (coarse[..., None] + 1e-30)
    filled = cv2.pyrUp(spread(means, np.minimum(4 * coarse, 1)), dstsize=weights.shape[::-1])
    return share * picture + (1 - share) * filled.reshape(picture.shape)


def blurred(picture: Picture, deviation: float) -> Picture:
    return cv2.GaussianBlur(picture, (0, 0), deviation).reshape(picture.shape)


def resized(picture: Picture, shape: tuple[int, ...] | list[int]) -> Picture:
    kind = cv2.INTER_AREA if shape[0] <= len(picture) else cv2.INTER_LINEAR
    found = cv2.resize(picture, (shape[1], shape[0]), interpolation=kind)
    return found.reshape(*shape[:2], *picture.shape[2:])


def grown(region: Region, radius: int) -> Region:
    return cv2.dilate(region.astype(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)) > 0


def _pooled(values: Picture, octave: int) -> Picture:
    levels = [values]
    for _ in range(octave + _WIDER_WINDOWS):
        levels.append(cv2.pyrDown(levels[-1]))
    pooled = levels.pop()
    while levels:
        level = levels.pop()
        pooled = cv2.pyrUp(pooled, dstsize=level.shape[1::-1])
        pooled = level + _WIDER_SHARE * pooled if len(levels) >= octave else pooled
    return pooled
