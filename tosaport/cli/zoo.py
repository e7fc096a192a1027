"""`tosaport zoo run` and `tosaport zoo diff`"""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tosaport.cli.options import PATH, split_list
from tosaport.cli.outputs import STDOUT, require_usable_outputs, show_notes, write_report
from tosaport.stages import DEVICES, STAGES

if TYPE_CHECKING:
    from tosaport.zoo.reports import ZooRun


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
    if operators := {"&&", "||", "|", ";", ">", "<"}.intersection(words):
        show_notes([f"--then runs with no shell, so {min(operators)} is an argument; for one, use sh -c"])
    return words


def _stages(ctx: click.Context, param: click.Parameter, texts: Sequence[str]) -> list[str]:
    choice = click.Choice([*STAGES, "all"], case_sensitive=False)
    return [choice.convert(name, param, ctx) for name in split_list(ctx, param, texts)]


def _report_option(name: str, what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(f"--{name}", type=PATH, metavar="FILE", help=f"Write {what}.")


_REPORTS = ("json", "junit", "markdown", "html")
_POSITIVE = click.FloatRange(min=0, min_open=True)


@command.command("run")
@click.argument("manifest", type=PATH)
@click.option("--baseline", type=PATH, metavar="FILE", help="Default: MANIFEST's name with .baseline.json.")
@click.option("--update", is_flag=True, help="Record this run as the baseline.")
@click.option(
    "--only", metavar="PATTERN,...", multiple=True, callback=split_list, help="Select by name or tag."
)
@click.option("--models-dir", type=PATH, metavar="DIR", help="Where the manifest's paths start.")
@click.option(
    "--stage",
    "stages",
    metavar="STAGE,...",
    multiple=True,
    callback=_stages,
    help=f"{', '.join(STAGES)} or all. Default: tosa, or spirv on Vulkan.",
)
@click.option("--device", type=click.Choice(DEVICES, case_sensitive=False), help="Where SPIR-V kernels run.")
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
    manifest: Path,
    baseline: Path | None,
    update: bool,
    only: list[str],
    models_dir: Path | None,
    then: list[str],
    jobs: int | None,
    scheduler: str | None,
    cache_dir: Path | None,
    no_cache: bool,
    **options: Any,
) -> None:
    """Check the models of MANIFEST, a TOML file or a folder, against a baseline."""
    from tosaport.zoo.baseline import changes_since, default_baseline, update_baseline
    from tosaport.zoo.live import shown
    from tosaport.zoo.manifest import read_zoo, select
    from tosaport.zoo.reports import ZooRun
    from tosaport.zoo.results import read_results
    from tosaport.zoo.runner import make_runner

    reports = {kind: path for kind in _REPORTS if (path := options.pop(kind))}
    overrides = {key: value for key, value in options.items() if value}
    must_exist = baseline is not None and not update
    baseline = baseline or default_baseline(manifest)
    zoo = read_zoo(manifest, models_dir)
    _check_places(reports, baseline, update, inputs=[manifest, *(entry.path for entry in zoo)])
    entries = [replace(entry, settings={**entry.settings, **overrides}) for entry in select(zoo, only)]
    before = read_results(baseline) if must_exist or baseline.exists() else []

    runner = make_runner(jobs, scheduler, cache_dir)
    runner = replace(runner, then=then, wants_pages="html" in reports, reuse=not no_cache)
    with closing(runner.run(entries)) as running:
        outcomes = {outcome.result.name: outcome for outcome in shown(running, len(entries))}

    models = [outcomes[entry.name].result for entry in entries]
    in_zoo = {entry.name for entry in zoo}
    if update:
        update_baseline(baseline, models, in_zoo)
    pages = {name: outcome.pages for name, outcome in outcomes.items()}
    finished = ZooRun(models, changes_since(before, models, in_zoo, update), pages, is_new_baseline=update)
    _report(finished, reports, footnote=f"; recorded in {baseline}" if update else "")
    raise SystemExit(0 if finished.ok else 1)


def _check_places(reports: dict[str, Path], baseline: Path, update: bool, inputs: list[Path | None]) -> None:
    if reports.get("html") == STDOUT:
        raise click.BadParameter("the page links to files beside it; name a file", param_hint="--html")
    if baseline == STDOUT:
        raise click.BadParameter("name a file", param_hint="--baseline")
    require_usable_outputs(reports.values(), [baseline, *inputs])
    require_usable_outputs([baseline] if update else [], inputs)


def _report(finished: ZooRun, reports: dict[str, Path], footnote: str) -> None:
    from tosaport.zoo.console import change_lines, failure_lines
    from tosaport.zoo.reports import TEXTS, write_html

    # Files come first, since whoever reads stdout may stop early.
    for kind, path in sorted(reports.items(), key=lambda report: report[1] == STDOUT):
        if kind == "html":
            write_html(finished, path)
        else:
            write_report(path, TEXTS[kind](finished))
    lines = [*failure_lines(finished.models, finished.changes), *change_lines(finished.changes)]
    click.echo("\n".join([*lines, finished.tally() + footnote]), err=STDOUT in reports.values())


@command.command("diff")
@click.argument("before", type=PATH)
@click.argument("after", type=PATH)
def diff(before: Path, after: Path) -> None:
    """Compare two JSON reports or baselines."""
    from tosaport.zoo.baseline import compare_runs, has_regression
    from tosaport.zoo.console import change_lines
    from tosaport.zoo.results import read_results

    changes = compare_runs(read_results(before), read_results(after))
    click.echo("\n".join(change_lines(changes)) or "no change")
    raise SystemExit(1 if has_regression(changes) else 0)
