"""What only a process of its own shows: pipes, terminals, locales, signals, limits and hash seeds."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import pytest

from tests.support.cli import heed_interrupts, start_tosaport, tosaport
from tests.support.outside import run_tool, shared_model
from tosaport import demo

pytestmark = pytest.mark.usefixtures("workplace")


def finished(*arguments, **options):
    process = start_tosaport(*arguments, **options)
    output, errors = process.communicate(timeout=120)
    return process.returncode, output, errors


def limited(kind, most):
    return lambda: resource.setrlimit(kind, (most, most))


def contents(folder):
    paths = Path(folder).rglob("*")
    return {path.relative_to(folder): path.is_dir() or path.read_bytes() for path in paths}


def test_a_closed_pipe_is_quiet_and_is_no_mismatch():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        assert finished("check", "m.onnx", "--json", "report.json", stdout=closed) == (141, None, "")
    assert json.loads(Path("report.json").read_text())["ok"]


@pytest.mark.parametrize("command", ["opt m.mlir", "--help"])
def test_stdout_on_a_full_disk(command):
    tosaport("convert", "m.onnx", "-o", "m.mlir")
    with Path("/dev/full").open("w") as full:
        assert finished(*command.split(), stdout=full) == (2, None, "error: No space left on device\n")


def test_an_error_keeps_its_status_when_stderr_is_full():
    with Path("/dev/full").open("w") as full:
        assert finished("inspect", "unsupported.onnx", stderr=full)[0] == 3


def test_a_report_on_dev_stdout_is_alone_and_keeps_the_log():
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        assert finished("check", "m.onnx", "--json", "/dev/stdout", stdout=log)[0] == 0
    assert json.loads(Path("log").read_text().removeprefix("earlier\n"))["ok"]


def test_run_reads_and_writes_pipes():
    tosaport("run", "m.onnx", "-o", "y.npz")
    process = start_tosaport("run", "-", "-o", "-", stdin=subprocess.PIPE, text=False)
    assert process.communicate(Path("m.onnx").read_bytes())[0] == Path("y.npz").read_bytes()


def test_a_zoo_names_its_models_alike_in_any_locale():
    Path("nets").mkdir()
    Path("m.onnx").rename("nets/mod\N{LATIN SMALL LETTER E WITH GRAVE}le.onnx")
    tosaport("zoo", "run", "nets", "--update")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    page = Path("\N{LATIN SMALL LETTER U WITH DIAERESIS}.html")
    assert finished("zoo", "run", "nets", "--html", page, env=ascii_only)[:2] == (0, "1 model: 1 ok\n")
    assert 'href="./%C3%BC_models/' in page.read_text()


def test_check_turns_off_onnxruntimes_telemetry_before_importing_it():
    # A stand-in, which `python -m` finds first: the real one would upload if this test were to fail.
    stand_in = "import os; print(os.getenv('ORT_DISABLE_TELEMETRY'), flush=True); os._exit(0)"
    Path("onnxruntime.py").write_text(stand_in)
    unset = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert finished("check", "m.onnx", env=unset)[1] == "1\n"


def test_a_name_that_the_locale_lacks_is_escaped():
    model = onnx.load("m.onnx")
    model.graph.output[0].name = model.graph.node[1].output[0] = "\N{GREEK SMALL LETTER ALPHA}"
    onnx.save(model, "m.onnx")
    status, output, errors = finished("inspect", "m.onnx", env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert (status, errors) == (0, "")
    assert r"\u03b1" in output


@pytest.mark.parametrize("output", ["m.tosa", "kernels"])
def test_a_write_that_fails_halfway_changes_nothing(output):
    Path("digits.onnx").write_bytes(demo.model_bytes())
    tosaport("convert", "m.onnx", "-o", output)
    before = contents(".")
    status, _, errors = finished(
        "convert", "digits.onnx", "-o", output,
        preexec_fn=limited(resource.RLIMIT_FSIZE, 2000), env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )  # fmt: skip
    assert (status, errors, contents(".")) == (2, f"error: cannot write {output}: File too large\n", before)


KILLED_WHILE_WRITING = """
import os, sys
from tosaport.__main__ import start
from tosaport.formats import mlir

def write_half(module, stream, quant_types):
    stream.write(b"half")
    stream.flush()
    os.kill(os.getpid(), ending)

mlir.write_mlir, ending = write_half, int(sys.argv.pop())
start()
"""


@pytest.mark.parametrize(
    ("ending", "status", "drafts"),
    [(signal.SIGTERM, 143, 0), (signal.SIGINT, 130, 0), (signal.SIGKILL, -9, 1)],
)
def test_a_kill_keeps_the_earlier_output(ending, status, drafts):
    Path("m.mlir").write_text("earlier")
    process = subprocess.run(
        [sys.executable, "-c", KILLED_WHILE_WRITING, "convert", "m.onnx", "-o", "m.mlir", str(ending.value)],
        preexec_fn=heed_interrupts,
    )
    assert (process.returncode, Path("m.mlir").read_text()) == (status, "earlier")
    assert len(list(Path().glob(".tosaport-*"))) == drafts
    assert finished("convert", "m.onnx", "-o", "other.tosa")[0] == 0
    assert list(Path().glob(".tosaport-*")) == []


def drawn_on_a_terminal(script):
    """What a Python script shows on stderr, and what it prints on stdout."""
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=terminal, env=environment, text=True
    )
    os.close(terminal)
    drawn = b""
    with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as stream:  # a closed terminal gives EIO
        while chunk := stream.read(65536):
            drawn += chunk
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0, drawn
    return drawn.decode(), output


def test_a_progress_bar_draws_on_a_terminal_and_restores_the_cursor():
    drawn, output = drawn_on_a_terminal(
        "import time, tosaport.cli.progress as p\n"
        "with p.progress('Reading [bold]m', 2) as advance: advance(); time.sleep(1.5 * p.QUIET_SECONDS)"
    )
    assert "Reading [bold]m" in drawn and "50%" in drawn and output == ""
    assert drawn.rindex("\x1b[?25h") > drawn.rindex("\x1b[?25l")


def test_a_zoo_run_draws_its_table_on_a_terminal():
    drawn, output = drawn_on_a_terminal("from tosaport.cli import main; main(['zoo', 'run', 'zoo.toml'])")
    assert "m.onnx" in drawn and "seconds" in drawn and "100%" in drawn
    assert output == "1 model: 1 ok\n"


EVERY_OUTPUT = """
import sys
from tosaport.cli import main

folder, *models = sys.argv[1:]
for number, model in enumerate(models):
    out = f"{folder}/{number}"
    for command in (
        f"convert -o {out}.tosa --interface {out}.h", f"convert -o {out}.mlir --quant-types",
        f"convert -o {out}.linalg.mlir --to linalg", f"convert -o {out}", f"convert -o {out}.vgf",
        f"run --dump -o {out}.npz", f"check --samples 1 --json {out}.json --html {out}.html",
    ):
        main([*command.split(), model], standalone_mode=False)
"""


def test_the_hash_seed_changes_no_byte():
    Path("digits.onnx").write_bytes(demo.model_bytes())
    models = ["digits.onnx", shared_model("tiny_resnet_int8")]
    for seed in "12":
        run_tool(sys.executable, "-c", EVERY_OUTPUT, seed, *models, env=os.environ | {"PYTHONHASHSEED": seed})
    first, second = contents("1"), contents("2")
    assert len(first) > 18
    assert [path for path in first | second if first.get(path) != second.get(path)] == []


def test_check_takes_its_model_from_stdin():
    process = start_tosaport("check", "-", stdin=subprocess.PIPE, text=False)
    printed, errors = process.communicate(demo.model_bytes(), timeout=120)
    assert (process.returncode, b"PASS" in printed) == (0, True), errors
