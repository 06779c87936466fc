"""The progress bar of a fit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(title: str, total: int, shown: bool | None) -> Iterator[Callable[[int, str], None]]:
    """Yields a function of the steps done and a remark. By default, shown only to a person."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if shown is None else shown):
        yield lambda done, remark: None
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
    )
    with Progress(*columns, console=console, transient=shown is None) as bar:
        task = bar.add_task(title, total=total, remark="compiling")
        yield lambda done, remark: bar.update(task, completed=done, remark=remark)
