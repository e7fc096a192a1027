"""Times `tosaport.load` on large MLIR files, and on chains of more and more ops."""

import tempfile
import time
from pathlib import Path

import numpy as np

import tosaport
from tosaport.ir import F32, I8, Module, SourceNode, SourceTensor
from tosaport.program import TosaProgram
from tosaport.tosa_builder import Builder

FILE_BYTES = 100_000_000
RNG = np.random.default_rng(0)


def layers(count, width):
    """Three ops for each of `count` layers, with origins, as a converted model has them."""
    b = Builder()
    x = b.input((1, width), F32)
    for number in range(count):
        b.origin = SourceNode(f"layer{number}", "Mul")
        x = b.clamp(b.op("tanh", b.add(x, RNG.random((1, width), np.float32))), 0, 6)
        x.origins = (SourceTensor(f"tensor{number}", x.shape, "float32"),)
    return TosaProgram(Module.of(b.finish(x)))


def one_constant(attribute, type, after=""):
    return f"""func.func @main() -> {type} {{
        %0 = "tosa.const"() <{{values = {attribute} : {type}}}> : () -> {type}
        return %0 : {type} }} {after}"""


def listed(block, dtype):
    repeats = FILE_BYTES // len(block)
    size = repeats * (block.count(",") + 1)
    return one_constant(f"dense<[{', '.join([block] * repeats)}]>", f"tensor<{size}x{dtype}>")


def resource():
    blob = (
        f'{{-# dialect_resources: {{ builtin: {{ w: "0x01000000{RNG.bytes(FILE_BYTES // 2).hex()}" }} }} #-}}'
    )
    return one_constant("dense_resource<w>", f"tensor<{FILE_BYTES // 2}xi8>", blob)


def cases():
    yield "hexadecimal weights, 3,000 ops", layers(1000, FILE_BYTES // 8000)
    yield "dense_resource", resource()
    yield "decimal f32", listed(", ".join(f"{x:.8e}" for x in RNG.standard_normal(1000)), F32)
    yield "decimal i8", listed(", ".join(map(str, RNG.integers(-128, 128, 1000))), I8)
    for count in (1000, 10_000, 100_000):
        yield f"{count:,} ops", layers(count // 3, 8)


def cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def main():
    print(f"{'file':32}{'MB':>7}{'save, s':>9}{'load, s':>9}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.mlir")
        layers(1, 1).save(path)
        tosaport.load(path)  # so that no row pays for the imports
        for name, content in cases():
            if isinstance(content, str):
                path.write_text(content)
            saving = "" if isinstance(content, str) else f"{cpu_seconds(content.save, path):.2f}"
            del content
            print(
                f"{name:32}{path.stat().st_size / 1e6:7.1f}{saving:>9}{cpu_seconds(tosaport.load, path):9.2f}"
            )


if __name__ == "__main__":
    main()
