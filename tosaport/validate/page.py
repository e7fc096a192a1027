"""The report as one HTML file that needs no network. The template escapes every name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import jinja2

from tosaport.validate import text
from tosaport.validate.loss import LossReport
from tosaport.validate.report import Report, StageReport
from tosaport.validate.stats import FLOAT_BINS, STEP_BINS, ErrorStats

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 960, 190, 56, 12, 22
_MOST_TICKS = 5


class Point(NamedTuple):
    x: float
    y: float
    tip: str
    is_wrong: bool


class Plot(NamedTuple):
    """Noise by layer, in dB of SQNR. Worse is higher, and a layer with none lies on the bottom line."""

    ticks: list[tuple[float, str]]
    local: list[Point]
    accumulated: list[Point]


class Bar(NamedTuple):
    height: float
    label: str
    total: int


def plot(layers: Sequence[tuple[str, float, float, bool]]) -> Plot:
    """Each layer is its name, local SQNR, accumulated SQNR, and whether to mark it."""
    values = [value for _, *pair, _ in layers for value in pair if math.isfinite(value)] or [0.0, 40.0]
    step = 10 * math.ceil((max(values) - min(values) + 1) / (10 * _MOST_TICKS))
    worst, best = step * math.floor(min(values) / step), step * (math.floor(max(values) / step) + 1)
    floor = HEIGHT - BOTTOM

    def height(sqnr: float) -> float:
        share = (max(sqnr, worst) - worst) / (best + step / 2 - worst)
        return round(TOP + min(share, 1) * (floor - TOP), 1)

    def point(index: int, name: str, sqnr: float, is_wrong: bool) -> Point:
        x = LEFT + (index + 0.5) * (WIDTH - LEFT) / len(layers)
        return Point(round(x, 1), height(sqnr), f"{name}: {text.decibel_text(sqnr)}", is_wrong)

    return Plot(
        [*((height(tick), f"{tick} dB") for tick in range(worst, best + 1, step)), (floor, "exact")],
        [point(index, name, local, mark) for index, (name, local, _, mark) in enumerate(layers)],
        [point(index, name, total, False) for index, (name, _, total, _) in enumerate(layers)],
    )


def _stage_plot(stage: StageReport) -> Plot:
    return plot([(x.name, x.local.sqnr_db, x.accumulated.sqnr_db, not x.ok) for x in stage.layers])


def _loss_plot(loss: LossReport) -> Plot:
    noisiest = loss.ranked[0]
    return plot([(x.name, x.local_sqnr_db, x.sqnr_db, x is noisiest) for x in loss.layers])


def bars(counts: Sequence[int], labels: Sequence[str] = ()) -> list[Bar]:
    """On a log scale, so that a few wrong values show beside millions of right ones."""
    tallest = math.log1p(max(counts, default=0)) or 1
    labels = labels or [f"bin {index}" for index in range(len(counts))]
    return [Bar(round(math.log1p(n) / tallest, 3), label, n) for n, label in zip(counts, labels, strict=True)]


def _error_bars(stats: ErrorStats) -> list[Bar]:
    edges, unit = (STEP_BINS, "steps") if stats.in_steps else (FLOAT_BINS, "of the largest value")
    labels = ["equal", *(f"up to {edge:g} {unit}" for edge in edges[1:-1]), f"over {edges[-2]:g} {unit}"]
    return bars(stats.histogram, labels)


def _sort_key(value: float | None) -> str:
    return "Infinity" if value is None else repr(float(value)).replace("inf", "Infinity")


@cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"sort_key": _sort_key, "bars": bars, "error_bars": _error_bars}
    environment.filters |= {"stage_plot": _stage_plot, "loss_plot": _loss_plot, "db": text.decibel_text}
    environment.globals |= {"text": text, "WIDTH": WIDTH, "HEIGHT": HEIGHT, "LEFT": LEFT}
    return environment.get_template("report.html")


def render_page(report: Report) -> str:
    return template().render(report=report)
