"""Finds the tensor of a float model that each tensor of its quantized twin stands for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

import numpy as np

from tosaport.validate.sources import Node, SourceModel, Tensors
from tosaport.validate.sources import op_kinds as kinds

_DECORATIONS = re.compile(
    r"(_QuantizeLinear_(Input|Output)|_DequantizeLinear_Output|_quantized|_int8|_quant)$"
)
_FOLDED = kinds.ACTIVATIONS | {"BatchNormalization", "Identity"}


def _family(op: str) -> str:
    return {"QGemm": "Gemm"}.get(op, op.removeprefix("QLinear").removesuffix("Integer"))


def pair_inputs(names: Sequence[str], quantized: SourceModel, exact: SourceModel) -> dict[str, str]:
    """By name, or by position. A tensor behind an input's quantizer stands for that input."""
    known = {*exact.inputs, *exact.producers}
    by_position = dict(zip(quantized.inputs, exact.inputs, strict=False))
    pairs = {}
    for name in names:
        node = quantized.producers.get(name)
        aliases = [name, _DECORATIONS.sub("", name), *(node.inputs[:1] if node and node.rounds else ())]
        found = [alias for alias in aliases if alias in known] + [by_position.get(alias) for alias in aliases]
        if match := next(filter(None, found), None):
            pairs[name] = match
    return pairs


class Pairing:
    """Converters rename tensors and fold activations away, so this follows the two graphs side by side,
    and uses names to choose between like nodes or where the graphs part."""

    def __init__(self, quantized: SourceModel, exact: SourceModel, ours: Tensors, theirs: Tensors) -> None:
        self._quantized, self._exact, self._ours, self._theirs = quantized, exact, ours, theirs
        self.tensors: dict[str, str] = {}
        self.nodes: dict[Node, Node] = {}

    def follow(self, inputs: dict[str, str]) -> None:
        self.tensors |= inputs
        taken: set[Node] = set()
        for node in self._quantized.nodes:
            if not any(name in self._ours and name not in inputs for name in node.outputs):
                continue
            if node.op in kinds.CONVERSIONS and node.inputs[0] in self.tensors:
                self.tensors[node.outputs[0]] = self.tensors[node.inputs[0]]
            elif twin := self._twin(node, taken):
                taken.add(twin)
                self.nodes[node] = twin
                for ours, theirs in zip(node.outputs, twin.outputs, strict=False):
                    self._pair(ours, self._past_folded(ours, theirs))
            else:
                for name in node.outputs:
                    self._pair(name, name if name in self._theirs else _DECORATIONS.sub("", name))

    def _pair(self, ours: str, theirs: str) -> None:
        if self._fits(ours, theirs):
            self.tensors[ours] = theirs

    def _fits(self, ours: str, theirs: str) -> bool:
        return (
            ours in self._ours
            and theirs in self._theirs
            and self._ours[ours].shape == self._theirs[theirs].shape
        )

    def _twin(self, node: Node, taken: set[Node]) -> Node | None:
        reads = {self.tensors[name] for name in node.reads if name in self.tensors}
        named = self._exact.producers.get(_DECORATIONS.sub("", node.outputs[0]))
        readers = [
            each
            for name in sorted(reads)
            for each in self._exact.readers.get(name, ())
            if reads <= {*each.reads}
        ]
        candidates = [
            each
            for each in dict.fromkeys(readers or ([named] if named else []))
            if each not in taken
            and _family(each.op) == _family(node.op)
            and self._fits(node.outputs[0], each.outputs[0])
        ]
        if len(candidates) < 2:
            return next(iter(candidates), None)
        return max(candidates, key=lambda each: self._likeness(node, each))

    def _likeness(self, node: Node, other: Node) -> tuple[float, float]:
        """How alike their weights are, then their names."""
        ours, theirs = self._quantized.weighted(node), self._exact.weighted(other)
        gap = 0.0
        if ours and theirs:
            a, b = ours.weight.real, theirs.weight.real
            gap = float(np.abs(a - b).sum()) if a.shape == b.shape else np.inf
        name, other_name = (f"{each.name} {_DECORATIONS.sub('', each.outputs[0])}" for each in (node, other))
        return -gap, SequenceMatcher(None, name, other_name).ratio()

    def _past_folded(self, ours: str, theirs: str) -> str:
        """Skips the float model's activations and normalizations that the quantizer folded away."""
        following, name = set(), ours
        while readers := self._quantized.readers.get(name):
            following |= {node.op for node in readers}
            if readers[0].op not in kinds.CONVERSIONS:
                break
            name = readers[0].outputs[0]
        while (
            len(readers := self._exact.readers.get(theirs, [])) == 1 and readers[0].op in _FOLDED - following
        ):
            theirs = readers[0].outputs[0]
        return theirs
