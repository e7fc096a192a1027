"""Judges one stage, sample by sample."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache

from tosaport.ir import Array, Port
from tosaport.program import Program
from tosaport.validate.lanes import Case, Lanes, Observation
from tosaport.validate.layers import find_layers
from tosaport.validate.ports import source_name
from tosaport.validate.report import LayerReport, StageReport
from tosaport.validate.rules import Rule, find_fault, precision_of, shaken_allowance, tolerance
from tosaport.validate.sources import SourceModel, Tensors
from tosaport.validate.sources.model import is_float
from tosaport.validate.sources.saved_model import SavedModel
from tosaport.validate.stats import distance, identical

_AMPLIFICATION_MARGIN = 4


class Ledger:
    """The layers that some candidate shows, each with its rule and its running report."""

    def __init__(self, source: SourceModel, inputs: list[str], report: StageReport) -> None:
        self.source, self.inputs, self.report = source, inputs, report
        self.rules: dict[str, Rule] = {}
        self.entries: dict[str, LayerReport] = {}

    def open(self, visible: Iterable[str], expected: Tensors, bounds: dict[str, int]) -> None:
        """Adds the tensors that are new, which after the first whole run is none."""
        names = [*self.rules, *visible]
        if len(set(names)) == len(self.rules):
            return
        layers = find_layers(self.source, self.inputs, names)
        self.rules = {
            layer.tensor: Rule(self.source, layer, expected, bounds.get(layer.tensor, 0)) for layer in layers
        }
        self.entries = {
            name: self.entries.get(name) or LayerReport.of(rule.layer, rule.text, expected[name])
            for name, rule in self.rules.items()
        }
        self._list()

    def measure(self, case: Case, free: Tensors, local: Tensors, local_reference: Tensors) -> None:
        for name, entry in self.entries.items():
            quantization = self.source.quantization(name)
            if name in free:
                entry.accumulated.add(free[name], case.expected[name], quantization)
            if name in local:
                entry.local.add(local[name], local_reference[name], quantization)

    def blame(self, case: Case, faults: Mapping[str, str]) -> None:
        for name, finding in faults.items():
            entry = self.entries[name]
            if not entry.finding:
                entry.finding, entry.sample = finding, case.index
        self._list()

    def show_outputs(self, ports: Iterable[Port]) -> None:
        for port in ports:
            if entry := self.entries.get(source_name(port)):
                self.report.outputs[port.name] = entry.accumulated

    def _list(self) -> None:
        """An input is no layer, unless the program takes it in wrongly."""
        entries = self.entries.items()
        self.report.layers = [entry for name, entry in entries if name not in self.inputs or entry.finding]


class StageTrial:
    """`tosa` is the trial of the TOSA stage that this one was lowered from. It must judge each case first."""

    def __init__(self, source: SourceModel, program: Program, device: str, tosa: StageTrial | None) -> None:
        self.report = StageReport(program.stage, device)
        self.lanes = Lanes(program, device, source.is_stateful)
        self.ledger = Ledger(source, [source_name(port) for port in program.inputs], self.report)
        self.passed_last = True
        self._tosa = tosa
        self._integer_layers: set[str] | None = None

    def judge(self, case: Case) -> bool:
        free, forced = self.lanes.free(case), self.lanes.forced(case)
        shown = {**free.tensors, **forced.tensors}
        origins = self.lanes.origins
        least = 0 if case.is_exact else 1
        bounds = {n: max(least, origins[n].max_steps if n in origins else 0) for n in shown}
        self.ledger.open(shown, case.expected, bounds)
        self.ledger.measure(case, free.tensors, forced.tensors, case.expected)
        if self.lanes.is_stateful:
            self._keep_in_step(case)
        witness = cache(lambda: self._tosa.witness(case, self.ledger.rules) if self._tosa else {})
        found = ((name, self._fault(case, name, ours, witness)) for name, ours in forced.tensors.items())
        faults = {name: fault for name, fault in found if fault}
        error = forced.error or free.error or self._unwatched_error(case, free)
        if not faults and not error:
            faults = self._uncaused_difference(case, free) or self._unexplained_drift(case, free)
        self.ledger.blame(case, faults)
        self.report.error = self.report.error or error or None
        self.ledger.show_outputs(self.lanes.program.outputs)
        self.passed_last = not (faults or error)
        return self.passed_last

    def _keep_in_step(self, case: Case) -> None:
        if any(rule.is_sensitive for rule in self.ledger.rules.values()):
            self._shaken(case)
            self._drifting(case)
        if self._tosa is not None:
            self._tosa.witness(case, self.ledger.rules)

    def _shaken(self, case: Case) -> list[Tensors]:
        return [self.lanes.shaken(case, sign).tensors for sign in (1, -1)]

    def _drifting(self, case: Case) -> Tensors:
        rules = self.ledger.rules
        return self.lanes.drifting(case, lambda name: rules[name].floor / 4 if name in rules else 0).tensors

    def witness(self, case: Case, visible: Iterable[str]) -> Tensors:
        """What this stage makes of layers that are as coarse as another's."""
        return self.lanes.forced(case, frozenset(visible)).tensors

    def is_integer_layer(self, names: Iterable[str]) -> bool:
        """Whether this stage computes all the tensors that it shows among `names` with no float."""
        if self._integer_layers is None:
            layers = SavedModel(self.lanes.program).nodes
            self._integer_layers = {node.outputs[0] for node in layers if not node.hides_floats}
        return all(name in self._integer_layers for name in names if name in self.ledger.rules)

    def spans_layers(self, rule: Rule) -> bool:
        """Whether another stage's layer fuses several of this one's."""
        return any(name in self.ledger.rules for name in rule.layer.hidden)

    def _fault(self, case: Case, name: str, ours: Array, witness: Callable[[], Tensors]) -> str:
        rule, theirs = self.ledger.rules[name], case.expected[name]
        fault = "" if identical(ours, theirs) else self._beyond_rule(case, rule, ours, theirs)
        if self._tosa is None or (rule.is_float and not fault):
            return fault
        baseline = witness().get(name)
        if baseline is None:
            return fault
        if fault:
            # Roundings that TOSA's layers may each make can add up within a layer that fuses them.
            inherited = self._tosa.passed_last and self._tosa.spans_layers(rule)
            return "" if inherited and not self._beyond_rule(case, rule, ours, baseline, True) else fault
        if identical(ours, baseline) or not self._tosa.is_integer_layer([name, *rule.layer.hidden]):
            return ""
        return find_fault(ours, baseline, 0, "the tosa stage")

    def _beyond_rule(self, case: Case, rule: Rule, ours: Array, theirs: Array, of_tosa: bool = False) -> str:
        if ours.shape != theirs.shape:
            return find_fault(ours, theirs, 0)
        allowance = 0 if of_tosa and not rule.is_float else rule.allowance(ours, case.expected)
        fault = find_fault(ours, theirs, allowance)
        if fault and (inner := rule.inner_allowance(case.expected)):
            allowance = allowance + inner
            fault = find_fault(ours, theirs, allowance)
        if not fault or not rule.is_sensitive:
            return fault
        name = rule.layer.tensor
        shaken = [tensors[name] for tensors in self._shaken(case) if name in tensors]
        return find_fault(ours, theirs, allowance + shaken_allowance(ours, shaken, rule.is_continuous))

    def _unwatched_error(self, case: Case, free: Observation) -> str:
        if self.lanes.device == "numpy" or (case.index and not self.lanes.is_stateful):
            return ""
        unwatched = self.lanes.unwatched(case)
        for name, ours in unwatched.tensors.items():
            if fault := find_fault(ours, free.tensors[name], 0, "the run that showed each layer"):
                return f'output "{name}" changes when no layer is looked at: {fault}'
        return unwatched.error

    def _uncaused_difference(self, case: Case, free: Observation) -> dict[str, str]:
        """If every layer is exact by itself, the whole must be, unless overriding tensors hid a fault."""
        entries = self.ledger.entries
        if any(entry.local.differing for entry in entries.values()):
            return {}
        for name in (name for name, entry in entries.items() if entry.accumulated.differing):
            if fault := find_fault(free.tensors[name], case.expected[name], 0):
                return {name: f"right when fed the reference's inputs, but by itself {fault}"}
        return {}

    def _unexplained_drift(self, case: Case, free: Observation) -> dict[str, str]:
        """Every layer is right by itself. An output may still be out of tolerance, but only because a
        rounding went the other way, or by as much as the model amplifies mere rounding."""
        rules, expected = self.ledger.rules, case.expected
        precision = precision_of(expected[name].dtype for name in rules)

        def drift(name: str) -> str:
            is_real = is_float(expected[name].dtype)
            allowed = tolerance(expected[name], precision) + rules[name].floor if is_real else 0
            return find_fault(free.tensors[name], expected[name], allowed)

        outputs = [source_name(port) for port in self.lanes.program.outputs]
        drifted = [name for name in outputs if name in rules and rules[name].is_float and drift(name)]
        if not drifted or any(not rule.is_continuous and drift(name) for name, rule in rules.items()):
            return {}
        moved, local = self._drifting(case), self.lanes.forced(case).tensors

        def is_amplified(name: str) -> bool:
            """Its own layer's error, which passed, counts as rounding too."""
            ours, theirs = free.tensors[name], expected[name]
            explained = distance(moved.get(name, theirs), ours).max() + distance(local[name], theirs).max()
            return bool(distance(ours, theirs).max() <= _AMPLIFICATION_MARGIN * explained)

        if all(map(is_amplified, drifted)):
            self.report.amplified = sorted({*self.report.amplified, *drifted})
            return {}
        first = next(name for name in rules if drift(name) and not is_amplified(name))
        return {first: f"the errors up to here add up to more than rounding explains: {drift(first)}"}
