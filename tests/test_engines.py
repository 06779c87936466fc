"""SVI, MCMC and the comparison of engines."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro.diagnostics import effective_sample_size
from scipy import stats
from support import (
    blobs,
    brute_force,
    mixture,
    pair,
    positive,
    scalar_mixture,
    shifted_stack,
    steps,
)

import pgm_vision as pgv


def unknown_mean(x):
    mean = numpyro.sample("mean", dist.Normal(0, 1))
    with numpyro.plate("items", len(x)):
        numpyro.sample("x", dist.Normal(mean, 2), obs=x)


def warped(x):
    gain = positive("gain", 1.0)
    with numpyro.plate("items", len(x)):
        numpyro.sample("x", dist.Normal(gain * jnp.tanh(numpyro.sample("y", dist.Normal()))), obs=x)


def assert_mean_within_error(draws, truth):
    error = draws.std((0, 1)) / np.sqrt(effective_sample_size(np.asarray(draws, float)))
    assert (np.abs(draws.mean((0, 1)) - truth) < 4.5 * error).all()


def test_svi_reaches_ems_maximum():
    em, svi = (pgv.fit(mixture, blobs(), engine=engine) for engine in (pgv.EM(), pgv.SVI()))
    assert svi.status == "converged"
    assert svi.objective[-1] == pytest.approx(em.objective[-1], abs=0.05)
    assert svi.score() == pytest.approx(svi.objective[-1], rel=1e-6)


def test_svi_runs_the_transformed_models(rng):
    images = shifted_stack(rng, rng.normal(size=(1, 5, 6)), 30, noise=0.3).images
    start = pgv.fit(pgv.models.tca.program, images, 1, engine=steps(20))
    moved = start.resume(engine=pgv.SVI(max_steps=300, learning_rate=0.005))
    assert moved.routes["factors"] == "integrated"
    assert moved.score() > start.score() - 0.1


def test_svi_finds_a_gaussian_posterior_and_resumes_its_guide():
    x, precision = pair(20), 1 + 20 / 4
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, 2000))
    fit = pgv.fit(unknown_mean, x, engine=pgv.SVI(max_steps=2000, tol=0, optimizer=optimizer))
    evidence = stats.multivariate_normal.logpdf(x, cov=4 * np.eye(20) + 1)
    assert fit.objective[-200:].mean() == pytest.approx(evidence, abs=0.05)
    for result in (fit, fit.resume(engine=pgv.SVI(max_steps=1))):
        assert result.params["mean"] == pytest.approx(x.sum() / 4 / precision, abs=0.15)
        assert result.draws["mean"].std() == pytest.approx(precision**-0.5, rel=0.3)


def test_svi_uses_the_models_guide():
    def guide(x):
        numpyro.sample("mean", dist.Delta(numpyro.param("mode", 0.0)))

    fit = pgv.fit(pgv.Model(unknown_mean, guide=guide), pair(20), engine=pgv.SVI())
    assert fit.params["mean"] == pytest.approx(pair(20).sum() / 24, abs=0.01)
    with pytest.raises(pgv.ProgramError, match="does not sample 'mean'"):
        pgv.fit(pgv.Model(unknown_mean, guide=lambda x: None), pair(20), engine=pgv.SVI())


def test_nuts_matches_a_conjugate_posterior_and_its_predictive_density():
    x = pair(20)
    fit = pgv.fit(unknown_mean, x, engine=pgv.MCMC(num_warmup=200, num_samples=600, num_chains=2))
    mean, draws = x.sum() / 24, fit.draws["mean"]
    assert fit.status == "converged"
    assert draws.shape == (2, 600)
    assert_mean_within_error(draws, mean)
    assert_mean_within_error((draws - mean) ** 2, 1 / 6)
    assert fit.score(np.ones(1)) == pytest.approx(
        stats.norm.logpdf(1, mean, np.sqrt(4 + 1 / 6)), abs=0.03
    )
    assert fit.resume().draws["mean"].shape == (2, 1200)


def test_mcmc_gives_a_parameter_a_flat_prior():
    def program(x):
        chance = numpyro.param("chance", 0.5, constraint=dist.constraints.unit_interval)
        numpyro.sample("x", dist.Bernoulli(chance), obs=x)

    fit = pgv.fit(program, np.array([1, 0, 0, 0, 0]), engine=pgv.MCMC(num_samples=2000))
    assert fit.routes["chance"] == "NUTS, flat prior"
    assert_mean_within_error(fit.draws["chance"], 2 / 7)


def test_mcmc_on_a_mixture_surrounds_the_maximum():
    fit = pgv.fit(mixture, blobs(), engine=pgv.MCMC(num_warmup=200, num_samples=300))
    assert fit.status == "converged", fit.message
    np.testing.assert_allclose(
        fit.params["mean"], pgv.fit(mixture, blobs()).params["mean"], atol=0.05
    )
    np.testing.assert_allclose(fit.draws["mean"].std(1), 0.1, rtol=0.4)
    assert (fit.posterior("z").argmax(1) == np.arange(300) % 3).mean() > 0.97


def test_gibbs_samples_what_enumeration_would_refuse():
    def program(x):
        mean = numpyro.sample("mean", dist.Normal(0, 0.001))
        with numpyro.plate("items", 3):
            z = numpyro.sample("z", dist.DiscreteUniform(1, 2))
            numpyro.sample("x", dist.Normal(mean + z + jnp.roll(z, 1), 0.8), obs=x)

    def from_zero(x):
        with numpyro.plate("items", 3):
            z = 1 + numpyro.sample("z", dist.Bernoulli(0.5))
            numpyro.sample("x", dist.Normal(z + jnp.roll(z, 1), 0.8), obs=x)

    x = np.array([2.2, 3.0, 3.9])
    fit = pgv.fit(program, x, engine=pgv.MCMC(num_warmup=100, num_samples=2000, discrete="gibbs"))
    marginals = brute_force(from_zero, (x,), {}, {"z": ((3,), 2)})[1]["z"]
    assert_mean_within_error(fit.draws["z"], 1 + marginals[:, 1])
    np.testing.assert_allclose(fit.posterior("z"), marginals, atol=0.06)


def test_compare_ranks_by_held_out_likelihood():
    engines = {"one step": steps(1), "em": pgv.EM(), "svi [adam]": pgv.SVI(max_steps=30)}
    train, test = pair(), pair(50, seed=1)
    result = pgv.compare(scalar_mixture, train, engines=engines, held_out=test)
    scores = [entry.values[-1] for entry in result.entries.values()]
    assert result.measure == "held-out log likelihood"
    assert scores == sorted(scores, reverse=True)
    assert scores == [fit.score(test) for fit in result.fits.values()]
    assert all(name in repr(result) for name in (*engines, "compile"))
    assert len(result.plot().axes[0].lines) == 3


def test_compare_sets_a_fifth_aside_where_it_can():
    result = pgv.compare(scalar_mixture, pair(), engines={"em": pgv.EM()})
    assert result.fits["em"].posterior("z").shape == (160, 2)
    assert result.entries["em"].values[-1] / 40 == pytest.approx(-2.1, abs=0.3)
    assert (
        pgv.compare(lambda: scalar_mixture(pair()), engines={"em": pgv.EM()}).measure
        == "training log likelihood"
    )


def test_compare_does_not_renumber_the_items_of_a_trend(rng):
    def trend(x):
        numpyro.sample("x", dist.Normal(numpyro.param("slope", 0.0) * jnp.arange(len(x))), obs=x)

    result = pgv.compare(trend, np.arange(100) + rng.normal(size=100), engines={"em": pgv.EM()})
    assert result.measure == "training log likelihood"
    assert result.fits["em"].params["slope"] == pytest.approx(1, abs=0.01)


def test_svi_does_not_call_a_slow_climb_convergence():
    def program(x):
        mean, scale = (
            numpyro.sample("mean", dist.Normal(0, 10)),
            numpyro.sample("scale", dist.HalfNormal(5)),
        )
        numpyro.sample("x", dist.Normal(mean, scale), obs=x)

    assert pgv.fit(program, 200 + 30 * pair(100), engine=pgv.SVI()).status == "out of steps"


def test_compare_never_ranks_a_bound_against_a_density():
    engines = {
        "em": pgv.EM(),
        "svi": pgv.SVI(max_steps=100),
        "mcmc": pgv.MCMC(num_warmup=20, num_samples=20),
    }
    result = pgv.compare(warped, pair(20), engines=engines)
    assert result.measure is None
    assert list(result.entries) == ["svi", "mcmc"]
    assert "'y'" in result.refused["em"]
    assert all(words in repr(result) for words in ("not comparable", "(ELBO)", "(log density)"))
    assert [axes.get_ylabel() for axes in result.plot().axes] == ["ELBO", "log density"]
    assert result.fits["mcmc"].draws["y"].shape == (1, 20, 20)
