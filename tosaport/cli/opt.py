"""`tosaport opt`"""

from __future__ import annotations

import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tosaport.cli.options import PATH, split_list, target_option
from tosaport.cli.outputs import STDOUT, require_usable_outputs, show_notes, tidying_if_terminated
from tosaport.errors import ModelError

if TYPE_CHECKING:
    from tosaport.ir import Module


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
    from tosaport.formats.mlir import read_functions
    from tosaport.loading import load_options, naming_file, open_model, read_module
    from tosaport.passes import run_passes

    require_usable_outputs([output])  # IN itself will do, to rewrite it
    checked_target = load_options(target=target).target
    file = open_model(sys.stdin.buffer.read() if str(source) == "-" else source)
    with naming_file(file.path):
        if file.format not in ("mlir", "tosa"):
            raise ModelError(f"opt reads MLIR or .tosa; found {file.format}. Run `tosaport convert` first")
        read = read_functions(file.data) if file.format == "mlir" else {"main": read_module(file)}
        functions = {name: run_passes(module, passes, checked_target) for name, module in read.items()}
    show_notes(note for module in functions.values() for note in module.notes)
    had_quant_types = re.search(rb"!quant\.uniform", file.data) is not None
    with tidying_if_terminated():
        _write(functions, output or STDOUT, quant_types or had_quant_types)


def _write(functions: dict[str, Module], output: Path, quant_types: bool) -> None:
    from tosaport.formats.files import writing
    from tosaport.formats.mlir import write_functions
    from tosaport.program import LinalgProgram, TosaProgram

    first, *others = functions.values()
    if output.suffix.lower() == ".tosa":
        if others:
            raise ModelError(f"{output}: a .tosa file holds one function; found {len(functions)}")
        (TosaProgram if first.stage == "tosa" else LinalgProgram)(first).save(output)
        return
    if output.suffix.lower() in (".vgf", ".spv"):
        raise ModelError(f"{output}: opt writes MLIR or .tosa; use `tosaport convert` for SPIR-V")
    with nullcontext(sys.stdout.buffer) if output == STDOUT else writing(output) as stream:
        write_functions(functions if others else {"main": first}, stream, quant_types=quant_types)
        stream.flush()
