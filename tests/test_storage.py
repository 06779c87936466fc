"""Saving and loading."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import safetensors.numpy
from support import blobs, pair, scalar_mixture, shifted_stack, steps

import pgm_vision as pgv

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.safetensors"


def rewrite(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, metadata | changes)


def test_a_new_process_gets_the_same_score_and_samples(rng, path):
    images = shifted_stack(rng, rng.normal(size=(2, 4, 5)), 30, noise=0.3).images
    start = {
        "weights": np.ones(2),
        "mean": images[:2],
        "variance": np.ones((2, 4, 5)),
        "loadings": images[2:4, None] / 9,
    }
    fit = pgv.fit(pgv.models.tca, images, 1, classes=2, init=start, engine=steps(3))
    fit.save(path)
    script = """
import json, sys, numpy, pgm_vision
fit = pgm_vision.load(sys.argv[1])
print(json.dumps([fit.score(numpy.ones((2, 4, 5))), fit.sample(count=3, seed=5)["image"].tolist()]))
"""
    score, sample = json.loads(subprocess.check_output([sys.executable, "-c", script, path]))
    assert score == fit.score(np.ones((2, 4, 5)))
    np.testing.assert_array_equal(sample, fit.sample(count=3, seed=5)["image"])
    assert images[-1].tobytes() not in path.read_bytes()


def with_prior(x, offset, link=lambda mean: mean):
    mean = numpyro.sample("mean", dist.Normal(0, 5))
    with numpyro.plate("items", len(x)):
        numpyro.sample("x", dist.Normal(link(mean) + offset["by"][0].sum()), obs=x)


@pytest.mark.parametrize(
    "engine",
    [steps(2, temperatures=[2]), pgv.SVI(max_steps=50), pgv.MCMC(num_warmup=20, num_samples=20)],
)
def test_every_part_of_a_fit_survives(path, engine):
    fit = pgv.fit(with_prior, pair(), offset={"by": (np.ones(2),)}, engine=engine)
    fit.save(path)
    loaded = pgv.load(path, model=with_prior)
    assert (loaded.engine, repr(loaded)) == (engine, repr(fit))
    np.testing.assert_equal(
        dict(loaded.draws), {name: np.asarray(x) for name, x in fit.draws.items()}
    )
    assert loaded.score(pair(seed=1)) == fit.score(pair(seed=1))
    np.testing.assert_array_equal(loaded.sample()["x"], fit.sample()["x"])
    np.testing.assert_array_equal(loaded.resume(pair()).objective, fit.resume().objective)
    with pytest.raises(pgv.ProgramError, match="does not hold its training data"):
        loaded.score()


def test_an_argument_that_cannot_be_saved_is_asked_for(path):
    fit = pgv.fit(with_prior, pair(), {"by": (np.zeros(2),)}, link=lambda mean: 2 * mean)
    fit.save(path)
    data = pair(), {"by": (np.zeros(2),)}
    with pytest.raises(pgv.ProgramError, match="'link' could not be saved"):
        pgv.load(path, model=with_prior).score(*data)
    assert pgv.load(path, model=with_prior, link=lambda mean: 2 * mean).score(*data) == fit.score()


def test_a_file_of_format_version_1_opens():
    fit = pgv.load(FIXTURES / "gaussian_mixture_v1.safetensors")
    fresh = pgv.fit(pgv.models.gaussian_mixture, blobs(), classes=3)
    assert fit.status == "converged"
    assert fit.score(blobs()) == pytest.approx(fit.objective[-1], rel=1e-5)
    assert fit.score(blobs(seed=1)) == pytest.approx(fresh.score(blobs(seed=1)), rel=1e-3)


def test_an_edited_model_is_never_mistaken_for_the_shipped_one(path):
    edited = dataclasses.replace(pgv.models.gaussian_mixture, program=scalar_mixture, init=None)
    pgv.fit(edited, pair()).save(path)
    with pytest.raises(ValueError, match="your own program"):
        pgv.load(path)


def test_the_wrong_model_is_named(path):
    pgv.fit(scalar_mixture, pair()).save(path)
    with pytest.raises(pgv.ProgramError, match=r"'mean' has shape \(2,\).*shape \(\)"):
        pgv.load(path, model=with_prior, offset={"by": (np.zeros(2),)}).score(pair())
    with pytest.raises(ValueError, match=r"version 1 .* not of version 2"):
        pgv.load(path, model=pgv.Model(scalar_mixture, version=2))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "damaged"),
        (lambda path: path.write_text("a letter"), "not a saved fit"),
        (lambda path: rewrite(path, format="pt"), "not a saved fit"),
        (lambda path: rewrite(path, version="2"), "format version 2.*Upgrade"),
        (lambda path: rewrite(path, fit="[]"), "damaged"),
        (
            lambda path: rewrite(path, fit='{"model": {"name": "os.system", "shipped": true}}'),
            "no model",
        ),
    ],
)
def test_a_bad_file_gets_a_clear_error(path, damage, message):
    path.write_bytes((FIXTURES / "gaussian_mixture_v1.safetensors").read_bytes())
    damage(path)
    with pytest.raises(ValueError, match=message):
        pgv.load(path)


def test_a_failed_save_leaves_the_earlier_file(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    path.write_text("earlier")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        pgv.load(FIXTURES / "gaussian_mixture_v1.safetensors").save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]
