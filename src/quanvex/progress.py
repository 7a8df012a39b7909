"""Messages and progress bars, on standard error."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

T = TypeVar("T")


def console(*, stderr: bool = False) -> Console:
    """Return a console that prints text as it is: a class or file name may look like markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


class Reporter:
    """Tells the user what is going on, unless `quiet`."""

    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet

    def say(self, message: str) -> None:
        if not self.quiet:
            console(stderr=True).print(message, soft_wrap=True)

    def track(self, items: Iterable[T], description: str, total: int) -> Iterator[T]:
        with self.bars({description: total}) as advance:
            for item in items:
                yield item
                advance(description)

    @contextmanager
    def bars(self, totals: Mapping[str, int]) -> Iterator[Callable[[str], None]]:
        """Show a bar for each description, and yield a function that advances one. Any thread may call it."""
        if self.quiet or not any(totals.values()):
            yield lambda description: None
            return
        columns = TextColumn("{task.description:<24}", markup=False), BarColumn(), MofNCompleteColumn()
        screen = console(stderr=True)
        progress = Progress(
            *columns, TimeRemainingColumn(elapsed_when_finished=True), console=screen, refresh_per_second=2
        )
        bars = {description: progress.add_task(description, total=total) for description, total in totals.items()}
        if screen.is_jupyter:
            with _in_a_notebook(progress) as advance:
                yield lambda description: advance(bars[description])
        else:
            with progress:
                yield lambda description: progress.advance(bars[description])


@contextmanager
def _in_a_notebook(progress: Progress) -> Iterator[Callable[[TaskID], None]]:
    """Show the bars as one output of the cell, and yield a function that advances one. Rich itself needs ipywidgets."""
    from IPython.display import display

    output = display(progress.make_tasks_table(progress.tasks), display_id=True)
    updated = time.monotonic()

    def advance(bar: TaskID) -> None:
        nonlocal updated
        progress.advance(bar)
        if time.monotonic() > updated + 0.5:
            updated = time.monotonic()
            output.update(progress.make_tasks_table(progress.tasks))

    try:
        yield advance
    finally:
        output.update(progress.make_tasks_table(progress.tasks))


QUIET = Reporter(quiet=True)
