"""Every `sh` and `python` example in the docs runs, and every link leads somewhere."""

import os
import re
import sys
from pathlib import Path

import pytest

from tests.support.outside import ROOT, judge, run_tool, shared
from tosaport import demo

PAGES = sorted(path.relative_to(ROOT).as_posix() for path in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")))
# Installing, and starting a cluster, have tests of their own.
TESTED_ELSEWHERE = re.compile(r"^(uv|pip|dask|\.ci/).*|.*--scheduler.*", re.MULTILINE)
SAVED_AS = re.compile(r"# (\S+)\n")


def examples(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_examples_run(page, tmp_path):
    models = shared("models")
    for path in (*models.glob("*/*.onnx"), *models.glob("*/*.tflite"), *models.glob("samples/*")):
        (tmp_path / path.name).write_bytes(path.read_bytes())
    (tmp_path / "model.onnx").write_bytes(demo.model_bytes())
    (tmp_path / "model.tflite").write_bytes((tmp_path / "tiny_kws_int8.tflite").read_bytes())
    folders = [
        Path(sys.executable).parent,
        *(judge(name, "bin") for name in ("vela", "iree", "conda", "tosa")),
    ]
    environment = os.environ | {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "TOSAPORT_CACHE": str(tmp_path / ".cache"),
    }
    python = ""
    for language, code in examples(page):
        if language == "sh":
            run_tool("bash", "-ec", TESTED_ELSEWHERE.sub("", code), cwd=tmp_path, env=environment)
        elif language == "toml":
            (tmp_path / SAVED_AS.match(code)[1]).write_text(code)
        else:  # later blocks build on earlier ones
            python += code
            run_tool(sys.executable, "-c", python, cwd=tmp_path, env=environment)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / file if file else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if page.startswith("docs/") and f"({page})" not in readme] == []
