"""The command line. Each command's module imports what it needs only when it runs, to start quickly."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any, NoReturn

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

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _explaining_errors(ctx):  # --help and --version print from here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _explaining_errors(ctx):
            return super().invoke(ctx)


@contextmanager
def _explaining_errors(ctx: click.Context) -> Iterator[None]:
    """Left to click or Python, each of these would exit with 1, which means a mismatch."""
    try:
        yield
    except TosaportError as error:
        _fail(ctx, error.exit_status, *error.report())
    except BrokenPipeError:  # the reader has seen enough
        ctx.exit(141)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        _fail(ctx, 2, f"{place}{error.strerror or error}")
    except MemoryError:
        _fail(ctx, 2, "out of memory; check the model's input shapes, or cut it with --outputs")
    except KeyboardInterrupt:
        _fail(ctx, 130, "interrupted")
    except (click.ClickException, click.exceptions.Exit):
        raise
    except Exception:
        import traceback

        _fail(ctx, 70, f"a fault in tosaport itself; please report it\n{traceback.format_exc().rstrip()}")


def _fail(ctx: click.Context, status: int, *messages: str) -> NoReturn:
    with suppress(OSError):  # stderr may be the closed pipe or the full disk
        for message in messages:
            click.echo("\n".join(map(printable, f"error: {message}".split("\n"))), err=True)
    ctx.exit(status)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tosaport")
def main() -> None:
    """Convert ONNX and TFLite models to TOSA 1.0, linalg and SPIR-V, and prove each stage right.

    Exit status: 0 success, 1 mismatch or regression, 2 bad input or usage, 3 unsupported model.
    """
