"""`tosaport opt`"""

from __future__ import annotations

import re
import sys
from contextlib import nullcontext
from pathlib import Path

import click

from tosaport.cli.options import PATH, split_list, target_option
from tosaport.errors import ModelError, printable


@click.command("opt")
@click.argument("source", metavar="IN.mlir", type=PATH)
@click.option(
    "--pass",
    "passes",
    metavar="NAME,...",
    multiple=True,
    callback=split_list,
    help="canonicalize, verify, validate, to-linalg, generalize or specialize; run in the order given.",
)
@click.option("-o", "--output", type=PATH, help="A .mlir or .tosa file (default: MLIR on stdout).")
@click.option("--quant-types", is_flag=True, help="Write !quant.uniform types.")
@target_option
def command(
    source: Path, passes: list[str], output: Path | None, quant_types: bool, target: str | None
) -> None:
    """Run passes on TOSA or linalg. IN may be - for stdin."""
    from tosaport.formats import mlir
    from tosaport.formats.files import writing
    from tosaport.loading import load_options, naming_file, open_model, read_module
    from tosaport.passes import run_passes
    from tosaport.program import LinalgProgram, TosaProgram

    file = open_model(sys.stdin.buffer.read() if str(source) == "-" else source)
    names, checked_target = [name.strip() for name in passes], load_options(target=target).target
    with naming_file(file.path):
        if file.format not in ("mlir", "tosa"):
            raise ModelError(f"opt reads MLIR or .tosa; found {file.format}. Run `tosaport convert` first")
        read = mlir.read_functions(file.data) if file.format == "mlir" else {"main": read_module(file)}
        functions = {name: run_passes(module, names, checked_target) for name, module in read.items()}
    for note in (note for module in functions.values() for note in module.notes):
        click.echo(printable(f"note: {note}"), err=True)
    quant_types = quant_types or re.search(rb"!quant\.uniform", file.data) is not None
    module, *others = functions.values()
    to_stdout = output is None or str(output) == "-"
    if output is not None and not to_stdout and not others:
        (TosaProgram if module.stage == "tosa" else LinalgProgram)(module).save(
            output, quant_types=quant_types
        )
        return
    if output is not None and output.suffix.lower() == ".tosa":
        raise ModelError(f"{output}: a .tosa file holds one function; found {len(functions)}")
    with nullcontext(sys.stdout.buffer) if output is None or to_stdout else writing(output) as stream:
        mlir.write_functions(functions if others else {"main": module}, stream, quant_types=quant_types)
        stream.flush()
