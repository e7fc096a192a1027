"""How far the source runtime's other kernels are from its reference ones."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tosaport.validate.cases import Reference
from tosaport.validate.lanes import Case
from tosaport.validate.report import Report
from tosaport.validate.sources import Runtime
from tosaport.validate.sources.model import RuntimeRefusal
from tosaport.validate.stats import ErrorStats, identical
from tosaport.validate.subject import Subject


@dataclass
class KernelSetReport:
    """`first_differing` is the earliest tensor that was not equal, among those that the kernels show."""

    name: str
    outputs: dict[str, ErrorStats] = field(default_factory=dict)
    first_differing: str | None = None
    refused: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "refused": self.refused,
            "first_differing": self.first_differing,
            "outputs": {name: stats.to_json() for name, stats in self.outputs.items()},
        }


class KernelSets:
    def __init__(self, subject: Subject, reference: Reference) -> None:
        self._subject = subject
        self.reports: list[KernelSetReport] = []
        self._running: list[tuple[Runtime, KernelSetReport]] = []
        for start in subject.source.kernel_sets():
            try:
                runtime = start(reference.cut)
            except RuntimeRefusal as refusal:
                name, _, reason = str(refusal).partition(": ")
                self.reports.append(KernelSetReport(name, refused=reason))
                continue
            if runtime.name != reference.runtime.name:
                self.reports.append(KernelSetReport(runtime.name))
                self._running.append((runtime, self.reports[-1]))

    def add(self, case: Case) -> None:
        for runtime, report in self._running:
            if not report.refused:
                try:
                    self._compare(case, runtime, report)
                except RuntimeRefusal as refusal:
                    report.refused = str(refusal).partition(": ")[2]

    def finish(self, report: Report) -> None:
        report.runtimes = self.reports

    def _compare(self, case: Case, runtime: Runtime, report: KernelSetReport) -> None:
        source, expected = self._subject.source, case.expected
        tensors = runtime.run(case.inputs)
        shared = [name for name in source.producers if name in tensors and name in expected]
        for name in shared:
            if name == report.first_differing or not identical(tensors[name], expected[name]):
                report.first_differing = name
                break
        for name in (name for name in self._subject.outputs if name in shared):
            stats = report.outputs.setdefault(name, ErrorStats())
            stats.add(tensors[name], expected[name], source.quantization(name))
