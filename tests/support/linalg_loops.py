"""linalg's definition taken literally, one iteration at a time, to judge the executor's quick paths."""

import numpy as np

from tosaport.lowering.linalg.scalars import scalar_function
from tosaport.lowering.linalg.structured import generic_view


def run_literally(module, inputs):
    """For a module that is one structured op on its inputs and constants."""
    (op,) = module.graph.ops
    view = generic_view(op)
    known = dict(zip(module.graph.inputs, inputs, strict=True))
    arrays = [np.array(known.get(operand, operand.data)) for operand in view.operands]
    count = len(view.inputs)
    with np.errstate(all="ignore"):
        for loops in np.ndindex(view.extents):
            places = [tuple(result.evaluate(loops) for result in each.results) for each in view.maps]
            elements = [array[place] for array, place in zip(arrays, places, strict=True)]
            yielded = _run_body(view.body, known | dict(zip(view.body.inputs, elements, strict=True)), loops)
            for array, place, element in zip(arrays[count:], places[count:], yielded, strict=True):
                array[place] = element
    return arrays[count:]


def _run_body(body, known, loops):
    for op in body.ops:
        operands = [known.get(value, value.data) for value in op.inputs]
        if op.name == "linalg.index":
            results = np.int64(loops[op.attrs["dim"]])
        elif op.name == "tensor.extract":
            results = operands[0][tuple(operands[1:])]
        else:
            types = op.inputs[-1].dtype, op.outputs[0].dtype
            results = scalar_function(op.name, *types, op.attrs.get("predicate", ""))(*operands)
        known.update(zip(op.outputs, results if len(op.outputs) > 1 else [results], strict=True))
    return [known.get(value, value.data) for value in body.outputs]
