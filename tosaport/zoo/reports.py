"""A finished run as JSON, JUnit, Markdown and HTML. Names and messages stay text in each."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

from tosaport.errors import printable
from tosaport.formats.files import write_text
from tosaport.stages import STAGES
from tosaport.zoo.baseline import Change, has_regression
from tosaport.zoo.console import change_lines
from tosaport.zoo.results import STATUSES, ModelResult, StageResult, to_text
from tosaport.zoo.task import THEN
from tosaport.zoo.versions import tool_versions

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class ZooRun:
    """`pages` has each model's own HTML reports, by name and then stage."""

    models: Sequence[ModelResult]
    changes: Sequence[Change]
    pages: Mapping[str, Mapping[str, str]]
    is_new_baseline: bool = False

    @property
    def ok(self) -> bool:
        return self.is_new_baseline or not has_regression(self.changes)

    @property
    def stages(self) -> list[str]:
        return [stage for stage in (*STAGES, THEN) if any(stage in model.stages for model in self.models)]

    def tally(self) -> str:
        counts = Counter(model.status for model in self.models)
        parts = ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])
        cached = sum(model.cached for model in self.models)
        heading = f"{len(self.models)} model{'s' * (len(self.models) != 1)}"
        return f"{heading}: {parts}" + (f" ({cached} from the cache)" if cached else "")


def json_text(run: ZooRun) -> str:
    changes = [asdict(change) for change in run.changes]
    models = (model.to_json() for model in run.models)
    return to_text(models, ok=run.ok, versions=tool_versions(), changes=changes)


def junit_text(run: ZooRun) -> str:
    """A case fails where it got worse. A failure that the baseline knows of is skipped, with its reason."""
    worse: dict[tuple[str, str], list[str]] = defaultdict(list)
    for change in run.changes:
        if change.direction == "worse" and not run.is_new_baseline:
            worse[change.model, change.stage].append(change.description.splitlines()[0])
    suite = ElementTree.Element("testsuite", name="tosaport zoo")
    for model in run.models:
        for stage, result in model.stages.items():
            suite.append(
                _junit_case(model.name, stage, result, worse[model.name, stage if model.ran else ""])
            )
    for name, kind in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(name, str(len(suite.findall(f"testcase/{kind}"))))
    suite.set("tests", str(len(suite)))
    suite.set("time", f"{sum(model.seconds for model in run.models):.3f}")
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    return '<?xml version="1.0" encoding="utf-8"?>\n' + _NOT_IN_XML.sub("\ufffd", text) + "\n"


def _junit_case(model: str, stage: str, result: StageResult, worse: Sequence[str]) -> ElementTree.Element:
    seconds = f"{sum(result.seconds.values()):.3f}"
    case = ElementTree.Element("testcase", classname=model, name=stage, time=seconds)
    if worse:
        kind = "error" if result.status == "error" else "failure"
        ElementTree.SubElement(case, kind, type=result.status, message="; ".join(worse)).text = result.message
    elif result.status != "ok":
        ElementTree.SubElement(case, "skipped", message=f"known: {result.status}").text = result.message
    return case


def markdown_text(run: ZooRun) -> str:
    lines = [f"# Zoo run: {'no regression' if run.ok else 'worse'}", "", run.tally(), ""]
    lines += [*(f"- {_escaped(line)}" for line in change_lines(run.changes)), ""]
    lines += [
        "| " + " | ".join(["model", *run.stages, "seconds"]) + " |",
        "| --- " * (len(run.stages) + 2) + "|",
    ]
    for model in run.models:
        statuses = [model.stages[stage].status if stage in model.stages else "" for stage in run.stages]
        lines.append("| " + " | ".join([_escaped(model.name), *statuses, f"{model.seconds:.1f}"]) + " |")
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~#!$@:])", r"\\\1", printable(" ".join(text.split())))


def write_html(run: ZooRun, path: Path) -> None:
    """The models' own reports go in a folder beside the page, named after it."""
    import jinja2

    folder = f"{path.stem}_models"
    links = {}
    for name, pages in run.pages.items():
        safe_name = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:80]
        digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
        for stage, page in pages.items():
            if page:
                place = f"{folder}/{safe_name}-{digest}.{stage}.html"
                write_text(path.parent / place, page)
                links[name, stage] = quote(os.fsencode(place))
    templates = jinja2.Environment(loader=jinja2.PackageLoader("tosaport.zoo", "."), autoescape=True)
    index = templates.get_template("zoo.html.j2")
    write_text(path, index.render(run=run, links=links, versions=tool_versions()))


TEXTS = {"json": json_text, "junit": junit_text, "markdown": markdown_text}
