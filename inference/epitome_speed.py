"""An epitome's EM step against the machine and SciPy; `denoise` against BM3D; and large inputs."""

import argparse
import functools
import tempfile

import jax
import numpy as np
import scipy_epitome
import skimage
from measure import isolated, step_seconds, timed

import pgm_vision as pgv
from pgm_vision.cli import app

COUNT, SIDE, SIZE, TURNS = 16_384, 8, (64, 64), 3
SIGMA = 25


def em_step() -> None:
    rng, picture = np.random.default_rng(0), np.float32(skimage.data.coffee() / 255)
    windows = np.lib.stride_tricks.sliding_window_view(picture, (SIDE, SIDE, 3))[:, :, 0]
    patches = windows[*rng.integers(windows.shape[:2], size=(COUNT, 2)).T]

    def fit(steps: int, start: dict | None = None) -> pgv.Fit:
        engine = pgv.EM(max_steps=steps, tol=0)
        return pgv.fit(pgv.models.epitome, patches, SIZE, init=start, engine=engine, progress=False)

    first = fit(3)
    start = jax.device_get(first.params)
    # Two products, for the table and for the statistics, each with terms in x and x².
    operations = 2 * 2 * COUNT * np.prod(SIZE) * 2 * patches[0].size
    square = rng.standard_normal((3072, 3072), np.float32)
    products = {
        "NumPy": lambda: square @ square,
        "JAX": lambda: jax.numpy.dot(square, square).block_until_ready(),
    }
    rates, ours, theirs = dict.fromkeys(products, 0.0), [], {1: [], 128: []}
    for _ in range(TURNS):
        rates = {k: max(rates[k], 2 * 3072**3 / timed(run)[0]) for k, run in products.items()}
        ours.append(step_seconds(fit(5, start)))
        for batch, runs in theirs.items():
            runs.append(timed(functools.partial(scipy_epitome.step, patches, **start, batch=batch)))
    step, mean = np.median(ours), fit(1, start).params["mean"]
    for name, rate in rates.items():
        print(
            f"{name} multiplies at {rate / 1e9:.0f} GFLOPS: we reach {operations / step / rate:.0%}"
        )
    print(f"Our step takes {step:.3f} s, after {first.compile_seconds:.1f} s of compiling")
    for batch, runs in theirs.items():
        seconds, gap = np.median([x[0] for x in runs]), np.abs(runs[0][1][0] - mean).mean()
        ratio = seconds / step
        print(f"SciPy, {batch} at a time: {seconds:.2f} s, {ratio:.1f}×; means {gap:.1g} apart")


def against_bm3d() -> None:
    import bm3d

    truth = skimage.data.camera() / 255
    seen = truth + np.random.default_rng(0).normal(0, SIGMA / 255, truth.shape)
    ways = {
        "ours": lambda: pgv.tasks.denoise(seen, SIGMA, progress=False),
        "bm3d": lambda: bm3d.bm3d(seen, SIGMA / 255),
    }
    runs = [{name: timed(run) for name, run in ways.items()} for _ in range(TURNS + 1)]
    seconds = {name: np.median([run[name][0] for run in runs[1:]]) for name in ways}
    for name, (first, found) in runs[0].items():
        own, psnr = seconds[name], -10 * np.log10(np.mean((found - truth) ** 2))
        ratio = own / seconds["ours"]
        print(f"{name}: {own:.2f} s ({first:.1f} at first), {ratio:.1f}× our time, {psnr:.2f} dB")


def command(*words: str) -> float:
    return timed(lambda: app([*words, "--quiet"], standalone_mode=False))[0]


def large(frames: int, height: int, width: int) -> None:
    """Through the command: noise, and then scratches in a picture or a moving disc in a video."""
    rng, (y, x) = np.random.default_rng(0), np.ogrid[:height, :width]
    scene = np.tile(skimage.data.coffee(), (1 + height // 400, 2 + (width + frames) // 600, 1))
    with tempfile.TemporaryDirectory() as name:
        clean, noisy, masks, out = (f"{name}/{x}" for x in ("clean", "noisy", "masks", "out"))
        views = [scene[:height, t : t + width] for t in range(frames)]
        pgv.io.write_folder(clean, (view / 255 for view in views))
        pgv.io.write_folder(
            noisy, ((view + rng.normal(0, SIGMA, view.shape)) / 255 for view in views)
        )
        discs = (
            np.hypot(y - height / 2, x - width * (1 + np.sin(t / 20) / 2) / 2) < 25
            for t in range(frames)
        )
        pgv.io.write_folder(masks, discs if frames > 1 else [(x + 2 * y) % 150 < 6])
        for words in ("denoise", noisy), ("inpaint", clean, "--mask", masks):
            seconds, peak = isolated(command, *words, "--out", out)
            print(
                f"{words[0]}, {frames} of {width}×{height}: {seconds:.0f} s, {peak:.2f} GB",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["step", "bm3d", "large"])
    only = parser.parse_args().only
    for name, run in ("step", em_step), ("bm3d", against_bm3d):
        if only in (None, name):
            print(f"Peak memory, with the peers': {isolated(run)[1]:.2f} GB", flush=True)
    if only in (None, "large"):
        for shape in (1, 1000, 1200), (1, 3000, 4000), (30, 240, 320), (300, 240, 320):
            large(*shape)
