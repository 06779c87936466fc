"""The Window distribution against brute force, and the epitomes built on it."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy
import skimage
from hypothesis import given
from hypothesis import strategies as st
from support import assert_climbs, positive, steps

import pgm_vision as pgv
from pgm_vision.distributions import Window
from pgm_vision.distributions.patches import covering, cut, paste


def windows_of(picture, patch):
    """Every window of a torus, the slow way."""
    axes, box = tuple(range(len(patch))), tuple(map(slice, patch))
    places = np.ndindex(picture.shape[:-1])
    return np.stack([np.roll(picture, np.negative(at), axes)[box] for at in places])


def log_densities(mean, variance, patches, known):
    loc, scale = (windows_of(x, patches.shape[1:-1]) for x in (mean, np.sqrt(variance)))
    terms = known[:, None] * scipy.stats.norm.logpdf(patches[:, None], loc, scale)
    return terms.reshape(*terms.shape[:2], -1).sum(-1)


@pytest.mark.parametrize(
    ("shape", "patch", "masked"),
    [((5, 6, 3), (2, 3), False), ((3, 4, 5, 1), (2, 4, 2), True), ((7, 2), (3,), True)],
)
def test_the_table_of_positions_is_each_windows_density(rng, shape, patch, masked):
    mean, variance = 100 + rng.normal(size=shape), rng.uniform(0.3, 2, shape)
    patches = 100 + rng.normal(size=(4, *patch, shape[-1]))
    known = rng.random(patches.shape) < (0.7 if masked else 2)
    expected = log_densities(mean, variance, patches, known)

    @jax.jit
    def log_prob(position):
        picture = dist.Normal(mean, np.sqrt(variance)).to_event(len(shape))
        return Window(picture, position, patch, known if masked else None).log_prob(patches)

    every, some = np.arange(expected.shape[1]), rng.integers(expected.shape[1], size=4)
    np.testing.assert_allclose(log_prob(every[:, None]).T, expected, atol=2e-3)
    np.testing.assert_allclose(log_prob(some), expected[range(4), some], atol=2e-3)


def test_a_step_of_em_is_the_papers_update_with_two_sizes_and_missing_values(rng):
    shape, sizes = (4, 6, 2), [(3, 3), (2, 2)]
    start = {"mean": rng.normal(size=shape), "variance": rng.uniform(1, 2, shape)}
    start["weights"] = rng.dirichlet(np.full(24, 9))
    patches = [rng.normal(size=(40, *size, 2)) for size in sizes]
    known = [rng.random(x.shape) < 0.8 for x in patches]
    sums, usage = np.zeros((3, np.prod(shape))), 0.1
    for z, w in zip(patches, known, strict=True):
        table = log_densities(start["mean"], start["variance"], z, w) + np.log(start["weights"])
        q = scipy.special.softmax(table, 1)
        places = windows_of(np.arange(np.prod(shape)).reshape(shape), z.shape[1:-1])
        for power in range(3):
            np.add.at(sums[power], places, np.tensordot(q.T, w * z**power, 1))
        usage += q.sum(0)
    mean, square = (sums[1:] / sums[0]).reshape(2, *shape)

    holed = [np.where(w, z, np.nan) for z, w in zip(patches, known, strict=True)]
    engine = steps(1, chunk_size=16)
    fit = pgv.fit(pgv.models.epitome, holed, (4, 6), known=known, init=start, engine=engine)
    np.testing.assert_allclose(fit.params["mean"], mean, atol=1e-4)
    np.testing.assert_allclose(fit.params["variance"], square - mean**2, atol=1e-4)
    np.testing.assert_allclose(fit.params["weights"], usage / usage.sum(), atol=1e-5)


def test_an_edited_epitome_recovers_the_picture_that_it_sampled(rng):
    def one_variance(patches):
        mean = numpyro.param("mean", jnp.zeros((6, 6, 1)))
        picture = dist.Normal(mean, positive("noise", 1.0)).to_event(3)
        with numpyro.plate("patches", len(patches)):
            position = numpyro.sample("position", dist.Categorical(jnp.full(36, 1 / 36)))
            numpyro.sample("patch", Window(picture, position, (4, 4)), obs=patches)

    truth = {"mean": rng.normal(size=(6, 6, 1)), "noise": 0.2}
    blank = np.zeros((500, 4, 4, 1), np.float32)
    drawn = pgv.fit(one_variance, blank, init=truth, engine=steps(0)).sample()
    start = {"mean": truth["mean"] + 0.5 * rng.normal(size=(6, 6, 1))}
    fit = pgv.fit(one_variance, drawn["patch"], init=start, engine=steps(8))
    assert_climbs(fit, 1e-5)
    assert fit.params["noise"] == pytest.approx(0.2, rel=0.03)
    assert np.abs(fit.params["mean"] - truth["mean"]).max() < 0.06
    assert (fit.decode()["position"] == drawn["position"]).all()


@given(st.integers(1, 40), st.integers(1, 9), st.integers(1, 12), st.integers(0, 9))
def test_patches_cover_every_pixel(extra, side, stride, phase):
    corners = covering((side + extra - 1,), (side,), stride, (phase,))
    assert {*(corners + np.arange(side)).ravel()} == {*range(side + extra - 1)}


def test_pasting_is_the_transpose_of_cutting(rng):
    planes, corners = rng.normal(size=(2, 7, 9)), rng.integers(5, size=(3, 4, 2))
    patches = rng.normal(size=(3, 4, 2, 3, 5)).astype(np.float32)
    pasted = paste(jnp.zeros(planes.shape), corners, patches)
    expected = np.vdot(cut(jnp.asarray(planes), corners, (3, 5)), patches)
    assert np.vdot(planes, pasted) == pytest.approx(expected, rel=1e-4)


def test_a_tiled_picture_is_rebuilt_from_a_small_epitome_holes_and_all(rng, tmp_path):
    tile = scipy.ndimage.gaussian_filter(rng.random((8, 8, 3)), 1, mode="wrap", axes=(0, 1))
    picture = np.tile((tile - tile.min()) / np.ptp(tile), (6, 7, 1))
    mask = rng.random(picture.shape[:2]) < 0.3
    found = pgv.tasks.epitome(
        np.where(mask[..., None], np.nan, picture), (16, 16), [(6, 6)], mask=mask
    )
    assert found.compression == 48 * 56 / 256
    assert np.abs(found.reconstruction - picture).mean() < 0.01
    assert found.mapping.shape == (48, 56, 3)
    assert len(pgv.plots.epitome(found, picture).axes) == 5
    found.fit.save(tmp_path / "fit")
    np.testing.assert_array_equal(
        pgv.load(tmp_path / "fit").params["mean"], found.fit.params["mean"]
    )


def test_a_video_epitome_tells_two_motions_apart():
    gravel = skimage.data.gravel()[:96:4, :96:4]
    video = np.stack(
        [np.hstack([np.roll(gravel, t, 0), np.roll(gravel, -t, 1)]) for t in range(12)]
    )
    found = pgv.tasks.epitome(video, (6, 18, 24))
    downward = found.velocities @ [1, 0] > found.velocities @ [0, -1]
    assert (downward == (np.arange(48) < 24)).mean() > 0.8
    assert found.motion.shape == (12, 24, 48, 3)


def test_two_layers_are_separated_and_each_is_filled_in():
    front, back = (x[:128:2, :128:2] for x in (skimage.data.grass(), skimage.data.brick()))
    disc = np.hypot(*np.mgrid[-32:32, -32:32]) < 19
    found = pgv.tasks.epitome_layers(
        np.where(disc, front // 2, 60 + back), (16, 32), 6, engine=steps(6)
    )
    assert_climbs(found.fit, 1e-5)
    assert found.fit.routes["mask"] == "closed form: least squares"
    inside = found.mask > 0.5
    assert (inside & disc).sum() / (inside | disc).sum() > 0.9
    assert found.back[disc].mean() == pytest.approx(60 + back.mean(), abs=20)
    assert found.front[~disc].mean() == pytest.approx(front.mean() / 2, abs=20)
    assert found.fit.sample()["picture"].shape == (64, 64, 1)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((6, 40), {}, "A patch of 8×8 does not fit in the picture, of 40×6"),
        ((40, 40), {"size": (6, 6)}, "does not fit in the epitome"),
        ((40, 40), {"size": (2, 9, 9)}, "a picture needs a height and a width"),
        ((5, 40, 40), {"patches": [(6, 4, 4)]}, "by 6 frames does not fit"),
        ((40, 40), {"size": (999, 999)}, "at most 65,536"),
        ((40, 40), {"mask": np.ones((40, 40))}, "every pixel"),
    ],
)
def test_impossible_epitomes_are_refused(shape, options, message):
    with pytest.raises(ValueError, match=message):
        pgv.tasks.epitome(np.zeros(shape), **options)
