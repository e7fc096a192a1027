"""`tosaport reduce`"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tosaport.cli.check import model_argument, run_options
from tosaport.cli.options import PATH, load_options
from tosaport.cli.outputs import STDOUT, require_usable_outputs
from tosaport.cli.progress import progress

if TYPE_CHECKING:
    from tosaport.loading import LoadKeywords


@click.command("reduce")
@model_argument
@click.option("-o", "--output", type=PATH, required=True, metavar="SMALL", help="Where to save the model.")
@run_options
@load_options
def command(model: Path, output: Path, load: LoadKeywords, **options: Any) -> None:
    """Cut a failing MODEL to the smallest one that still fails, and save it with its inputs."""
    from tosaport.validate.reduction import reduce

    if output == STDOUT:
        raise click.UsageError("reduce writes the model and its inputs as files; name a file in place of -")
    require_usable_outputs([output], [model, options["program"], *options["data"]])
    options["data"] = options["data"] or None
    with progress(f"Reducing {model.name}"):
        reduced = reduce(model, **options, **load)
        written = reduced.save(output)
    click.echo(reduced)
    for path in written:
        click.echo(f"wrote {path}")
    click.echo(f"repeat: {shlex.join(reduced.command(output))}")
