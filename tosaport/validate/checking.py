"""`check`: the stages and every analysis that was asked for, on one pass over the samples."""

from __future__ import annotations

from typing import Protocol, Unpack

from tosaport.errors import ModelError
from tosaport.loading import LoadKeywords, ModelLike, load_options, naming_file, open_model
from tosaport.validate.auditing import audit_subject
from tosaport.validate.captured import CapturedTrial, read_captured
from tosaport.validate.data import DataLike, ImageOptions, Samples, read_samples
from tosaport.validate.kernel_sets import KernelSets
from tosaport.validate.lanes import Case
from tosaport.validate.loss import LossMeter
from tosaport.validate.report import Report
from tosaport.validate.scoring import Gates, LabelsLike, Scorer, read_labels
from tosaport.validate.session import Progress, Session
from tosaport.validate.subject import SavedLike, Subject


class _Meter(Protocol):
    def add(self, case: Case) -> None: ...


def check(
    model: ModelLike,
    *,
    stage: str | None = None,
    device: str = "numpy",
    data: DataLike | None = None,
    images: ImageOptions | None = None,
    samples: int | None = None,
    seed: int = 0,
    program: SavedLike | None = None,
    actual: DataLike | None = None,
    against: ModelLike | None = None,
    labels: LabelsLike | None = None,
    min_sqnr: float | None = None,
    min_agreement: float | None = None,
    runtimes: bool = False,
    progress: Progress | None = None,
    **load: Unpack[LoadKeywords],
) -> Report:
    """Compares the converted model with its source runtime, layer by layer.

    `stage` is a stage or "all", and by default that of `program`, a saved program to judge in place of a
    fresh conversion. Without `data`, inputs are generated from `seed`. `actual` holds tensors captured
    elsewhere, and `against` is the float model that `model` was quantized from. A mismatch gives a report
    that is not `ok`; a model or data that cannot be used raises ModelError or UnsupportedError.
    """
    gates = Gates(min_sqnr, min_agreement)
    if gates.are_set and against is None:
        raise ModelError("--min-sqnr and --min-agreement compare with a float model; add --against")
    if labels is not None and data is None:
        raise ModelError("--labels needs the samples that they belong to; add -i")
    subject = Subject(open_model(model), load_options(**load), program)
    if not subject.file.is_source and (against is not None or runtimes):
        raise ModelError("--against and --runtimes need the source model; give the saved one with --program")
    captured = None if actual is None else read_captured(actual)
    given, ports = None, subject.program.inputs
    if data is not None:
        given = read_samples(data, ports, images, real=against is not None).first(samples)
    elif actual is not None:
        given = _inputs_in_dump(actual, subject).first(samples)
    with naming_file(subject.file.path):
        session = Session(subject, stage, device, given, samples, seed)
    report = session.report
    report.audit = audit_subject(subject)
    if captured is not None:
        session.add_captured(CapturedTrial(subject, session.reference, session.tosa, captured, session.count))
    loss = None if against is None else LossMeter(subject, open_model(against))
    meters: list[_Meter] = [loss] if loss else []
    if loss or labels is not None:
        classes = None if labels is None else read_labels(labels, len(given or ()), samples)
        meters.append(scorer := Scorer(subject, loss, classes))
        report.scores = scorer.scores
    if runtimes:
        meters.append(kernel_sets := KernelSets(subject, session.reference))
        report.runtimes = kernel_sets.reports
    for case in session.run(progress):
        for meter in meters:
            meter.add(case)
    report.against = loss.report() if loss else None
    report.unmet += gates.unmet(report)
    return report


def _inputs_in_dump(actual: DataLike, subject: Subject) -> Samples:
    try:
        return read_samples(actual, subject.program.inputs, dump=True)
    except ModelError as error:
        raise ModelError(f"--actual needs the inputs that the device was given; add -i ({error})") from None
