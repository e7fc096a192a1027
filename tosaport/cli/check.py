"""`tosaport check`"""

from __future__ import annotations

import functools
import json
import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tosaport.cli.options import PATH, device_option, load_options, model_path
from tosaport.cli.outputs import STDOUT, reporting_refusal, require_usable_outputs, write_report
from tosaport.cli.progress import progress
from tosaport.stages import STAGES

if TYPE_CHECKING:
    from tosaport.loading import LoadKeywords
    from tosaport.validate.report import Report


def _numbers(_ctx: click.Context, _param: click.Parameter, text: str | None) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.replace(",", " ").split())) if text else ()
    except ValueError:
        raise click.BadParameter(f'expected one number, or one for each channel; found "{text}"') from None


_DATA_OPTIONS = (
    click.option(
        "-i",
        "--input",
        "data",
        metavar="DATA",
        multiple=True,
        help="A .npy, .npz or image file, a test_data_set folder, a folder of these, or NAME=FILE.",
    ),
    click.option("--mean", metavar="M[,M,M]", callback=_numbers, help="Subtracted from pixels (0 to 255)."),
    click.option("--std", metavar="S[,S,S]", callback=_numbers, help="Divides pixels, after --mean."),
    click.option("--bgr", is_flag=True, help="Give an image's channels as blue, green, red."),
    click.option(
        "--resize",
        metavar="HOW",
        default="stretch",
        is_flag=False,
        flag_value="stretch",
        help="stretch (the default), crop, pad, none, or a size to scale to before cropping the middle.",
    ),
)


def data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that describe input data, as the arguments `data` and `images`."""

    @functools.wraps(command)
    def with_images(mean: Any, std: Any, bgr: bool, resize: str, **arguments: Any) -> None:
        from tosaport.validate.images import ImageOptions

        command(images=ImageOptions(mean, std, bgr, resize.lower()), **arguments)

    for option in reversed(_DATA_OPTIONS):
        with_images = option(with_images)
    return with_images


def _start_runtime(ctx: click.Context, param: click.Parameter, path: Path) -> Path:
    """LiteRT's process takes as long to start as this one, so it starts first."""
    model = model_path(ctx, param, path)
    with suppress(OSError, ValueError):  # reported when the model is opened
        if model.is_file():
            with model.open("rb") as file:
                is_tflite = file.read(8).endswith(b"TFL3")
            if is_tflite:
                from tosaport.validate.tflite_host import start_worker

                start_worker()
                # That process sets the pace, and a second BLAS thread here would only take its core.
                os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    return model


model_argument = click.argument("model", type=PATH, callback=_start_runtime)


def run_options(command: Callable[..., None]) -> Callable[..., None]:
    """What to run, and on which samples. `check` and `reduce` share these."""
    options = (
        click.option(
            "--stage",
            type=click.Choice([*STAGES, "all"], case_sensitive=False),
            help="Default: the program's own stage.",
        ),
        device_option,
        click.option("--program", type=PATH, metavar="SAVED", help="Check this saved program against MODEL."),
        click.option(
            "--samples", type=click.IntRange(min=1), help="How many to generate, or to take of DATA."
        ),
        click.option("--seed", type=click.IntRange(min=0), default=0, help="For generated inputs."),
        data_options,
    )
    return functools.reduce(lambda inner, option: option(inner), reversed(options), command)


class _RememberedCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)


def _without(arguments: list[str], flags: set[str]) -> list[str]:
    kept, remaining = [], iter(arguments)
    for argument in remaining:
        if argument in flags:
            next(remaining, None)
        elif argument.partition("=")[0] not in flags and argument[:2] not in flags:
            kept.append(argument)
    return kept


def _repeat_command(arguments: list[str], report: Report, options: dict[str, Any]) -> str:
    """The user's command, narrowed to the first sample that failed."""
    arguments = _without(arguments, {"--json", "--html"})
    failure = report.first_failure
    if failure is not None:
        stands_alone = failure.path and not (options["labels"] or options["actual"])
        arguments = _without(arguments, {"--samples", "--seed", *(("-i", "--input") if stands_alone else ())})
        arguments += ["-i", str(failure.path)] if stands_alone else ["--samples", str(failure.number + 1)]
        arguments += ["--seed", str(options["seed"])] if report.generated else []
    return shlex.join(["tosaport", "check", *arguments])


@click.command("check", cls=_RememberedCommand)
@model_argument
@run_options
@click.option("--against", type=PATH, metavar="FLOAT_MODEL", help="Measure what quantization cost.")
@click.option("--labels", type=PATH, metavar="FILE", help="Each sample's class, to measure accuracy.")
@click.option("--min-sqnr", type=float, metavar="DB", help="Fail if an output is noisier than this.")
@click.option(
    "--min-agreement", type=click.FloatRange(0, 1), metavar="SHARE", help="Fail if top-1 agrees less often."
)
@click.option("--runtimes", is_flag=True, help="Show how far the source's own kernel sets disagree.")
@click.option("--actual", type=PATH, metavar="FILE.npz", help="Judge tensors captured on another device.")
@click.option("--layers", is_flag=True, help="Print every layer, and every finding of the audit.")
@click.option(
    "--json", "json_path", type=PATH, metavar="FILE", help="Write the report as JSON (- for stdout)."
)
@click.option("--html", "html_path", type=PATH, metavar="FILE", help="Write the report as one HTML page.")
@load_options
def command(
    model: Path,
    layers: bool,
    json_path: Path | None,
    html_path: Path | None,
    load: LoadKeywords,
    **options: Any,
) -> None:
    """Compare MODEL's conversion with its source runtime, layer by layer."""
    from tosaport.validate.checking import check
    from tosaport.validate.text import describe

    files = [options[key] for key in ("program", "against", "labels", "actual")]
    require_usable_outputs([json_path, html_path], [model, *files, *options["data"]])
    options["data"] = options["data"] or None
    with reporting_refusal(json_path):
        report = check(
            model, figures=bool(layers or json_path or html_path), progress=progress, **options, **load
        )
    if not report.ok:
        report.repeat = _repeat_command(click.get_current_context().meta["arguments"], report, options)
    # Files come first, since whoever reads stdout may stop early.
    if json_path:
        write_report(json_path, json.dumps(report.to_json(), indent=2) + "\n")
    if html_path:
        write_report(html_path, report.to_html())
    click.echo(describe(report, every_layer=layers), err=STDOUT in (json_path, html_path))
    if not report.ok:
        raise SystemExit(1)
