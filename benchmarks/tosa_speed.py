"""CPU seconds for each pass over a TOSA graph, at two sizes, to show that all grow linearly.

Usage: python -m benchmarks.tosa_speed [OPS ...]
"""

import io
import sys
import time
from collections.abc import Callable

import numpy as np

import tosaport
from tosaport.formats.tosa_flatbuffer import read_tosa, write_tosa
from tosaport.ir import F32, Module, SourceNode, SourceTensor
from tosaport.tosa.target import Target
from tosaport.tosa.validation import validate
from tosaport.tosa.verifier import verify
from tosaport.tosa_builder import Builder
from tosaport.transforms.canonicalize import canonicalize


def chain(op_count: int) -> Module:
    """Blocks of five ops, each with an origin, of which one folds away."""
    b = Builder()
    x = b.input((4, 16), F32)
    for index in range(op_count // 5):
        b.origin = SourceNode(f"block{index}", "Block")
        rows = b.reshape(b.add(x, np.full(16, index + 1, np.float32)), (64,))
        x = b.op("tanh", b.clamp(b.reshape(rows, (16, 4) if index % 2 else (4, 16)), 0, 6))
        x = b.reshape(x, (4, 16))
        x.origins = (SourceTensor(f"t{index}", x.shape, "float32"),)
    return Module.of(b.finish(x))


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(module: Module) -> dict[str, float]:
    stream = io.BytesIO()
    return {
        "verify": seconds(lambda: verify(module)),
        "validate": seconds(lambda: validate(module, Target())),
        "write .tosa": seconds(lambda: write_tosa(module, stream)),
        "read .tosa": seconds(lambda: read_tosa(stream.getbuffer())),
        "load .tosa": seconds(lambda: tosaport.load(stream.getvalue())),
        "canonicalize": seconds(lambda: canonicalize(module)),
    }


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (10_000, 100_000)):
        module = chain(count)
        ops = len(module.graph.ops)
        print(f"{ops:>7} ops: " + ", ".join(f"{name} {time:.2f} s" for name, time in measure(module).items()))
