"""Limits on building subgraphs in place, which a small file can otherwise make endless."""

from __future__ import annotations

from tosaport.errors import Problem, UnsupportedError
from tosaport.frontends.tflite.model import Operator, TfliteModel

MAX_CALL_DEPTH = 32
MAX_INLINED_OPERATORS = 1_000_000


def _callees(operator: Operator) -> list[int]:
    single = [number for name, number in operator.options.items() if name.endswith("_subgraph_index")]
    return [*single, *(operator.options.get("branch_subgraph_indices") or ())]


class CallBudget:
    """Refuses a call by all that it leads to, before any of that is built."""

    def __init__(self, model: TfliteModel) -> None:
        self._model, self._spent = model, 0
        self._sizes: dict[int, int] = {}

    def spend(self, number: int, depth: int) -> None:
        """For a call of subgraph `number` from one that is `depth` calls deep."""
        if self._spent + self._size(number, depth) > MAX_INLINED_OPERATORS:
            raise _beyond(number, f"{MAX_INLINED_OPERATORS:,} operators in all")
        self._spent += len(self._model.subgraph(number).operators) + 1

    def _size(self, number: int, depth: int) -> int:
        if depth >= MAX_CALL_DEPTH:
            raise _beyond(number, f"{MAX_CALL_DEPTH} deep")
        if number not in self._sizes:
            operators = self._model.subgraph(number).operators
            callees = [callee for operator in operators for callee in _callees(operator)]
            self._sizes[number] = (
                len(operators) + 1 + sum(self._size(callee, depth + 1) for callee in callees)
            )
        return self._sizes[number]


def _beyond(number: int, limit: str) -> UnsupportedError:
    found = f"calls of subgraphs that go beyond {limit}"
    todo = "convert the model in parts, with --inputs and --outputs"
    return UnsupportedError([Problem("", f"subgraph {number}", found, todo)])
