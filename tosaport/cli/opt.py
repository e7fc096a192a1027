"""`tosaport opt`"""

from __future__ import annotations

import sys
from pathlib import Path

import click

from tosaport.cli.options import PATH, split_list, target_option
from tosaport.errors import ModelError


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
    from tosaport.formats.mlir import write_mlir
    from tosaport.loading import load_options, naming_file, open_model, read_module
    from tosaport.passes import run_passes
    from tosaport.program import LinalgProgram, TosaProgram

    file = open_model(sys.stdin.buffer.read() if str(source) == "-" else source)
    with naming_file(file.path):
        if file.format not in ("mlir", "tosa"):
            raise ModelError(
                f"opt reads MLIR or .tosa; found {file.format}. Run `tosaport convert` on it first"
            )
        names = [name.strip() for name in passes]
        module = run_passes(read_module(file), names, load_options(target=target).target)
    if output is None or str(output) == "-":
        write_mlir(module, sys.stdout.buffer, quant_types=quant_types)
    else:
        (TosaProgram if module.stage == "tosa" else LinalgProgram)(module).save(
            output, quant_types=quant_types
        )
