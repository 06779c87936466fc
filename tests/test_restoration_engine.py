"""The restoration engine against dense linear algebra and the programs' own densities."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpyro.distributions import constraints
from support import steps

import pgm_vision as pgv
from pgm_vision.inference.restoration import Components, Evidence, Neighbours, Round, completed
from pgm_vision.inference.restoration.overlap import opponent
from pgm_vision.models import degradations
from pgm_vision.tasks.restoration.tiles import tiling


def joint_colours(patches):
    rows = patches.reshape(len(patches), -1)
    mean = numpyro.param("mean", rows[:2])
    start = jnp.eye(rows.shape[1])
    covariance = numpyro.param("covariance", start, constraint=constraints.positive_definite)
    with numpyro.plate("patches", len(rows)):
        z = numpyro.sample("z", dist.Bernoulli(0.3))
        numpyro.sample("patch", dist.MultivariateNormal(mean[z], covariance), obs=rows)


@pytest.mark.parametrize(
    ("program", "options"),
    [
        (pgv.models.patch_mixture, {"classes": 3}),
        (pgv.models.epitome, {"size": (4, 5)}),
        (joint_colours, {}),
    ],
)
def test_the_components_have_the_programs_own_density(rng, program, options):
    patches = (rng.normal(size=(200, 3, 3, 2)).cumsum(1) * [1, 0.3]).astype(np.float32)
    fit = pgv.fit(program, patches, engine=steps(2), **options)
    found = Components.of(fit, centred=False)
    offsets = np.moveaxis(patches, -1, 1).reshape(200, 1, *found.means.shape[1:]) - found.means
    if found.axes is not None:
        offsets = np.einsum("nkbi,kbij->nkbj", offsets, found.axes)
    table = dist.Normal(0, np.sqrt(found.variances)).log_prob(offsets).sum((2, 3))
    expected = fit.score(per_item=True)
    np.testing.assert_allclose(jax.nn.logsumexp(table + found.log_weights, 1), expected, atol=5e-3)


def test_completion_is_the_gaussian_conditional_of_the_overlapping_patches(rng):
    axes = np.linalg.qr(rng.normal(size=(9, 9)))[0]
    variances, mean, level = rng.uniform(0.1, 2, 9), rng.normal(size=9), 0.5
    arrays = np.zeros(1), mean[None, None], variances[None, None], axes[None, None]
    prior = Components(*map(jnp.asarray, arrays), patch=(1, 3, 3), centred=(), stride=1)
    seen, known = rng.normal(size=(1, 1, 6, 7)).astype("f4"), rng.random(42) < 0.5

    precision, pull = np.zeros((42, 42)), np.zeros(42)
    own = axes / (variances + level**2) @ axes.T
    for places in np.lib.stride_tricks.sliding_window_view(
        np.arange(42).reshape(6, 7), (3, 3)
    ).reshape(-1, 9):
        precision[np.ix_(places, places)] += own
        pull[places] += own @ mean
    expected = seen.ravel().copy()
    right = pull[~known] - precision[~known][:, known] @ expected[known]
    expected[~known] = np.linalg.solve(precision[~known][:, ~known], right)

    data = seen, np.where(known, degradations.EXACT, np.inf).reshape(seen.shape).astype("f4")
    evidence = Evidence.of(degradations.noisy, seen.shape, data)
    found = completed(evidence, 0 * seen, [Round(prior, level, 30)] * 2)
    np.testing.assert_allclose(found.ravel(), expected, atol=1e-3)


def test_look_alikes_filter_a_group_by_its_own_covariance(rng):
    noisy, pilot = rng.normal(size=(2, 3, 1, 3, 4)).astype("f4")  # room for just two patches
    prior = Neighbours.of(pgv.models.look_alikes, (1, 3, 4), (1, 3, 3), members=2)
    total, coverage = prior.excess(pilot, pilot, 0.7, None, 0)(noisy)

    expected, basis = np.zeros_like(noisy), opponent(3)
    for channel in range(3):
        y, x = (np.tensordot(basis[channel], planes, 1)[0] for planes in (noisy, pilot))
        y, x = (np.stack([a[:, :3].ravel(), a[:, 1:].ravel()]) for a in (y, x))
        y, x = y - y.mean(), x - x.mean()
        noise = 0.49 * y @ np.linalg.inv(x.T @ x / 2 + 0.49 * np.eye(9))
        for k, patch in enumerate((noise - noise.mean()).reshape(2, 3, 3)):
            expected[:, 0, :, k : k + 3] += basis[channel][:, None, None] * patch
    np.testing.assert_allclose(total / coverage, expected / np.float32([1, 2, 2, 1]), atol=1e-4)


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (lambda clean: dist.Normal(clean**2, 1), "linear in the clean picture"),
        (lambda clean: dist.Normal(clean, 1 + clean), "scale that does not depend"),
        (lambda clean: dist.Laplace(clean, 1), "must be an observed Normal"),
        (lambda clean: dist.Normal(0, 1), "observes nothing"),
    ],
)
def test_a_degradation_that_is_not_linear_gaussian_is_refused(likelihood, message):
    def degradation(clean, seen):
        numpyro.sample("seen", likelihood(clean), obs=seen)

    with pytest.raises(pgv.ProgramError, match=message):
        pgv.tasks.restore(degradation, np.zeros((16, 16)))


@given(st.integers(1, 20), st.integers(1, 300), st.integers(1, 300), st.integers(1, 8))
def test_tiles_have_one_shape_and_answer_for_each_pixel_once(frames, height, width, scale):
    space = frames, scale * height, scale * width
    tiles = tiling(space, 9, 2, scale)
    counts = np.zeros(space, np.uint8)
    for tile in tiles:
        counts[tile.core] += 1
        assert tile.inner(counts[None, *tile.box])[0].shape == counts[tile.core].shape
        assert all(axis.start % scale == axis.stop % scale == 0 for axis in tile.box[1:])
    assert (counts == 1).all()
    assert len({counts[tile.box].shape for tile in tiles}) == 1
