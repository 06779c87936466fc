"""Every family against the program's own density: its value, and its gradient by way of Q."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.util import log_density
from support import prepared, simplex, steps

import pgm_vision as pgv
from pgm_vision.distributions import Estimate, Family, Rule, Shifted, register_family, sum_product
from pgm_vision.inference.expectation import log_joint

MASK = np.random.default_rng(1).random((7, 4)) < 0.7


def tril(t):
    return jnp.tril(t[..., :, None] * t[..., None, :], -1) + jnp.eye(4) * jnp.exp(t[..., None])


def square(t):
    return tril(t) @ tril(t).mT


# Each maps four unconstrained numbers per item to a distribution.
DISTRIBUTIONS = {
    "normal": lambda t: dist.Normal(t[..., 0], jnp.exp(t[..., 1])),
    "diagonal": lambda t: dist.Normal(t, jnp.exp(t[..., ::-1])).to_event(1),
    "masked diagonal": lambda t: dist.Normal(t, jnp.exp(t[..., :1])).mask(MASK).to_event(1),
    "covariance": lambda t: dist.MultivariateNormal(t, square(t)),
    "precision": lambda t: dist.MultivariateNormal(t, precision_matrix=square(t)),
    "cholesky": lambda t: dist.MultivariateNormal(t, scale_tril=tril(t)).mask(MASK[:, 0]),
    "categorical": lambda t: dist.Categorical(jax.nn.softmax(t)),
    "categorical event": lambda t: dist.Categorical(logits=square(t)).mask(MASK).to_event(1),
    "multinomial": lambda t: dist.Multinomial(9, logits=t),
    "bernoulli": lambda t: dist.Bernoulli(jax.nn.sigmoid(t)).mask(MASK).to_event(1),
    "binomial": lambda t: dist.Binomial(np.arange(3, 10), logits=t[..., 0]),
    "poisson": lambda t: dist.Poisson(jnp.exp(t)).to_event(1),
    "exponential": lambda t: dist.Exponential(jnp.exp(t[..., 0])),
    "no family": lambda t: dist.StudentT(3, t, 2).mask(MASK).to_event(1),
    "shifted": lambda t: Shifted(
        dist.Normal(tril(t), jnp.exp(t[..., None])).to_event(2), np.arange(7)
    ),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_value_and_gradient_match_the_programs_density(rng, name):
    start = 0.5 * rng.normal(size=(3, 4)).astype(np.float32)
    build = DISTRIBUTIONS[name]
    x = jax.jit(lambda key: build(jnp.asarray(start)[np.arange(7) % 3]).sample(key))(
        jax.random.key(0)
    )

    def program(x):
        theta = numpyro.param("theta", jnp.asarray(start))
        with numpyro.plate("items", 7):
            z = numpyro.sample("z", dist.Categorical(jnp.array([0.2, 0.3, 0.5])))
            numpyro.sample("x", build(theta[z]), obs=x)

    def own(theta):
        terms = [
            jnp.log(p) + build(theta[np.full(7, k)]).log_prob(x)
            for k, p in enumerate([0.2, 0.3, 0.5])
        ]
        return jax.nn.logsumexp(jnp.stack(terms), 0).sum()

    reading, _ = prepared(program, x)
    theta = start + 0.2 * rng.normal(size=start.shape).astype(np.float32)
    value, gradient = jax.jit(jax.value_and_grad(lambda t: log_joint(reading, {"theta": t})))(theta)
    expected_value, expected_gradient = jax.jit(jax.value_and_grad(own))(theta)
    assert value == pytest.approx(float(expected_value), rel=2e-5)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-3, atol=1e-3)


def test_conjugate_priors_match_the_programs_density():
    def program(x):
        p = numpyro.sample("p", dist.Dirichlet(jnp.array([2.0, 3.0])))
        q = numpyro.sample("q", dist.Beta(2, 5).expand([2]))
        rate = numpyro.sample("rate", dist.Gamma(3, numpyro.param("hyper", 2.0)))
        variance = numpyro.sample("variance", dist.InverseGamma(3, 2))
        mean = numpyro.sample("mean", dist.MultivariateNormal(jnp.ones(2), jnp.eye(2) + 0.5))
        numpyro.sample("x", dist.Normal(mean @ p + q.sum() * rate, variance**0.5), obs=x)

    reading, opening = prepared(program, 1.5)
    ours = jax.jit(jax.value_and_grad(lambda v: log_joint(reading, v)))(opening.values)
    own = jax.jit(jax.value_and_grad(lambda v: log_density(program, (1.5,), {}, v)[0]))(
        opening.values
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), ours, own)


def test_a_users_family_gets_a_closed_form(rng):
    class Rayleigh(dist.Weibull):
        def __init__(self, power):
            self.power = power
            super().__init__(jnp.sqrt(power), 2.0)

    mean_square = Rule("mean square")

    class RayleighFamily(Family):
        power: jax.Array

        def natural(self):
            return -jnp.log(self.power), -1 / self.power

        def log_table(self, natural, x):
            table = sum_product(natural[1], x**2, [-1])[..., 0]
            return table + natural[0].sum(-1) + jnp.log(2 * x).sum(-1)

        def estimates(self, statistics):
            return {"power": Estimate(mean_square, statistics[1], statistics[0])}

    def program(x):
        power = numpyro.param("power", jnp.array([0.5, 9.0]), constraint=dist.constraints.positive)
        with numpyro.plate("items", len(x)):
            z = numpyro.sample("z", dist.Categorical(simplex("weights", [0.5, 0.5])))
            numpyro.sample("x", Rayleigh(power[z]), obs=x)

    x = rng.rayleigh(np.resize([1, 6], 400))
    general = pgv.fit(program, x, engine=steps(5))
    register_family(Rayleigh)(lambda d, layout: RayleighFamily(layout.arrange(d.power)))
    special = pgv.fit(program, x, engine=steps(5))
    assert general.routes["power"] == "gradient ascent"
    assert special.routes["power"] == "closed form: mean square"
    np.testing.assert_allclose(special.params["power"], general.params["power"], rtol=5e-3)
    np.testing.assert_allclose(special.objective, general.objective, rtol=1e-4)


def test_a_subclass_does_not_inherit_its_parents_family(rng):
    class Heavy(dist.Normal):
        def log_prob(self, value):
            return dist.Laplace(self.loc, self.scale).log_prob(value)

    x = rng.exponential(size=201)
    fit = pgv.fit(lambda x: numpyro.sample("x", Heavy(numpyro.param("loc", 0.0)), obs=x), x)
    assert fit.params["loc"] == pytest.approx(np.median(x), abs=0.02)
