"""One pass over the samples, through the reference and every stage."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

from tosaport.errors import ModelError, Refusal, UnsupportedError
from tosaport.validate.captured import CapturedTrial
from tosaport.validate.cases import Evidence, Reference
from tosaport.validate.data import Samples
from tosaport.validate.lanes import Case
from tosaport.validate.report import Failure, Report, StageReport
from tosaport.validate.stored import Stored
from tosaport.validate.subject import Subject
from tosaport.validate.trial import StageTrial

DEFAULT_SAMPLES = 3
DEFAULT_CALLS = 8
MOST_EXTRA_SAMPLES = 16


class Session:
    """Runs the reference and the chosen stages on each sample. `given` is None to generate them."""

    def __init__(
        self,
        subject: Subject,
        stage: str | None,
        device: str,
        given: Samples | None,
        count: int | None,
        seed: int,
    ) -> None:
        if (count is not None and count < 1) or seed < 0:
            raise ModelError(f"samples must be at least 1, and seed at least 0; found {count} and {seed}")
        self._subject, self._given, self._may_extend = subject, given, given is None and count is None
        default = DEFAULT_CALLS if subject.source.is_stateful else DEFAULT_SAMPLES
        self.count = len(given) if given is not None else count or default
        stages = subject.stages(stage, device)
        self.reference = Reference(subject)
        name = str(subject.file.path or Path(f"<{subject.file.format} model>"))
        self.report = Report(name, generated=given is None, seed=seed)
        self.report.notes += subject.program.notes
        self._evidence = Evidence(subject)
        self.tosa = StageTrial(subject.source, subject.tosa, "numpy", None) if subject.tosa else None
        self._trials: list[StageTrial | CapturedTrial] = [self.tosa] if self.tosa else []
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
        if stage == "tosa" and self.tosa:
            self.report.stages.append(self.tosa.report)
            return
        self._trials.append(StageTrial(self._subject.source, program, device, self.tosa))
        self.report.stages.append(self._trials[-1].report)

    def add_captured(self, tensors: Mapping[str, Stored]) -> None:
        self._trials.append(CapturedTrial(self._subject, self.reference, self.tosa, tensors, self.count))
        self.report.stages.append(self._trials[-1].report)

    def run(self) -> Iterator[Case]:
        """Yields each case once it is judged. The report is whole when the last has been."""
        for case in self._cases():
            self.report.reference = self.reference.runtime.name
            self._evidence.add(case)
            failed = [trial.report for trial in self._trials if not trial.judge(case)]
            if not self.report.first_failure and any(stage in self.report.stages for stage in failed):
                path = None if self._subject.source.is_stateful else case.sample.path
                self.report.first_failure = Failure(case.index, case.sample.label, path)
            self.report.samples += 1
            case.runs.clear()
            yield case
            case.expected = {}  # before the next sample's tensors are made
        self._weigh_evidence()

    def _cases(self) -> Iterator[Case]:
        if self._given is not None:
            yield from self.reference.given(self._given)
            return
        for index in itertools.count():
            proves_nothing = self._may_extend and index < MOST_EXTRA_SAMPLES and not self._evidence.telling
            if index >= self.count and not proves_nothing:
                return
            yield self.reference.generated(index, self.report.seed, self._can_run, index >= self.count)

    def _can_run(self, case: Case) -> bool:
        """Generated integers may overflow where the source has 64 bits and TOSA has 32."""
        return self.tosa is None or not self.tosa.lanes.free(case).error

    def _weigh_evidence(self) -> None:
        report, telling = self.report, self._evidence.telling
        checked = [stage for stage in report.stages if not stage.refused]
        if not checked:
            advice = "" if report.stages else "; give the source as MODEL and this file with --program"
            report.unmet.append(f"nothing was compared, since there is no later stage to run{advice}")
        for stage in (stage for stage in checked if stage.ok):
            if stage.stage != "actual" and len(stage.outputs) < len(
                {p.name for p in self._subject.program.outputs}
            ):
                stage.error = "the reference did not give every output, so not all were compared"
            elif telling.isdisjoint([*(layer.tensor for layer in stage.layers), *self._passed_through()]):
                stage.error = "only constant tensors were compared, which proves nothing; try other inputs"
        if telling and telling.isdisjoint(self._subject.outputs):
            report.notes.append("the outputs were constant, so the verdict rests on the tensors before them")

    def _passed_through(self) -> set[str]:
        return set(self._subject.inputs) & set(self._subject.outputs)
