"""The verdict as a terminal shows it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tosaport.errors import printable
from tosaport.validate.report import Report, StageReport
from tosaport.validate.stats import ErrorStats

if TYPE_CHECKING:
    from tosaport.validate.auditing import Audit
    from tosaport.validate.kernel_sets import KernelSetReport
    from tosaport.validate.loss import LossReport
    from tosaport.validate.scoring import Scores

_SHORT_LIST = 5
_NAME_WIDTH = 60
_FINDING_KINDS = {
    "headroom": "near or past overflow",
    "bias_scale": "with a wrong bias scale",
    "dead_channels": "with dead channels",
    "float": "left in float",
}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(report: Report, every_layer: bool = False) -> str:
    lines = [
        f"model      {report.model}",
        f"reference  {report.reference}",
        f"inputs     {inputs_text(report)}",
    ]
    width = max((len(stage.label) for stage in report.stages), default=0)
    for stage in report.stages:
        lines.append(f"{stage.label:{max(width, 9)}}  {status(stage):7} {stage_summary(stage)}")
        lines += _stage_details(stage, every_layer)
    lines += _audit(report.audit, every_layer) if report.audit else []
    lines += _loss(report.against, every_layer) if report.against else []
    lines += [f"top-1      {text}"] if report.scores and (text := scores_text(report.scores)) else []
    lines += [f"runtime    {kernels.name}: {kernels_summary(kernels)}" for kernels in report.runtimes]
    lines += [f"note: {note}" for note in report.notes]
    lines += [f"unmet: {reason}" for reason in report.unmet]
    lines += [f"repeat: {report.repeat}"] if report.repeat else []
    lines.append(headline(report))
    # A name must not be able to move the cursor, or start a line that looks like ours.
    return "\n".join(map(printable, lines))


def inputs_text(report: Report) -> str:
    text = count(report.samples, "sample") + (
        f", generated from seed {report.seed}" if report.generated else ""
    )
    return text + (f"; first failure on {report.first_failure.label}" if report.first_failure else "")


def headline(report: Report) -> str:
    if report.ok:
        refused = ", ".join(stage.stage for stage in report.stages if stage.refused)
        return f"PASS: matches {report.reference}" + (f" (not checked: {refused})" if refused else "")
    for stage in report.stages:
        if stage.first_wrong:
            return f'FAIL: at the {stage.label} stage, the first wrong layer is "{stage.first_wrong.name}"'
    return f"FAIL: {report.problems[0]}"


def status(stage: StageReport) -> str:
    return "refused" if stage.refused else "ok" if stage.ok else "FAILED"


def stage_summary(stage: StageReport) -> str:
    if stage.refused:
        return stage.refused
    layers = count(len(stage.layers), "layer")
    if wrong := sum(not layer.ok for layer in stage.layers):
        return f"{wrong:,} of {layers} wrong; {_worst_output(stage.outputs)}"
    if stage.error or stage.bit_exact:
        return stage.error or f"{layers}, every tensor bit-exact"
    amplified = ", which is rounding that the model amplifies" if stage.amplified else ""
    return f"{layers}, equal but for rounding; {_worst_output(stage.outputs)}{amplified}"


def kernels_summary(kernels: KernelSetReport) -> str:
    return f"does not run it: {kernels.refused}" if kernels.refused else _worst_output(kernels.outputs)


def _worst_output(outputs: dict[str, ErrorStats]) -> str:
    if not any(stats.differing for stats in outputs.values()):
        return "outputs equal" if outputs else "no output compared"
    name = min((name for name in outputs if outputs[name].differing), key=lambda name: outputs[name].sqnr_db)
    return f'output "{_short(name)}" off by {outputs[name].describe()}'


def _stage_details(stage: StageReport, every_layer: bool) -> Iterator[str]:
    if layer := stage.first_wrong:
        yield f'  first wrong layer: "{layer.name}"' + (f" ({layer.op})" if layer.op else "")
        if layer.tensor != layer.name:
            yield f'    tensor:   "{layer.tensor}"'
        yield f"    must be:  {layer.rule}"
        yield f"    found:    {layer.finding}"
        if stage.error:
            yield f"  then it stopped: {stage.error}"
    if every_layer and stage.layers:
        rows = [
            (_short(x.name), x.op, x.verdict, x.local.describe(), x.accumulated.describe())
            for x in stage.layers
        ]
        yield from _table(("layer", "op", "verdict", "local error", "accumulated error"), rows)


def audit_summary(audit: Audit) -> str:
    kinds = Counter(finding.kind for finding in audit.findings)
    parts = [f"{count(kinds[kind], 'layer')} {text}" for kind, text in _FINDING_KINDS.items() if kinds[kind]]
    if tightest := min(audit.headroom, key=lambda entry: entry.bits, default=None):
        parts.insert(0, f"least headroom {tightest.bits:.2f} bits of {tightest.acc_type}")
    return "; ".join(parts) or "nothing to report"


def _audit(audit: Audit, every_layer: bool) -> Iterator[str]:
    yield f"audit      {audit_summary(audit)}"
    grave = [finding for finding in audit.findings if finding.kind in ("headroom", "bias_scale")]
    for finding in audit.findings if every_layer else grave[:_SHORT_LIST]:
        yield f'  "{_short(finding.layer)}" ({finding.op}): {finding.detail}'


def decibel_text(value: float | None) -> str:
    return "" if value is None else "exact" if value == float("inf") else f"{value:.1f} dB"


def loss_summary(loss: LossReport) -> str:
    name = min(loss.outputs, key=loss.outputs.__getitem__, default=None)
    worst = (
        f'output "{_short(name)}" SQNR {decibel_text(loss.outputs[name])}' if name else "no output in common"
    )
    unpaired = f"; {count(len(loss.unpaired), 'tensor')} with no float counterpart" if loss.unpaired else ""
    return f"{loss.float_model}: {worst}{unpaired}"


def _loss(loss: LossReport, every_layer: bool) -> Iterator[str]:
    yield f"against    {loss_summary(loss)}"
    rows = []
    for layer in loss.ranked if every_layer else loss.ranked[:_SHORT_LIST]:
        figures = map(decibel_text, (layer.local_sqnr_db, layer.sqnr_db, layer.weight_sqnr_db))
        saturation = "" if layer.saturation is None else f"{layer.saturation:.2%}"
        rows.append((_short(layer.name), layer.op, *figures, saturation))
    yield from _table(("noisiest layers", "op", "own SQNR", "so far", "weights", "saturated"), rows)
    parts = [(part, x) for x in loss.layers for part in (x.worst_part, x.worst_weight_channel) if part]
    for kind in dict.fromkeys(part.kind for part, _ in parts):
        part, layer = min((pair for pair in parts if pair[0].kind == kind), key=lambda pair: pair[0].sqnr_db)
        yield f'  {"collapsed" if part.collapsed else "worst"} in "{_short(layer.name)}": {part}'


def scores_text(scores: Scores) -> str:
    shares = {
        "agreement with float": scores.agreement,
        "accuracy": scores.accuracy,
        "float accuracy": scores.float_accuracy,
    }
    text = ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share is not None)
    return text and f'{text}, over {count(scores.rows, "row")} of "{_short(scores.output or "")}"'


def _short(name: str) -> str:
    """Exporters write a path of modules, whose end tells layers apart."""
    start = _NAME_WIDTH // 3
    return name if len(name) <= _NAME_WIDTH else f"{name[:start]}...{name[start + 3 - _NAME_WIDTH :]}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in (header, *rows):
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
