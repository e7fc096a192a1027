"""Progress on stderr, shown only on a terminal and only once work proves to be long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

QUIET_SECONDS = 0.7

_Item = TypeVar("_Item")


class _Bar:
    def __init__(self, description: str, total: int | None) -> None:
        self.description, self.total, self.completed = description, total, 0
        self.refresh: Callable[[], None] = lambda: None

    def advance(self) -> None:
        self.completed += 1
        self.refresh()

    def show(self, cleanup: ExitStack) -> None:
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        cleanup.enter_context(display)
        task = display.add_task(escape(self.description), total=self.total, completed=self.completed)
        self.refresh = lambda: display.update(task, completed=self.completed)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Yields a function to call after each of `total` steps. With no total, the bar just pulses."""
    bar = _Bar(description, total)
    with ExitStack() as cleanup:
        timer = threading.Timer(QUIET_SECONDS, bar.show, [cleanup])
        if sys.stderr.isatty():
            timer.start()
        try:
            yield bar.advance
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()


def advancing(items: Iterable[_Item], advance: Callable[[], None]) -> Iterator[_Item]:
    for item in items:
        yield item
        advance()
