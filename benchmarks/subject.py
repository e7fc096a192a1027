"""A model made ready for every contender, and the checks on their answers."""

from functools import cached_property

import numpy as np
import onnx
from onnxruntime.tools.onnx_model_utils import fix_output_shapes, make_input_shape_fixed

import tosaport
from benchmarks import peers
from benchmarks.measure import best_time, model_path, process_cost
from tosaport.formats.arrays import write_npz
from tosaport.runtime.boundary import graph_inputs
from tosaport.validate.generate import generate_inputs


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
