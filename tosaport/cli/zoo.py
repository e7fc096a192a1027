"""`tosaport zoo run` and `tosaport zoo diff`"""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tosaport.cli.options import PATH, split_list
from tosaport.cli.outputs import STDOUT, require_usable_outputs, write_report
from tosaport.errors import printable
from tosaport.stages import DEVICES, STAGES

if TYPE_CHECKING:
    from tosaport.zoo.baseline import Change


@click.group("zoo")
def command() -> None:
    """Check many models, and say what got worse."""


def _next_tool(_ctx: click.Context, _param: click.Parameter, text: str | None) -> list[str]:
    if text is None:
        return []
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not words or not shutil.which(words[0]):
        raise click.BadParameter(f'"{words[0] if words else ""}" is not a program on PATH')
    return words


def _report_option(name: str, what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(f"--{name}", f"{name}_file", type=PATH, metavar="FILE", help=f"Write {what}.")


_POSITIVE = click.FloatRange(min=0, min_open=True)


@command.command("run")
@click.argument("manifest", type=PATH)
@click.option("--baseline", type=PATH, metavar="FILE", help="Default: MANIFEST's name with .baseline.json.")
@click.option("--update", is_flag=True, help="Record this run as the baseline.")
@click.option(
    "--only", metavar="PATTERN,...", multiple=True, callback=split_list, help="Select by name or tag."
)
@click.option("--models-dir", type=PATH, metavar="DIR", help="Where the manifest's paths start.")
@click.option("--stage", "stages", type=click.Choice([*STAGES, "all"]), multiple=True, help="Default: tosa.")
@click.option("--device", type=click.Choice(DEVICES), help="Where SPIR-V kernels run.")
@click.option("--timeout", type=_POSITIVE, metavar="SECONDS", help="For each model and stage. Default: 600.")
@click.option("--memory-mb", type=_POSITIVE, metavar="MB", help="For each model. Default: memory / jobs.")
@click.option("--then", metavar="COMMAND", callback=_next_tool, help="Your next tool, as in 'vela {output}'.")
@click.option("--jobs", "-j", type=click.IntRange(min=1), metavar="N", help="Models at a time. Default: 1.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@click.option(
    "--cache-dir", type=PATH, metavar="DIR", envvar="TOSAPORT_CACHE", help="For downloads and results."
)
@click.option("--no-cache", is_flag=True, help="Check again even where nothing changed.")
@_report_option("json", "every result as JSON")
@_report_option("junit", "JUnit XML")
@_report_option("markdown", "a Markdown summary")
@_report_option("html", "a page that links to each model's report")
def run(
    manifest: Path, baseline: Path | None, update: bool, only: list[str], models_dir: Path | None,
    stages: tuple[str, ...], device: str | None, timeout: float | None, memory_mb: float | None,
    then: list[str], jobs: int | None, scheduler: str | None, cache_dir: Path | None, no_cache: bool,
    **report_files: Path | None,
) -> None:  # fmt: skip
    """Check the models of MANIFEST, a TOML file or a folder, against a baseline."""
    from tosaport.zoo import reports
    from tosaport.zoo.baseline import compare_runs, default_baseline, write_baseline
    from tosaport.zoo.live import shown, status_line
    from tosaport.zoo.manifest import read_zoo, select
    from tosaport.zoo.results import read_results
    from tosaport.zoo.runner import make_runner

    must_exist = baseline is not None and not update
    baseline = baseline or default_baseline(manifest)
    if report_files["html_file"] == STDOUT:
        raise click.BadParameter("the page links to files beside it; name a file", param_hint="--html")
    require_usable_outputs([*report_files.values(), baseline if update else None], [manifest])
    require_usable_outputs(report_files.values(), [baseline])
    zoo = read_zoo(manifest, models_dir)
    given = {"stages": stages, "device": device, "timeout": timeout, "memory_mb": memory_mb}
    overrides = {key: value for key, value in given.items() if value}
    entries = [replace(entry, settings={**entry.settings, **overrides}) for entry in select(zoo, only)]
    before = read_results(baseline) if must_exist or baseline.exists() else []

    runner = make_runner(jobs, scheduler, cache_dir)
    runner = replace(runner, then=then, wants_pages=bool(report_files["html_file"]), reuse=not no_cache)
    outcomes = {outcome.result.name: outcome for outcome in shown(runner.run(entries), len(entries))}

    models = [outcomes[entry.name].result for entry in entries]
    in_zoo = {entry.name for entry in zoo}
    changes = compare_runs([old for old in before if old.name in outcomes or old.name not in in_zoo], models)
    if update:
        write_baseline(baseline, [old for old in before if old.name in in_zoo], models)
    # With no baseline, a pass is no news; nor is a failure, if this run becomes the baseline.
    is_news = {"new": False, "worse": not update}
    shown_changes = [c for c in changes if before or not c.stage or is_news[c.direction]]
    pages = {name: outcome.pages for name, outcome in outcomes.items()}
    finished = reports.ZooRun(models, shown_changes, pages, is_new_baseline=update)
    # Files come first, since whoever reads stdout may stop early.
    for kind, text_of in reports.TEXTS.items():
        if path := report_files[f"{kind}_file"]:
            write_report(path, text_of(finished))
    if path := report_files["html_file"]:
        reports.write_html(finished, path)
    lines = [status_line(model) for model in models if model.status != "ok"] + _change_lines(shown_changes)
    lines.append(finished.tally() + (f"; recorded in {baseline}" if update else ""))
    click.echo("\n".join(lines), err=STDOUT in report_files.values())
    raise SystemExit(0 if finished.ok else 1)


@command.command("diff")
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
def diff(before: Path, after: Path) -> None:
    """Compare two JSON reports or baselines."""
    from tosaport.zoo.baseline import compare_runs, has_regression
    from tosaport.zoo.results import read_results

    changes = compare_runs(read_results(before), read_results(after))
    click.echo("\n".join(_change_lines(changes)) or "no change")
    raise SystemExit(1 if has_regression(changes) else 0)


def _change_lines(changes: Sequence[Change]) -> list[str]:
    """The worst come last, where they are seen."""
    ordered = sorted(changes, key=lambda change: change.direction == "worse")
    return ["\n    ".join(map(printable, str(change).splitlines()[:3])) for change in ordered]
