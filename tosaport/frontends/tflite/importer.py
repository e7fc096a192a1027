"""From a .tflite file to a TOSA module, with the boundary that the user asked for."""

from __future__ import annotations

import numpy as np

from tosaport.errors import Problem, UnsupportedError
from tosaport.frontends.options import LoadOptions
from tosaport.frontends.tflite import boundary
from tosaport.frontends.tflite.decoding import read_model
from tosaport.frontends.tflite.scope import Conversion, Scope
from tosaport.frontends.tflite.selection import Selection, select
from tosaport.frontends.tflite.tensors import hold_array
from tosaport.ir import Interface, Module, Port, SourceNode
from tosaport.tosa_builder import Builder


def import_tflite(data: memoryview, options: LoadOptions) -> Module:
    model = read_model(data)
    if model.unsupported:
        raise UnsupportedError([Problem("", "the model", model.unsupported)])
    selection = select(model, options)
    conversion = Conversion(model, options, selection.notes)
    b, scope = Builder(), Scope(conversion, selection.subgraph)
    with np.errstate(all="ignore"):
        inputs = _add_inputs(b, scope, selection)
        scope.run(b, selection.operators)
        outputs = _add_outputs(b, scope, selection)
    if conversion.problems:
        raise UnsupportedError(list(conversion.problems))
    notes = list(dict.fromkeys(conversion.notes))
    return Module(b.graph, Interface(inputs, outputs), conversion.state.variables, notes)


def _add_inputs(b: Builder, scope: Scope, selection: Selection) -> tuple[Port, ...]:
    shapes = boundary.input_shapes(selection.inputs, scope.options, scope.conversion.notes)
    frozen = boundary.by_tensor(scope.options.constants, selection.inputs)
    ports = []
    for name, tensor in selection.inputs.items():
        b.origin = SourceNode(name, "input")
        scope.failed.add(tensor)
        with scope.conversion.reporting("", f'input "{name}"'):
            if tensor in frozen:
                array = boundary.frozen_array(name, tensor, shapes[tensor], frozen[tensor])
                scope.values[tensor] = hold_array(tensor, array)
            else:
                scope.values[tensor] = boundary.enter(b, tensor, shapes[tensor])
                ports.append(boundary.port(name, tensor, shapes[tensor]))
            scope.failed.remove(tensor)
    scope.given = set(selection.inputs.values())
    return tuple(ports)


def _add_outputs(b: Builder, scope: Scope, selection: Selection) -> tuple[Port, ...]:
    ports, values = [], []
    for name, tensor in selection.outputs.items():
        b.origin = SourceNode(name, "output")
        if tensor not in scope.failed:
            with scope.conversion.reporting("", f'output "{name}"'):
                value, shape = boundary.leave(b, tensor, scope.read(b, tensor))
                values += b.finish(value).outputs
                ports.append(boundary.port(name, tensor, shape))
    b.finish(*values)
    return tuple(ports)
