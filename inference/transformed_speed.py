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
ROUNDS = 5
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


def peer_run(images: np.ndarray, start: dict) -> tuple[list[float], list[float]]:
    """The seconds until each step's likelihood is known, and that likelihood."""
    started, seconds, values = time.perf_counter(), [], []
    for value in itertools.islice(scipy_em.steps(images, start, NOISE), PEER_STEPS + 1):
        seconds.append(time.perf_counter() - started)
        values.append(value)
    return seconds, values


def peer_alone(problem: Problem) -> None:
    peer_run(*make(*problem))


def against_stock() -> None:
    problem = (8, 64, 4, 0)
    (step, compiling, ours), peak = isolated(our_step, problem, 200)
    (their_step, theirs), their_peak = isolated(stock_step, problem)
    print("Transformed mixture, 8 of 64×64, 4 classes: one step")
    print(f"  pgm_vision     {step * 1e3:9.2f} ms, {peak:.2f} GB, starts at {ours:.1f}")
    print(
        f"  stock NumPyro  {their_step * 1e3:9.2f} ms, {their_peak:.2f} GB, starts at {theirs:.1f}"
    )
    print(f"  {their_step / step:,.0f}× as fast, after {compiling:.1f} s of compiling")


def race(problem: Problem) -> None:
    """Whole compiled `pgv.fit` calls, in turns with the peer so that both meet the same noise."""
    images, start = make(*problem)
    values = np.array(peer_run(images, start)[1])
    # The same likelihood is the peer's last, to within what float32 resolves.
    target = values[-1] - 1e-5 * abs(values[-1])
    their_steps = np.flatnonzero(values >= target)[0]
    steps = 1 + np.flatnonzero(fit(problem, images, start, 2 * PEER_STEPS).objective >= target)[0]
    rounds = []
    for _ in range(ROUNDS):
        theirs = peer_run(images, start)[0]
        seconds, _ = timed(lambda: fit(problem, images, start, steps))
        step = step_seconds(fit(problem, images, start, PEER_STEPS))
        rounds.append([seconds, theirs[their_steps], step, np.median(np.diff(theirs))])
    ours, theirs, step, their_step = np.median(rounds, axis=0)
    print(f"  to {target:.6g}: {ours:.2f} s in {steps} steps, against", end=" ")
    print(f"{theirs:.2f} s in {their_steps}: {theirs / ours:.2f}× as fast")
    print(f"  one step: {step * 1e3:.0f} ms, against {their_step * 1e3:.0f} ms:", end=" ")
    print(f"{their_step / step:.2f}× as fast", flush=True)


def growth(problem: Problem) -> float:
    """A step's time on ten times the images, over its time on these, also measured in turns."""
    few, many = make(*problem), make(10 * problem[0], *problem[1:])
    rounds = [
        step_seconds(fit(problem, *many, 2)) / step_seconds(fit(problem, *few, 6))
        for _ in range(ROUNDS)
    ]
    return float(np.median(rounds))


def against_scipy(name: str, problem: Problem) -> None:
    print(f"{name}, 64 of 256×256, against SciPy", flush=True)
    isolated(race, problem)
    (_, compiling, _), peak = isolated(our_step, problem, 5)
    their_peak = isolated(peer_alone, problem)[1]
    print(f"  {compiling:.1f} s of compiling; {peak:.2f} GB, against {their_peak:.2f} GB")
    print(f"  ten times the images: a step takes {isolated(growth, problem)[0]:.1f} times as long")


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
