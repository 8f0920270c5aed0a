"""A progress bar on a terminal, for work that turns out to be slow."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from ..schemas.concurrency import Alarm, start_thread

PATIENCE_SECONDS = 0.5
_REFRESH_SECONDS = 0.1


@contextlib.contextmanager
def progress(steps: int) -> Iterator[Callable[[str], None]]:
    """Call the result as each of the steps starts."""
    started: list[str] = []
    if not sys.stderr.isatty():
        yield started.append
        return
    done = Alarm()
    painter = start_thread("progress", lambda: _paint(steps, started, done))
    try:
        yield started.append
    finally:
        done.ring()
        painter.join()


def _paint(steps: int, started: list[str], done: Alarm) -> None:
    start = time.monotonic()
    if done.wait(PATIENCE_SECONDS):
        return
    from rich import progress as bars  # It takes as long to import as a small model does to load.
    from rich.console import Console

    with bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}"),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[seconds]:.0f} s"),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=steps, seconds=0)
        while True:
            step, seconds = "".join(started[-1:]), time.monotonic() - start
            bar.update(task, description=step, completed=len(started[1:]), seconds=seconds)
            bar.refresh()
            if done.wait(_REFRESH_SECONDS):
                return
