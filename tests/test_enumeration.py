"""Evidence, marginals and decoding against the complete joint table of tiny problems."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.contrib.funsor import markov
from scipy import stats
from scipy.special import logsumexp
from support import blobs, brute_force, mixture, positive, simplex, steps

import pgm_vision as pgv
from pgm_vision.distributions import Shifted, UniformShift

TABLE = jnp.asarray(np.random.default_rng(0).dirichlet(np.ones(3), 3), jnp.float32)


def several_latents(x):
    mean = numpyro.param("mean", 3 * TABLE[:2])
    with numpyro.plate("items", 3):
        a = numpyro.sample("a", dist.Bernoulli(0.3))
        b = numpyro.sample("b", dist.Categorical(simplex("table", TABLE[1:])[a]))
        numpyro.sample("x", dist.Normal(mean[a, b], positive("scale", 0.5)), obs=x)


def nested_plates(x):
    mean = numpyro.param("mean", jnp.array([0.0, 1.0]))
    with numpyro.plate("groups", 3, dim=-2):
        topic = numpyro.sample("topic", dist.Categorical(simplex("weights", [0.4, 0.6])))
        with numpyro.plate("items", 2, dim=-1):
            z = numpyro.sample("z", dist.Bernoulli(TABLE[0][topic]))
            numpyro.sample("x", dist.Normal(mean[z] + topic, 0.5), obs=x)


def global_latent(x):
    which = numpyro.sample("which", dist.Categorical(TABLE[0]))
    with numpyro.plate("items", 3):
        z = numpyro.sample("z", dist.Bernoulli(0.4))
        numpyro.sample("x", dist.Normal(numpyro.param("gain", 1.0) * z - which, 1), obs=x)


def short_chain(x):
    state, moves = 0, simplex("moves", TABLE)
    for t in markov(range(4)):
        state = numpyro.sample(f"s{t}", dist.Categorical(moves[state]))
        numpyro.sample(f"x{t}", dist.Normal(state - 1, 0.7), obs=x[t])


def latent_mask_and_factor(x):
    with numpyro.plate("items", 3):
        on = numpyro.sample("on", dist.Bernoulli(0.5))
        numpyro.factor("bias", 0.3 * on * x)
        with numpyro.handlers.scale(scale=jnp.array([0.5, 1, 2])):
            numpyro.sample("x", dist.Normal(numpyro.param("mean", 0.2)).mask(on == 1), obs=x)


def branches_by_mask(x):
    with numpyro.plate("items", 3):
        z = numpyro.sample("z", dist.Bernoulli(0.5))
        numpyro.sample("inlier", dist.Normal(numpyro.param("mean", 0.0)).mask(z == 1), obs=x)
        numpyro.sample("outlier", dist.Cauchy().mask(z == 0), obs=x)


def shift_from_a_list(x):
    mean = numpyro.param("mean", TABLE)
    with numpyro.plate("items", 2):
        which = numpyro.sample("which", dist.Categorical(simplex("weights", TABLE[1])))
        numpyro.sample(
            "x", Shifted(dist.Normal(mean).to_event(2), jnp.array([0, 4, 4])[which]), obs=x
        )


def gain_for_each_shift(x):
    mean = numpyro.param("mean", TABLE[:2])
    with numpyro.plate("items", 2):
        shift = numpyro.sample("shift", UniformShift((2, 3)))
        numpyro.sample(
            "x", Shifted(dist.Normal(mean * shift[..., None, None]).to_event(2), shift), obs=x
        )


def two_views_of_one_shift(x):
    mean = numpyro.param("mean", TABLE[:2])
    with numpyro.plate("items", 2):
        shift = numpyro.sample("shift", dist.Categorical(simplex("moves", jnp.arange(6.0) / 15)))
        numpyro.sample("x", Shifted(dist.Normal(mean).to_event(2), shift), obs=x)
        numpyro.sample("y", Shifted(dist.Normal(-mean, 2).to_event(2), shift), obs=x**2)


CASES = [
    (several_latents, (3,), {"a": ((3,), 2), "b": ((3,), 3)}),
    (nested_plates, (3, 2), {"topic": ((3, 1), 2), "z": ((3, 2), 2)}),
    (global_latent, (3,), {"which": ((), 3), "z": ((3,), 2)}),
    (short_chain, (4,), {f"s{t}": ((), 3) for t in range(4)}),
    (latent_mask_and_factor, (3,), {"on": ((3,), 2)}),
    (branches_by_mask, (3,), {"z": ((3,), 2)}),
    (shift_from_a_list, (2, 3, 3), {"which": ((2,), 3)}),
    (gain_for_each_shift, (2, 2, 3), {"shift": ((2,), 6)}),
    (two_views_of_one_shift, (2, 2, 3), {"shift": ((2,), 6)}),
]


@pytest.mark.parametrize(("program", "shape", "latents"), CASES, ids=[c[0].__name__ for c in CASES])
def test_everything_matches_brute_force(rng, program, shape, latents):
    x = rng.normal(size=shape).astype(np.float32)
    fit = pgv.fit(program, x, engine=steps(2, chunk_size=2))
    evidence, marginals, best = brute_force(program, (x,), fit.params, latents)
    assert fit.objective[1] >= fit.objective[0] - 1e-5
    assert fit.objective[-1] == pytest.approx(evidence, rel=1e-5, abs=1e-5)
    assert fit.score() == pytest.approx(evidence, rel=1e-5, abs=1e-5)
    decoded = fit.decode()
    for name in latents:
        np.testing.assert_allclose(fit.posterior(name), marginals[name], atol=1e-5)
        np.testing.assert_array_equal(decoded[name], best[name])


@given(st.sampled_from([1, 7, 22, 23, 1000]))
def test_chunks_do_not_change_the_answer(chunk_size):
    x = blobs(23)
    whole, cut = (
        pgv.fit(mixture, x, engine=steps(3, chunk_size=size)) for size in (None, chunk_size)
    )
    np.testing.assert_allclose(cut.objective, whole.objective, rtol=1e-5)
    np.testing.assert_allclose(cut.params["covariance"], whole.params["covariance"], atol=1e-4)
    np.testing.assert_allclose(cut.posterior("z"), whole.posterior("z"), atol=1e-4)


def test_chunks_count_a_prior_once_and_see_statistics_of_the_whole_data(rng):
    def program(x):
        mean = numpyro.sample("mean", dist.Normal(5, 1))
        with numpyro.plate("items", 50):
            numpyro.sample("x", dist.Normal(mean + jnp.arange(50) / 10), obs=x / x.std())

    x = rng.normal(size=50)
    fit = pgv.fit(program, x, engine=steps(1, chunk_size=7))
    assert fit.params["mean"] == pytest.approx(
        (5 + (x / x.std() - np.arange(50) / 10).sum()) / 51, 1e-5
    )


def test_a_long_loop_of_latents_is_summed_along_the_chain(rng):
    def chain(x):
        state = 0
        for t in range(30):
            state = numpyro.sample(f"s{t}", dist.Categorical(TABLE[state]))
            numpyro.sample(f"x{t}", dist.Normal(state), obs=x[t])

    x = rng.normal(size=30)
    forward = np.array([0, -np.inf, -np.inf])
    for value in x:
        forward = logsumexp(forward[:, None] + np.log(TABLE), 0) + stats.norm.logpdf(
            value, range(3)
        )
    assert pgv.fit(chain, x).objective[-1] == pytest.approx(logsumexp(forward), rel=1e-5)


def test_states_are_decoded_to_their_values():
    def program(x):
        with numpyro.plate("items", len(x)):
            numpyro.sample(
                "x", dist.Normal(numpyro.sample("k", dist.DiscreteUniform(3, 6)), 0.1), obs=x
            )

    assert pgv.fit(program, np.array([6.0, 3.0, 4.0])).decode()["k"].tolist() == [6, 3, 4]


def test_top_states_and_scores_by_state_agree_with_the_posterior():
    fit = pgv.fit(mixture, blobs(23), engine=steps(3, chunk_size=7))
    posterior, top, joint = (
        np.asarray(fit.posterior("z")),
        fit.posterior("z", top=2),
        fit.score_by("z"),
    )
    np.testing.assert_allclose(top.probabilities, np.sort(posterior)[:, :0:-1], atol=1e-6)
    np.testing.assert_array_equal(top.states[:, 0], posterior.argmax(1))
    np.testing.assert_allclose(
        np.exp(joint - fit.score(per_item=True)[:, None]), posterior, atol=1e-5
    )
