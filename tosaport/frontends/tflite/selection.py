"""The part of a model that the user asked for: its subgraph, its boundary and the operators between."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from tosaport.errors import ModelError, unknown_name
from tosaport.frontends.options import LoadOptions
from tosaport.frontends.tflite.model import Operator, Subgraph, Tensor, TfliteModel

CALLS = ("IF", "WHILE", "STABLEHLO_COMPOSITE", "STABLEHLO_CASE")

_ROUNDINGS = {
    "FLOOR", "CEIL", "ROUND", "CAST", "QUANTIZE", "FAKE_QUANT", "FLOOR_DIV", "FLOOR_MOD", "SIGN", "BUCKETIZE",
    "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", *CALLS,
}  # fmt: skip
_INEXACT = {
    "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED", "BATCH_MATMUL", "SOFTMAX", "EXP",
    "LOG", "TANH", "LOGISTIC",
}  # fmt: skip


class Selection:
    """`inputs` and `outputs` are by port name, in the model's order. `inputs` includes frozen ones."""

    def __init__(self, subgraph: Subgraph, inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> None:
        self.subgraph, self.inputs, self.outputs = subgraph, inputs, outputs
        self.operators: list[Operator] = []
        self.notes: list[str] = []


def select(model: TfliteModel, options: LoadOptions) -> Selection:
    selection = _entry_point(model, options.signature)
    declared = dict(selection.inputs)
    by_name = {tensor.name: tensor for tensor in selection.subgraph.tensors}
    by_name |= selection.inputs | selection.outputs
    if options.outputs:
        selection.outputs = _find(options.outputs, by_name)
    if options.inputs:
        selection.inputs = _find(options.inputs, by_name)
    is_cut = bool(options.inputs or options.outputs)
    given = set(selection.inputs.values())
    selection.operators, used = needed_operators(
        selection.subgraph, given, selection.outputs.values(), is_cut
    )
    if is_cut:
        still_used = {name: tensor for name, tensor in declared.items() if tensor in used}
        others = {name: tensor for name, tensor in still_used.items() if tensor not in given}
        selection.inputs = selection.inputs | others if options.inputs else still_used
    if options.quantized_io:
        _drop_float_conversions(selection, options.constants)
    if not selection.outputs:
        raise ModelError("the model has no outputs")
    return selection


def _entry_point(model: TfliteModel, key: str | None) -> Selection:
    if key is not None and key not in model.signatures:
        raise unknown_name("signature", key, model.signatures)
    if key is not None:
        subgraph, inputs, outputs = model.signatures[key]
        return Selection(subgraph, _renamed(subgraph.inputs, inputs), _renamed(subgraph.outputs, outputs))
    subgraph = model.subgraphs[0]
    selection = Selection(subgraph, _renamed(subgraph.inputs, {}), _renamed(subgraph.outputs, {}))
    if len(model.signatures) > 1:
        first = [f' ("{key}")' for key, entry in model.signatures.items() if entry.subgraph is subgraph]
        selection.notes.append(
            f"converted the first subgraph{''.join(first[:1])}; "
            f"--signature chooses among {', '.join(model.signatures)}"
        )
    return selection


def _renamed(tensors: Sequence[Tensor], aliases: dict[str, Tensor]) -> dict[str, Tensor]:
    names = defaultdict(list)
    for name, tensor in aliases.items():
        names[tensor].append(name)
    return {name: tensor for tensor in tensors for name in names.get(tensor, [tensor.name])}


def _find(names: Iterable[str], tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    for name in names:
        if name not in tensors:
            raise unknown_name("tensor", name, tensors)
    return {name: tensors[name] for name in names}


def variable_name(handle: Operator) -> str:
    """The resource variable that a VAR_HANDLE stands for."""
    parts = (handle.options.get(key) or b"" for key in ("container", "shared_name"))
    return "/".join(part.decode(errors="backslashreplace") for part in parts if part) or "variable"


def needed_operators(
    subgraph: Subgraph, given: set[Tensor], wanted: Iterable[Tensor], is_cut: bool = False
) -> tuple[list[Operator], set[Tensor]]:
    """The operators that compute `wanted` from `given` or change state, and every tensor that they read.

    A cut keeps only the changes to state that it reads.
    """
    producers = {tensor: op for op in subgraph.operators for tensor in op.outputs if tensor not in given}
    handles = {op.outputs[0]: variable_name(op) for op in producers.values() if op.type == "VAR_HANDLE"}
    writers: dict[Tensor | str, list[Operator]] = defaultdict(list)
    for op in subgraph.operators:
        for tensor in filter(None, op.inputs):
            if tensor in handles and op.type != "READ_VARIABLE":
                writers[handles[tensor]].append(op)
            elif tensor.is_variable and tensor not in given:
                writers[tensor].append(op)
    always = ("CALL_ONCE",) if is_cut else ("CALL_ONCE", "ASSIGN_VARIABLE", *CALLS)
    pending = [op for op in subgraph.operators if op.type in always]
    used = set(wanted)
    pending += [producers[tensor] for tensor in used if tensor in producers]
    needed: set[Operator] = set()
    while pending:
        op = pending.pop()
        if op in needed:
            continue
        needed.add(op)
        for tensor in filter(None, op.inputs):
            used.add(tensor)
            pending += writers.pop(handles.get(tensor, tensor), [])
            pending += [producers[tensor]] if tensor in producers else []
    return [op for op in subgraph.operators if op in needed], used


def tensors_before_rounding(subgraph: Subgraph, outputs_too: bool) -> set[Tensor]:
    """The tensors whose last bit can decide a rounding or a comparison, with no inexact sum on the way."""
    found = set(subgraph.outputs if outputs_too else ())
    for op in reversed(subgraph.operators):
        if op.type in _ROUNDINGS or (op.type not in _INEXACT and not found.isdisjoint(op.outputs)):
            found.update(filter(None, op.inputs))
    return found


def _drop_float_conversions(selection: Selection, frozen: Container[str]) -> None:
    """Moves the boundary past the QUANTIZE of each float input, and before each output's DEQUANTIZE."""
    readers = defaultdict(list)
    for op in selection.operators:
        for tensor in op.inputs:
            readers[tensor].append(op)
    producers = {tensor: op for op in selection.operators for tensor in op.outputs}
    dropped, outputs = set(), set(selection.outputs.values())
    for name, tensor in selection.inputs.items():
        ops, is_frozen = readers[tensor], name in frozen or tensor.name in frozen
        is_only_quantized = [(op.type, len(op.outputs)) for op in ops] == [("QUANTIZE", 1)]
        if is_only_quantized and tensor.type == "float32" and not is_frozen and tensor not in outputs:
            selection.inputs[name] = ops[0].outputs[0]
            dropped.add(ops[0])
    for name, tensor in selection.outputs.items():
        last = producers.get(tensor)
        source = last.inputs[0] if last and last.type == "DEQUANTIZE" and last.inputs else None
        if source is not None and source.quantization is not None and source.data is None:
            selection.outputs[name] = source
    selection.operators = [op for op in selection.operators if op not in dropped]
    for name, tensor in (selection.inputs | selection.outputs).items():
        if tensor.type == "float32" and name not in frozen:
            selection.notes.append(f'"{name}" stays float32: the model computes with it in floats')
