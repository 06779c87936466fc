"""EM on stock NumPyro programs, against peers and known maxima."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.contrib.module import eqx_module
from numpyro.distributions import constraints
from scipy import optimize, stats
from sklearn.mixture import GaussianMixture
from support import assert_climbs, blobs, mixture, pair, positive, scalar_mixture, simplex, steps

import pgm_vision as pgv


def matrices(name, *batch, constraint=constraints.positive_definite):
    return numpyro.param(name, jnp.tile(jnp.eye(2), (*batch, 1, 1)), constraint=constraint)


# scikit-learn's covariance type, and a way for a user to write it.
SPELLINGS = {
    "covariance": ("full", lambda m, z: dist.MultivariateNormal(m, matrices("s", 3)[z])),
    "precision": (
        "full",
        lambda m, z: dist.MultivariateNormal(m, precision_matrix=matrices("s", 3)[z]),
    ),
    "cholesky": (
        "full",
        lambda m, z: dist.MultivariateNormal(
            m, scale_tril=matrices("s", 3, constraint=constraints.lower_cholesky)[z]
        ),
    ),
    "tied": ("tied", lambda m, z: dist.MultivariateNormal(m, matrices("s"))),
    "scale": ("diag", lambda m, z: dist.Normal(m, positive("s", jnp.ones((3, 2)))[z]).to_event(1)),
    "log scale": (
        "diag",
        lambda m, z: dist.Normal(m, jnp.exp(numpyro.param("s", jnp.zeros((3, 2))))[z]).to_event(1),
    ),
    "spherical": (
        "spherical",
        lambda m, z: dist.Normal(
            m, (1 / jnp.sqrt(positive("s", jnp.ones(3))[z]))[..., None]
        ).to_event(1),
    ),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_users_mixture_follows_scikit_learn_step_by_step(spelling):
    kind, component = SPELLINGS[spelling]

    def program(x):
        weights, mean = simplex("weights", jnp.ones(3) / 3), numpyro.param("mean", x[:9:3])
        with numpyro.plate("points", len(x)):
            z = numpyro.sample("z", dist.Categorical(weights))
            numpyro.sample("x", component(mean[z], z), obs=x)

    x = blobs()
    ones = {
        "full": np.tile(np.eye(2), (3, 1, 1)),
        "tied": np.eye(2),
        "diag": np.ones((3, 2)),
        "spherical": np.ones(3),
    }
    start = {"weights_init": np.ones(3) / 3, "means_init": x[:9:3], "precisions_init": ones[kind]}
    for count in (1, 2, 10):
        fit = pgv.fit(program, x, engine=steps(count))
        peer = GaussianMixture(3, covariance_type=kind, max_iter=count, tol=0, reg_covar=0, **start)
        peer.fit(x.astype(float))
        np.testing.assert_allclose(fit.params["weights"], peer.weights_, atol=1e-5)
        np.testing.assert_allclose(fit.params["mean"], peer.means_, atol=1e-4)
        assert fit.objective[-1] == pytest.approx(peer.score_samples(x).sum(), rel=1e-5)
    assert all(fit.routes[name].startswith("closed form") for name in fit.params)


@given(st.integers(0, 999), st.sampled_from([1e-3, 1.0, 1e3]))
def test_the_objective_never_falls(seed, units):
    x = units * np.random.default_rng(seed).standard_t(5, (300, 2))
    start = {"covariance": units**2 * np.tile(np.eye(2), (3, 1, 1))}
    assert_climbs(pgv.fit(mixture, x, init=start, engine=steps(60)), rounding=1e-5)


def test_a_mean_shared_by_sites_is_weighted_by_precision(rng):
    def program(a, b):
        mean = numpyro.param("mean", 0.0)
        numpyro.sample("a", dist.Normal(mean, 1), obs=a)
        numpyro.sample("b", dist.Normal(-2 * mean, 3), obs=b)

    a, b = rng.normal(size=5), rng.normal(size=8)
    expected = (a.sum() - 2 * b.sum() / 9) / (5 + 4 * 8 / 9)
    assert pgv.fit(program, a, b, engine=steps(1)).params["mean"] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("size", [3, 90])
def test_one_mean_under_two_covariances_is_found_by_a_solve(rng, size):
    factors = np.tril(rng.normal(size=(2, size, size)), -1) / size + np.eye(size) * rng.uniform(
        1, 3, (2, 1, size)
    )
    x = rng.normal(size=(2, size))

    def program(x):
        mean = numpyro.param("mean", jnp.zeros(size))
        numpyro.sample("x", dist.MultivariateNormal(mean, scale_tril=factors), obs=x)

    precisions = np.linalg.inv(factors @ factors.mT)
    expected = np.linalg.solve(precisions.sum(0), np.einsum("nij,nj->i", precisions, x))
    np.testing.assert_allclose(
        pgv.fit(program, x, engine=steps(1)).params["mean"], expected, atol=1e-3
    )


def test_a_bilinear_mean_is_fitted_by_alternating_least_squares(rng):
    def program(x):
        left, right = (
            numpyro.param("left", jnp.ones((6, 1))),
            numpyro.param("right", jnp.ones((1, 5))),
        )
        numpyro.sample("x", dist.Normal(left @ right), obs=x)

    x = 2 + rng.normal(size=(6, 5))
    fit = pgv.fit(program, x, engine=steps(10))
    u, s, v = np.linalg.svd(x)
    np.testing.assert_allclose(
        fit.params["left"] @ fit.params["right"], s[0] * u[:, :1] @ v[:1], atol=1e-4
    )


def test_bounds_hold_and_bind():
    def program(x):
        mean = numpyro.param("mean", 0.0, constraint=constraints.interval(-1, 0.2))
        scale = numpyro.param("scale", 9.0, constraint=constraints.greater_than(5.0))
        numpyro.sample("x", dist.Normal(mean, scale), obs=x)

    fit = pgv.fit(program, pair())
    assert 0.199 < fit.params["mean"] <= 0.2
    assert 5 < fit.params["scale"] < 5.0001


def test_a_substituted_parameter_stays_fixed():
    frozen = numpyro.handlers.substitute(scalar_mixture, {"scale": jnp.array([2.0, 2.0])})
    assert set(pgv.fit(frozen, pair()).params) == {"weights", "mean"}


def test_conjugate_priors_give_their_textbook_modes(rng):
    def program(labels, flips, counts, x):
        chances = numpyro.sample("chances", dist.Dirichlet(jnp.full(3, 4.0)))
        bias = numpyro.sample("bias", dist.Beta(3, 5))
        rate = numpyro.sample("rate", dist.Gamma(2, 3))
        variance = numpyro.sample("variance", dist.InverseGamma(2, 7))
        with numpyro.plate("items", 20):
            numpyro.sample("label", dist.Categorical(chances), obs=labels)
            numpyro.sample("flip", dist.Bernoulli(bias), obs=flips)
            numpyro.sample("count", dist.Poisson(rate), obs=counts)
            numpyro.sample("x", dist.Normal(0, jnp.sqrt(variance)), obs=x)

    labels, flips, counts, x = (
        rng.integers(3, size=20),
        rng.integers(2, size=20),
        rng.poisson(4, 20),
        pair(20),
    )
    fit = pgv.fit(program, labels, flips, counts, x, engine=steps(1))
    np.testing.assert_allclose(fit.params["chances"], (np.bincount(labels) + 3) / 29, rtol=1e-5)
    assert fit.params["bias"] == pytest.approx((flips.sum() + 2) / 26)
    assert fit.params["rate"] == pytest.approx((counts.sum() + 1) / 23)
    assert fit.params["variance"] == pytest.approx((x @ x + 14) / 26)
    assert all(route.startswith("MAP by closed form") for route in fit.routes.values())


def test_map_with_other_priors_reaches_the_maximum_that_scipy_finds():
    def program(x):
        with numpyro.plate("classes", 2):
            mean = numpyro.sample("mean", dist.Normal(jnp.array([-1.0, 1.0]), 0.5))
            scale = numpyro.sample("scale", dist.LogNormal(0, 0.2))
        with numpyro.plate("items", len(x)):
            z = numpyro.sample("z", dist.Bernoulli(0.5))
            numpyro.sample("x", dist.Normal(mean[z], scale[z]), obs=x)

    def log_posterior(theta):
        mean, scale = theta[:2], theta[2:]
        prior = stats.norm.logpdf(mean, [-1, 1], 0.5).sum() + stats.lognorm.logpdf(scale, 0.2).sum()
        return prior + np.log(stats.norm.pdf(x[:, None], mean, scale).mean(1)).sum()

    x = pair(40)
    fit = pgv.fit(program, x, engine=steps(60))
    best = optimize.minimize(lambda theta: -log_posterior(theta), [-2, 3, 1, 1])
    assert_climbs(fit)
    np.testing.assert_allclose([*fit.params["mean"], *fit.params["scale"]], best.x, atol=3e-3)
    assert fit.objective[-1] == pytest.approx(-best.fun, rel=1e-5)
    assert fit.score() > fit.objective[-1] + 5, "the score leaves the prior out"


def test_a_distribution_without_a_closed_form_is_fitted_by_ascent(rng):
    def program(x):
        numpyro.sample("x", dist.Gamma(positive("shape", 1.0), positive("rate", 1.0)), obs=x)

    x = rng.gamma(4, 2, 500)
    fit = pgv.fit(program, x)
    shape, _, scale = stats.gamma.fit(x, floc=0)
    np.testing.assert_allclose(
        [fit.params["shape"], fit.params["rate"]], [shape, 1 / scale], rtol=5e-3
    )
    assert fit.routes["shape"] == "gradient ascent"


def test_a_mixture_of_bernoullis_is_recovered(rng):
    def program(x):
        logits = numpyro.param("logits", jnp.zeros(2))
        chance = numpyro.param("chance", 0.3 + 0.4 * x[:2], constraint=constraints.unit_interval)
        with numpyro.plate("items", len(x)):
            z = numpyro.sample("z", dist.Categorical(logits=logits))
            numpyro.sample("x", dist.Bernoulli(chance[z]).to_event(1), obs=x)

    truth = rng.choice([0, 0.2, 0.9, 1], (2, 12))
    fit = pgv.fit(program, rng.random((2000, 12)) < truth[np.resize([0, 1, 1, 1], 2000)])
    assert_climbs(fit)
    np.testing.assert_allclose(fit.params["chance"], truth, atol=0.06)
    np.testing.assert_allclose(jax.nn.softmax(fit.params["logits"]), [0.25, 0.75], atol=0.02)


def masked_by_method(normal, x, seen):
    numpyro.sample("x", normal.mask(seen), obs=x)


def masked_by_handler(normal, x, seen):
    with numpyro.handlers.mask(mask=seen):
        numpyro.sample("x", normal, obs=x)


def masked_by_argument(normal, x, seen):
    numpyro.sample("x", normal, obs=x, obs_mask=seen)


@pytest.mark.parametrize("observe", [masked_by_method, masked_by_handler, masked_by_argument])
def test_missing_values_count_for_nothing_whatever_they_hold(observe):
    def program(x, seen):
        weights = simplex("weights", [0.5, 0.5])
        mean, scale = numpyro.param("mean", jnp.array([-1.0, 1.0])), positive("scale", [1.0, 1.0])
        with numpyro.plate("points", len(x)):
            z = numpyro.sample("z", dist.Categorical(weights))
            observe(dist.Normal(mean[z], scale[z]), x, seen)

    x, seen = pair(), np.arange(200) % 5 > 0
    fit = pgv.fit(
        program, np.where(seen, x, np.resize([np.nan, 1e30], 200)), seen, engine=steps(40)
    )
    clean = pgv.fit(scalar_mixture, x[seen], engine=steps(40))
    assert fit.objective[-1] == pytest.approx(clean.objective[-1], rel=1e-5)
    np.testing.assert_allclose(fit.params["scale"], clean.params["scale"], rtol=1e-3)


def test_padded_items_count_for_nothing():
    def padded(x, real):
        with numpyro.handlers.mask(mask=real):
            scalar_mixture(x)

    x = pair()
    fit, clean = (
        pgv.fit(padded, x, np.arange(200) < 150, engine=steps(3)),
        pgv.fit(scalar_mixture, x[:150], engine=steps(3)),
    )
    np.testing.assert_allclose(fit.objective, clean.objective, rtol=1e-5)


@pytest.mark.parametrize(
    "register", [eqx_module, lambda name, net: numpyro.param(name, lambda _: net)]
)
def test_an_equinox_module_is_learned_and_saved(rng, tmp_path, register):
    def program(x, y):
        network = register(
            "net", eqx.nn.MLP("scalar", "scalar", 16, 1, jnp.tanh, key=jax.random.key(0))
        )
        with numpyro.plate("items", len(x)):
            sign = 2 * numpyro.sample("z", dist.Bernoulli(0.5)) - 1
            numpyro.sample(
                "y", dist.Normal(sign * (2 + jax.vmap(network)(x)), positive("scale", 1.0)), obs=y
            )

    x = rng.uniform(-2, 2, 300)
    y = rng.choice([-1, 1], 300) * (2 + np.sin(2 * x)) + 0.1 * rng.normal(size=300)
    fit = pgv.fit(program, x, y, engine=steps(30))
    assert_climbs(fit)
    assert fit.params["scale"] == pytest.approx(0.1, abs=0.02)
    fit.save(tmp_path / "fit")
    loaded = pgv.load(tmp_path / "fit", model=program)
    assert eqx.tree_equal(loaded.params, fit.params)
    assert any(isinstance(value, eqx.nn.MLP) for value in loaded.params.values())
    assert loaded.score(x, y) == fit.score()


def test_annealing_flattens_the_posterior_and_reports_the_true_objective():
    x = pair()
    fit = pgv.fit(scalar_mixture, x, engine=steps(1, temperatures=[4]))
    weights = stats.norm.pdf(x[:, None], [-1, 1]) ** (1 / 4)
    weights /= weights.sum(1, keepdims=True)
    np.testing.assert_allclose(fit.params["mean"], x @ weights / weights.sum(0), rtol=1e-5)
    assert fit.objective[0] == pytest.approx(fit.score(), rel=1e-6)
    cooled = pgv.fit(scalar_mixture, x, engine=pgv.EM(temperatures=np.geomspace(3, 1, 10)))
    assert cooled.status == "converged"
    assert len(cooled.objective) > 10


def test_a_program_may_use_numpy_on_its_data():
    def program(x):
        mean = numpyro.param("mean", np.quantile(x, [0.25, 0.75]))
        with numpyro.plate("items", len(x)):
            numpyro.sample("x", dist.Normal(mean[numpyro.sample("z", dist.Bernoulli(0.5))]), obs=x)

    np.testing.assert_allclose(pgv.fit(program, pair()).params["mean"], [-2, 3], atol=0.2)
