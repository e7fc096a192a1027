"""Where commands write: checked before the work starts, with `-` for stdout."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from tosaport.cli.options import STDOUT as STDOUT
from tosaport.errors import ModelError, TosaportError, UnsupportedError, printable
from tosaport.formats.files import real_path, require_writable, write_text

REFUSAL_VERSION = 1


def require_usable_outputs(outputs: Iterable[Path | None], inputs: Iterable[str | Path | None] = ()) -> None:
    """Each output file can be written, and replaces neither an input nor another output."""
    # Input data may be given as NAME=FILE, where either side may hold "=" too.
    given = [str(path).split("=") for path in inputs if path is not None]
    read = {real_path(Path("=".join(parts[start:]))) for parts in given for start in range(len(parts))}
    written = set()
    for output in filter(None, outputs):
        place = real_path(output)
        if place in written and place != Path(os.devnull):
            raise ModelError(f"{output} is given for two outputs; give each its own")
        written.add(place)
        if output != STDOUT:
            if place in read:
                raise ModelError(f"{output} is also an input, which would be lost; choose another path")
            require_writable(output)


def write_report(path: Path, text: str) -> None:
    if path == STDOUT:
        click.echo(text.encode(errors="backslashreplace"), nl=False)
    else:
        write_text(path, text)


@contextmanager
def reporting_refusal(json_path: Path | None) -> Iterator[None]:
    """A refusal is a verdict too, so that a script never reads an earlier run's "ok" as this one's."""
    try:
        yield
    except UnsupportedError as error:
        if json_path is not None:
            report = {
                "version": REFUSAL_VERSION,
                "ok": False,
                "problems": error.report(),
                "unsupported": [problem._asdict() for problem in error.problems],
            }
            with suppress(TosaportError):  # the first error is the one to show
                write_report(json_path, json.dumps(report, indent=2) + "\n")
        raise


@contextmanager
def tidying_if_terminated() -> Iterator[None]:
    """Lets SIGTERM unwind, which removes a half-written draft.

    Only for writing: a handler waits for native code to return, and a source runtime may never do so.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(printable(f"note: {note}"), err=True)
