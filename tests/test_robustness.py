"""Data and priors on which EM implementations are known to fail."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from support import (
    assert_climbs,
    blobs,
    compiled_e_step,
    mixture,
    positive,
    prepared,
    scalar_mixture,
    shifted_stack,
    simplex,
    steps,
)

import pgm_vision as pgv
from pgm_vision import models
from pgm_vision.distributions import Shifted
from pgm_vision.inference.expectation import expect, log_joint
from pgm_vision.inference.maximisation import maximise

PROGRAMS = {
    "full": lambda x: models.gaussian_mixture(x.reshape(len(x), -1), 2),
    "diagonal": lambda x: models.gaussian_mixture(x.reshape(len(x), -1), 2, "diagonal"),
    "factor analysis": lambda x: models.factor_analysis(x, 2),
    "transformed mixture": lambda x: models.transformed_mixture(x, 2),
    "tca": lambda x: models.tca(x, 2, 2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_saturated_identical_and_blank_frames_stay_finite(rng, name):
    saturated = rng.random((60, 6, 6))
    saturated[:, :3] = 1
    for frames in (saturated, saturated[[0] * 60], np.full_like(saturated, 255), 0 * saturated):
        fit = pgv.fit(PROGRAMS[name], frames, engine=steps(200))
        assert fit.status == "out of steps", fit.message
        assert all(np.isfinite(x).all() for x in (*fit.params.values(), fit.objective))


def test_a_prior_with_exact_zeros_under_a_sharp_likelihood(rng):
    allowed = jnp.zeros(16).at[:2].set(1)
    template = rng.normal(size=(4, 4))
    images = shifted_stack(rng, template[None], 12, noise=0.01).images

    def program(images):
        moves = simplex("moves", allowed / 2)
        picture = dist.Normal(numpyro.param("mean", template), positive("scale", 0.01)).to_event(2)
        with numpyro.plate("images", len(images)):
            numpyro.sample(
                "image",
                Shifted(picture, numpyro.sample("shift", dist.Categorical(moves))),
                obs=images,
            )

    for count in (0, 5):
        posterior = pgv.fit(program, images, engine=steps(count)).posterior("shift")
        np.testing.assert_allclose(posterior[:, :2].sum(1), 1, rtol=1e-5)
        assert not posterior[:, 2:].any()
    reading, opening = prepared(program, images)
    gradient = jax.grad(lambda values: log_joint(reading, values))(opening.values)
    assert all(np.isfinite(x).all() for x in gradient.values())


@pytest.mark.parametrize(("levels", "noise"), [([0, 9999], 0.1), ([1000, 1001], 0.01)])
class TestWhereFloat32WouldCancel:
    def test_mixtures_agree_with_float64(self, rng, levels, noise):
        x = (np.resize(levels, 400)[:, None] + noise * rng.normal(size=(400, 2))).astype(np.float32)
        variances = np.stack([x[k::2].var(0, dtype=float) for k in range(2)])
        full = pgv.fit(mixture, x, 2, engine=steps(20))
        np.testing.assert_allclose(
            np.diagonal(full.params["covariance"], 0, 1, 2), variances, rtol=1e-3
        )
        scalar = pgv.fit(scalar_mixture, x[:, 0], init={"mean": x[:2, 0]}, engine=steps(20))
        np.testing.assert_allclose(scalar.params["scale"] ** 2, variances[:, 0], rtol=1e-3)

    def test_the_transformed_mixture_agrees_with_float64(self, rng, levels, noise):
        images, _, corners = shifted_stack(rng, rng.choice(levels, (1, 16, 16)), 50, noise)
        fit = pgv.fit(models.transformed_mixture.program, images, engine=steps(5))
        pairs = zip(images, corners[0] - corners, strict=True)
        variance = np.var([np.roll(image, u, (0, 1)) for image, u in pairs], 0, float)
        np.testing.assert_allclose(fit.params["variance"][0], variance, rtol=2e-3)
        expected = -50 * (np.log(2 * np.pi * np.e * variance).sum() / 2 + np.log(256))
        assert fit.objective[-1] == pytest.approx(expected, rel=1e-4)


def test_spare_components_stay_finite_and_are_reported(rng):
    images = rng.random((2, 6, 6))[np.arange(20) % 2]
    start = np.concatenate([images[:2], rng.random((3, 6, 6))])
    fit = pgv.fit(models.transformed_mixture.program, images, 5, init={"mean": start})
    assert all(np.isfinite(x).all() for x in fit.params.values())
    assert fit.empty == {"class": [2, 3, 4]}
    assert "empty states [2, 3, 4]" in repr(fit)


def test_the_variance_of_an_outlier_rests_on_its_floor(rng):
    images = rng.normal(size=(30, 6, 6))
    images[1] += 50
    fit = pgv.fit(models.transformed_mixture.program, images, 2, noise=0.01, engine=steps(20))
    assert_climbs(fit)
    np.testing.assert_allclose(fit.params["variance"][1], 0.01, rtol=1e-5)


def test_a_collapsed_covariance_stays_positive_definite():
    x = blobs()
    x[0] = x[150] = 40
    x[1::30] = np.linspace(-30, -20, 10)[:, None]
    fit = pgv.fit(mixture, x, engine=steps(50))
    assert_climbs(fit, rounding=1e-4)
    assert np.linalg.eigvalsh(np.asarray(fit.params["covariance"], float)).min() > 0


def test_a_regression_far_from_the_origin_is_exact(rng):
    years = rng.integers(2018, 2024, 200)
    y = 0.5 * (years - 2000) + rng.normal(size=200)
    fit = pgv.fit(models.line, years, y)
    np.testing.assert_allclose(
        [fit.params["slope"], fit.params["intercept"]], np.polyfit(years, y, 1), rtol=1e-3
    )


def test_ascent_does_not_stall_on_badly_scaled_data(rng):
    def logistic(t, y):
        logits = numpyro.param("a", 0.0) + numpyro.param("b", 0.0) * t
        numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)

    def heavy(x):
        numpyro.sample(
            "x", dist.StudentT(4, numpyro.param("loc", 0.0), positive("scale", 1.0)), obs=x
        )

    years = rng.uniform(1950, 2020, 200)
    y = rng.logistic(size=200) < (years - 1985) / 10
    assert pgv.fit(logistic, years, y).score() == pytest.approx(
        pgv.fit(logistic, (years - 1985) / 20, y).score(), abs=0.01
    )
    assert pgv.fit(heavy, rng.normal(5000, 300, 200)).params["loc"] == pytest.approx(5000, abs=70)


def test_a_duplicated_column_converges():
    assert pgv.fit(mixture, blobs()[:, [0, 1, 1]], engine=steps(100)).status == "out of steps"


@pytest.mark.parametrize("name", ["full", "tca"])
def test_every_product_asks_for_full_precision(rng, name):
    reading, opening = prepared(PROGRAMS[name], rng.random((60, 6, 6)))
    statistics = expect(reading, opening.values).statistics
    text = expect.lower(reading, opening.values).as_text()
    text += maximise.lower(reading, opening.constraints, opening.values, statistics, 5).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert len(products) > 3
    assert all("HIGHEST, HIGHEST" in product for product in products)


def test_the_memory_of_an_e_step_does_not_grow_with_the_items():
    def workspace(count):
        images = np.zeros((count, 64, 64), np.float32)
        return (
            compiled_e_step(models.transformed_mixture, images, 4)
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert workspace(100) < 20e6
    assert workspace(1000) < 1.2 * workspace(100)
