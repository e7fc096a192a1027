"""One pass over the samples, through the reference and every stage."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Protocol

from tosaport.errors import ModelError, Refusal, UnsupportedError
from tosaport.validate.cases import Reference
from tosaport.validate.data import DataLike, Samples
from tosaport.validate.evidence import Evidence
from tosaport.validate.lanes import Case
from tosaport.validate.report import Failure, Report, StageReport
from tosaport.validate.subject import Subject
from tosaport.validate.trial import StageTrial

DEFAULT_SAMPLES = 3
DEFAULT_CALLS = 8
MOST_EXTRA_SAMPLES = 16


class _Trial(Protocol):
    report: StageReport

    def judge(self, case: Case) -> bool: ...


class Session:
    """Runs the reference and the chosen stages on each sample. `given` is None to generate them.

    `chores` are other work, which is done once: while the reference is busy, or else at the end.
    """

    def __init__(
        self,
        subject: Subject,
        stage: str | None,
        device: str,
        given: Samples | None,
        count: int | None,
        seed: int,
        figures: bool = False,
    ) -> None:
        if (count is not None and count < 1) or seed < 0:
            raise ModelError(f"samples must be at least 1, and seed at least 0; found {count} and {seed}")
        self._subject, self._given, self._may_extend = subject, given, given is None and count is None
        self._usual_count = DEFAULT_CALLS if subject.source.is_stateful else DEFAULT_SAMPLES
        self.count = len(given) if given is not None else count or self._usual_count
        self.chores: list[Callable[[], None]] = []
        stages = subject.stages(stage, device)
        self.reference = Reference(subject, self._meanwhile)
        name = str(subject.file.path or f"<{subject.file.format} model>")
        self.report = Report(name, generated=given is None, seed=seed, notes=list(subject.notes()))
        self._evidence, self._figures, self._given_up = Evidence(subject), figures, ""
        self.tosa = StageTrial(subject.source, subject.tosa, "numpy", None, figures) if subject.tosa else None
        self._trials: list[_Trial] = [self.tosa] if self.tosa else []
        for each in stages:
            self._add_stage(each, device if each == "spirv" else "numpy", may_refuse=len(stages) > 1)

    def _add_stage(self, stage: str, device: str, may_refuse: bool) -> None:
        try:
            program = self._subject.at(stage)
        except (UnsupportedError, Refusal) as error:
            if not may_refuse:
                raise
            reason = " ".join(error.messages()[0].split())
            self.report.stages.append(StageReport(stage, device, refused=reason))
            return
        if self.tosa and program is self._subject.tosa:
            self.report.stages.append(self.tosa.report)
            return
        self._trials.append(StageTrial(self._subject.source, program, device, self.tosa, self._figures))
        self.report.stages.append(self._trials[-1].report)

    def add_captured(self, actual: DataLike) -> None:
        from tosaport.validate.captured import CapturedTrial, read_captured

        tensors, notes = read_captured(actual), self.report.notes
        self._trials.append(
            CapturedTrial(self._subject, self.reference, self.tosa, tensors, self.count, notes)
        )
        self.report.stages.append(self._trials[-1].report)

    def run(self) -> Iterator[Case]:
        """Yields each case once it is judged. The report is whole when the last has been."""
        for case in self._cases():
            self.report.reference = self.reference.runtime.name
            self._evidence.add(case.expected)
            failed = [trial.report for trial in self._trials if not trial.judge(case)]
            if not self.report.first_failure and any(stage in self.report.stages for stage in failed):
                path = None if self._subject.source.is_stateful else case.sample.path
                self.report.first_failure = Failure(case.index, case.sample.label, path)
            self.report.samples += 1
            case.runs.clear()
            yield case
            case.expected = {}  # before the next sample's tensors are made
        self._do_chores()
        self._weigh_evidence()
        if self._given_up and not self.report.first_failure:
            self.report.notes.append(f"some generated inputs were drawn again, narrower: {self._given_up}")

    def _meanwhile(self, case: Case) -> None:
        if self.tosa:
            self.tosa.lanes.run_ahead(case)
        self._do_chores()

    def _do_chores(self) -> None:
        while self.chores:
            self.chores.pop()()

    def _cases(self) -> Iterator[Case]:
        if self._given is not None:
            yield from self.reference.given(self._given)
            return
        for index in itertools.count():
            if index >= self.count and not self._needs_more(index):
                return
            # A sample follows from its number and the seed alone, so that a failure can be repeated.
            yield self.reference.generated(index, self.report.seed, self._can_run, index >= self._usual_count)

    def _needs_more(self, count: int) -> bool:
        evidence = self._evidence
        return self._may_extend and count < MOST_EXTRA_SAMPLES and not evidence.any_telling(evidence.computed)

    def _can_run(self, case: Case) -> bool:
        """Wide integers that are generated may overflow TOSA's 32 bits, or index nothing. Any other input
        that the reference takes, the program must take too."""
        error = self.tosa.lanes.free(case).error if self.tosa else ""
        if not error or not any(a.dtype.kind in "iu" and a.itemsize >= 4 for a in case.expected.values()):
            return True
        self._given_up = self._given_up or error
        return False

    def _weigh_evidence(self) -> None:
        report, evidence, subject = self.report, self._evidence, self._subject
        checked = [stage for stage in report.stages if not stage.refused]
        if not checked:
            advice = "" if report.stages else "; give the source as MODEL and this file with --program"
            report.unmet.append(f"nothing was compared, since there is no later stage to run{advice}")
        for stage in (stage for stage in checked if stage.ok):
            is_whole = all(port.name in stage.outputs for port in subject.program.outputs)
            compared = [*evidence.passed_through, *(layer.tensor for layer in reversed(stage.layers))]
            if stage.stage != "actual" and not is_whole:
                stage.error = "the reference did not give every output, so not all were compared"
            elif not evidence.any_telling(compared):
                stage.error = "only constant tensors were compared, which proves nothing; try other inputs"
        if not evidence.any_telling(subject.outputs) and evidence.any_telling(evidence.computed):
            report.notes.append("the outputs were constant, so the verdict rests on the tensors before them")
