"""The shipped models, from their own initialisers, on data with a known answer."""

import numpy as np
import pytest
from scipy import linalg, ndimage
from support import assert_climbs, blobs, shifted_stack, steps

import pgm_vision as pgv
from pgm_vision import models, plots, tasks


def test_a_gaussian_and_a_line_take_one_step():
    points = blobs()
    fit = pgv.fit(models.gaussian, points, engine=steps(1))
    np.testing.assert_allclose(fit.params["covariance"], np.cov(points.T, bias=True), rtol=1e-4)
    assert len(plots.mixture(fit, points).axes[0].lines) == 1
    fit = pgv.fit(models.line, *points.T, engine=steps(1))
    line = np.polyfit(*points.T, 1)
    np.testing.assert_allclose([fit.params["slope"], fit.params["intercept"]], line, rtol=1e-4)
    assert fit.params["variance"] == pytest.approx(
        np.var(points[:, 1] - np.polyval(line, points[:, 0])), 1e-4
    )


def test_two_lines_are_recovered(rng):
    x, which = rng.uniform(-3, 3, 400), rng.random(400) < 0.3
    y = np.where(which, 2 * x + 1, -x) + 0.2 * rng.normal(size=400)
    fit = pgv.fit(models.lines, x, y)
    order = np.argsort(fit.params["slope"])
    assert_climbs(fit)
    np.testing.assert_allclose(
        [fit.params[k][order] for k in ("slope", "intercept")], [[-1, 2], [0, 1]], atol=0.06
    )
    assert len(plots.lines(fit, x, y).axes[0].lines) == 2


@pytest.mark.parametrize("covariance", ["full", "tied", "diagonal"])
def test_mixtures_are_recovered(covariance):
    fit = pgv.fit(models.gaussian_mixture, blobs(), 3, covariance)
    assert_climbs(fit)
    np.testing.assert_allclose(
        sorted(fit.params["mean"].tolist()),
        sorted(blobs().reshape(-1, 3, 2).mean(0).tolist()),
        atol=0.05,
    )
    assert len(plots.mixture(fit, blobs()).axes[0].lines) == 3
    np.testing.assert_array_equal(plots.objective(fit).axes[0].lines[0].get_ydata(), fit.objective)


@pytest.mark.parametrize("model", [models.ppca, models.factor_analysis], ids=lambda m: m.name)
def test_mixtures_of_subspaces_are_recovered(rng, model):
    means, loadings, labels = (
        3 * rng.normal(size=(2, 20)),
        rng.normal(size=(2, 2, 20)),
        np.arange(600) % 2,
    )
    data = means[labels] + np.einsum("nk,nkd->nd", rng.normal(size=(600, 2)), loadings[labels])
    fit = pgv.fit(
        model, (data + 0.3 * rng.normal(size=data.shape)).reshape(600, 4, 5), 2, classes=2
    )
    assert_climbs(fit, rounding=1e-5)
    np.testing.assert_allclose(fit.params["variance"], 0.09, rtol=0.25)
    for truth, c in zip(loadings, fit.decode()["class"][:2], strict=True):
        assert (
            linalg.subspace_angles(truth.T, np.reshape(fit.params["loadings"][c], (2, 20)).T).max()
            < 0.05
        )
    assert len(plots.components(fit).axes) == 2 * 4


def test_tca_finds_the_variation_beneath_the_shifts(rng):
    mean, loading = 2 * rng.normal(size=(8, 10, 3)), rng.normal(size=(8, 10, 3))
    factors = rng.normal(size=80)
    scenes = shifted_stack(rng, mean + factors[:, None, None, None] * loading, 80, noise=0.5)
    found = tasks.align(scenes.images, components=1, high_pass=0)
    assert scenes._replace(labels=0 * scenes.labels).share_right(found) == 1
    assert abs(np.corrcoef(found.factors[:, 0], factors)[0, 1]) > 0.99


@pytest.mark.parametrize(("smoothness", "noise"), [(0, 1), (1, 0), (3, 0.4)])
def test_align_handles_sharp_clean_and_smooth_templates(rng, smoothness, noise):
    templates = ndimage.gaussian_filter(
        rng.normal(size=(3, 24, 32)), smoothness, mode="wrap", axes=(1, 2)
    )
    scenes = shifted_stack(rng, 500 + 20 * templates / templates.std(), 60, 20 * noise)
    found = tasks.align(scenes.images, 3)
    assert scenes.share_right(found) == 1
    assert np.std(found.aligned(scenes.images) - found.templates[found.labels]) <= 20 * noise + 1e-3


def test_large_pictures_are_searched_small_and_aligned_exactly(rng):
    scene = ndimage.gaussian_filter(rng.normal(size=(140, 160)), 2)
    corners = rng.integers(-6, 7, (12, 2))
    crops = np.stack([scene[20 - y : 120 - y, 20 - x : 140 - x] for y, x in corners])
    found = tasks.align(crops + 0.05 * rng.normal(size=crops.shape), max_shift=8, high_pass=6)
    assert np.ptp(found.offsets - corners, axis=0).tolist() == [0, 0]
    assert np.abs(found.offsets.mean(0)).max() < 1


def test_changing_the_program_changes_what_align_finds(rng, monkeypatch):
    def unshifted(images, **settings):
        models.transformed.programs.transformed_mixture(images, **settings | {"max_shift": 0})

    scenes = shifted_stack(rng, rng.normal(size=(1, 8, 8)), 10, noise=0.1)
    monkeypatch.setattr(models, "transformed_mixture", unshifted)
    assert scenes.corners.any()
    assert not tasks.align(scenes.images).offsets.any()


@pytest.mark.parametrize(
    ("images", "settings", "message"),
    [
        (np.zeros((4, 4)), {}, r"not \(4, 4\)"),
        (np.zeros((2, 4, 4)), {"classes": 3}, "number of pictures, 2"),
        (np.full((2, 4, 4), np.nan), {}, "NaN"),
    ],
)
def test_align_refuses_bad_input(images, settings, message):
    with pytest.raises(ValueError, match=message):
        tasks.align(images, **settings)
