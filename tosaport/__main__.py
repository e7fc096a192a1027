"""Starts the command line, with the settings that only the owner of a process may make."""

import gc
import io
import os
import sys


def start() -> None:
    # Imports and graphs make many objects and few cycles, so look for those rarely, and not on the way out.
    gc.set_threshold(200_000)
    if sys.argv[1:2] in (["convert"], ["inspect"], ["opt"]):
        gc.disable()  # these end as soon as their one graph is written
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would only spin
    # Between products they spin for 2^26 cycles by default, on the cores that the source runtime needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the locale's encoding
    from tosaport.cli import main

    try:
        main(prog_name="tosaport")
    finally:
        gc.freeze()
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Python flushes stdout as it exits, and would report a closed pipe or a full disk a second time."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    start()
