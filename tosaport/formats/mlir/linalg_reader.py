"""Converts parsed linalg, arith, math, tensor, scf and ml_program ops by the stage's signatures."""

from __future__ import annotations

from typing import Any

from tosaport.errors import Refusal
from tosaport.formats.mlir.linalg_equivalents import EQUIVALENTS, on_tensors
from tosaport.formats.mlir.linalg_sizes import fold_sizes, refine, result_shape
from tosaport.formats.mlir.syntax import MLIR_DYNAMIC, Number, Operation, Type
from tosaport.formats.mlir.tosa_reader import TosaConverter
from tosaport.ir import I32, Graph, Interface, Module, Op, SourceNode, Value
from tosaport.lowering.linalg import lower_to_linalg
from tosaport.lowering.linalg.affine import AffineMap
from tosaport.lowering.linalg.dialect import DYNAMIC, SIGNATURES
from tosaport.lowering.linalg.emitter import LinalgEmitter
from tosaport.lowering.linalg.from_tosa.driver import signless, signless_type
from tosaport.lowering.linalg.named import NAMED_OPS, TAKES_MAPS
from tosaport.lowering.linalg.outline import outline
from tosaport.lowering.linalg.scalars import PREDICATES, SCALAR_OPS
from tosaport.lowering.linalg.structured import STRUCTURED_OPS, generic_view
from tosaport.lowering.linalg.undefined import MAY_OVERFLOW, NO_OVERFLOW
from tosaport.tosa.verifier import verify

_TO_DO = {
    "linalg": "try mlir-opt --linalg-generalize-named-ops",
    "math": "try mlir-opt --math-expand-ops",
    "arith": "try mlir-opt --arith-expand",
}
_NOT_GENERALIZED = ("linalg.softmax", "linalg.pack", "linalg.unpack")

_SYNONYMS = {
    "ml_program.global_load_const": "ml_program.global_load",
    "index.casts": "arith.index_cast",
    "index.castu": "arith.index_castui",
    **{f"index.{stem}": f"arith.{stem}i" for stem in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{
        f"index.{stem}{sign}": f"arith.{stem}{sign}i"
        for stem in ("div", "rem", "max", "min")
        for sign in "su"
    },
}

_TAKES_CAST = ("linalg.copy", "linalg.matmul", "linalg.batch_matmul")
_NEAREST_EVEN = ("to_nearest_even", Number(0, I32))


def is_known(name: str) -> bool:
    return name in SIGNATURES or name in EQUIVALENTS or name in _SYNONYMS


def lacking(name: str) -> tuple[str, str]:
    """What is found, and what to do, about an op that is not known."""
    todo = "" if name in _NOT_GENERALIZED else _TO_DO.get(name.partition(".")[0], "")
    return "this op is not one that the linalg stage has", todo


class LinalgConverter(TosaConverter):
    terminators = frozenset({"func.return", "linalg.yield", "tensor.yield", "scf.yield", "scf.condition"})

    def convert(self, op: Operation, origin: SourceNode | None, graph: Graph) -> None:
        op.name = _SYNONYMS.get(op.name, op.name)
        if _casts_in_body(op):
            self._convert_as_signless(op, origin, graph)
        else:
            self._convert_by_name(op, origin, graph)

    def _convert_as_signless(self, op: Operation, origin: SourceNode | None, graph: Graph) -> None:
        """MLIR's RESCALE changes the signedness of each element, and this stage that of whole tensors."""
        emitter, declared = LinalgEmitter(graph, origin), op.results
        cast_elements = [value for cast in _casts_in_body(op) for value in cast.results]
        for value in (*op.regions[0].arguments, *cast_elements):
            value.type = signless_type(value.type)
        op.operands = [emitter.bitcast(value, signless(value.dtype)) for value in op.operands]
        op.results = [Value(signless_type(value.type)) for value in declared]
        self._convert_by_name(op, origin, graph)
        results = [emitter.bitcast(new, old.dtype) for new, old in zip(op.results, declared, strict=True)]
        op.results = declared
        self.replace(op, *results)

    def _convert_by_name(self, op: Operation, origin: SourceNode | None, graph: Graph) -> None:
        if op.name in EQUIVALENTS:
            EQUIVALENTS[op.name](self, op, LinalgEmitter(graph, origin))
        elif op.name in SCALAR_OPS and op.results and not op.results[0].type.scalar:
            on_tensors(self, op, LinalgEmitter(graph, origin))
        elif op.name in SIGNATURES:
            graph.ops.append(self._stage_op(op, origin))
        elif op.name == "ml_program.global":
            self.declare_variable(op, self.attribute(op, "type", Type).tensor, "value")
        elif op.name.startswith("tosa."):
            self._lower_tosa(op, origin, graph)
        else:
            raise Refusal(*lacking(op.name))

    def _lower_tosa(self, op: Operation, origin: SourceNode | None, graph: Graph) -> None:
        """MLIR's own lowering leaves constants, reshapes and more to later passes."""
        if op.regions:
            raise Refusal("TOSA's control flow, among linalg ops", "run mlir-opt --tosa-to-scf first")
        alone = Graph(outputs=op.results)
        super().convert(op, origin, alone)
        if not alone.ops:
            return
        alone.inputs = alone.captures()
        module = Module(alone, Interface.of(alone), self.variables)
        verify(module)
        lowered = lower_to_linalg(module).graph
        lowered = lowered.copy(dict(zip(lowered.inputs, alone.inputs, strict=True)))
        graph.ops += lowered.ops
        self.replace(op, *lowered.outputs)

    def _stage_op(self, op: Operation, origin: SourceNode | None) -> Op:
        name, signature = op.name, SIGNATURES[op.name]
        if op.attrs.get("unsignedCmp"):
            raise Refusal("its bounds are unsigned")
        if name in STRUCTURED_OPS:
            self.check_inits(op)
        fold_sizes(self, op)
        spells_out_body = name in STRUCTURED_OPS and not signature.regions and bool(op.regions)
        operands = None if signature.variadic else signature.operands
        self.check_counts(op, operands, signature.results, signature.regions + spells_out_body)
        attrs = self.attributes(op, signature.attrs) | self._optional_attributes(op)
        if len(op.results) == 1 and not op.results[0].type.is_static:
            refine(op.results[0], result_shape(op, attrs))
        has_effect = name.startswith(("ml_program.", "cf."))
        converted = Op(name, op.operands, op.results, attrs, self.regions(op), origin, has_effect)
        is_casting_fill = name == "linalg.fill" and op.operands[0].dtype is not op.operands[1].dtype
        return self._by_its_body(op, converted) if spells_out_body or is_casting_fill else converted

    def _by_its_body(self, op: Operation, named: Op) -> Op:
        """The generic form gives a named op's body, and MLIR computes what that says, whatever the name."""
        spelled, named.regions = named.regions, ()
        try:
            view = generic_view(named)
        except ValueError:
            raise self.error(op, f"its attributes do not fit its operands: {named.attrs}") from None
        body = spelled[0] if spelled else view.body
        is_obsolete = named.name == "linalg.fill" and body.ops  # since LLVM 22, a fill may not cast
        if outline(body) == outline(view.body) and not is_obsolete:
            return named
        return Op("linalg.generic", named.inputs, named.outputs, view.attrs, (body,), named.origin)

    def check_inits(self, op: Operation) -> None:
        """The results take from the inits any sizes that they leave unknown."""
        counts = self.integers(op, "operandSegmentSizes") if "operandSegmentSizes" in op.attrs else None
        if not op.results or counts not in (None, (len(op.operands) - len(op.results), len(op.results))):
            raise self.error(op, f"needs one result for each of its outs; found {len(op.results)}")
        for result, init in zip(reversed(op.results), reversed(op.operands), strict=False):
            refine(result, init.shape)

    def attributes(self, op: Operation, names: tuple[str, ...]) -> dict[str, Any]:
        if op.attrs.get("roundingmode", _NEAREST_EVEN[0]) not in _NEAREST_EVEN:
            raise Refusal("it has a rounding mode, and only rounding to nearest even is known")
        flags = op.attrs.get("overflowFlags")
        is_checked = op.name in MAY_OVERFLOW and isinstance(flags, str) and "nsw" in flags
        return {name: self.stage_attribute(op, name) for name in names} | (NO_OVERFLOW if is_checked else {})

    def _optional_attributes(self, op: Operation) -> dict[str, Any]:
        """Only those that differ from the default, as the lowering leaves them.

        MLIR lets any op carry these names, and ignores them where the op's definition does not have them.
        """
        attrs: dict[str, Any] = {}
        if op.attrs.get("cast") == "cast_unsigned":
            if op.name == "linalg.batch_reduce_matmul" and not op.regions:
                raise Refusal("it asks for cast_unsigned, which MLIR accepts and then computes as signed")
            attrs |= {"cast": "cast_unsigned"} if op.name in _TAKES_CAST else {}
        named = NAMED_OPS.get(op.name)
        if named is not None and named.has_strides:
            attrs |= {name: self.integers(op, name) for name in ("strides", "dilations") if name in op.attrs}
        elif named is not None and op.name in TAKES_MAPS and "indexing_maps" in op.attrs:
            maps = self.stage_attribute(op, "indexing_maps")
            attrs |= {} if maps == named.maps() else {"indexing_maps": maps}
        return attrs

    def stage_attribute(self, op: Operation, name: str) -> Any:
        match name:
            case "indexing_maps":
                maps = self.attribute(op, name, tuple)
                if not all(isinstance(indexing, AffineMap) for indexing in maps):
                    raise self.error(op, f"{name} must hold affine maps")
                return maps
            case "iterator_types":
                kinds = self.attribute(op, name, tuple)
                if not all(kind in ("parallel", "reduction") for kind in kinds):
                    raise self.error(op, f'{name} must hold "parallel" or "reduction"')
                return kinds
            case "reassociation":
                return tuple(self.integers_in(op, name, group) for group in self.attribute(op, name, tuple))
            case "predicate":
                number, predicates = self.integer(op, name), PREDICATES[op.name]
                if not 0 <= number < len(predicates):
                    raise self.error(op, f"there is no predicate {number}")
                return predicates[number]
            case "name":
                return self.attribute(op, "global" if "global" in op.attrs else name, str)
            case "msg":
                return self.attribute(op, name, str)
            case "dim":
                return self.integer(op, name)
            case "static_offsets":
                offsets = self.integers(op, name)
                if any(MLIR_DYNAMIC < offset < 0 for offset in offsets):
                    raise self.error(op, "an offset must not be negative")
                return tuple(DYNAMIC if offset == MLIR_DYNAMIC else offset for offset in offsets)
        return self.integers(op, name)


def _casts_in_body(op: Operation) -> list[Operation]:
    is_structured = op.name.startswith("linalg.") and len(op.regions) == 1
    operations = op.regions[0].operations if is_structured else []
    return [inner for inner in operations if inner.name == "builtin.unrealized_conversion_cast"]
