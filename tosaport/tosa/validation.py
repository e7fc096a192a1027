"""Checks that a well-formed module is legal on a target."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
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
    problems: dict[object, Problem] = {}
    for op, depth in _ops(module.graph):
        for finding in _findings(op, target, depth):
            name, op_type = (op.origin.name, op.origin.op_type) if op.origin else ("", "")
            # A source node becomes many ops, which mostly fail for one reason.
            key = op.origin or (op.name, finding)
            problems.setdefault(key, Problem(name, op_type or f"tosa.{op.name}", *finding))
            break
    if not problems:
        for where, finding in _findings_outside_ops(module, target):
            problems.setdefault(where, Problem("", where, *finding))
    if problems:
        raise UnsupportedError(list(problems.values()))


def is_valid(module: Module, target: Target) -> bool:
    faults = (finding for op, depth in _ops(module.graph) for finding in _findings(op, target, depth))
    return not any(faults) and not any(_findings_outside_ops(module, target))


def is_legal(op: Op, target: Target) -> bool:
    return next(_findings(op, target, 0), None) is None


def least_target(module: Module) -> Target:
    """The fewest profiles and extensions that run `module`, at level 8K if it fits that."""
    ops = list(_ops(module.graph))
    types = {type for _, type in _types_outside_ops(module)}
    types.update(value.type for op, _ in ops for value in (*op.inputs, *op.outputs))
    features = {feature for op, _ in ops for needs, _ in _needs(op) for feature in needs}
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


def _findings(op: Op, target: Target, depth: int) -> Iterator[_Finding]:
    if illegal := _illegal_types(op):
        yield illegal
    features = target.features
    for needs, reason in _needs(op):
        if not needs <= features:
            yield _lacking(needs, reason or _describe_types(op), target)
    yield from _illegal_arguments(op)
    values = [*op.inputs, *op.outputs]
    for region in op.regions:
        values += region.outputs
        if region.captures():
            yield _Finding("a region that uses a value from outside it", "pass the value as an input")
    for value in values:
        if finding := _tensor_finding(value.type, target):
            yield finding
    for excess in argument_excesses(op, target.level, depth):
        yield _beyond_level(excess.describe(target.level), target)
    if target.device and all(value.type.is_static for value in values):
        for limit in device_limits(op, target.device):
            todo = "cut the model before this node with --outputs, and run the rest on the CPU"
            yield _Finding(f"{limit}, which Vela cannot compile for {target.device}", todo)


def _illegal_types(op: Op) -> _Finding | None:
    if op.name not in SIGNATURES:
        return None
    legal, types = SIGNATURES[op.name], types_of(op)
    if op.name == "resize" and types in legal:
        legal = {(types[0], OPS["resize"].dtype(types[0], **op.attrs)): frozenset()}
    if types in legal:
        return None
    nearest = max(legal, key=lambda row: sum(a is b for a, b in zip(row, types, strict=False)))
    found = f"{_describe_types(op)}, which TOSA 1.0 does not have"
    return _Finding(f"{found}; the nearest is {_signature(nearest, len(op.outputs))}")


def _illegal_arguments(op: Op) -> Iterator[_Finding]:
    """What no target allows, though MLIR can express it."""
    if op.name == "rescale" and (illegal := _illegal_signs(op)):
        yield illegal
    indices = op.inputs[1].data if op.name == "scatter" else None
    if indices is not None and (repeated := repeated_index(indices)) is not None:
        yield _Finding(f"a SCATTER that writes row {repeated} twice, which TOSA leaves unpredictable")
    if UNKNOWN in (sizes := op.attrs.get("shape") or op.attrs.get("size", ())):
        yield _Finding(f"the sizes {sizes}; MLIR reads -1 as what remains, and TOSA 1.0 does not")
    for value in op.inputs:
        if value.dtype is I4 and value.data is not None and value.data.min() < -I4.max:
            yield _Finding(f"a constant {value.type} that holds -8; TOSA's i4 runs from -7 to 7")


def _illegal_signs(op: Op) -> _Finding | None:
    sides = [side for side in ("input", "output") if op.attrs[f"{side}_unsigned"]]
    if len(sides) < 2 and not (sides and max(op.inputs[0].dtype.bits, op.output.dtype.bits) > 16):
        return None
    found = f"RESCALE from {op.inputs[0].dtype} to {op.output.dtype} with an unsigned {' and '.join(sides)}"
    return _Finding(f"{found}; TOSA 1.0 allows one unsigned side, and then only 8 or 16 bits on both")


def _signature(types: Types, results: int) -> str:
    split = len(types) - results
    return f"({', '.join(map(str, types[:split]))}) -> ({', '.join(map(str, types[split:]))})"


def _describe_types(op: Op) -> str:
    return f"{op.name.upper()} {_signature(types_of(op), len(op.outputs))}"


def _needs(op: Op) -> Iterator[tuple[frozenset[str], str]]:
    """Features, with the reason for them. No reason stands for the op's types."""
    if op.name in SIGNATURES:
        yield SIGNATURES[op.name].get(types_of(op), frozenset()), ""
    if op.regions:
        yield frozenset({"controlflow"}), op.name.upper()
    if op.attrs.get("rounding_mode") in _ROUNDING_NEEDS:
        mode = op.attrs["rounding_mode"]
        yield frozenset({_ROUNDING_NEEDS[mode]}), f"RESCALE with {mode}"
    for (name, operand), value in zip(OPS[op.name].tensor_operands, op.inputs, strict=False):
        if operand.constant and value.data is None:
            yield frozenset({"dynamic"}), f"{op.name.upper()} with its {name} known only at run time"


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
