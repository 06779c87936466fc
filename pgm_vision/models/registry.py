"""Opening saved fits, whose models are found among those that we ship."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pgm_vision.inference import storage
from pgm_vision.inference.program.arguments import Arguments
from pgm_vision.inference.result import Fit


def load(
    path: str | os.PathLike[str], model: Callable[..., Any] | None = None, **program_kwargs: Any
) -> Fit:
    """Open a fit that `Fit.save` wrote. Nothing that the file names is imported or run.

    Args:
        model: the program or `Model` that was fitted, unless it is one of `pgv.models`.
        program_kwargs: any arguments that could not be saved, such as functions or modules.
    """
    found, engine, arguments, outcome = storage.read(path, model)
    named = arguments.named | Arguments.of((), program_kwargs).named
    return Fit(found, engine, replace(arguments, named=named), outcome)
