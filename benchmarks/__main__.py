"""tosaport beside its peers: python -m benchmarks [--only WORK,...] [MODEL...]

Run it from the project's root on a quiet machine. Each ratio is the peer's time over ours, so above 1 we
are ahead. A peer that fails on a model, or whose answer is wrong, is listed and left out of the means.
"""

import argparse
import statistics
import tempfile
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.tools.onnx_model_utils import fix_output_shapes, make_input_shape_fixed

import tosaport
from benchmarks import peers, vulkan
from benchmarks.measure import TOSAPORT, best_time, model_path, process_cost
from tosaport.formats.arrays import write_npz
from tosaport.runtime.boundary import graph_inputs, user_outputs
from tosaport.validate.generate import generate_inputs

TUNED_ON = (
    "tiny_kws_int8", "tiny_resnet_int8", "tiny_resnet_f32", "mbv2_int8",
    "yunet", "yunet_qdq_i8", "resnet50", "minilm",
)  # fmt: skip
CHOSEN_AFTER_TUNING = (
    "micro_speech_int8",
    "mbv2_torch_int8",
    "deeplabv3_f32",
    "ultraface_rfb320",
    "distilgpt2",
)
MEGABYTE = 1 << 20


class Subject:
    """One model, with static shapes since the peers need them, and one input."""

    def __init__(self, name, folder):
        self.name, self.folder, self.path = name, folder, model_path(name)
        self.size = sum(file.stat().st_size for file in self.path.parent.glob(f"{self.path.name}*"))
        given = self.path.with_suffix(".npz")
        self.inputs = dict(np.load(given)) if given.exists() else {}
        if self.inputs:
            self._pin_shapes()
        self.program = tosaport.load(self.path)
        self.inputs = self.inputs or generate_inputs(self.program.inputs, seed=0)
        self.inputs_file = folder / "inputs.npz"
        write_npz(self.inputs_file, self.inputs)
        types = [value.type for value in self.program.module.graph.inputs]
        self.graph_inputs = graph_inputs(self.program.interface, types, self.inputs)
        self.peer_file = folder / "peer.tosa"
        self.peer_conversion = peers.conversion_commands(self.path, self.peer_file)

    def _pin_shapes(self):
        graph = onnx.load(self.path, load_external_data=False).graph
        if not any(dim.dim_param for port in graph.input for dim in port.type.tensor_type.shape.dim):
            return
        model = onnx.load(self.path)
        for name, array in self.inputs.items():
            make_input_shape_fixed(model.graph, name, array.shape)
        fix_output_shapes(model)
        self.path = self.folder / "static.onnx"
        onnx.save(model, self.path)

    @cached_property
    def is_float(self):
        ops = self.program.module.graph.walk()
        return not any(op.name == "rescale" or op.inputs[0].dtype.bits == 8 for op in ops if op.inputs)

    @cached_property
    def ours(self):
        """Our outputs, once `check` has proved them against the source runtime."""
        if not (report := tosaport.check(self.path, data=self.inputs)).ok:
            raise SystemExit(f"{self.name}: our own answer is wrong\n{report}")
        return list(self.program.run(self.inputs).values())

    @cached_property
    def our_inference(self):
        return best_time(lambda: self.program.run(self.inputs), rounds=20, budget=3)

    def require_right_peer(self):
        process_cost(*self.peer_conversion, rounds=1)
        peers.finish_conversion(self.path, self.peer_file)
        self.require_close(peers.run_reference_model(self.peer_file, self.graph_inputs)[1], "the peer's TOSA")

    def require_close(self, outputs, what):
        """A peer's quantized answer may be a few steps off. Ours is held to far less, by `check`."""
        for found, expected in zip(outputs, self.ours, strict=True):
            if found.dtype.kind in "iu" and found.itemsize == expected.itemsize:
                found = found.view(expected.dtype)
            limit = (1e-3 if self.is_float else 0.1) * np.abs(expected.astype(float)).max()
            assert np.abs(found.reshape(expected.shape).astype(float) - expected).max() <= limit, (
                f"{what} is wrong"
            )


def convert(subject):
    ours = process_cost([TOSAPORT, "convert", subject.path, "-o", subject.folder / "ours.tosa"])
    subject.require_right_peer()
    peer = process_cost(*subject.peer_conversion)
    if subject.path.suffix == ".onnx":
        yield "ONNX to .tosa", ours.seconds, peer.seconds
        if subject.size > 50 * MEGABYTE:
            yield "ONNX over 50 MB, peak GB", ours.peak_mb / 1024, peer.peak_mb / 1024
    else:
        yield (
            f"TFLite {'under' if subject.size < MEGABYTE else 'over'} 1 MB to .tosa",
            ours.seconds,
            peer.seconds,
        )


def reference(subject):
    subject.program.save(graph := subject.folder / "ours.tosa")
    seconds, outputs = peers.run_reference_model(graph, subject.graph_inputs, rounds=5)
    subject.require_close(user_outputs(subject.program.interface, outputs).values(), "the reference model")
    yield "inference, reference model", subject.our_inference, seconds


def runtime(subject):
    if subject.path.suffix == ".tflite" and not subject.is_float and subject.size > MEGABYTE:
        row = "inference, LiteRT reference kernels"
    elif subject.path.suffix == ".onnx" and subject.is_float and subject.size > 20 * MEGABYTE:
        row = "inference, optimized onnxruntime"
    else:
        return
    ours = subject.our_inference
    run = peers.source_runtime(subject.path, subject.inputs)
    subject.require_close(run(), "the source runtime")
    yield row, ours, best_time(run, rounds=20, budget=3)


def check(subject):
    subject.require_right_peer()
    ours = process_cost([TOSAPORT, "check", subject.path, "-i", subject.inputs_file], rounds=3)
    peer = process_cost(
        *subject.peer_conversion,
        peers.reference_model_command(subject.peer_file, subject.graph_inputs),
        peers.source_runtime_command(subject.path, subject.inputs_file),
        rounds=3,
    )
    yield "check", ours.seconds, peer.seconds


WORK = {work.__name__: work for work in (convert, reference, runtime, check)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*TUNED_ON, *CHOSEN_AFTER_TUNING])
    parser.add_argument("--only", type=lambda text: text.split(","), default=[*WORK, "vulkan"])
    arguments = parser.parse_args()
    peers.install()
    ratios = defaultdict(list)
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            subject = Subject(name, Path(folder))
            for work in (WORK[key] for key in arguments.only if key in WORK):
                try:
                    for row, ours, peer in work(subject):
                        ratios[row, name in TUNED_ON].append(peer / ours)
                        print(f"{name:20}{row:38}{ours:9.4f}{peer:9.4f}{peer / ours:8.2f}x", flush=True)
                except AssertionError as error:
                    print(
                        f"{name:20}{work.__name__}: left out: {' '.join(str(error).split())[:200]}",
                        flush=True,
                    )
    print("\nGeometric means")
    for (row, is_tuned), values in sorted(ratios.items()):
        group = f"{len(values)} {'tuned on' if is_tuned else 'chosen after tuning'}"
        print(f"{row:38}{group:24}{statistics.geometric_mean(values):7.2f}x, least {min(values):.2f}x")
    if "vulkan" in arguments.only:
        vulkan.main(vulkan.MODELS)


if __name__ == "__main__":
    main()
