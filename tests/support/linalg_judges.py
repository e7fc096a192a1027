"""MLIR and IREE as judges of linalg, and comparisons between stages."""

import pickle
import tempfile
from pathlib import Path

import numpy as np

from tests.support.mlir_text import parsed
from tests.support.mlir_text import written as to_text  # noqa: F401
from tests.support.outside import judge, run_tool, system_tool
from tosaport.formats.mlir import read_functions
from tosaport.lowering.linalg import lower_to_linalg, verify_linalg
from tosaport.runtime.linalg import LinalgExecutor
from tosaport.runtime.tosa import TosaExecutor

# By the size of a float: a few units in the last place, at the scale of the largest element.
_TOLERANCES = {8: 1e-12, 4: 1e-5, 2: 2**-7, 1: 0}

_IREE_DRIVER = """
import pickle, sys
import numpy as np
from iree import compiler, runtime

text, calls = pickle.load(open(sys.argv[1], "rb"))
flags = ["--iree-llvmcpu-target-cpu=host"]
binary = compiler.compile_str(text, target_backends=["llvm-cpu"], extra_args=flags)
module = runtime.load_vm_flatbuffer(binary, driver="local-sync")
results = []
for name, inputs in calls:
    outputs = module[name](*inputs)
    results.append([np.array(array) for array in (outputs if isinstance(outputs, tuple) else [outputs])])
pickle.dump(results, open(sys.argv[1], "wb"))
"""


def from_text(text, function=None):
    module = parsed(text, function)
    verify_linalg(module)
    return module


def functions_from_text(text):
    return list(read_functions(memoryview(text.encode())).values())


def mlir_opt(text, *flags):
    """What mlir-opt prints. It verifies its input, and fails the test if that is wrong."""
    return run_tool(system_tool("mlir-opt-22"), *flags, input=text)


def run_on_iree(text, calls):
    """Compiles for the CPU and makes each (function name, inputs) call in turn. Gives each one's outputs."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "exchange.pickle"
        exchange.write_bytes(pickle.dumps((text, calls)))
        run_tool(judge("iree"), "-c", _IREE_DRIVER, exchange)
        return pickle.loads(exchange.read_bytes())


def assert_same(actual, expected, label="", slack=1):
    """Lists of arrays: integers equal, floats close, NaNs and infinities in the same places."""
    for found, wanted in zip(actual, expected, strict=True):
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype), label
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(found, wanted, label)
            continue
        tolerance = slack * _TOLERANCES[wanted.itemsize]
        with np.errstate(invalid="ignore"):
            found, wanted = found.astype(np.float64), wanted.astype(np.float64)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(found, wanted, tolerance, tolerance * scale, err_msg=label)


def assert_lowers(module, *inputs, label=""):
    """Checks that the linalg gives what the TOSA does, and returns it."""
    lowered = lower_to_linalg(module)
    assert_same(LinalgExecutor(lowered).run(inputs), TosaExecutor(module).run(inputs), label)
    return lowered


def random_array(rng, shape, dtype):
    """Integers over the type's whole range, or floats near 1."""
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape)).astype(dtype.numpy)
    return np.asarray(rng.integers(dtype.min, dtype.max, shape, dtype.numpy, endpoint=True))


def random_inputs(module, seed=0):
    rng = np.random.default_rng(seed)
    return [random_array(rng, value.shape, value.dtype) for value in module.graph.inputs]
