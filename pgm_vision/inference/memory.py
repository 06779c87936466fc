"""How much an engine may hold at once."""

import jax
import psutil

from pgm_vision.inference.errors import ProgramError

_BYTES_PER_NUMBER = 4
# A table, its posterior, and the temporaries between them.
_COPIES = 4


def chunk_budget() -> int:
    """Numbers per chunk: what a CPU's cache holds, or enough to keep an accelerator busy."""
    return 2**18 if jax.default_backend() == "cpu" else 2**26


def require_room(numbers: int, what: str, way_out: str, copies: int = _COPIES) -> None:
    """Refuse work that would take more than half of the device's memory."""
    statistics = jax.local_devices()[0].memory_stats() or {}
    limit = statistics.get("bytes_limit", psutil.virtual_memory().total) // 2
    needed = numbers * _BYTES_PER_NUMBER * copies
    if needed > limit:
        raise ProgramError(
            f"{what} needs about {min(needed, 10**300) / 1e9:.3g} GB of memory, and the limit "
            f"here is {limit / 1e9:.3g} GB. {way_out}"
        )
