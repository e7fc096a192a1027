"""`tosaport convert`"""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tosaport.cli.options import PATH, load_options, model_argument, vulkan_features_option
from tosaport.cli.outputs import STDOUT, require_usable_outputs, show_notes, tidying_if_terminated
from tosaport.cli.progress import progress
from tosaport.errors import printable
from tosaport.formats.files import real_path, writing
from tosaport.stages import STAGES

if TYPE_CHECKING:
    from tosaport.loading import LoadKeywords

_STAGES_BY_SUFFIX = {".tosa": ("tosa",), ".mlir": ("tosa", "linalg"), ".vgf": ("spirv-graph",)}


def _stage_for(output: Path, stage: str | None) -> str | None:
    """None leaves a program at its own stage, as .mlir holds either of the first two."""
    suffix = output.suffix.lower()
    if stage == "spirv" and suffix not in _STAGES_BY_SUFFIX:
        return stage
    fitting = _STAGES_BY_SUFFIX.get(suffix, () if suffix else ("spirv",))
    if not fitting or stage not in (None, *fitting):
        raise click.BadParameter(
            f'"{output}" does not fit {f"--to {stage}" if stage else "any stage"}. '
            "Use .tosa or .mlir for tosa, .mlir for linalg, .vgf for spirv-graph, "
            "or a folder with --to spirv",
            param_hint="-o",
        )
    return stage or (fitting[0] if len(fitting) == 1 else None)


def _check_places(model: Path, output: Path, interface: Path | None, is_folder: bool) -> None:
    if STDOUT in (output, interface):
        raise click.UsageError("convert writes files, and prints the interface; name a file in place of -")
    if interface is not None and real_path(interface).is_relative_to(real_path(output)):
        raise click.BadParameter(
            f"put it outside {output}, which is replaced whole", param_hint="--interface"
        )
    if interface is not None and interface.suffix.lower() not in (".json", ".h"):
        raise click.BadParameter("name a .json or .h file", param_hint="--interface")
    require_usable_outputs([None if is_folder else output, interface], [model])


@click.command("convert")
@model_argument
@click.option("-o", "--output", type=PATH, required=True, help="A .tosa, .mlir or .vgf file, or a folder.")
@click.option(
    "--to",
    "stage",
    type=click.Choice(STAGES, case_sensitive=False),
    help="The stage, where OUT does not decide it.",
)
@click.option("--interface", type=PATH, metavar="FILE.json|FILE.h", help="Also write the interface.")
@click.option("--quant-types", is_flag=True, help="Write !quant.uniform types in TOSA MLIR.")
@vulkan_features_option
@load_options
def command(
    model: Path,
    output: Path,
    stage: str | None,
    interface: Path | None,
    quant_types: bool,
    vulkan_features: list[str] | None,
    load: LoadKeywords,
) -> None:
    """Convert MODEL to TOSA, linalg or SPIR-V."""
    from tosaport import loading
    from tosaport.formats.interface import describe_interface, interface_text

    stage = _stage_for(output, stage)
    if quant_types and (output.suffix.lower() != ".mlir" or stage == "linalg"):
        raise click.UsageError("--quant-types applies only to TOSA saved as .mlir")
    if vulkan_features is not None and stage != "spirv":
        raise click.UsageError("--vulkan-features applies only to SPIR-V kernels, saved as a folder")
    _check_places(model, output, interface, is_folder=stage == "spirv")
    with progress(f"Converting {model.name}"), ExitStack() as pending:
        program = loading.load(model, **load)
        with loading.naming_file(model):
            lowered = program.lower(stage or program.stage, vulkan_features=vulkan_features)
        pending.enter_context(tidying_if_terminated())
        if interface is not None:
            # It takes its place only once the program has, so that a failure changes neither file.
            text = interface_text(lowered, interface)
            stream = pending.enter_context(writing(interface))
            stream.write(text.encode())
            stream.flush()
        lowered.save(output, quant_types=quant_types)
    show_notes(lowered.notes)
    click.echo(describe_interface(lowered))
    click.echo(printable(f"wrote {output} ({lowered.stage})"))
