"""Keeps the account of one stage's layers as samples are judged."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tosaport.ir import SourceTensor
from tosaport.program import Program
from tosaport.validate.lanes import Case
from tosaport.validate.layers import find_layers
from tosaport.validate.ports import source_name
from tosaport.validate.report import LayerReport, StageReport
from tosaport.validate.rules import Rule
from tosaport.validate.sources import SourceModel, Tensors
from tosaport.validate.stats import identical


class Ledger:
    """The layers that a program shows, each with its rule and its running report.

    Without `figures`, errors are measured only at the outputs.
    """

    def __init__(self, source: SourceModel, program: Program, report: StageReport, figures: bool) -> None:
        self._source, self._report, self.has_figures = source, report, figures
        self._inputs = [source_name(port) for port in program.inputs]
        self._outputs = {port.name: source_name(port) for port in program.outputs}
        self.rules: dict[str, Rule] = {}
        self._entries: dict[str, LayerReport] = {}

    def open(self, visible: Iterable[str], case: Case, origins: Mapping[str, SourceTensor]) -> None:
        """Adds the tensors that are new, which after the first whole run is none."""
        names = [*self.rules, *visible]
        if len(set(names)) == len(self.rules):
            return
        self.rules = {
            layer.tensor: Rule(self._source, layer, case.expected, self._bound(layer.tensor, case, origins))
            for layer in find_layers(self._source, self._inputs, names)
        }
        self._entries = {
            name: self._entries.get(name) or LayerReport.of(rule.layer, rule.text, case.expected[name])
            for name, rule in self.rules.items()
        }
        ports = self._outputs.items()
        self._report.outputs = {p: self._entries[name].accumulated for p, name in ports if name in self.rules}

    def _bound(self, name: str, case: Case, origins: Mapping[str, SourceTensor]) -> int:
        """Kernel sets round quantized values each in its own way, but agree on an index or a boolean."""
        least = 0 if case.is_exact or self._source.quantization(name) is None else 1
        return max(least, origins[name].max_steps if name in origins else 0)

    def measure(self, case: Case, free: Tensors, local: Tensors, local_reference: Tensors) -> None:
        outputs = set(self._outputs.values())
        for name, entry in self._entries.items():
            if name in free:
                entry.bit_exact = entry.bit_exact and identical(free[name], case.expected[name])
                if self.has_figures or name in outputs:
                    entry.accumulated.add(free[name], case.expected[name], self._source.quantization(name))
            if name in local and self.has_figures:
                entry.local.add(local[name], local_reference[name], self._source.quantization(name))

    def blame(self, case: Case, faults: Mapping[str, str]) -> None:
        for name, finding in faults.items():
            entry = self._entries[name]
            if not entry.finding:
                entry.finding, entry.sample = finding, case.index
        # An input is no layer, unless the program takes it in wrongly.
        entries = self._entries.items()
        self._report.layers = [entry for name, entry in entries if name not in self._inputs or entry.finding]
