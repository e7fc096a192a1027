"""MLIR text in and out, and a way to compare what comes back with what went in."""

import io

from tests.support.outside import run_tool, system_tool
from tests.support.tosa_judges import tosa_tools
from tosaport.formats.mlir import read_mlir, write_functions


def written(*modules, quant_types=False):
    """One function for each module: `main` if there is one, else f0, f1 and so on."""
    names = ["main"] if len(modules) == 1 else [f"f{number}" for number in range(len(modules))]
    stream = io.BytesIO()
    write_functions(dict(zip(names, modules, strict=True)), stream, quant_types=quant_types)
    return stream.getvalue().decode()


def parsed(text, function=None):
    return read_mlir(memoryview(text.encode()), function)


def reprinted(text, llvm, *flags):
    """What LLVM 22 or 24 prints for `text`, which it verifies, with the locations."""
    tool = system_tool("mlir-opt-22") if llvm == 22 else tosa_tools("bin/tosa-opt")
    return run_tool(tool, "--mlir-print-debuginfo", "--mlir-disable-threading", *flags, input=text)


def structure(module, nodes=True):
    """All that a module holds, as plain data that compares by value. `nodes` includes the ops' origins."""
    numbers = {}

    def contents(array):
        return None if array is None else (array.dtype.name, array.shape, array.tobytes())

    def value(v):
        identity = numbers.setdefault(v, len(numbers)) if v.data is None else contents(v.data)
        return identity, v.type, v.quantization, v.origins

    def op(o):
        values = [value(v) for v in (*o.inputs, *o.outputs)]
        return o.name, values, o.attrs, [graph(r) for r in o.regions], nodes and o.origin, o.has_effect

    def graph(g):
        return [value(v) for v in g.inputs], [op(o) for o in g.ops], [value(v) for v in g.outputs]

    variables = {name: (v.type, contents(v.initial)) for name, v in module.variables.items()}
    return module.stage, module.interface, variables, graph(module.graph)
