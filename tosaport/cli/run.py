"""`tosaport run`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from tosaport.cli.check import data_options
from tosaport.cli.options import PATH, STAGES, device_option, load_options, model_argument
from tosaport.cli.progress import progress, tracked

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
    import numpy as np

    from tosaport import loading
    from tosaport.formats.arrays import write_npz
    from tosaport.validate.data import read_samples

    file, options = loading.open_model(model), loading.load_options(**load)
    with loading.naming_file(model), progress(f"Converting {model.name}"):
        program = loading.load_file(file, options)
        program = program.lower(stage or ("spirv" if device == "vulkan" else program.stage))

    def run(inputs: dict[str, Array]) -> dict[str, Array]:
        tensors: dict[str, Array] = {}
        probe = (lambda tensor, array: tensors.update({tensor.name: array.copy()})) if dump else None
        outputs = program.run(inputs, device, probe)
        return outputs | {name: array for name, array in tensors.items() if name not in outputs}

    if data:
        samples = read_samples(data, program.inputs, images)
        results = [run(sample.arrays) for sample in tracked(samples, "Running", len(samples))]
    else:
        from tosaport.validate.generate import generate_inputs
        from tosaport.validate.sources import open_source

        click.echo(f"note: no -i, so the inputs are generated from seed {seed}", err=True)
        with progress("Running"):
            source = open_source(file, options) if file.is_source else None
            results = [run(generate_inputs(program.inputs, seed=seed, source=source))]
    arrays = results[0]
    if len(results) > 1:
        arrays = {name: np.stack([result[name] for result in results]) for name in arrays}
    write_npz(output, arrays)
    for port in program.outputs:
        click.echo(f"{port.name}  {arrays[port.name].shape}  {port.dtype}")
    click.echo(f"wrote {output}")
