"""The transformed models against stock NumPyro enumeration, and against hand-written SciPy EM."""

import argparse
import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy_em
from measure import isolated, step_seconds, timed
from numpyro.contrib import funsor
from scipy import ndimage

import pgm_vision as pgv

NOISE = 0.05
PEER_STEPS = 12
Problem = tuple[int, int, int, int]  # images, side, classes, factors


def make(count: int, side: int, classes: int, factors: int) -> tuple[np.ndarray, dict]:
    """Shifted, noisy textures that vary in a subspace, and a start that is faintly like them."""
    rng = np.random.default_rng(0)

    def textures(*batch: int) -> np.ndarray:
        smooth = ndimage.gaussian_filter(
            rng.normal(size=(*batch, side, side)), 2, mode="wrap", axes=(-2, -1)
        )
        return smooth / smooth.std()

    means, loadings = textures(classes), 0.4 * textures(classes, max(factors, 1))[:, :factors]
    images = np.empty((count, side, side), np.float32)
    for i in range(count):
        clean = means[i % classes] + np.tensordot(
            rng.normal(size=factors), loadings[i % classes], 1
        )
        images[i] = np.roll(clean, rng.integers(side, size=2), (0, 1)) + rng.normal(
            size=clean.shape
        )
    start = {
        "weights": np.full(classes, 1 / classes),
        "mean": 0.1 * (means + textures(classes)),
        "variance": np.full(means.shape, 2.0),
    }
    if factors:
        start["loadings"] = 0.01 * textures(classes, factors)
    return images, {name: value.astype(np.float32) for name, value in start.items()}


def fit(problem: Problem, images: np.ndarray, start: dict, steps: int) -> pgv.Fit:
    *_, classes, factors = problem
    model, sizes = (pgv.models.tca, [factors]) if factors else (pgv.models.transformed_mixture, [])
    engine = pgv.EM(max_steps=steps, tol=0)
    return pgv.fit(model, images, *sizes, classes, noise=NOISE, init=start, engine=engine)


def our_step(problem: Problem, steps: int) -> tuple[float, float, float]:
    result = fit(problem, *make(*problem), steps)
    first = fit(problem, *make(*problem), 0).score()
    return step_seconds(result), result.compile_seconds, first


def stock_step(problem: Problem) -> tuple[float, float]:
    """The gradient of the same likelihood, with each shift indexed in the ordinary way."""
    (count, side, _, _), (images, start) = problem, make(*problem)

    def program(images: jax.Array, params: dict) -> None:
        with numpyro.plate("images", count):
            c = numpyro.sample("class", dist.Categorical(params["weights"]))
            shift = numpyro.sample("shift", dist.Categorical(logits=jnp.zeros(side * side)))
            rows = (jnp.arange(side)[:, None] - (shift // side)[..., None, None]) % side
            columns = (jnp.arange(side) - (shift % side)[..., None, None]) % side
            at = c[..., None, None], rows, columns
            picture = dist.Normal(params["mean"][at], jnp.sqrt(params["variance"][at]))
            numpyro.sample("image", picture.to_event(2), obs=images)

    def log_likelihood(params: dict, images: jax.Array) -> jax.Array:
        with funsor.plate_to_enum_plate():
            enumerated = funsor.enum(funsor.config_enumerate(program), -2)
            return funsor.log_density(enumerated, (images, params), {}, {})[0]

    step = jax.jit(jax.value_and_grad(log_likelihood))
    runs = [timed(lambda: jax.block_until_ready(step(start, images))) for _ in range(3)]
    return min(seconds for seconds, _ in runs), float(runs[0][1][0])


def peer_run(problem: Problem) -> tuple[list[float], list[float]]:
    images, start = make(*problem)
    best = [np.inf] * (PEER_STEPS + 1)
    for _ in range(3):
        started, values = time.perf_counter(), []
        for i, value in enumerate(
            itertools.islice(scipy_em.steps(images, start, NOISE), len(best))
        ):
            best[i] = min(best[i], time.perf_counter() - started)
            values.append(value)
    return best, values


def our_run(problem: Problem, target: float) -> tuple[float, int, float]:
    """The whole of a `pgv.fit` call that reaches the target, once its code is compiled."""
    images, start = make(*problem)
    first = fit(problem, images, start, 2 * PEER_STEPS)
    steps = 1 + int(np.flatnonzero(first.objective >= target)[0])
    seconds = min(timed(lambda: fit(problem, images, start, steps))[0] for _ in range(3))
    return seconds, steps, first.compile_seconds


def against_stock() -> None:
    problem = (8, 64, 4, 0)
    (step, compiling, ours), peak = isolated(our_step, problem, 200)
    (their_step, theirs), their_peak = isolated(stock_step, problem)
    print("Transformed mixture, 8 of 64×64, 4 classes: one step")
    print(
        f"  pgm_vision     {step * 1e3:9.2f} ms, {peak:.2f} GB, starts at {ours:.1f}, {compiling:.1f} s compiling"
    )
    print(
        f"  stock NumPyro  {their_step * 1e3:9.2f} ms, {their_peak:.2f} GB, starts at {theirs:.1f}"
    )
    print(f"  we are {their_step / step:,.0f}× as fast")


def against_scipy(name: str, problem: Problem) -> None:
    (their_seconds, values), their_peak = isolated(peer_run, problem)
    # The same likelihood is the peer's last, to within what float32 resolves.
    target = values[-1] - 1e-5 * abs(values[-1])
    their_steps = int(np.flatnonzero(np.array(values) >= target)[0])
    (seconds, steps, compiling), peak = isolated(our_run, problem, target)
    print(f"{name}, 64 of 256×256: time to a log likelihood of {target:.6g}")
    print(
        f"  pgm_vision  {seconds:.3f} s in {steps} steps, {peak:.2f} GB, {compiling:.1f} s compiling"
    )
    print(
        f"  SciPy       {their_seconds[their_steps]:.3f} s in {their_steps} steps, {their_peak:.2f} GB"
    )
    print(f"  we are {their_seconds[their_steps] / seconds:.2f}× as fast")
    (step, *_), _ = isolated(our_step, problem, 5)
    (longer, *_), peak = isolated(our_step, (640, *problem[1:]), 5)
    their_step = np.median(np.diff(their_seconds))
    print(
        f"  one step: {step * 1e3:.0f} ms against {their_step * 1e3:.0f} ms, {their_step / step:.2f}× as fast"
    )
    print(f"  ten times the images: {longer / step:.1f} times as long a step, {peak:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock", action="store_true", help="also time stock NumPyro (10 GB)")
    if parser.parse_args().stock:
        against_stock()
    against_scipy("Transformed mixture, 4 classes", (64, 256, 4, 0))
    against_scipy("TCA, 4 components", (64, 256, 1, 4))
    against_scipy("Mixture of TCA, 4 classes of 4 components", (64, 256, 4, 4))


if __name__ == "__main__":
    main()
