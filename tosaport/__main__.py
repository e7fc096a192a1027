"""Starts the command line, with the settings that only the owner of a process may make."""

import gc
import os
import sys


def start() -> None:
    # Imports and graphs make many objects and few cycles, so look for those rarely, and not on the way out.
    gc.set_threshold(200_000)
    if sys.argv[1:2] in (["convert"], ["inspect"], ["opt"]):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would only spin
    from tosaport.cli import main

    try:
        main(prog_name="tosaport")
    finally:
        gc.freeze()


if __name__ == "__main__":
    start()
