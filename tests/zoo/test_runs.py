import functools
import hashlib
import http.server
import json
import re
import shlex
import signal
import sys
import threading
import urllib.parse
from xml.etree import ElementTree

import numpy as np
import onnx
import psutil
import pytest

from tests.support.onnx_small import parse
from tests.support.outside import ROOT, shared
from tests.support.zoos import model_processes, wait_until


def test_a_baseline_accepts_known_failures_and_names_what_got_worse(zoo):
    manifest = zoo.manifest("good", "fine", "refused")
    assert "worse: refused [tosa]: unsupported" in zoo.run(manifest, status=1).stdout
    zoo.run(manifest, "--update")
    assert "3 from the cache" in zoo.run(manifest).stdout
    zoo.add("good", "refused")
    zoo.add("refused", "good")
    printed = zoo.run(manifest, status=1).stdout
    assert "worse: good [tosa]: was ok, now unsupported" in printed
    assert "better: refused [tosa]: was unsupported, now ok" in printed
    zoo.run(manifest, "--only", "refused", "--update")
    zoo.run(manifest, "--only", "good", status=1)
    zoo.run(manifest, "--only", "nothing", status=2)
    zoo.run(manifest, "--baseline", zoo.folder / "absent.json", status=2)


def test_a_record_has_every_stage_with_its_figures(zoo):
    zoo.add("good")
    zoo.run(zoo.folder / "models", "--stage", "all")
    model = zoo.models()["good.onnx"]
    assert list(model["stages"]) == ["tosa", "linalg", "spirv", "spirv-graph"]
    tosa = model["stages"]["tosa"]
    assert (tosa["status"], tosa["ops"], set(tosa["seconds"])) == ("ok", {"tanh": 1}, {"convert", "check"})
    assert tosa["max_error"] < 1e-6 and tosa["peak_memory_mb"] > 10
    assert model["versions"]["numpy"] == np.__version__


def test_changed_weights_data_or_options_are_not_answered_from_the_cache(zoo):
    manifest = zoo.manifest('good\ndata = "x.npy"')
    model = parse("g (float[4] x) => (y) { y = Mul(x, w) }", constants={"w": np.ones(4, np.float32)})
    onnx.save(
        model, zoo.folder / "models/good.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    np.save(zoo.folder / "x.npy", np.arange(4, dtype=np.float32))
    for change, is_cached in [
        (lambda: None, False),
        (lambda: None, True),
        (lambda: (zoo.folder / "models/w").write_bytes(np.full(4, 2, np.float32).tobytes()), False),
        (lambda: np.save(zoo.folder / "x.npy", np.arange(1, 5, dtype=np.float32)), False),
        (lambda: manifest.write_text(manifest.read_text() + "\nseed = 1"), False),
    ]:
        change()
        zoo.run(manifest)
        assert zoo.models()["good"]["cached"] is is_cached


def test_a_hang_and_a_memory_hog_cost_one_row_each_and_are_not_cached(zoo):
    manifest = zoo.manifest("good", "endless\ntimeout = 1", "greedy\nmemory_mb = 400", "fine")
    zoo.run(manifest, status=1)
    assert zoo.statuses() == {"good": "ok", "endless": "timeout", "greedy": "out of memory", "fine": "ok"}
    assert len(list(zoo.folder.glob("cache/results/*"))) == 2


def test_a_crash_costs_one_row(zoo):
    run = zoo.start(zoo.manifest("good", "endless", "fine"))
    assert "good: tosa ok" in run.stderr.readline()
    wait_until(lambda: model_processes(run.pid))[0].send_signal(signal.SIGSEGV)
    run.communicate()
    assert (run.returncode, zoo.statuses()) == (1, {"good": "ok", "endless": "error", "fine": "ok"})
    assert "SIGSEGV" in zoo.models()["endless"]["stages"]["tosa"]["message"]


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_and_resumes(zoo, interruption):
    manifest = zoo.manifest("good", "endless", "fine")
    run = zoo.start(manifest)
    assert "good: tosa ok" in run.stderr.readline()
    (hanging,) = wait_until(lambda: model_processes(run.pid))
    run.send_signal(interruption)
    assert "Traceback" not in run.communicate()[1]
    assert psutil.wait_procs([hanging], timeout=30)[1] == []
    zoo.run(manifest, "--only", "good,fine")
    assert [model["cached"] for model in zoo.models().values()] == [True, False]


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "models")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_failed_download_or_wrong_hash_costs_one_row_and_stays_out_of_the_baseline(
    zoo, server, monkeypatch
):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    digest = hashlib.sha256(zoo.add("good").read_bytes()).hexdigest()
    later = hashlib.sha256(zoo.add("fine").read_bytes()).hexdigest()
    manifest = zoo.folder / "zoo.toml"
    manifest.write_text(f"""model = [
        {{ name = "fetched", url = "{server}/good.onnx", sha256 = "{digest}" }},
        {{ name = "absent", url = "{server}/later.onnx", sha256 = "{later}" }},
        {{ name = "tampered", url = "{server}/good.onnx", sha256 = "{"0" * 64}" }},
        {{ name = "stale", path = "models/fine.onnx", sha256 = "{digest}" }},
    ]""")
    printed = zoo.run(manifest, "--update").stdout
    assert zoo.statuses() == {"fetched": "ok", "absent": "error", "tampered": "error", "stale": "error"}
    assert "absent: not run: download failed: 404" in printed and "stale: not run: wrong hash" in printed
    baseline = json.loads((zoo.folder / "zoo.baseline.json").read_text())
    assert [model["name"] for model in baseline["models"]] == ["fetched"]
    zoo.add("later", "fine")
    (zoo.folder / "models/good.onnx").unlink()
    zoo.run(manifest, "--only", "fetched,absent")


def test_the_next_tool_gets_the_saved_program_and_no_shell(zoo):
    zoo.add("good")
    zoo.add("a; touch $HOME {output}", "fine")
    script = "import sys; data = open(sys.argv[1], 'rb').read(); sys.exit(0 if 'good' in sys.argv[2] else repr((data[4:8], sys.argv[2:])))"  # noqa: E501
    zoo.run(
        zoo.folder / "models",
        "--then",
        shlex.join([sys.executable, "-c", script]) + " {output} {model} $HOME",
        status=1,
    )
    odd, good = (model["stages"] for model in zoo.models().values())
    assert (good["then"]["status"], odd["tosa"]["status"], odd["then"]["status"]) == ("ok", "ok", "error")
    assert re.search(r"b'TOSA'.*a; touch \$HOME \{output\}.onnx', '\$HOME'", odd["then"]["message"])
    zoo.run(zoo.folder / "models", "--then", "no-such-tool {output}", status=2)


def test_names_stay_text_in_every_report(zoo):
    name = '<b>&"|\x01[x](y)'
    zoo.add(name, "refused")
    zoo.add("good #1", "good")
    out = zoo.folder / "out"
    zoo.run(
        zoo.folder / "models",
        "--junit",
        out / "r.xml",
        "--html",
        out / "r.html",
        "--markdown",
        out / "r.md",
        status=1,
    )
    suite = ElementTree.parse(out / "r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite[0].get("classname") == name.replace("\x01", "\ufffd") + ".onnx"
    page = (out / "r.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;" in page
    (link,) = re.findall(r'href="([^"]*)"', page)
    assert "Tanh" in (out / urllib.parse.unquote(link)).read_text()
    assert '| \\<b\\>\\&"\\|\x01\\[x\\](y).onnx | unsupported |' in (out / "r.md").read_text()


def test_the_quick_part_of_our_own_zoo_holds_its_baseline(zoo):
    zoo.run(ROOT / "models/zoo.toml", "--models-dir", shared("models"), "--only", "quick")
    assert list(zoo.statuses().values()).count("ok") >= 5
    assert "sqnr_db" in zoo.models()["tiny_resnet_int8"]["stages"]["tosa"]["quality"]
