"""`check`: the stages and every analysis that was asked for, on one pass over the samples."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Protocol, TypeAlias, Unpack

from tosaport.errors import ModelError
from tosaport.loading import LoadKeywords, ModelLike, load_options, naming_file, open_model
from tosaport.validate.auditing import audit_subject
from tosaport.validate.data import DataLike, ImageOptions, Samples, read_samples
from tosaport.validate.lanes import Case
from tosaport.validate.report import Report
from tosaport.validate.session import Session
from tosaport.validate.subject import SavedLike, Subject

if TYPE_CHECKING:
    from tosaport.validate.scoring import LabelsLike

Progress: TypeAlias = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]
"""Takes the name of a phase and its number of steps, and gives a function to call after each step."""


def _no_progress(_phase: str, _steps: int | None) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


class _Meter(Protocol):
    def add(self, case: Case) -> None: ...

    def finish(self, report: Report) -> None:
        """Writes what it measured into the report."""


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
    figures: bool = True,
    progress: Progress = _no_progress,
    **load: Unpack[LoadKeywords],
) -> Report:
    """Compares the converted model with its source runtime, layer by layer.

    `stage` is a stage or "all", and by default that of `program`, a saved program to judge in place of a
    fresh conversion. Without `data`, inputs are generated from `seed`. `actual` holds tensors captured
    elsewhere, and `against` is the float model that `model` was quantized from. Without `figures` the verdict
    comes sooner, and errors are measured only at the outputs. A mismatch gives a report that is not `ok`; a
    model or data that cannot be used raises ModelError or UnsupportedError.
    """
    if against is None and (min_sqnr, min_agreement) != (None, None):
        raise ModelError("--min-sqnr and --min-agreement compare with a float model; add --against")
    if labels is not None and data is None:
        raise ModelError("--labels needs the samples that they belong to; add -i")
    with progress("Converting", None):
        subject = Subject(open_model(model), load_options(**load), program)
        if not subject.file.is_source and (against is not None or runtimes):
            raise ModelError("--against and --runtimes need the source model; give this one with --program")
        given = _open_data(subject, data, actual, images, real=against is not None)
        with naming_file(subject.file.path):
            session = Session(subject, stage, device, given and given.first(samples), samples, seed, figures)
    report = session.report
    session.chores.append(lambda: setattr(report, "audit", audit_subject(subject)))
    meters: list[_Meter] = []
    if actual is not None:
        session.add_captured(actual)
    if against is not None or labels is not None:
        from tosaport.validate.loss import LossMeter
        from tosaport.validate.scoring import Gates, Scorer, read_labels

        loss = None if against is None else LossMeter(subject, open_model(against))
        classes = None if labels is None else read_labels(labels, session.count, samples)
        meters += filter(None, [loss, Scorer(subject, loss, classes, Gates(min_sqnr, min_agreement))])
    if runtimes:
        from tosaport.validate.kernel_sets import KernelSets

        meters.append(KernelSets(subject, session.reference))
    with progress("Checking", session.count) as advance:
        for case in session.run():
            for meter in meters:
                meter.add(case)
            advance()
    for meter in meters:
        meter.finish(report)
    return report


def _open_data(
    subject: Subject, data: DataLike | None, actual: DataLike | None, images: ImageOptions | None, real: bool
) -> Samples | None:
    """None where inputs are to be generated. A dump of captured tensors holds its own."""
    if data is not None:
        return read_samples(data, subject.program.inputs, images, real=real)
    try:
        return None if actual is None else read_samples(actual, subject.program.inputs, dump=True)
    except ModelError as error:
        raise ModelError(f"--actual needs the inputs that the device was given; add -i ({error})") from None
