"""`tosaport demo`"""

from __future__ import annotations

from pathlib import Path

import click

from tosaport.cli.options import PATH
from tosaport.cli.progress import progress

_SAVED = (
    ("tosa", "digits.tosa"),
    ("tosa", "digits.tosa.mlir"),
    ("linalg", "digits.linalg.mlir"),
    ("spirv", "digits.spirv"),
    ("spirv-graph", "digits.vgf"),
)


@click.command("demo")
@click.option("-o", "--output", type=PATH, metavar="DIR", help="Keep the model and every stage here.")
def command(output: Path | None) -> None:
    """Convert the embedded example to every stage, and check each."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="tosaport-demo-") as scratch:
        passed = _run(output or Path(scratch))
    click.echo(f"\nThe files are in {output}." if output else "\nAdd -o DIR to keep the files.")
    click.echo("Next, your own model: tosaport check MODEL --stage all")
    raise SystemExit(0 if passed else 1)


def _run(folder: Path) -> bool:
    from importlib.util import find_spec

    from tosaport import check, demo, load
    from tosaport.formats.arrays import write_npz
    from tosaport.formats.files import writing
    from tosaport.formats.interface import describe_interface

    model, data = folder / demo.MODEL_NAME, folder / "digits_inputs.npz"
    with writing(model) as stream:
        stream.write(demo.model_bytes())
    write_npz(data, {"image": demo.drawn_images()})
    program = load(model)
    click.echo(f"{model.name}: an int8 CNN that reads digits\n{describe_interface(program)}\n")
    click.echo(demo.DRAWING)
    guesses = [program.run({"image": image})["scores"].argmax() for image in demo.drawn_images()]
    click.echo("".join(f"{f'is {guess}':^8} " for guess in guesses).rstrip() + "\n")

    passed = True
    for stage, name in _SAVED:
        with progress(f"Checking {name}"):
            lowered = program.lower(stage)
            can_save = stage != "spirv-graph" or find_spec("vgfpy") is not None
            if can_save:
                lowered.save(folder / name)
            report = check(model, program=folder / name if can_save else lowered, data=data)
        verdict = f"ok: {len(report.stage(stage).layers)} layers match {report.reference}"
        place = name if can_save else "(saving needs tosaport[vgf])"
        click.echo(f"{stage:12}{place:20} {verdict if report.ok else '; '.join(report.problems)}")
        passed &= report.ok
    return passed
