"""`tosaport run`"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tosaport.cli.check import data_options
from tosaport.cli.options import PATH, device_option, load_options, model_argument
from tosaport.cli.outputs import STDOUT, require_usable_outputs, show_notes, tidying_if_terminated
from tosaport.cli.progress import advancing, progress
from tosaport.errors import printable
from tosaport.stages import STAGES

if TYPE_CHECKING:
    from tosaport.frontends.options import LoadOptions
    from tosaport.ir import Array, SourceTensor
    from tosaport.loading import LoadKeywords, ModelFile
    from tosaport.program import Program
    from tosaport.validate.images import ImageOptions


@click.command("run")
@model_argument
@data_options
@click.option("-o", "--output", type=PATH, metavar="OUT.npz", required=True, help="The outputs, by name.")
@click.option(
    "--stage",
    type=click.Choice(STAGES, case_sensitive=False),
    help="Default: MODEL's own, or spirv on Vulkan.",
)
@device_option
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="For generated inputs, when -i is absent."
)
@click.option("--dump", is_flag=True, help="Write every tensor by its source name, not just the outputs.")
@load_options
def command(
    model: Path,
    data: tuple[str, ...],
    images: ImageOptions,
    output: Path,
    stage: str | None,
    device: str,
    seed: int,
    dump: bool,
    load: LoadKeywords,
) -> None:
    """Run MODEL and save its outputs.

    Several samples run in order, with state carried over, and their outputs are stacked on a new first axis.
    """
    from tosaport import loading
    from tosaport.formats.arrays import write_npz, write_stacked_npz
    from tosaport.validate.data import read_samples

    require_usable_outputs([output], [model, *data])
    if output == STDOUT and sys.stdout.isatty():
        raise click.BadParameter("a .npz file is not for a terminal; name a file", param_hint="-o")
    if output.suffix.lower() == ".npy":
        raise click.BadParameter("the outputs are saved by name; name a .npz file", param_hint="-o")
    file, options = loading.open_model(model), loading.load_options(**load)
    with loading.naming_file(model), progress(f"Converting {model.name}"):
        program = loading.load_file(file, options)
        program = program.lower(stage or ("spirv" if device == "vulkan" else program.stage))
    show_notes(program.notes)
    feeds: Iterable[dict[str, Array]]
    if data:
        samples = read_samples(data, program.inputs, images)
        count, feeds = len(samples), (sample.arrays for sample in samples)
    else:
        show_notes([f"no -i, so the inputs are generated from seed {seed}"])
        count, feeds = 1, [_generated(file, options, program, seed)]
    results = (_run(program, feed, device, dump) for feed in feeds)
    path = Path("/dev/stdout") if output == STDOUT else output
    with progress("Running", count if count > 1 else None) as advance, tidying_if_terminated():
        if count > 1:
            names = [port.name for port in program.outputs]
            shapes = write_stacked_npz(path, advancing(results, advance), required=names)
        else:
            (arrays,) = results
            write_npz(path, arrays)
            shapes = {name: array.shape for name, array in arrays.items()}
    lines = [f"{printable(port.name)}  {shapes[port.name]}  {port.dtype}" for port in program.outputs]
    click.echo("\n".join([*lines, f"wrote {path}"]), err=output == STDOUT)


def _generated(file: ModelFile, options: LoadOptions, program: Program, seed: int) -> dict[str, Array]:
    from tosaport.validate.generate import generate_inputs
    from tosaport.validate.sources import open_source

    source = open_source(file, options) if file.is_source else None
    return generate_inputs(program.inputs, seed=seed, source=source)


def _run(program: Program, inputs: dict[str, Array], device: str, dump: bool) -> dict[str, Array]:
    tensors: dict[str, Array] = {}

    def keep(tensor: SourceTensor, array: Array) -> None:
        tensors[tensor.name] = array.copy()

    outputs = program.run(inputs, device, keep if dump else None)
    return outputs | {name: array for name, array in tensors.items() if name not in outputs}
