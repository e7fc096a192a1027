"""Each kind of work that is compared. Given a model, it yields a row, our figure and the peer's."""

import sys
from typing import NamedTuple

import tosaport
from benchmarks import peers
from benchmarks import vulkan as vulkan_contenders
from benchmarks.measure import TOSAPORT, best_time, process_cost
from tosaport.runtime.boundary import user_outputs

MEGABYTE = 1 << 20
_IMPORT_NUMPY = """
import gc, os
gc.disable()
os.environ["OPENBLAS_NUM_THREADS"] = "1"
import numpy
os._exit(0)
"""


class Row(NamedTuple):
    name: str
    goal: float = 0


ROWS = (
    ONNX := Row("ONNX to .tosa", 4),
    ONNX_MEMORY := Row("  its peak GB, over 50 MB", 2),
    LARGE_TFLITE := Row("TFLite over 1 MB to .tosa", 2),
    SMALL_TFLITE := Row("TFLite under 1 MB to .tosa", 1.3),
    TFLITE_FLOOR := Row("  if we did no more than import numpy"),
    TFLITE_CALL := Row("  as a call in a running Python"),
    REFERENCE_MODEL := Row("inference, reference model", 10),
    LITERT := Row("inference, LiteRT reference kernels", 2),
    ONNXRUNTIME := Row("inference, optimized onnxruntime", 0.4),
    VULKAN := Row("inference on Vulkan", 2),
    KERNELS := Row("compiling kernels, IREE", 5),
    CHECK := Row("check", 3),
)


def convert(subject):
    saved = subject.folder / "ours.tosa"
    ours = process_cost([TOSAPORT, "convert", subject.path, "-o", saved])
    subject.require_right_peer()
    peer = process_cost(*subject.peer_conversion)
    if subject.path.suffix == ".onnx":
        yield ONNX, ours.seconds, peer.seconds
        if subject.size > 50 * MEGABYTE:
            yield ONNX_MEMORY, ours.peak_mb / 1024, peer.peak_mb / 1024
        return
    yield SMALL_TFLITE if subject.size < MEGABYTE else LARGE_TFLITE, ours.seconds, peer.seconds
    yield TFLITE_FLOOR, process_cost([sys.executable, "-c", _IMPORT_NUMPY]).seconds, peer.seconds
    call = best_time(lambda: tosaport.load(subject.path).save(saved))
    yield TFLITE_CALL, call, peers.time_arm_converter_call(subject.path, subject.folder / "call.mlir")


def reference(subject):
    subject.program.save(graph := subject.folder / "ours.tosa")
    seconds, outputs = peers.run_reference_model(graph, subject.graph_inputs, rounds=5)
    subject.require_close(user_outputs(subject.program.interface, outputs).values(), "the reference model")
    yield REFERENCE_MODEL, subject.our_inference, seconds


def runtime(subject):
    if subject.path.suffix == ".tflite" and not subject.is_float and subject.size > MEGABYTE:
        row = LITERT
    elif subject.path.suffix == ".onnx" and subject.is_float and subject.size > 20 * MEGABYTE:
        row = ONNXRUNTIME
    else:
        return
    ours = subject.our_inference
    run = peers.source_runtime(subject.path, subject.inputs)
    subject.require_close(run(), "the source runtime")
    yield row, ours, best_time(run, rounds=20, budget=3)


def vulkan(subject):
    if subject.size > 20 * MEGABYTE:  # minutes for each peer
        return
    ours, *others = vulkan_contenders.measure(subject.program, subject.graph_inputs, subject.folder)
    assert any(others), "neither peer gives the right answer"
    yield VULKAN, ours.running, min(peer.running for peer in others if peer)
    if iree := others[0]:
        yield KERNELS, ours.compiling, iree.compiling


def check(subject):
    subject.require_right_peer()
    ours = process_cost([TOSAPORT, "check", subject.path, "-i", subject.inputs_file])
    peer = process_cost(
        *subject.peer_conversion,
        peers.reference_model_command(subject.peer_file, subject.graph_inputs),
        peers.source_runtime_command(subject.path, subject.inputs_file),
    )
    yield CHECK, ours.seconds, peer.seconds


WORK = {work.__name__: work for work in (convert, reference, runtime, vulkan, check)}
