"""Showing a long job's progress on standard error."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import MofNCompleteColumn
from rich.progress import Progress as Bar

LOG_INTERVAL = 5.0  # seconds

Progress = Callable[[int, int], None]  # takes (done, total)

_on_screen: list[Bar] = []  # a job inside another joins its display, since two would draw over each other


@contextlib.contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """A terminal gets a bar, and a log gets a line every few seconds."""
    console = Console(stderr=True)
    if console.is_interactive:
        with contextlib.ExitStack() as undo:
            if not _on_screen:
                columns = (*Bar.get_default_columns(), MofNCompleteColumn())
                _on_screen.append(
                    undo.enter_context(Bar(*columns, console=console, transient=True, redirect_stdout=False))
                )
                undo.callback(_on_screen.clear)
            bar = _on_screen[0]
            undo.callback(bar.remove_task, task := bar.add_task(description, total=None))
            yield lambda done, total: bar.update(task, completed=done, total=total)
        return
    last = time.monotonic()

    def log(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= LOG_INTERVAL:
            last = time.monotonic()
            print(f"{description}: {done} of {total}", file=sys.stderr, flush=True)

    yield log


def rank_progress_bar(description: str, rank: int, size: int) -> contextlib.AbstractContextManager[Progress | None]:
    """Of the ranks that share a job, only the first shows its progress."""
    if rank:
        return contextlib.nullcontext()
    return progress_bar(description if size == 1 else f"{description} (rank 0 of {size})")
