import os
import re
import resource
import shlex
import signal
import sys
import urllib.parse
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.support.cli import start_tosaport
from tests.support.outside import ROOT, shared
from tests.support.vulkan_drivers import driver_file
from tests.support.zoos import has_ended, model_processes, save_with_external_weights, wait_until


def test_a_baseline_accepts_known_failures_and_names_what_got_worse(zoo):
    manifest = zoo.manifest("good", "fine", "refused")
    printed = zoo.run(manifest, "--stage", "tosa,linalg", status=1).stdout
    assert "worse: refused [tosa, linalg]: unsupported" in printed
    assert "depends on the values" in zoo.run(manifest, "--update").stdout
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
    save_with_external_weights(zoo.folder / "models/good.onnx", 1)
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
    wait_until(lambda: has_ended(hanging), seconds=30)
    zoo.run(manifest, "--only", "good,fine")
    assert [model["cached"] for model in zoo.models().values()] == [True, False]


def test_a_killed_supervisor_takes_its_model_along_and_costs_one_row(zoo):
    run = zoo.start(zoo.manifest("good", "endless", "fine"), "--update")
    assert "good: tosa ok" in run.stderr.readline()
    (hanging,) = wait_until(lambda: model_processes(run.pid))
    hanging.parent().kill()
    assert "endless: not run: lost worker" in run.communicate(timeout=120)[0]
    assert (zoo.statuses()["fine"], zoo.baseline()) == ("ok", ["fine", "good"])
    wait_until(lambda: has_ended(hanging))


def test_weights_linked_into_a_download_cache_are_part_of_the_key(zoo):
    store, snapshot = zoo.folder / "blobs", zoo.folder / "snapshot"
    save_with_external_weights(store / "m.onnx", 1)
    snapshot.mkdir()
    for name in ("m.onnx", "w"):
        (snapshot / name).symlink_to(store / name)
    zoo.run(snapshot)
    (store / "w").write_bytes(b"cut")
    zoo.run(snapshot, status=1)
    assert "download or export that file again" in zoo.models()["m.onnx"]["stages"]["tosa"]["message"]


def test_a_result_with_pages_serves_a_run_without_but_not_the_reverse(zoo):
    manifest, page = zoo.manifest("good"), ["--html", zoo.folder / "zoo.html"]
    cached = ["from the cache" in zoo.run(manifest, *more).stdout for more in ([], page, page, [])]
    assert cached == [False, False, True, True]


def test_a_new_vulkan_driver_is_not_answered_from_the_cache(zoo):
    manifest = zoo.manifest('good\ndevice = "vulkan"')
    driver = os.environ | {"VK_DRIVER_FILES": str(driver_file("debian"))}
    no_driver = os.environ | {"VK_DRIVER_FILES": str(zoo.folder / "none.json")}
    assert "no Vulkan" in zoo.start(manifest, env=no_driver).communicate()[0]
    assert zoo.start(manifest, env=driver).communicate()[0] == "1 model: 1 ok\n"
    model = zoo.models()["good"]
    assert (list(model["stages"]), model["versions"]["vulkan"] != "none") == (["spirv"], True)


def test_an_exact_model_that_turns_noisy_is_worse(zoo):
    manifest = zoo.manifest('good\nagainst = "models/original.onnx"')
    zoo.add("original", "good")
    zoo.run(manifest, "--update")
    zoo.add("original", "fine")
    assert "worse: good [tosa]: sqnr_db was 300" in zoo.run(manifest, status=1).stdout


def test_a_killed_next_tool_leaves_no_files_and_is_tried_again(zoo):
    zoo.run(zoo.manifest("good"), "--then", "sh -c 'mktemp; kill -9 $$'", status=1)
    verdict, litter = zoo.models()["good"]["stages"]["then"]["message"].splitlines()
    assert verdict.startswith("sh was killed by SIGKILL") and not Path(litter).exists()
    assert list(zoo.folder.glob("cache/results/*")) == []


def test_a_full_disk_is_not_recorded_as_the_models_failure(zoo):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    manifest = zoo.manifest("good")
    command = ["zoo", "run", manifest, "--update", "--then", "true {output}", "--cache-dir", zoo.folder]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    printed = start_tosaport(*command, preexec_fn=fill_disk, env=environment).communicate()[0]
    assert "not run: cannot write" in printed and zoo.baseline() == []


def test_a_pipe_in_place_of_a_model_costs_one_row(zoo):
    os.mkfifo(zoo.add("good").with_name("pipe.onnx"))
    assert "pipe.onnx: it is not a file" in zoo.run(zoo.folder / "models", status=1).stdout
    assert zoo.statuses() == {"good.onnx": "ok", "pipe.onnx": "error"}


def test_a_system_without_fork_is_refused(zoo, monkeypatch):
    monkeypatch.delattr(os, "fork")
    assert "use WSL" in zoo.run(zoo.manifest("good"), status=2).stderr


def test_the_next_tool_gets_the_saved_program_and_no_shell(zoo):
    zoo.add("good")
    zoo.add("a; touch $HOME {output}", "fine")
    script = """import sys
saved, model, *rest = sys.argv[1:]
sys.exit(0 if "good" in model else repr((open(saved, "rb").read()[4:8], model, *rest)))"""
    command = shlex.join([sys.executable, "-c", script]) + " {output} {model} $HOME"
    zoo.run(zoo.folder / "models", "--then", command, status=1)
    odd, good = (model["stages"] for model in zoo.models().values())
    assert (good["then"]["status"], odd["tosa"]["status"], odd["then"]["status"]) == ("ok", "ok", "error")
    assert re.search(r"b'TOSA'.*a; touch \$HOME \{output\}.onnx', '\$HOME'", odd["then"]["message"])
    zoo.run(zoo.folder / "models", "--then", "no-such-tool {output}", status=2)


def test_names_stay_text_in_every_report(zoo):
    name = '<b>&"|\x01[x](y)'
    zoo.add(name, "refused")
    zoo.add("good #1", "good")
    out = zoo.folder / "out"
    reports = ["--junit", out / "r.xml", "--html", out / "r.html", "--markdown", out / "r.md"]
    zoo.run(zoo.folder / "models", *reports, status=1)
    suite = ElementTree.parse(out / "r.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert suite[0].get("classname") == name.replace("\x01", "\ufffd") + ".onnx"
    page = (out / "r.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;" in page
    (link,) = re.findall(r'href="([^"]*)"', page)
    assert "Tanh" in (out / urllib.parse.unquote(link)).read_text()
    assert r'| \<b\>\&"\|\\x01\[x\](y).onnx | unsupported |' in (out / "r.md").read_text()


def test_the_quick_part_of_our_own_zoo_holds_its_baseline(zoo):
    zoo.run(ROOT / "models/zoo.toml", "--models-dir", shared("models"), "--only", "quick")
    assert list(zoo.statuses().values()).count("ok") >= 5
    assert "sqnr_db" in zoo.models()["tiny_resnet_int8"]["stages"]["tosa"]["quality"]
