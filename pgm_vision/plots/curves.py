"""Plots with axes: objectives, and the models of points."""

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pgm_vision.inference.result import Fit


def objective(fit: Fit) -> Figure:
    """The objective after each step."""
    figure, axes = _panel()
    axes.plot(np.arange(1, len(fit.objective) + 1), fit.objective)
    axes.set(xlabel="step", ylabel=fit.engine.objective_name, title=fit.status)
    return figure


def mixture(fit: Fit, points: Float[ArrayLike, "items dimensions"]) -> Figure:
    """For `gaussian` and `gaussian_mixture`: the first two dimensions, with 2σ ellipses."""
    points = np.asarray(points)
    if points.shape[1] < 2:
        raise ValueError(
            f"This plot needs two dimensions, and the points have shape {points.shape}."
        )
    means = np.atleast_2d(fit.params["mean"])[:, :2]
    if "variance" in fit.params:
        covariances = np.asarray(fit.params["variance"])[:, :2, None] * np.eye(2)
    else:
        covariances = np.broadcast_to(fit.params["covariance"][..., :2, :2], (len(means), 2, 2))
    figure, axes = _panel()
    _scatter(axes, points[:, 0], points[:, 1], fit.decode(points).get("class"))
    angles = np.linspace(0, 2 * np.pi, 100)
    for mean, factor in zip(means, np.linalg.cholesky(covariances), strict=True):
        axes.plot(*(mean[:, None] + 2 * factor @ [np.cos(angles), np.sin(angles)]))
    return figure


def lines(fit: Fit, x: Float[ArrayLike, " items"], y: Float[ArrayLike, " items"]) -> Figure:
    """For `line` and `lines`: each line, and the points in the colour of theirs."""
    figure, axes = _panel()
    _scatter(axes, np.asarray(x), np.asarray(y), fit.decode(x, y).get("class"))
    ends = np.array([[np.min(x)], [np.max(x)]])
    axes.plot(ends, ends * np.asarray(fit.params["slope"]) + np.asarray(fit.params["intercept"]))
    return figure


def _panel() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5, 4), layout="constrained")
    return figure, figure.add_subplot()


def _scatter(axes: Axes, x: np.ndarray, y: np.ndarray, labels: ArrayLike | None) -> None:
    colours = np.zeros(len(x)) if labels is None else np.asarray(labels) % 10
    axes.scatter(x, y, s=6, c=colours, cmap="tab10", vmin=0, vmax=10, alpha=0.5, linewidths=0)
