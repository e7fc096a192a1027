"""Keeping Python's cycle collector out of the way while a large graph is built."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Building makes many objects and little garbage, and looking for some takes a third of the time."""
    if not gc.isenabled():  # the user's choice, or another thread's pause, which is theirs to end
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
