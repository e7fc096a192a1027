"""`tosaport inspect`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tosaport.cli.options import load_options, model_argument
from tosaport.cli.outputs import STDOUT, reporting_refusal, show_notes
from tosaport.cli.progress import progress
from tosaport.errors import printable

if TYPE_CHECKING:
    from tosaport.loading import LoadKeywords

_COUNTED = {"source_ops": "source ops", "ops": "{stage} ops", "quantization": "layers with weights"}


@click.command("inspect")
@model_argument
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@load_options
def command(model: Path, as_json: bool, load: LoadKeywords) -> None:
    """Show MODEL's interface, ops, quantization and least target."""
    import json

    from tosaport import loading
    from tosaport.formats.interface import describe_interface
    from tosaport.summary import summarize

    with reporting_refusal(STDOUT if as_json else None), progress(f"Reading {model.name}"):
        program = loading.load(model, **load)
        summary = summarize(program)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
        return
    click.echo(describe_interface(program))
    for name, held in summary.get("state", {}).items():
        click.echo(f"state   {printable(name)}  {held}")
    for key, heading in _COUNTED.items():
        if summary.get(key):
            click.echo(f"\n{heading.format(stage=program.stage)}:")
            click.echo("\n".join(f"{count:7}  {printable(name)}" for name, count in summary[key].items()))
    if "constant_bytes" in summary:
        click.echo(f"\nconstants: {summary['constant_bytes']:,} bytes")
    if "target" in summary:
        click.echo(f"least target: {summary['target']}")
    if "vulkan_features" in summary:
        click.echo(f"\nVulkan features: {printable(', '.join(summary['vulkan_features'])) or 'none'}")
    show_notes(program.notes)
