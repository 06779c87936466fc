"""The fit loop: statuses, restarts, resuming, caching, and what a fit can be asked."""

import dataclasses
import inspect
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from support import blobs, mixture, pair, positive, scalar_mixture, shifted_stack, simplex, steps

import pgm_vision as pgv
from pgm_vision.inference import em


def sabotage(monkeypatch, at_step, harm):
    """Pass the M-step's result through `harm` from this step on."""
    calls, maximise = [], em.maximise

    def harmed(*arguments):
        maximum = maximise(*arguments)
        calls.append(None)
        return (
            maximum
            if len(calls) < at_step
            else dataclasses.replace(maximum, values=harm(maximum.values))
        )

    monkeypatch.setattr(em, "maximise", harmed)


def test_the_stopping_rule():
    converged, limited = pgv.fit(mixture, blobs()), pgv.fit(mixture, blobs(), engine=steps(70))
    assert (converged.status, limited.status) == ("converged", "out of steps")
    assert len(converged.objective) < len(limited.objective) == len(limited.seconds) == 70
    assert converged.objective[-1] == pytest.approx(limited.objective[-1], rel=1e-5)


@pytest.mark.parametrize(("shift", "reason"), [(1.0, "fell"), (np.nan, "became nan")])
def test_a_bad_update_is_not_called_convergence(monkeypatch, shift, reason):
    good = pgv.fit(mixture, blobs(), engine=steps(2))
    sabotage(monkeypatch, 3, lambda values: values | {"mean": values["mean"] + shift})
    fit = pgv.fit(mixture, blobs())
    assert fit.status == "diverged"
    assert f"at step 3 the objective {reason}" in fit.message
    np.testing.assert_array_equal(fit.params["mean"], good.params["mean"])


def test_an_interrupt_keeps_the_fit_so_far(monkeypatch):
    def interrupt(values):
        raise KeyboardInterrupt

    good = pgv.fit(mixture, blobs(), engine=steps(2))
    sabotage(monkeypatch, 3, interrupt)
    fit = pgv.fit(mixture, blobs(), engine=steps(9), restarts=3)
    assert fit.status == "interrupted"
    np.testing.assert_array_equal(fit.objective, good.objective)


def test_resuming_continues_exactly():
    settings = {"temperatures": [4, 3, 2, 1.5]}
    whole = pgv.fit(mixture, blobs(), engine=steps(6, **settings))
    resumed = pgv.fit(mixture, blobs(), engine=steps(3, **settings)).resume()
    np.testing.assert_allclose(resumed.objective, whole.objective, rtol=1e-6)
    assert (np.diff(resumed.seconds) > 0).all()


def test_restarts_draw_from_the_initialiser_and_keep_the_best():
    starts = iter([[0.5, 0.5], [-2.0, 3.0], [9.0, 9.0]])
    keys = []

    def init(key, x):
        keys.append(tuple(jax.random.key_data(key).tolist()))
        return {"mean": next(starts)}

    fit = pgv.fit(pgv.Model(scalar_mixture, init=init), pair(), restarts=3)
    assert len(set(keys)) == 3
    np.testing.assert_allclose(fit.params["mean"], [-2, 3], atol=0.2)


def test_restarts_move_a_fixed_start():
    init = {"mean": np.zeros(2)}
    stuck, free = (
        pgv.fit(scalar_mixture, pair(), init=init, restarts=n, engine=steps(100)) for n in (1, 4)
    )
    assert free.objective[-1] > stuck.objective[-1] + 20


def test_the_seed_decides_the_result():
    a, b, c = (pgv.fit(pgv.models.gaussian_mixture, blobs(), 6, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(a.params["mean"], b.params["mean"])
    assert not np.allclose(a.params["mean"], c.params["mean"])


def test_progress_is_shown_when_asked(capsys):
    pgv.fit(mixture, blobs(), engine=steps(4))
    assert capsys.readouterr().err == ""
    pgv.fit(mixture, blobs(), engine=steps(4), progress=True)
    assert "4/4" in capsys.readouterr().err


@pytest.mark.parametrize(
    "engine",
    [steps(5), pgv.SVI(max_steps=20), pgv.MCMC(num_warmup=5, num_samples=5)],
    ids=["em", "svi", "mcmc"],
)
def test_a_second_fit_on_data_of_the_same_shape_compiles_nothing(compilations, engine):
    first = pgv.fit(scalar_mixture, pair(201), engine=engine)
    assert compilations
    compilations.clear()
    second = pgv.fit(scalar_mixture, pair(201, seed=1), engine=engine, seed=1)
    assert not compilations
    assert second.compile_seconds < first.compile_seconds
    assert second.objective[-1] != first.objective[-1]


OFFSET = 0.0


def test_a_changed_global_or_captured_array_changes_the_result(monkeypatch, compilations):
    captured = np.zeros(3, np.float32)

    def program(x):
        inner = jax.jit(lambda mean: mean + hidden)
        numpyro.sample(
            "x", dist.Normal(inner(numpyro.param("mean", 0.0)) + OFFSET + captured), obs=x
        )

    def mean():
        return float(pgv.fit(program, np.zeros(3)).params["mean"])

    hidden = jnp.zeros(3)
    assert mean() == 0
    compilations.clear()
    captured += 1
    assert mean() == pytest.approx(-1)
    assert not compilations
    monkeypatch.setattr(sys.modules[__name__], "OFFSET", 2.0)
    assert mean() == pytest.approx(-3)
    hidden = jnp.full(3, 4.0)
    assert mean() == pytest.approx(-7)


def edited(model, old, new):
    """A shipped model with one piece of its program's text replaced, and nothing else touched."""
    source = inspect.getsource(model.program)
    assert source.count(old) == 1
    namespace = dict(model.program.__globals__)
    exec(source.replace(old, new), namespace)
    return namespace[model.program.__name__]


class TestEditingAShippedProgram:
    templates = np.random.default_rng(0).normal(size=(2, 6, 6))
    scenes = shifted_stack(np.random.default_rng(1), templates, 40, noise=0.3)
    pairs = zip(scenes.images, scenes.corners, strict=True)
    aligned = np.stack([np.roll(image, -u, (0, 1)) for image, u in pairs]).reshape(20, 2, 6, 6)

    def fit(self, old, new):
        program = edited(pgv.models.transformed_mixture, old, new)
        return pgv.fit(
            program, self.scenes.images, 2, init={"mean": self.templates}, engine=steps(20)
        )

    def test_tying_the_variances(self):
        fit = self.fit("jnp.sqrt(variance[c])", "jnp.sqrt(variance[0])")
        np.testing.assert_allclose(
            fit.params["variance"][0], self.aligned.var(0).mean(0), rtol=1e-4
        )

    def test_putting_a_prior_on_the_means(self):
        prior = 'numpyro.sample("mean", dist.Normal(0, 0.5).expand([classes, *shape]).to_event())'
        fit = self.fit('numpyro.param("mean", images[jnp.arange(classes) % count])', prior)
        shrunk = self.aligned.sum(0) / (20 + fit.params["variance"] / 0.25)
        np.testing.assert_allclose(fit.params["mean"], shrunk, atol=1e-4)
        assert np.abs(shrunk - self.aligned.mean(0)).max() > 0.01

    def test_restricting_the_shifts(self):
        fit = self.fit(
            "UniformShift(images.shape[1:], max_shift)", "UniformShift(images.shape[1:], 1)"
        )
        assert np.abs(pgv.distributions.shift_offsets(fit.decode()["shift"], (6, 6))).max() == 1


def test_an_initialisers_value_that_an_edit_made_useless_is_ignored():
    model = pgv.Model(scalar_mixture, init=lambda key, x: {"mean": [-2.0, 3.0], "scale": 1.0})
    with pytest.warns(UserWarning, match="'scale' is ignored"):
        assert pgv.fit(model, pair()).status == "converged"


def regression(x, y=None):
    with numpyro.plate("items", len(x)):
        numpyro.sample(
            "y", dist.Normal(numpyro.param("slope", 0.0) * x, positive("scale", 1.0)), obs=y
        )


def test_new_data_are_scored_and_decoded():
    fit, x = pgv.fit(scalar_mixture, pair()), np.array([-2.0, 0.5, 3.0])
    joint = np.asarray(fit.params["weights"]) * stats.norm.pdf(
        x[:, None], fit.params["mean"], fit.params["scale"]
    )
    np.testing.assert_allclose(fit.score(x, per_item=True), np.log(joint.sum(1)), rtol=1e-5)
    np.testing.assert_allclose(
        fit.posterior("z", x), joint / joint.sum(1, keepdims=True), atol=1e-5
    )
    assert fit.decode(x[:1])["z"].tolist() == [0]


def test_one_item_is_scored_although_the_program_starts_from_three():
    fit = pgv.fit(mixture, blobs())
    assert fit.score(x=blobs()[:1]) == pytest.approx(fit.score(per_item=True)[0], rel=1e-5)
    with pytest.raises(pgv.ProgramError, match="would be repeated"):
        fit.score(blobs()[:, :1])


def test_items_stay_the_items_when_there_are_more_dimensions(rng):
    def program(x):
        with numpyro.plate("items", len(x), dim=-2), numpyro.plate("dimensions", 30):
            numpyro.sample("x", dist.Normal(numpyro.param("mean", 0.0)), obs=x)

    x = rng.normal(size=(100, 30))
    fit = pgv.fit(program, x=x)
    np.testing.assert_allclose(
        fit.score(x[:3], per_item=True), fit.score(per_item=True)[:3], rtol=1e-5
    )


def test_old_and_new_data_never_mix():
    fit = pgv.fit(regression, pair().tolist(), y=pair(seed=1).tolist())
    with pytest.raises(pgv.ProgramError, match="'y': pass it too"):
        fit.score(pair(seed=2))


def test_a_parameter_for_each_item_is_not_applied_to_other_items():
    def program(x):
        with numpyro.plate("items", len(x)):
            numpyro.sample("x", dist.Normal(numpyro.param("level", jnp.zeros(len(x)))), obs=x)

    with pytest.raises(pgv.ProgramError, match="'level' has a value for each training item"):
        pgv.fit(program, pair()).score(pair(seed=1))


def test_parameters_are_recovered_from_a_fits_own_samples():
    fit = pgv.fit(mixture, blobs())
    drawn = fit.sample(count=20_000, seed=1)
    again = pgv.fit(mixture, drawn["x"], init=fit.params)
    assert drawn["z"].shape == (20_000,)
    for name, value in fit.params.items():
        np.testing.assert_allclose(again.params[name], value, atol=0.06)


def test_sampling_a_regression_uses_its_covariates():
    fit = pgv.fit(regression, pair(), y=2 * pair() + 0.01 * pair(seed=1))
    np.testing.assert_allclose(fit.sample(np.arange(3.0))["y"], [0, 2, 4], atol=0.1)
    with pytest.raises(pgv.ProgramError, match="depend on 'argument 0'"):
        fit.sample(count=5)


def test_an_unused_parameter_is_reported():
    def program(x):
        simplex("spare", [0.5, 0.5])
        scalar_mixture(x)

    assert pgv.fit(program, pair()).routes["spare"] == "unused"
