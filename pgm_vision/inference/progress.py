"""The progress bar of a fit."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)

# The outermost fit's display, which the fits of its initialiser join.
_display: ContextVar[Progress] = ContextVar("display")


@contextmanager
def progress_bar(
    title: str, total: int | None, shown: bool | None
) -> Iterator[Callable[[int, str], None]]:
    """Yields a function of the steps done and a remark. By default, shown only to a person."""
    with _task(title, total, shown) as (display, task):
        yield lambda done, remark: display.update(task, completed=done, remark=remark)


@contextmanager
def counted_bar(title: str, shown: bool | None) -> Iterator[Callable[[int, int], None]]:
    """The same for work that is counted later: yields a function of the done and the total."""
    with _task(title, None, shown) as (display, task):
        yield lambda done, total: display.update(task, completed=done, total=total, remark="")


@contextmanager
def _task(title: str, total: int | None, shown: bool | None) -> Iterator[tuple[Progress, TaskID]]:
    with ExitStack() as stack:
        if (display := _display.get(None)) is None:
            display = _new_display(shown)
            stack.callback(_display.reset, _display.set(display))
            if not display.disable:
                stack.enter_context(display)
            task = display.add_task(title, total=total, remark="starting")
        else:
            task = display.add_task(f"  {title}", total=total, remark="starting")
            stack.callback(display.remove_task, task)
        yield display, task


def _new_display(shown: bool | None) -> Progress:
    console = Console(stderr=True, force_jupyter=False)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[remark]}", markup=False),
        console=console,
        transient=shown is None,
        disable=not (console.is_terminal if shown is None else shown),
    )
