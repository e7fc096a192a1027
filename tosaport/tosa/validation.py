"""Checks that a well-formed module is legal on a target."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tosaport.errors import Problem, UnsupportedError
from tosaport.ir import I4, I48, UNKNOWN, Graph, Module, Op, TensorType
from tosaport.tosa import OPS
from tosaport.tosa.devices import device_limits
from tosaport.tosa.levels import argument_excesses, tensor_excess
from tosaport.tosa.movement import repeated_index
from tosaport.tosa.signatures import SIGNATURES, TENSOR_NEEDS, VARIABLE_NEEDS, Types, types_of
from tosaport.tosa.target import EXTENDED_PROFILE, EXTENSIONS, LEVEL_8K, LEVEL_NONE, PROFILES, Target

_ROUNDING_NEEDS = {"DOUBLE_ROUND": "doubleround", "INEXACT_ROUND": "inexactround"}
_WITHOUT = {
    "FP": "quantize the model to int8, and drop the float conversions at its ends with --quantized-io",
    "int16": "quantize the model to int8",
    "dynamic": "make the value a constant, as with --const",
    "variable": "export the model with its state as inputs and outputs",
    "controlflow": "export the model with its loops unrolled, or freeze the condition with --const",
}


class _Finding(NamedTuple):
    found: str
    todo: str = ""


def validate(module: Module, target: Target) -> None:
    """Raises UnsupportedError with every op that `target` cannot run."""
    problems = Validator(target).problems(module)
    if problems:
        raise UnsupportedError(problems)


def is_valid(module: Module, target: Target) -> bool:
    return not Validator(target).problems(module)


class Validator:
    def __init__(self, target: Target) -> None:
        self._target, self._features = target, target.features
        self._legal_types: set[TensorType] = set()

    def problems(self, module: Module) -> list[Problem]:
        problems: dict[object, Problem] = {}
        for op, depth in _ops(module.graph):
            if finding := self.finding(op, depth):
                name, op_type = (op.origin.name, op.origin.op_type) if op.origin else ("", "")
                # A source node becomes many ops, which mostly fail for one reason.
                key = op.origin or (op.name, finding)
                problems.setdefault(key, Problem(name, op_type or f"tosa.{op.name}", *finding))
        if not problems:
            for where, finding in _findings_outside_ops(module, self._target):
                problems.setdefault(where, Problem("", where, *finding))
        return list(problems.values())

    def finding(self, op: Op, depth: int = 0) -> _Finding | None:
        """The first reason why the target cannot run `op`, which has `depth` regions around it."""
        return (
            self._missing_feature(op)
            or _illegal_argument(op)
            or self._illegal_tensor(op)
            or self._beyond_limits(op, depth)
        )

    def _missing_feature(self, op: Op) -> _Finding | None:
        needs = _needs_of_types(op)
        if needs is None:
            return _no_such_types(op)
        if not needs <= self._features:
            return _lacking(needs, _describe_types(op), self._target)
        for extension, reason in _other_needs(op):
            if extension not in self._features:
                return _lacking([extension], reason, self._target)
        return None

    def _illegal_tensor(self, op: Op) -> _Finding | None:
        values = [*op.inputs, *op.outputs]
        for region in op.regions:
            values += region.outputs
            if region.captures():
                return _Finding("a region that uses a value from outside it", "pass the value as an input")
        for value in values:
            if value.type not in self._legal_types:
                if finding := _tensor_finding(value.type, self._target):
                    return finding
                self._legal_types.add(value.type)
        return None

    def _beyond_limits(self, op: Op, depth: int) -> _Finding | None:
        level, device = self._target.level, self._target.device
        if excesses := argument_excesses(op, level, depth):
            return _beyond_level(excesses[0].describe(level), self._target)
        if device and (limit := next(device_limits(op, device), None)):
            todo = "cut the model before this node with --outputs, and run the rest on the CPU"
            return _Finding(f"{limit}, which Vela cannot compile for {device}", todo)
        return None


def least_target(module: Module) -> Target:
    """The fewest profiles and extensions that run `module`, at level 8K if it fits that."""
    ops = list(_ops(module.graph))
    types = {type for _, type in _types_outside_ops(module)}
    types.update(value.type for op, _ in ops for value in (*op.inputs, *op.outputs))
    features = {extension for op, _ in ops for extension, _ in _other_needs(op)}
    features.update(*(_needs_of_types(op) or () for op, _ in ops))
    features.update(*(TENSOR_NEEDS.get(type.dtype, ()) for type in types))
    features.update(*(VARIABLE_NEEDS.get(v.type.dtype, "").split() for v in module.variables.values()))
    features |= {EXTENDED_PROFILE[feature] for feature in features if feature in EXTENDED_PROFILE}
    too_large = any(tensor_excess(type, LEVEL_8K) for type in types) or any(
        argument_excesses(op, LEVEL_8K, depth) for op, depth in ops
    )
    return Target(
        frozenset(features & set(PROFILES) or {"INT"}),
        frozenset(features & set(EXTENSIONS)),
        level=LEVEL_NONE if too_large else LEVEL_8K,
    )


def _ops(graph: Graph, depth: int = 0) -> Iterator[tuple[Op, int]]:
    for op in graph.ops:
        yield op, depth
        for region in op.regions:
            yield from _ops(region, depth + 1)


def _legal_rows(op: Op) -> Mapping[Types, frozenset[str]]:
    rows = SIGNATURES[op.name]
    if op.name != "resize":
        return rows
    return {row: needs for row, needs in rows.items() if row[1] is OPS["resize"].dtype(row[0], **op.attrs)}


def _needs_of_types(op: Op) -> frozenset[str] | None:
    """The features that allow the op's element types, or None if none do."""
    return _legal_rows(op).get(types_of(op)) if op.name in SIGNATURES else frozenset()


def _other_needs(op: Op) -> Iterator[tuple[str, str]]:
    """Extensions, with the reason for each."""
    if op.regions:
        yield "controlflow", op.name.upper()
    if (mode := op.attrs.get("rounding_mode")) in _ROUNDING_NEEDS:
        yield _ROUNDING_NEEDS[mode], f"RESCALE with {mode}"
    for (name, operand), value in zip(OPS[op.name].tensor_operands, op.inputs, strict=False):
        if value.data is None and operand.constant:
            yield "dynamic", f"{op.name.upper()} with its {name} known only at run time"


def _no_such_types(op: Op) -> _Finding:
    types = types_of(op)
    nearest = max(_legal_rows(op), key=lambda row: sum(a is b for a, b in zip(row, types, strict=False)))
    found = f"{_describe_types(op)}, which TOSA 1.0 does not have"
    return _Finding(f"{found}; the nearest is {_signature(nearest, len(op.outputs))}")


def _illegal_argument(op: Op) -> _Finding | None:
    """What no target allows, though MLIR can express it."""
    if op.name == "rescale":
        return _illegal_signs(op)
    indices = op.inputs[1].data if op.name == "scatter" else None
    if indices is not None and (repeated := repeated_index(indices)) is not None:
        return _Finding(f"a SCATTER that writes row {repeated} twice, which TOSA leaves unpredictable")
    if UNKNOWN in (sizes := op.attrs.get("shape") or op.attrs.get("size", ())):
        return _Finding(f"the sizes {sizes}; MLIR reads -1 as what remains, and TOSA 1.0 does not")
    for value in op.inputs:
        if value.type.dtype is I4 and value.data is not None and value.data.min() < -I4.max:
            return _Finding(f"a constant {value.type} that holds -8; TOSA's i4 runs from -7 to 7")
    return None


def _illegal_signs(op: Op) -> _Finding | None:
    sides = ["input"] * op.attrs["input_unsigned"] + ["output"] * op.attrs["output_unsigned"]
    if not sides or (len(sides) == 1 and max(op.inputs[0].dtype.bits, op.output.dtype.bits) <= 16):
        return None
    found = f"RESCALE from {op.inputs[0].dtype} to {op.output.dtype} with an unsigned {' and '.join(sides)}"
    return _Finding(f"{found}; TOSA 1.0 allows one unsigned side, and then only 8 or 16 bits on both")


def _signature(types: Types, results: int) -> str:
    split = len(types) - results
    return f"({', '.join(map(str, types[:split]))}) -> ({', '.join(map(str, types[split:]))})"


def _describe_types(op: Op) -> str:
    return f"{op.name.upper()} {_signature(types_of(op), len(op.outputs))}"


def _lacking(needs: Iterable[str], reason: str, target: Target) -> _Finding:
    absent = set(needs) - target.features
    absent |= {EXTENDED_PROFILE[name] for name in absent if name in EXTENDED_PROFILE} - target.features
    names = [name for name in (*PROFILES, *EXTENSIONS) if name in absent]
    listed = " and ".join(f"the {name} {'profile' if name in PROFILES else 'extension'}" for name in names)
    todos = [] if target.device else [f"add +{'+'.join(names)} to --target if the device has it"]
    todos += [_WITHOUT[name] for name in names if name in _WITHOUT][:1]
    return _Finding(f"{reason}, which needs {listed}; target {target} lacks it", ", or ".join(todos))


def _beyond_level(found: str, target: Target) -> _Finding:
    can_lift = target.level != LEVEL_NONE and not target.device
    return _Finding(found, "add +none to --target if the device has no such limit" if can_lift else "")


def _tensor_finding(type: TensorType, target: Target) -> _Finding | None:
    needs = TENSOR_NEEDS.get(type.dtype)
    if needs is None:
        return _Finding(f"{type}; TOSA 1.0 has no {type.dtype} tensors")
    if needs and not needs <= target.features:
        return _lacking(needs, str(type), target)
    if not type.is_static:
        return _Finding(
            f"{type}; TOSA 1.0 needs every size to be known", "fix the inputs' shapes with --shape"
        )
    excess = tensor_excess(type, target.level)
    return _beyond_level(excess.describe(target.level), target) if excess else None


def _types_outside_ops(module: Module) -> Iterator[tuple[str, TensorType]]:
    interface, graph = module.interface, module.graph
    for kind, ports, values in (
        ("input", interface.inputs, graph.inputs),
        ("output", interface.outputs, graph.outputs),
    ):
        for port, value in zip(ports, values, strict=True):
            yield f'{kind} "{port.name}"', value.type
    for name, variable in module.variables.items():
        yield f'variable "{name}"', variable.type


def _findings_outside_ops(module: Module, target: Target) -> Iterator[tuple[str, _Finding]]:
    for where, type in _types_outside_ops(module):
        if finding := _tensor_finding(type, target):
            yield where, finding
    for port, value in zip(module.interface.outputs, module.graph.outputs, strict=True):
        if value.dtype is I48 and target.device not in (None, "ethos-u85"):
            yield f'output "{port.name}"', _Finding(f"{value.type}; {target.device} can only rescale an i48")
    for name, variable in module.variables.items():
        where, needs = f'variable "{name}"', VARIABLE_NEEDS.get(variable.type.dtype, "").split()
        if not needs:
            yield where, _Finding(f"{variable.type}; a TOSA 1.0 variable holds i8, f16 or f32")
        elif not target.features.issuperset(needs):
            yield where, _lacking(needs, f"a variable of {variable.type}", target)
