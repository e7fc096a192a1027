"""Top-1 agreement, accuracy, and the gates on them."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from tosaport.errors import ModelError
from tosaport.formats.arrays import read_npy
from tosaport.formats.files import reporting
from tosaport.ir import Array
from tosaport.validate.lanes import Case
from tosaport.validate.sources import SourceModel
from tosaport.validate.sources.model import is_float
from tosaport.validate.sources.op_kinds import CONVERSIONS, MOVEMENT
from tosaport.validate.subject import Subject

if TYPE_CHECKING:
    from tosaport.validate.loss import LossMeter
    from tosaport.validate.report import Report

LabelsLike: TypeAlias = "str | os.PathLike[str] | Sequence[int] | Array"


def read_labels(labels: LabelsLike, count: int, limit: int | None) -> Array:
    """A .npy file, or text with a class number at the end of each line, in the order of the samples."""
    if isinstance(labels, str | os.PathLike):
        path = Path(labels)
        classes = read_npy(path) if path.suffix.lower() == ".npy" else _read_text_labels(path)
    else:
        classes = np.asarray(labels)
    if classes.dtype.kind not in "iuf" or not np.array_equal(classes, np.abs(np.rint(classes))):
        raise ModelError("labels must be class numbers, from 0")
    classes = np.atleast_1d(classes)
    if len(classes) < count or (len(classes) > count > 1 and limit is None):
        raise ModelError(f"there are {len(classes)} labels for {count} samples")
    return classes.reshape(1, -1) if count == 1 and limit is None else classes


def _read_text_labels(path: Path) -> Array:
    with reporting("read", path):
        lines = path.read_text("utf-8-sig", errors="replace").splitlines()
    fields = [words[-1] for line in lines if (words := line.replace(",", " ").split())]
    for field in fields:
        if not (field.isascii() and field.isdigit() and len(field) < 10):
            raise ModelError(f'{path}: each line must end in a class number; found "{field}"')
    return np.array(list(map(int, fields)), np.int64)


@dataclass
class Scores:
    """Counts over every row of class scores in `output`. One that is None was not measured."""

    output: str | None = None
    rows: int = 0
    agreeing: int | None = None
    correct: int | None = None
    float_correct: int | None = None

    def _share(self, count: int | None) -> float | None:
        return count / self.rows if count is not None and self.rows else None

    @property
    def agreement(self) -> float | None:
        return self._share(self.agreeing)

    @property
    def accuracy(self) -> float | None:
        return self._share(self.correct)

    @property
    def float_accuracy(self) -> float | None:
        return self._share(self.float_correct)

    def to_json(self) -> dict[str, Any]:
        return {
            "output": self.output,
            "rows": self.rows,
            "top1_agreement": self.agreement,
            "accuracy": self.accuracy,
            "float_accuracy": self.float_accuracy,
        }


class Scorer:
    """Must see each case, and finish, after `loss`."""

    def __init__(self, subject: Subject, loss: LossMeter | None, labels: Array | None, gates: Gates) -> None:
        self._subject, self._loss, self._labels, self._gates = subject, loss, labels, gates
        self.scores = Scores()

    def add(self, case: Case) -> None:
        scores, source = self.scores, self._subject.source
        outputs = [name for name in self._subject.outputs if name in case.expected]
        if not outputs:
            return
        scores.output = scores.output or outputs[0]
        chosen = _top_classes(source, scores.output, source.real(scores.output, case.expected))
        scores.rows += chosen.size
        exact = self._loss.float_outputs.get(scores.output) if self._loss else None
        float_chosen = None if exact is None else _top_classes(source, scores.output, exact)
        if float_chosen is not None:
            scores.agreeing = (scores.agreeing or 0) + int(np.sum(chosen == float_chosen))
        if self._labels is not None:
            truth = self._labels[case.index].ravel()
            if truth.size != chosen.size:
                raise ModelError(
                    f'"{scores.output}" makes {chosen.size} choices a sample; found {truth.size} labels'
                )
            scores.correct = (scores.correct or 0) + int(np.sum(chosen == truth))
            if float_chosen is not None:
                scores.float_correct = (scores.float_correct or 0) + int(np.sum(float_chosen == truth))

    def finish(self, report: Report) -> None:
        report.scores = self.scores
        report.unmet += self._gates.unmet(report, self._subject.outputs)


def _top_classes(source: SourceModel, name: str, real: Array) -> Array:
    """One class for each row of the output's scores. A lone sigmoid chooses between 0 and 1."""
    if not is_float(real.dtype) and real.dtype.itemsize >= 4:
        return real.ravel()  # the model has already chosen
    axis = source.channel_axis if real.ndim >= 4 else -1
    if real.ndim and real.shape[axis] > 1:
        return np.asarray(real.argmax(axis)).ravel()
    node = source.producers.get(name)
    while node is not None and node.inputs and node.op in CONVERSIONS | MOVEMENT:
        node = source.producers.get(node.inputs[0])
    is_probability = node is not None and node.op in ("Sigmoid", "QLinearSigmoid", "LOGISTIC")
    return np.ravel(real > 0.5) if is_probability else np.zeros(0, np.int64)


class Gates(NamedTuple):
    min_sqnr: float | None
    min_agreement: float | None

    def unmet(self, report: Report, outputs: Sequence[str]) -> list[str]:
        if self == (None, None) or report.against is None:
            return []
        if report.generated:
            return [
                "generated inputs say nothing of accuracy, and cannot pass a gate; give real ones with -i"
            ]
        found, sqnrs = [], report.against.outputs
        if self.min_sqnr is not None:
            name = min(outputs, key=lambda name: sqnrs.get(name, -math.inf))
            if name not in sqnrs:
                found.append(f'output "{name}" has no counterpart in the float model, and so no SQNR')
            elif not sqnrs[name] >= self.min_sqnr:
                found.append(f'output "{name}" has an SQNR of {sqnrs[name]:.1f} dB, below {self.min_sqnr:g}')
        if self.min_agreement is not None:
            agreement = report.scores.agreement if report.scores else None
            if agreement is None:
                found.append("the first output holds no class scores, so top-1 agreement cannot be measured")
            elif not agreement >= self.min_agreement:
                found.append(f"top-1 agreement is {agreement:.1%}, below {self.min_agreement:.1%}")
        return found
