"""The ops of the linalg stage. Names and operand order are MLIR's.

A region's terminator is implicit: its operands are `Graph.outputs`. Regions may read the values around
them. Scalar ops (`scalars.py`), `tensor.extract` and `cf.assert` appear in bodies and outside them.
Structured ops (`structured.py`) take their inputs and then one init per result. Of them, only
`linalg.generic` and `linalg.reduce` hold a region. Shapes are static, except that structured ops which
are only being rewritten, and not run or compiled, may have sizes of `?`.
"""

from __future__ import annotations

from dataclasses import dataclass

from tosaport.lowering.linalg.named import NAMED_OPS
from tosaport.lowering.linalg.scalars import SCALAR_OPS

STATIC_SHAPES = "give every tensor a static shape, and run mlir-opt --canonicalize"

DYNAMIC = -1
"""In `static_offsets`: this offset is the op's next `index` operand."""


@dataclass(frozen=True)
class Signature:
    """`operands` is how many an op takes at least, and exactly unless `variadic`."""

    operands: int
    attrs: tuple[str, ...] = ()
    variadic: bool = False
    regions: int = 0
    results: int | None = 1


_SLICE = ("static_offsets", "static_sizes", "static_strides")

SIGNATURES: dict[str, Signature] = {
    # indexing_maps: AffineMaps. iterator_types: "parallel" or "reduction".
    "linalg.generic": Signature(1, ("indexing_maps", "iterator_types"), True, regions=1, results=None),
    "linalg.reduce": Signature(2, ("dimensions",), True, regions=1, results=None),
    "linalg.fill": Signature(2),
    "linalg.copy": Signature(2),
    "linalg.transpose": Signature(2, ("permutation",)),
    "linalg.broadcast": Signature(2, ("dimensions",)),
    "linalg.index": Signature(0, ("dim",)),
    "cf.assert": Signature(1, ("msg",), results=0),  # has_effect is set
    "tensor.empty": Signature(0),
    "tensor.bitcast": Signature(1),
    # reassociation: for each axis of the lower rank, the tuple of axes that it stands for.
    "tensor.collapse_shape": Signature(1, ("reassociation",)),
    "tensor.expand_shape": Signature(1, ("reassociation",)),
    # The region takes one index per axis, and yields the padding value.
    "tensor.pad": Signature(1, ("static_low", "static_high"), regions=1),
    "tensor.concat": Signature(1, ("dim",), variadic=True),
    "tensor.extract": Signature(1, variadic=True),  # tensor, one index per axis
    "tensor.extract_slice": Signature(1, _SLICE, variadic=True),  # source, dynamic offsets
    "tensor.insert_slice": Signature(2, _SLICE, variadic=True),  # source, destination, dynamic offsets
    # An i1 scalar. The regions take no arguments.
    "scf.if": Signature(1, regions=2, results=None),
    # The first region yields an i1 scalar and then the values for the second region, or the results.
    "scf.while": Signature(0, variadic=True, regions=2, results=None),
    # Lower bound, upper bound, step, initial values. The region takes the index and then the values.
    "scf.for": Signature(3, variadic=True, regions=1, results=None),
    # name: a key of `Module.variables`. Both have `has_effect` set.
    "ml_program.global_load": Signature(0, ("name",)),
    "ml_program.global_store": Signature(1, ("name",), results=0),
    # These may have `strides` and `dilations`; the matmuls, `indexing_maps` and cast = "cast_unsigned".
    **{name: Signature(5 if op.quantized else 3) for name, op in NAMED_OPS.items()},
    **{
        name: Signature(op.arity, ("predicate",) if op.gives == "bool" else (), results=op.results)
        for name, op in SCALAR_OPS.items()
    },
}
