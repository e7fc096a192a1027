"""Starts the command line, with the settings that only the owner of a process may make."""

import atexit
import gc
import io
import os
import sys
from contextlib import suppress


class _QuickExit:
    """Ends the process without freeing each module and graph, which the system does faster."""

    status: int | None = None

    def __call__(self) -> None:
        if self.status is None:
            return
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):  # the command has already reported a closed pipe or a full disk
                stream.flush()
        os._exit(self.status)


def start() -> None:
    # Imports and graphs make many objects and few cycles, so look for those rarely.
    gc.set_threshold(200_000)
    if sys.argv[1:2] in (["convert"], ["inspect"], ["opt"]):
        gc.disable()  # these end as soon as their one graph is written
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would only spin
    # Between products they spin for 2^26 cycles by default, on the cores that the source runtime needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale's encoding
    quick_exit = _QuickExit()
    atexit.register(quick_exit)  # first in, so that it runs after every library's own handler
    from tosaport.cli import main

    try:
        main(prog_name="tosaport")
    except SystemExit as stop:
        quick_exit.status = stop.code if isinstance(stop.code, int) else None
        raise


if __name__ == "__main__":
    start()
