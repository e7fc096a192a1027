"""Installed outside the checkout, with no extras, the demo runs."""

import os
import sys

import pytest

from tests.support.outside import ROOT, missing, run_tool, system_tool


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_plain_install(tmp_path, source):
    uv, environment = system_tool("uv"), tmp_path / "environment"
    if source == "wheel":
        run_tool(uv, "build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"tosaport @ git+{ROOT.as_uri()}"
    else:
        missing("this copy of the project is not a git checkout")
    run_tool(uv, "venv", "--python", sys.executable, environment, cwd=tmp_path)
    run_tool(uv, "pip", "install", "--python", environment, package, cwd=tmp_path)
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    printed = run_tool(environment / "bin/tosaport", "demo", "-o", "out", cwd=tmp_path, env=clean)
    assert printed.count("layers match onnxruntime") == 5
    assert list(environment.glob("lib/*/site-packages/tosaport/py.typed"))
