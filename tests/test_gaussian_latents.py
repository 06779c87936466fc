"""Integrating linear-Gaussian latents, against dense Gaussians in float64 and scikit-learn."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn.decomposition import PCA, FactorAnalysis
from support import assert_climbs, positive, steps

import pgm_vision as pgv


@pytest.fixture
def data(rng):
    signal = rng.normal(size=(400, 2)) @ rng.normal(size=(2, 6))
    return (3 + signal + rng.uniform(0.3, 0.8, 6) * rng.normal(size=(400, 6))).astype(np.float32)


def dense(params, c):
    loadings = np.asarray(params["loadings"][c], float).reshape(len(params["loadings"][c]), -1)
    variance = params["variance"][c] if params["variance"].ndim > 1 else params["variance"]
    noise = np.diag(np.broadcast_to(variance, params["mean"][c].shape).ravel())
    return np.ravel(params["mean"][c]), loadings.T @ loadings + noise, loadings


def test_a_users_factor_analyser_reaches_scikit_learns_maximum(data):
    def program(x):
        loadings, mean = (
            numpyro.param("loadings", jnp.eye(6, 2)),
            numpyro.param("mean", jnp.zeros(6)),
        )
        with numpyro.plate("items", len(x)):
            y = numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(2), jnp.eye(2)))
            numpyro.sample(
                "x",
                dist.Normal(y @ loadings.T + mean, positive("scale", jnp.ones(6))).to_event(1),
                obs=x,
            )

    fit = pgv.fit(program, data, engine=steps(1500))
    peer = FactorAnalysis(2, tol=1e-8, max_iter=9999, svd_method="lapack").fit(data.astype(float))
    assert_climbs(fit, rounding=1e-5)
    assert fit.objective[-1] == pytest.approx(peer.score_samples(data).sum(), rel=1e-5)
    assert fit.routes["y"] == "integrated"
    assert fit.routes["loadings"] == "closed form: least squares"


def test_ppca_reaches_the_eigenvector_solution(data):
    fit, peer = pgv.fit(pgv.models.ppca, data, 2), PCA(2).fit(data)
    np.testing.assert_allclose(
        dense(fit.params, 0)[1], peer.get_covariance() * 399 / 400, atol=0.01
    )


def test_a_mixture_with_missing_values_has_the_dense_likelihood_and_means(rng, data):
    x, seen = data[:40], rng.random((40, 6)) < 0.7
    seen[0] = False
    engine = steps(8, chunk_size=16)
    fit = pgv.fit(
        pgv.models.factor_analysis, np.where(seen, x, np.nan), 2, 2, observed=seen, engine=engine
    )
    assert_climbs(fit)
    decoded, scores = fit.decode(), fit.score(per_item=True)
    assert scores[0] == pytest.approx(0, abs=1e-5)
    for i in range(1, 40):
        terms, means = [], []
        for c in range(2):
            mean, covariance, loadings = dense(fit.params, c)
            covariance, residual = covariance[np.ix_(seen[i], seen[i])], (x[i] - mean)[seen[i]]
            terms.append(
                np.log(fit.params["weights"][c])
                + stats.multivariate_normal.logpdf(residual, cov=covariance)
            )
            means.append(loadings[:, seen[i]] @ np.linalg.solve(covariance, residual))
        assert scores[i] == pytest.approx(logsumexp(terms), abs=1e-3)
        np.testing.assert_allclose(decoded["factors"][i], means[np.argmax(terms)], atol=1e-3)


@pytest.mark.parametrize("shape", [(3, 4), (3, 2, 3)])
def test_a_step_of_tca_equals_plain_em_over_every_shift(rng, shape):
    images, size = rng.normal(size=(30, *shape)).astype(np.float32), np.prod(shape)
    start = {
        "weights": np.array([0.4, 0.6]),
        "mean": 0.5 * rng.normal(size=(2, *shape)),
        "loadings": 0.3 * rng.normal(size=(2, 2, *shape)),
        "variance": rng.uniform(1, 2, (2, *shape)),
    }
    fit = pgv.fit(pgv.models.tca, images, 2, 2, init=start, engine=steps(1, chunk_size=8))
    moved = np.stack(
        [np.roll(images, (-dy, -dx), (1, 2)).reshape(30, size) for dy, dx in np.ndindex(shape[:2])]
    )

    def joint(params):
        tables = [stats.multivariate_normal.logpdf(moved, *dense(params, c)[:2]) for c in range(2)]
        return np.stack(tables) + np.log(params["weights"] / len(moved))[:, None, None]

    posterior = np.exp(joint(start) - logsumexp(joint(start), (0, 1)))
    for c in range(2):
        mean, covariance, loadings = dense(start, c)
        gain, weights, x = (
            loadings @ np.linalg.inv(covariance),
            posterior[c].ravel(),
            moved.reshape(-1, size),
        )
        regressors = np.column_stack([np.ones(len(x)), (x - mean) @ gain.T])
        gram, cross = (weights * regressors.T) @ regressors, (weights * regressors.T) @ x
        gram[1:, 1:] += weights.sum() * (np.eye(2) - gain @ loadings.T)
        rows = np.linalg.solve(gram, cross)
        variance = (weights @ x**2 - (rows * cross).sum(0)) / weights.sum()
        np.testing.assert_allclose(fit.params["mean"][c].ravel(), rows[0], atol=1e-4)
        np.testing.assert_allclose(fit.params["loadings"][c].reshape(2, -1), rows[1:], atol=1e-4)
        np.testing.assert_allclose(fit.params["variance"][c].ravel(), variance, rtol=1e-4)
    assert fit.objective[0] == pytest.approx(logsumexp(joint(fit.params), (0, 1)).sum(), rel=1e-5)


def test_random_effects_in_an_outer_plate_reach_the_known_maximum(rng):
    def program(x):
        with numpyro.plate("groups", 30, dim=-2):
            effect = numpyro.sample(
                "effect", dist.Normal(numpyro.param("mean", 0.0), positive("between", 1.0))
            )
            with numpyro.plate("members", 5, dim=-1):
                numpyro.sample("x", dist.Normal(effect, positive("within", 1.0)), obs=x)

    x = 4 + 2 * rng.normal(size=(30, 1)) + rng.normal(size=(30, 5))
    fit = pgv.fit(program, x, engine=steps(50, chunk_size=8))
    within = x.var(1, ddof=1).mean()
    expected = x.mean(), np.sqrt(x.mean(1).var() - within / 5), np.sqrt(within)
    np.testing.assert_allclose(
        [fit.params[k] for k in ("mean", "between", "within")], expected, rtol=1e-4
    )


def test_chained_latents_under_full_noise_have_the_dense_likelihood(data):
    def program(x):
        noise = numpyro.param("noise", jnp.eye(6), constraint=dist.constraints.positive_definite)
        loadings = numpyro.param("loadings", jnp.eye(2, 6))
        with numpyro.plate("items", len(x)):
            a = numpyro.sample("a", dist.Normal(1, 2))
            b = numpyro.sample("b", dist.Normal(a[..., None] * jnp.array([1, -3]), 1).to_event(1))
            numpyro.sample("x", dist.MultivariateNormal(b @ loadings, noise), obs=x)

    fit = pgv.fit(program, data, engine=steps(5))
    loadings, slope = np.asarray(fit.params["loadings"], float), np.array([1, -3])
    covariance = (
        loadings.T @ (4 * np.outer(slope, slope) + np.eye(2)) @ loadings + fit.params["noise"]
    )
    assert_climbs(fit)
    assert fit.objective[-1] == pytest.approx(
        stats.multivariate_normal.logpdf(data, slope @ loadings, covariance).sum(), 1e-5
    )
    assert {name: x.shape for name, x in fit.decode().items()} == {"a": (400,), "b": (400, 2)}
