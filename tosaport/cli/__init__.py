"""The command line. Each command's module imports what it needs only when it runs, to start quickly."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from tosaport import __version__
from tosaport.errors import TosaportError, printable, unknown_name

COMMANDS = ("demo", "convert", "run", "check", "inspect", "opt", "reduce", "zoo")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command: click.Command = import_module(f"{__name__}.{cmd_name}").command
            return command
        if ctx.resilient_parsing:  # the shell is completing a word
            return None
        raise click.UsageError(str(unknown_name("command", cmd_name, COMMANDS)), ctx)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TosaportError as error:
            for message in error.report():
                click.echo("\n".join(map(printable, f"error: {message}".split("\n"))), err=True)
            ctx.exit(error.exit_status)
        except BrokenPipeError:  # the reader has seen enough; click would exit with 1, a mismatch
            ctx.exit(141)
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            click.echo(printable(f"error: {place}{error.strerror or error}"), err=True)
            ctx.exit(2)
        except MemoryError:
            click.echo(
                "error: out of memory; check the model's input shapes, or cut it with --outputs", err=True
            )
            ctx.exit(2)
        except KeyboardInterrupt:
            # click would exit with 1, which means a mismatch.
            click.echo("interrupted", err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tosaport")
def main() -> None:
    """Convert ONNX and TFLite models to TOSA 1.0, linalg and SPIR-V, and prove each stage right.

    Exit status: 0 success, 1 mismatch or regression, 2 bad input or usage, 3 unsupported model.
    """
