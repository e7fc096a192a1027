"""The errors that reach users. Each says what was found and, where there is one, the next step."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import NamedTuple


class TosaportError(Exception):
    """Base of every error that tosaport raises on purpose."""

    exit_status = 2
    file: PathLike[str] | None = None

    def messages(self) -> list[str]:
        """One for each fault, without the file's name."""
        return [super().__str__()]

    def report(self) -> list[str]:
        return [f"{self.file}: {message}" if self.file else message for message in self.messages()]

    def __str__(self) -> str:
        return "\n".join(self.report())


class ModelError(TosaportError):
    """A file, an option or input data is wrong."""


class VerifyError(ModelError):
    """A graph breaks a rule of its dialect."""

    def __init__(self, rule: str, found: str, where: str = "") -> None:
        super().__init__(rule, found, where)
        self.rule, self.found, self.where = rule, found, where

    def messages(self) -> list[str]:
        return [f"{self.where + ': ' if self.where else ''}{self.rule}; found {self.found}"]


class RunError(ModelError):
    """The data drove an op to a result that TOSA leaves unpredictable, or that does not fit its type."""


class Refusal(TosaportError):
    """One node cannot be converted exactly. Whoever knows the node turns this into a `Problem`."""

    exit_status = 3

    def __init__(self, found: str, todo: str = "") -> None:
        super().__init__(found, todo)
        self.found, self.todo = found, todo

    def messages(self) -> list[str]:
        return [f"{self.found}; {self.todo}" if self.todo else self.found]


class Problem(NamedTuple):
    """Why one source node is unsupported. `op` reads like "NonZero, opset 17"."""

    node: str
    op: str
    found: str
    todo: str = ""

    def __str__(self) -> str:
        heading = f'node "{self.node}" ({self.op})' if self.node else self.op
        return f"{heading}\n  found: {self.found}" + (f"\n  to do: {self.todo}" if self.todo else "")


class UnsupportedError(TosaportError):
    """A well-formed model that cannot be converted exactly. Lists every such node."""

    exit_status = 3

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__(tuple(problems))
        self.problems = tuple(problems)

    def messages(self) -> list[str]:
        return [str(problem) for problem in self.problems]


def printable(text: str) -> str:
    """With control characters spelled out, so that a model's names cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextmanager
def refusing_whole_model() -> Iterator[None]:
    """A `Refusal` that no node has claimed reaches the user as an `UnsupportedError` all the same."""
    try:
        yield
    except Refusal as refusal:
        raise UnsupportedError([Problem("", "the whole model", refusal.found, refusal.todo)]) from None


def unknown_name(kind: str, name: str, known: Iterable[str]) -> ModelError:
    """The error for a mistyped name, which offers the nearest real one."""
    import difflib

    names = list(known)
    by_lower_case = {each.lower(): each for each in names}
    if nearest := difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5):
        advice = f'did you mean "{by_lower_case[nearest[0]]}"?'
    elif names:
        advice = "choose from " + ", ".join(f'"{each}"' for each in names[:8]) + ", ..." * (len(names) > 8)
    else:
        advice = "there are none"
    return ModelError(f'no {kind} named "{name}"; {advice}')
