"""One EM step of a full-covariance mixture, written in stock NumPyro, against scikit-learn."""

import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from measure import isolated, step_seconds, timed
from numpyro.distributions import constraints

import pgm_vision as pgv

CASES = [(200_000, 3, 8), (100_000, 64, 32)]
STEPS = 20


def mixture(x: np.ndarray, k: int) -> None:
    weights = numpyro.param("weights", jnp.ones(k) / k, constraint=constraints.simplex)
    mean = numpyro.param("mean", x[:k])
    identity = jnp.tile(jnp.eye(x.shape[1]), (k, 1, 1))
    covariance = numpyro.param("covariance", identity, constraint=constraints.positive_definite)
    with numpyro.plate("points", len(x)):
        z = numpyro.sample("z", dist.Categorical(weights))
        numpyro.sample("x", dist.MultivariateNormal(mean[z], covariance[z]), obs=x)


def points(count: int, size: int, k: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(k, size)) / np.sqrt(size)
    return (centres[np.arange(count) % k] + rng.normal(size=(count, size))).astype(np.float32)


def ours(count: int, size: int, k: int) -> tuple[float, float, float]:
    fit = pgv.fit(mixture, points(count, size, k), k, engine=pgv.EM(max_steps=STEPS, tol=0))
    return step_seconds(fit), fit.objective[-1] / count, fit.compile_seconds


def theirs(count: int, size: int, k: int, dtype: str) -> tuple[float, float]:
    from sklearn.mixture import GaussianMixture

    warnings.simplefilter("ignore")
    x = points(count, size, k).astype(dtype)
    start = {
        "weights_init": np.full(k, 1 / k),
        "means_init": x[:k],
        "precisions_init": np.tile(np.eye(size, dtype=dtype), (k, 1, 1)),
    }

    def run(steps: int) -> tuple[float, GaussianMixture]:
        model = GaussianMixture(
            k, max_iter=steps, tol=0, reg_covar=0, init_params="random", **start
        )
        return timed(lambda: model.fit(x))

    run(1)
    (short, _), (long, model) = run(1), run(STEPS)
    return (long - short) / (STEPS - 1), model.score(x)


def main() -> None:
    for case in CASES:
        (step, score, compiling), peak = isolated(ours, *case)
        print("{:,}×{}, {} components".format(*case))
        print(
            f"  pgm_vision            {step * 1e3:7.1f} ms a step, {peak:.2f} GB, "
            f"log likelihood {score:.4f}, {compiling:.1f} s compiling"
        )
        for dtype in ("float32", "float64"):
            (their_step, score), peak = isolated(theirs, *case, dtype)
            print(
                f"  scikit-learn {dtype}  {their_step * 1e3:7.1f} ms a step, {peak:.2f} GB, "
                f"log likelihood {score:.4f}: we are {their_step / step:.1f}× as fast"
            )


if __name__ == "__main__":
    main()
