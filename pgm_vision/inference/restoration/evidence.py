"""What a degradation, written as a program, says about the clean picture."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, ArrayLike, Bool, Float
from numpyro import handlers

from pgm_vision.distributions.families import unwrap
from pgm_vision.inference.errors import ProgramError
from pgm_vision.inference.kernels import kernel
from pgm_vision.inference.program import dataflow
from pgm_vision.inference.program.staging import Staged, stage

Volume = Float[ArrayLike, "channels frames height width"]
Sites = dict[str, Array]
# Data more precise than this many steps can express are as good as exact.
_MOST_STEPS = 4
_POWER_STEPS = 8


class Evidence(eqx.Module):
    """Normal observations whose means are linear in the clean picture.

    Attributes:
        sites: from the clean picture and `arrays`, each site's errors and their precisions.
        gains: for each site, the most by which it multiplies a picture's power.
    """

    sites: Staged
    arrays: tuple[ArrayLike, ...]
    gains: Sites
    shape: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def of(
        cls, degradation: Callable[..., Any], shape: tuple[int, ...], arrays: Sequence[ArrayLike]
    ) -> Evidence:
        """Read `degradation(clean, *arrays)`, for a clean picture of this shape."""

        def sites(clean: Sites, data: dict[str, Any]) -> tuple[Sites, Sites]:
            trace = handlers.trace(handlers.seed(degradation, 0))
            messages = trace.get_trace(clean["clean"], *(data[key] for key in sorted(data)))
            found = {k: _misfit(x) for k, x in messages.items() if x["type"] in ("sample", "param")}
            return {k: x[0] for k, x in found.items()}, {k: x[1] for k, x in found.items()}

        clean = jax.ShapeDtypeStruct(shape, jnp.float32)
        staged, _ = stage(sites, {"clean": clean}, _named(arrays))
        errors, precisions = dataflow.degrees(staged.graph, ["clean"])
        if not any(errors.values()):
            raise ProgramError(
                "The degradation observes nothing that depends on the clean picture."
            )
        for name in errors:
            if errors[name] == dataflow.NONLINEAR or precisions[name] != dataflow.CONSTANT:
                raise ProgramError(
                    f"Site {name!r} must have a mean that is linear in the clean picture, and a "
                    "scale that does not depend on it."
                )
        return cls(staged, (), {}, shape).on(arrays)

    def on(self, arrays: Sequence[ArrayLike]) -> Evidence:
        """The same program on other data of the same shapes."""
        evidence = replace(self, arrays=tuple(map(jnp.asarray, arrays)), gains={})
        return replace(evidence, gains=_gains(evidence, jnp.asarray(_probe(self.shape))))

    def noise(self) -> float:
        """The deviation of the noise where the clean picture is seen best."""
        return float(_sharpness(self, jnp.inf)[1] ** -0.5)

    def pull(self, picture: Volume, level: float, *, linear: bool = False) -> np.ndarray:
        """Move a picture to agree with the data, as far as it may stray by `level`.

        Exact data replace what they show. With `linear`, the data are taken to be zero.
        """
        return np.asarray(_pull(self, jnp.asarray(picture), float(level), 1.0 - linear))

    def gaps(self, level: float) -> Bool[np.ndarray, "frames height width"]:
        """Where the data alone do not settle the picture to within `level`."""
        return (np.abs(self.pull(_probe(self.shape), level, linear=True)) > 1e-3).any(0)

    def glimpse(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """A rough picture times how well each pixel is seen, and that weight, from 0 to about 1."""
        ones = np.ones(self.shape, np.float32)
        return self.pull(0 * ones, level), 1 - self.pull(ones, level, linear=True)

    def errors(self, picture: Volume) -> tuple[Sites, Sites]:
        return self.sites({"clean": picture}, _named(self.arrays))


def _misfit(message: dict[str, Any]) -> tuple[Array, Array]:
    normal, masks = unwrap(message["fn"])
    if not message.get("is_observed") or type(normal) is not dist.Normal:
        raise ProgramError(
            f"Site {message['name']!r} of the degradation must be an observed Normal."
        )
    scale = 1.0 if message["scale"] is None else message["scale"]
    error, precision = normal.loc - message["value"], scale / jnp.asarray(normal.scale) ** 2
    for mask, event_dim in masks:
        mask = jnp.reshape(mask, jnp.shape(mask) + (1,) * event_dim)
        error, precision = jnp.where(mask, error, 0), jnp.where(mask, precision, 0)
    return error, precision


@kernel
def _gains(evidence: Evidence, probe: Array) -> Sites:
    """By power iteration, from near the flat picture that a blur passes best."""
    _, forward = jax.linearize(lambda x: evidence.errors(x)[0], probe)

    def gain(name: str) -> Array:
        def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            moved = jax.grad(lambda x: jnp.square(forward(x)[name]).sum() / 2)(state[0])
            length = jnp.linalg.vector_norm(moved)
            return moved / jnp.maximum(length, 1e-30), length

        return jax.lax.fori_loop(0, _POWER_STEPS, step, (1 + probe / 10, jnp.zeros(())))[1]

    return {name: gain(name) for name in forward(probe)}


def _capped(evidence: Evidence, most: ArrayLike) -> tuple[Sites, Array]:
    """Precisions of at most `most` for each pixel that a site shows, and a bound on their sum."""
    precisions = evidence.errors(jnp.zeros(evidence.shape))[1]
    gains = {name: jnp.maximum(gain, 1e-12) for name, gain in evidence.gains.items()}
    capped = {name: jnp.minimum(x, most / gains[name]) for name, x in precisions.items()}
    return capped, sum((x.max() * gains[name] for name, x in capped.items()), jnp.array(1e-12))


_sharpness = kernel(_capped)


@kernel
def _pull(evidence: Evidence, picture: Array, level: float, data: float) -> Array:
    """Gradient steps on the log likelihood, for a total length of level²."""
    precisions, sharpness = _capped(evidence, _MOST_STEPS / level**2)
    offsets, forward = jax.linearize(lambda x: evidence.errors(x)[0], jnp.zeros(evidence.shape))
    backward = jax.linear_transpose(forward, picture)
    steps = jnp.ceil(sharpness * level**2 - 0.01).clip(1)

    def step(_: int, x: Array) -> Array:
        errors = {k: precisions[k] * (e + data * offsets[k]) for k, e in forward(x).items()}
        return x - jnp.minimum(level**2 / steps, 1 / sharpness) * backward(errors)[0]

    return jax.lax.fori_loop(0, steps.astype(int), step, picture)


def _named(arrays: Sequence[ArrayLike]) -> dict[str, ArrayLike]:
    return {f"array {k:03}": array for k, array in enumerate(arrays)}


@functools.lru_cache(4)
def _probe(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).integers(2, size=shape).astype(np.float32) * 2 - 1
