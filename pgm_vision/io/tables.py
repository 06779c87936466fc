"""Tables with one row for each picture."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

from pgm_vision.io.atomic import write_atomically


def write_table(
    path: str | os.PathLike[str], names: Sequence[str], columns: Mapping[str, Any]
) -> None:
    """Write a UTF-8 CSV file, atomically, whose first column `image` holds the file names.

    A name that a spreadsheet would run as a formula gets "./" before it, which is the same path.
    """
    text = io.StringIO()
    safe = [f"./{name}" if name[0] in "=+-@" or name[0].isspace() else name for name in names]
    csv.writer(text).writerows([["image", *columns], *zip(safe, *columns.values(), strict=True)])
    write_atomically(path, text.getvalue().encode(errors="surrogateescape"))
