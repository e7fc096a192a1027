"""Control flow, state and CUSTOM. These steer execution, so the executor runs them itself.

CONST, CONST_SHAPE and VARIABLE have no entry: the IR holds them as constant values, tuples in
`Op.attrs` and `Module.variables`, and each format writes them out as ops.
"""

from __future__ import annotations

from tosaport.tosa.table import OPS, STRING, TENSOR, TENSOR_LIST, OpDef

for _definition in (
    OpDef(
        "cond_if",
        {"condition": TENSOR, "input_list": TENSOR_LIST},
        results=None,
        regions=("then_graph", "else_graph"),
    ),
    OpDef("while_loop", {"input_list": TENSOR_LIST}, results=None, regions=("cond_graph", "body_graph")),
    OpDef("variable_read", {}, {"name": STRING}, has_effect=True),
    OpDef("variable_write", {"input1": TENSOR}, {"name": STRING}, results=0, has_effect=True),
    OpDef(
        "custom",
        {"input_list": TENSOR_LIST},
        {"operator_name": STRING, "domain_name": STRING, "implementation_attrs": STRING},
        results=None,
        has_effect=True,
    ),
):
    OPS[_definition.name] = _definition
