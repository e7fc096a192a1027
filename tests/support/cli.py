"""The command line, in this process or in one of its own."""

import signal
import subprocess
import sys

from click.testing import CliRunner

from tosaport.cli import main

COMMAND = [sys.executable, "-m", "tosaport"]


def tosaport(*arguments, status=0, **options):
    """Runs a command in this process, and asserts its exit status and that nothing else was raised."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def start_tosaport(*arguments, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **(pipes | options))


def heed_interrupts():
    """For `preexec_fn`. A background job ignores Ctrl-C, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
