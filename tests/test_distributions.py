"""The shifted Gaussian against plain enumeration, and under NumPyro's own inference."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers, infer
from numpyro.contrib.funsor import config_enumerate, infer_discrete
from scipy import stats
from support import shifted_stack

import pgm_vision as pgv
from pgm_vision.distributions import Shifted, UniformShift, shift_offsets, sum_product


def plain_table(image, mean, scale):
    rolled = (np.roll(image, (-dy, -dx), (0, 1)) for dy, dx in np.ndindex(mean.shape[:2]))
    return np.array([stats.norm.logpdf(x.astype(float), mean, scale).sum() for x in rolled])


def fft_table(image, mean, scale):
    picture = dist.Normal(mean, scale).to_event(mean.ndim)
    return Shifted(picture, jnp.arange(mean.shape[0] * mean.shape[1])).log_prob(image)


@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from([(), (1,), (3,)]), st.integers(0, 99))
def test_the_fft_table_equals_plain_enumeration(height, width, channels, seed):
    rng = np.random.default_rng(seed)
    image, mean = rng.normal(size=(2, height, width, *channels)).astype(np.float32)
    scale = rng.uniform(0.5, 2, mean.shape).astype(np.float32)
    table = jax.jit(fft_table)(image, mean, scale)
    np.testing.assert_allclose(table, plain_table(image, mean, scale), rtol=2e-5)


@pytest.mark.parametrize(("levels", "noise"), [([0, 9999], 1.0), ([1000, 1000.05], 0.01)])
def test_the_table_agrees_with_float64_where_float32_would_cancel(rng, levels, noise):
    mean = rng.choice(levels, (16, 16)).astype(np.float32)
    image = (np.roll(mean, (3, 5), (0, 1)) + noise * rng.normal(size=mean.shape)).astype(np.float32)
    np.testing.assert_allclose(
        fft_table(image, mean, noise), plain_table(image, mean, noise), rtol=1e-4
    )


def test_the_tables_gradient_is_that_of_the_density(rng):
    image, mean, weights = rng.normal(size=(3, 4, 5)).astype(np.float32)

    def rolled(image, mean, scale):
        picture = dist.Normal(mean, scale).to_event(2)
        return jax.vmap(lambda u: Shifted(picture, u).log_prob(image))(jnp.arange(20))

    fast, plain = (
        jax.jit(jax.grad(lambda *x, table=table: table(*x) @ weights.ravel(), (0, 1, 2)))(
            image, mean, np.full((4, 5), 0.7)
        )
        for table in (fft_table, rolled)
    )
    np.testing.assert_allclose(fast, plain, rtol=1e-3, atol=1e-3)


def test_other_pictures_are_shifted_by_rolling(rng):
    rate = rng.uniform(1, 9, (4, 5))
    shifted = Shifted(dist.Poisson(rate).to_event(2), 7)
    draw = shifted.sample(jax.random.key(0))
    moved = np.roll(rate, (1, 2), (0, 1))
    np.testing.assert_allclose(shifted.mean, moved, rtol=1e-6)
    assert shifted.log_prob(draw) == pytest.approx(stats.poisson.logpmf(draw, moved).sum(), 1e-5)


@pytest.mark.parametrize(("max_shift", "count"), [(None, 20), (0, 1), (1, 9), (2, 20)])
def test_uniform_shift_samples_what_it_scores(max_shift, count):
    prior = UniformShift((4, 5), max_shift)
    chances = np.exp(prior.log_prob(prior.enumerate_support()))
    assert chances.sum() == pytest.approx(1)
    assert (chances > 0).sum() == count
    assert set(prior.sample(jax.random.key(0), (500,)).tolist()) == set(np.flatnonzero(chances))


def test_offsets_go_the_shorter_way_round():
    assert shift_offsets(np.array([0, 1, 4, 5, 19]), (4, 5)).tolist() == [
        [0, 0],
        [0, 1],
        [0, -1],
        [1, 0],
        [-1, -1],
    ]


@given(
    st.lists(
        st.tuples(st.sampled_from([2, 7]), st.booleans(), st.booleans(), st.booleans()),
        min_size=1,
        max_size=4,
    )
)
def test_sum_product_is_the_sum_of_the_product(axes):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=[axis[0] if axis[i] else 1 for axis in axes]) for i in (1, 2))
    summed = tuple(i for i, axis in enumerate(axes) if axis[3])
    result = jax.jit(lambda a, b: sum_product(a, b, summed))(a, b)
    np.testing.assert_allclose(result, (a * b).sum(summed, keepdims=True), atol=1e-4, strict=False)


class TestUnderStockNumPyro:
    templates = np.random.default_rng(0).normal(size=(2, 6, 8)).astype(np.float32)
    scenes = shifted_stack(np.random.default_rng(1), templates, 20, noise=0.2)

    def test_svi_has_our_likelihood_and_raises_it(self):
        program, images = pgv.models.transformed_mixture, self.scenes.images
        svi = infer.SVI(
            config_enumerate(program), lambda *_: None, optax.adam(0.05), infer.TraceEnum_ELBO()
        )
        losses = svi.run(jax.random.key(0), 40, images, 2, progress_bar=False).losses
        ours = pgv.fit(program.program, images, 2, engine=pgv.EM(max_steps=0))
        assert -losses[0] == pytest.approx(ours.score(), rel=1e-5)
        assert losses[-1] < losses[0] - 500

    def test_infer_discrete_finds_classes_and_shifts(self):
        params = {"mean": jnp.asarray(self.templates), "variance": jnp.full((2, 6, 8), 0.04)}
        program = config_enumerate(handlers.substitute(pgv.models.transformed_mixture, params))
        decoder = infer_discrete(program, first_available_dim=-2, temperature=0)
        found = handlers.trace(decoder).get_trace(self.scenes.images, 2)
        np.testing.assert_array_equal(found["class"]["value"], self.scenes.labels)
        np.testing.assert_array_equal(found["shift"]["value"], self.scenes.corners @ [8, 1])

    def test_predictive_draws_shifted_templates(self):
        params = {"mean": jnp.asarray(self.templates), "variance": jnp.full((2, 6, 8), 1e-8)}
        program = handlers.uncondition(pgv.models.transformed_mixture)
        draws = infer.Predictive(program, params=params, num_samples=2)(
            jax.random.key(0), self.scenes.images, 2
        )
        for image, c, u in zip(
            *(draws[name][1] for name in ("image", "class", "shift")), strict=True
        ):
            np.testing.assert_allclose(
                image, np.roll(self.templates[c], divmod(int(u), 8), (0, 1)), atol=1e-3
            )

    def test_nuts_runs_through_the_enumerated_shift(self):
        images = self.scenes.images[::2]

        def program():
            gain = numpyro.sample("gain", dist.Normal(0.5, 1))
            with numpyro.plate("images", len(images)):
                shift = numpyro.sample(
                    "shift", UniformShift((6, 8)), infer={"enumerate": "parallel"}
                )
                picture = dist.Normal(gain * self.templates[0], 0.2).to_event(2)
                numpyro.sample("image", Shifted(picture, shift), obs=images)

        nuts = infer.NUTS(program, init_strategy=infer.init_to_value(values={"gain": 0.5}))
        mcmc = infer.MCMC(nuts, num_warmup=100, num_samples=100, progress_bar=False)
        mcmc.run(jax.random.key(0))
        assert mcmc.get_samples()["gain"].mean() == pytest.approx(1, abs=0.04)
