"""`tosaport run`"""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tosaport.cli.check import data_options
from tosaport.cli.options import PATH, device_option, load_options, model_argument
from tosaport.cli.outputs import STDOUT, require_usable_outputs, tidying_if_terminated
from tosaport.cli.progress import advancing, progress
from tosaport.errors import printable
from tosaport.stages import STAGES

if TYPE_CHECKING:
    from tosaport.ir import Array
    from tosaport.loading import LoadKeywords
    from tosaport.validate.images import ImageOptions


@click.command("run")
@model_argument
@data_options
@click.option("-o", "--output", type=PATH, metavar="OUT.npz", required=True, help="The outputs, by name.")
@click.option("--stage", type=click.Choice(STAGES), help="Default: MODEL's own, or spirv on Vulkan.")
@device_option
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, help="For generated inputs, when -i is absent."
)
@click.option("--dump", is_flag=True, help="Write every tensor by its source name, not just the outputs.")
@load_options
def command(
    model: Path, data: tuple[str, ...], images: ImageOptions, output: Path, stage: str | None,
    device: str, seed: int, dump: bool, load: LoadKeywords,
) -> None:  # fmt: skip
    """Run MODEL and save its outputs.

    Several samples run in order, with state carried over, and their outputs are stacked on a new first axis.
    """
    from tosaport import loading
    from tosaport.formats.arrays import write_npz, write_stacked_npz
    from tosaport.validate.data import read_samples

    if output == STDOUT:
        raise click.BadParameter("the outputs go in a file; name one, such as out.npz", param_hint="-o")
    require_usable_outputs([output], [model, *data])
    file, options = loading.open_model(model), loading.load_options(**load)
    with loading.naming_file(model), progress(f"Converting {model.name}"):
        program = loading.load_file(file, options)
        program = program.lower(stage or ("spirv" if device == "vulkan" else program.stage))

    def run(inputs: dict[str, Array]) -> dict[str, Array]:
        tensors: dict[str, Array] = {}
        probe = (lambda tensor, array: tensors.update({tensor.name: array.copy()})) if dump else None
        outputs = program.run(inputs, device, probe)
        return outputs | {name: array for name, array in tensors.items() if name not in outputs}

    results: Iterable[dict[str, Array]]
    count = 1
    if data:
        samples = read_samples(data, program.inputs, images)
        count = len(samples)
        results = (run(sample.arrays) for sample in samples)
    else:
        from tosaport.validate.generate import generate_inputs
        from tosaport.validate.sources import open_source

        click.echo(f"note: no -i, so the inputs are generated from seed {seed}", err=True)
        with progress("Running"):
            source = open_source(file, options) if file.is_source else None
            results = [run(generate_inputs(program.inputs, seed=seed, source=source))]
    with progress("Running", count) as advance, tidying_if_terminated():
        if count > 1:
            names = [port.name for port in program.outputs]
            shapes = write_stacked_npz(output, advancing(results, advance), required=names)
        else:
            (arrays,) = results
            write_npz(output, arrays)
            shapes = {name: array.shape for name, array in arrays.items()}
    for port in program.outputs:
        click.echo(f"{printable(port.name)}  {shapes[port.name]}  {port.dtype}")
    click.echo(f"wrote {output}")
