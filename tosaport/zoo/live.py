"""A run's progress on stderr: a live table on a terminal, and a line per model in a log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from tosaport.errors import printable
from tosaport.zoo.console import status_line
from tosaport.zoo.results import ModelResult
from tosaport.zoo.task import Outcome


def _table(models: Sequence[ModelResult]) -> Table:
    stages = list(dict.fromkeys(stage for model in models for stage in model.stages))
    table = Table("model", *stages, "seconds", box=None)
    for model in models:
        statuses = [model.stages[stage].status if stage in model.stages else "" for stage in stages]
        cells = [Text(status, "green" if status == "ok" else "red") for status in statuses]
        table.add_row(
            Text(printable(model.name)), *cells, "cached" if model.cached else f"{model.seconds:.1f}"
        )
    return table


def shown(outcomes: Iterable[Outcome], total: int) -> Iterator[Outcome]:
    console = Console(stderr=True)
    finished: list[ModelResult] = []
    bar = Progress()
    counter = bar.add_task("Checking", total=total)

    def view() -> Group:
        return Group(_table(finished[-max(console.height - 4, 1) :]), bar)

    with Live(console=console, get_renderable=view, transient=True, auto_refresh=console.is_terminal):
        for outcome in outcomes:
            finished.append(outcome.result)
            bar.advance(counter)
            if not console.is_terminal:
                console.file.write(f"[{len(finished)}/{total}] {status_line(outcome.result)}\n")
            yield outcome
