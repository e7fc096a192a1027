"""Judges one stage, sample by sample."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

from tosaport.ir import Array
from tosaport.program import Program
from tosaport.validate.lanes import Case, Lanes, Observation
from tosaport.validate.ledger import Ledger
from tosaport.validate.ports import source_name
from tosaport.validate.report import StageReport
from tosaport.validate.rules import Rule, find_fault, is_near, precision_of, tolerance
from tosaport.validate.sources import SourceModel, Tensors
from tosaport.validate.sources.model import is_float
from tosaport.validate.stats import distance, identical

_AMPLIFICATION_MARGIN = 4


class StageTrial:
    """`tosa` is the trial of the TOSA stage to compare this one with. It must judge each case first."""

    def __init__(
        self, source: SourceModel, program: Program, device: str, tosa: StageTrial | None, figures: bool
    ) -> None:
        self.report = StageReport(program.stage, device)
        self.lanes = Lanes(program, device, source.is_stateful)
        self.ledger = Ledger(source, program, self.report, figures)
        self.passed_last = True
        self._tosa, self._has_rounded = tosa, False
        self._integer_layers: set[str] | None = None

    def judge(self, case: Case) -> bool:
        free = self.lanes.free(case)
        is_settled = self._is_settled(case, free)
        forced = free if is_settled else self.lanes.forced(case)
        self.ledger.open({**free.tensors, **forced.tensors}, case, self.lanes.origins)
        self.ledger.measure(case, free.tensors, forced.tensors, case.expected)
        if self.lanes.is_stateful:
            self._keep_in_step(case)
        rules = self.ledger.rules
        witness = cache(lambda: self._tosa.witness(case, rules) if self._tosa else {})
        doubted = (name for name in forced.tensors if not (is_settled and rules[name].is_float))
        found = ((name, self._fault(case, name, forced.tensors[name], witness)) for name in doubted)
        faults = {name: fault for name, fault in found if fault}
        error = forced.error or free.error or self._unwatched_error(case, free)
        if not (faults or error or is_settled):
            faults = self._uncaused_difference(case, free, forced) or self._unexplained_drift(case, free)
        self.ledger.blame(case, faults)
        self.report.error = self.report.error or error or None
        self.passed_last = not (faults or error)
        return self.passed_last

    def _is_settled(self, case: Case, free: Observation) -> bool:
        """A program that matches at every tensor by itself is fed the reference's only to get figures."""
        if self.ledger.has_figures or self.lanes.is_stateful or free.error:
            return False
        # Errors grow on the way, so one that is too large shows soonest from the end.
        return all(is_near(ours, case.expected[name]) for name, ours in reversed(free.tensors.items()))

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
            from tosaport.validate.sources.saved_model import SavedModel

            layers = SavedModel(self.lanes.program).nodes
            self._integer_layers = {node.outputs[0] for node in layers if not node.hides_floats}
        return all(name in self._integer_layers for name in names if name in self.ledger.rules)

    def spans_layers(self, rule: Rule) -> bool:
        """Whether another stage's layer fuses several of this one's."""
        return any(name in self.ledger.rules for name in rule.layer.hidden)

    def _fault(self, case: Case, name: str, ours: Array, witness: Callable[[], Tensors]) -> str:
        rule, theirs = self.ledger.rules[name], case.expected[name]
        fault = "" if is_near(ours, theirs) else self._beyond_rule(case, rule, ours, theirs)
        if self._tosa is None or (rule.is_float and not fault):
            return fault
        baseline = witness().get(name)
        if baseline is None:
            return fault
        if fault:
            # Roundings that TOSA's layers may each make can add up within a layer that fuses them.
            inherited = self._tosa.passed_last and self._tosa.spans_layers(rule)
            return "" if inherited and not self._beyond_rule(case, rule, ours, baseline, True) else fault
        if self.report.stage == "tosa":  # another converter's, which need not round as ours does
            return ""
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
        return find_fault(ours, theirs, allowance + rule.shaken_allowance(ours, shaken))

    def _unwatched_error(self, case: Case, free: Observation) -> str:
        if self.lanes.device == "numpy" or (case.index and not self.lanes.is_stateful):
            return ""
        unwatched = self.lanes.unwatched(case)
        for name, ours in unwatched.tensors.items():
            if fault := find_fault(ours, free.tensors[name], 0, "the run that showed each layer"):
                return f'output "{name}" changes when no layer is looked at: {fault}'
        return unwatched.error

    def _uncaused_difference(self, case: Case, free: Observation, forced: Observation) -> dict[str, str]:
        """If every layer is exact by itself, the whole must be, unless overriding tensors hid a fault."""
        is_exact = all(ours is case.expected[name] for name, ours in forced.tensors.items())
        # State carries a rounding on to later calls.
        self._has_rounded = not is_exact or (self._has_rounded and self.lanes.is_stateful)
        for name, ours in () if self._has_rounded else free.tensors.items():
            if ours is not case.expected[name]:
                fault = find_fault(ours, case.expected[name], 0)
                return {name: f"right when fed the reference's inputs, but by itself {fault}"}
        return {}

    def _unexplained_drift(self, case: Case, free: Observation) -> dict[str, str]:
        """Every layer is right by itself. An output may still be out of tolerance, but only because a
        rounding went the other way, or by as much as the model amplifies mere rounding."""
        rules, expected = self.ledger.rules, case.expected
        precision = precision_of(expected[name].dtype for name in rules)

        def drift(name: str) -> str:
            if name not in free.tensors or is_near(free.tensors[name], expected[name]):
                return ""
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
