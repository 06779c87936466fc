"""Running a program forwards, to draw new data."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro
from jax.dtypes import canonicalize_dtype
from jaxtyping import Array
from numpyro.primitives import Messenger

from pgm_vision.distributions.families import unwrap
from pgm_vision.inference.constraints import Values
from pgm_vision.inference.program import sites as tracing
from pgm_vision.inference.program.arguments import Placeholder
from pgm_vision.inference.program.sites import Kind, Message
from pgm_vision.inference.program.staging import run, stage
from pgm_vision.inference.program.survey import Survey


class _Unobserve(Messenger):
    """Forgets what was observed, and records every value that the program then computes."""

    def __init__(self, program: Callable[..., Any], observed: list[str]) -> None:
        super().__init__(program)
        self.observed = observed
        self.values: Values = {}

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and msg["name"] in self.observed:
            msg["value"] = None

    def postprocess_message(self, msg: Any) -> None:
        if msg["type"] in ("sample", "deterministic"):
            self.values[msg["name"]] = msg["value"]


def simulate(survey: Survey, values: Values, key: Array) -> Values:
    """Draw every sample site that `values` does not fix. Arguments without contents are zero."""

    def draw(values: Values, data: Values, key: Array) -> Values:
        def choose(message: Message) -> Any:
            site = survey.sites[message["name"]]
            if site.kind is Kind.PARAM or site.name in values:
                return tracing.given(values)(message)
            base, _ = unwrap(message["fn"])
            shape = site.batch_shape + site.event_shape
            return base.expand(shape[: len(shape) - base.event_dim]).sample(numpyro.prng_key())

        blank = {
            k: jnp.zeros(x.shape, canonicalize_dtype(x.dtype))
            for k, x in survey.data.items()
            if k not in data
        }
        program = _Unobserve(survey.program, survey.named(Kind.OBSERVED))
        tracing.trace(program, survey.arguments.with_arrays(data | blank), key, choose)
        return {k: x for k, x in program.values.items() if k not in survey.named(Kind.FACTOR)}

    data = {key: x for key, x in survey.data.items() if not isinstance(x, Placeholder)}
    return run(stage(draw, values, data, key)[0], values, data, key)
