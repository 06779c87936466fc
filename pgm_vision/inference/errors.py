"""The one error that engines raise about a program."""

from collections.abc import Iterable


class ProgramError(ValueError):
    """An engine cannot handle this program on this data. The message names the site."""


def quoted(names: Iterable[str], most: int = 6) -> str:
    """Site names for a message."""
    names = [repr(name) for name in names]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
