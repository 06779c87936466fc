"""What cannot be done is refused, naming the site and the way out."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from support import pair, scalar_mixture

import pgm_vision as pgv
from pgm_vision.distributions import Shifted, UniformShift


def coin(name="z"):
    return numpyro.sample(name, dist.Bernoulli(0.5))


def observing(mean):
    """A program whose items are Normal about what `mean` computes in their plate."""

    def program(x):
        gain = numpyro.param("gain", 1.0)
        with numpyro.plate("items", len(x)):
            numpyro.sample("x", dist.Normal(gain * mean()), obs=x)

    return program


def normal(name="y"):
    return numpyro.sample(name, dist.Normal())


def forgotten_plate(x):
    mean = numpyro.param("mean", jnp.arange(6.0))
    numpyro.sample(
        "x", dist.Normal(mean[numpyro.sample("z", dist.Categorical(jnp.ones(6) / 6))]), obs=x
    )


def latents_without_plate(x):
    numpyro.sample("x", dist.Normal(numpyro.sample("z", dist.Bernoulli(jnp.full(6, 0.5)))), obs=x)


def outside_the_plate(x):
    with numpyro.plate("items", len(x)):
        z = coin()
    numpyro.sample("total", dist.Normal(z.sum()), obs=x[0])


def crossed_plates(x):
    rows, columns = numpyro.plate("rows", 2, dim=-2), numpyro.plate("columns", 3, dim=-1)
    with rows:
        a = coin("a")
    with columns:
        b = coin("b")
    with rows, columns:
        numpyro.sample("x", dist.Normal(a + b), obs=x.reshape(2, 3))


def scanned_chain(x):
    def move(state, value):
        state = numpyro.sample("state", dist.Bernoulli(0.2 + 0.6 * state))
        numpyro.sample("x", dist.Normal(state), obs=value)
        return state, None

    scan(move, 0, x)


def subsampled(x):
    with numpyro.plate("items", len(x), subsample_size=3) as batch:
        numpyro.sample("x", dist.Normal(numpyro.param("mean", 0.0)), obs=x[batch])


def scaled_latent(x):
    with numpyro.handlers.scale(scale=2.0):
        scalar_mixture(x)


def moving_bounds(x):
    limit = numpyro.sample("limit", dist.Exponential())
    numpyro.sample("x", dist.Normal(numpyro.sample("mean", dist.Uniform(0, limit))), obs=x)


def forgotten_event(x):
    with numpyro.plate("items", 2):
        numpyro.sample("x", dist.Normal(), obs=x.reshape(2, 3))


def factors_in_a_plate(x):
    with numpyro.plate("items", 6, dim=-2):
        with numpyro.plate("factors", 2):
            y = normal()
        numpyro.sample("x", dist.Normal(y @ jnp.ones((2, 1))), obs=x[:, None])


REFUSED = {
    "factor plate": (factors_in_a_plate, "'y' but is outside its plate 'factors'.*to_event"),
    "column": (lambda x: observing(lambda: 1)(x[:, None]), r"\(6, 1\), which would be repeated"),
    "stacked": (
        observing(lambda: jnp.stack([coin("a"), coin("b")]).sum(0)),
        r"extra axis.*'a' has shape \(2, 1\), 'b' has shape \(2, 1, 1\)",
    ),
    "averaged": (observing(lambda: coin().mean()), "'z' has shape.*site 'x' then differs"),
    "rolled": (observing(lambda: jnp.roll(coin(), 1, axis=-1)), "site 'x' then differs"),
    "summed along": (observing(lambda: jnp.cumsum(normal(), axis=-1)), "'y' has shape.*differs"),
    "nonlinear": (
        observing(lambda: jnp.tanh(normal())),
        "'y'.*'x' is not linear-Gaussian.*pgv.SVI",
    ),
    "stepped": (observing(lambda: jnp.floor(normal())), "'x' is not linear-Gaussian"),
    "product": (observing(lambda: normal("a") * normal("b")), "'a', 'b'.*not linear-Gaussian"),
    "not Gaussian": (observing(lambda: numpyro.sample("y", dist.Laplace())), "'y' is not linear-G"),
    "unbounded": (observing(lambda: numpyro.sample("k", dist.Poisson(2.0))), "'k' cannot be enum"),
    "too many": (
        observing(lambda: sum(coin(f"z{i}") for i in range(40))),
        "'z0'.*34 more.*GB.*gibbs",
    ),
    "random": (
        observing(lambda: jax.random.normal(numpyro.prng_key())),
        "'x' depends on numpyro.prng",
    ),
    "no plate": (forgotten_plate, "Axis -1 of site 'x', of size 6, is in no plate"),
    "no latent plate": (latents_without_plate, "Axis -1 of site 'z'"),
    "outside": (outside_the_plate, "'total' depends on 'z' but is outside its plate 'items'"),
    "crossed": (crossed_plates, "'a', 'b' are coupled across plates"),
    "scan": (scanned_chain, "'state'.*scan"),
    "subsampled": (subsampled, "'items' subsamples"),
    "scaled": (scaled_latent, "'z' is scaled"),
    "bounds": (moving_bounds, "bounds of 'mean' depend on 'limit'"),
    "event": (forgotten_event, r"'x' observes shape \(2, 3\).*to_event"),
    "unobserved": (lambda x: normal(), "Nothing is observed"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_em_refuses(case):
    program, message = REFUSED[case]
    with pytest.raises(pgv.ProgramError, match=message):
        pgv.fit(program, pair(6))


def test_mixing_items_is_caught_in_large_data_too():
    with pytest.raises(pgv.ProgramError, match="'x' then differs"):
        pgv.fit(observing(lambda: coin()[..., ::-1]), np.zeros(3_000_000))


def test_every_shift_without_an_fft_is_refused_before_allocating():
    def program(images):
        picture = dist.Laplace(numpyro.param("mean", images[0])).to_event(2)
        with numpyro.plate("images", len(images)):
            numpyro.sample(
                "image",
                Shifted(picture, numpyro.sample("shift", UniformShift((512, 512)))),
                obs=images,
            )

    with pytest.raises(pgv.ProgramError, match=r"'image' under every state of 'shift'.*GB"):
        pgv.fit(program, np.zeros((20, 512, 512)))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_unmasked_bad_values_are_refused(bad):
    with pytest.raises(pgv.ProgramError, match=r"'x' observes NaN.*\.mask"):
        pgv.fit(scalar_mixture, np.array([1, bad, 2]))


def test_a_label_out_of_range_is_refused():
    with pytest.raises(pgv.ProgramError, match="'label' observes"):
        pgv.fit(
            lambda x: numpyro.sample("label", dist.Categorical(jnp.ones(2) / 2), obs=x),
            np.arange(3),
        )


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"init": {"means": np.zeros(2)}}, "'means', which the program does not have"),
        ({"init": {"mean": np.zeros(3)}}, r"'mean' has shape \(3,\).*shape \(2,\)"),
        ({"init": {"scale": np.array([1, -1])}}, "'scale' is not finite, or is outside"),
        ({"restarts": 0}, "at least 1"),
    ],
)
def test_bad_settings_are_refused(keywords, message):
    with pytest.raises(ValueError, match=message):
        pgv.fit(scalar_mixture, pair(6), **keywords)


def test_empty_data_are_refused():
    with pytest.raises(pgv.ProgramError, match="empty"):
        pgv.fit(scalar_mixture, np.zeros(0))
