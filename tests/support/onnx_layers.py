"""Small ONNX networks, float and quantized, and their comparison with onnxruntime."""

import random

import numpy as np
import onnxruntime
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tosaport
from tests.support.tosa_judges import run_reference_by_name

MICROSOFT = "com.microsoft"


class Net:
    """`net.Conv(x, array, pads=...)` adds a node. Arrays become initializers, and None an absent input."""

    def __init__(self, seed=0, opset=21):
        self.rng, self.choose, self.opset = np.random.default_rng(seed), random.Random(seed), opset
        self.nodes, self.initializers, self.feed = [], [], {}

    def pick(self, *options):
        return self.choose.choice(options)

    def sizes(self, count, least, most):
        return [self.choose.randint(least, most) for _ in range(count)]

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def integers(self, dtype, *shape):
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def input(self, array):
        name = f"x{len(self.feed)}"
        self.feed[name] = np.asarray(array)
        return name

    def _name(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        self.initializers.append(numpy_helper.from_array(np.asarray(operand), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)

        def add(*operands, outputs=1, **attrs):
            name = f"{op_type}{len(self.nodes)}"
            results = [f"{name}:{index}" for index in range(outputs)]
            self.nodes.append(
                helper.make_node(op_type, list(map(self._name, operands)), results, name, **attrs)
            )
            return results[0] if outputs == 1 else results

        return add

    def parameters(self, reach=4.0, dtype=np.int8):
        """A scale and a zero point whose range is about 2 * `reach` wide."""
        limits = np.iinfo(dtype)
        scale = self.rng.uniform(0.7, 1.4) * 2 * reach / (limits.max - limits.min)
        zero_point = limits.min + (limits.max - limits.min) * self.rng.uniform(0.3, 0.7)
        return np.float32(scale), dtype(zero_point)

    def quantized_input(self, *shape, dtype=np.int8, reach=4.0):
        return self.DequantizeLinear(self.input(self.integers(dtype, *shape)), *self.parameters(reach, dtype))

    def requantized(self, x, reach=4.0, dtype=np.int8):
        parameters = self.parameters(reach, dtype)
        return self.DequantizeLinear(self.QuantizeLinear(x, *parameters), *parameters)

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feed.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "net", inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def expected(self, *outputs):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.add_session_config_entry("session.x64quantprecision", "1")
        return onnxruntime.InferenceSession(self.model(*outputs), options).run(None, self.feed)

    def results(self, *outputs, **options):
        """The program, and its outputs on our executor and on the reference model."""
        program = tosaport.load(self.model(*outputs), **options)
        return program, [program.run(self.feed), *run_reference_by_name(program, self.feed)]

    def assert_matches(self, *outputs, tolerance=2e-5):
        return self._assert_gives(outputs, self.expected(*outputs), tolerance)

    def assert_matches_onnx(self, *outputs):
        """Against ONNX's own evaluator, for what onnxruntime cannot run or gets wrong."""
        return self._assert_gives(
            outputs, ReferenceEvaluator(self.model(*outputs)).run(None, self.feed), 2e-5
        )

    def _assert_gives(self, outputs, expected, tolerance):
        program, runs = self.results(*outputs)
        for run in runs:
            for ours, theirs in zip(run.values(), expected, strict=True):
                is_float = theirs.dtype.kind == "f"
                atol = tolerance * np.abs(theirs[np.isfinite(theirs)]).max(initial=1) if is_float else 0
                np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol, strict=True)
        return program

    def assert_integer_layer(self, real, reach=4.0, dtype=np.int8, width=None):
        """Quantizes `real`. TOSA must compute that without floats, and differ only at a rounding boundary."""
        scale, zero_point = self.parameters(reach, dtype)
        rounded = self.QuantizeLinear(real, scale, zero_point)
        theirs, reals = self.expected(rounded, real)
        return self.assert_rounds_alike(rounded, theirs, reals.astype(np.float64) / scale + zero_point, width)

    def assert_rounds_alike(self, name, theirs, unrounded, width=None):
        """`width` is in steps. By default it allows for onnxruntime's float32 arithmetic, and no more."""
        width = width or {1: 2e-3, 2: 0.1}[theirs.itemsize]
        program, runs = self.results(name, target="TOSA-1.0+INT+int16")
        for run in runs:
            ours = run[name]
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            differs = ours != theirs
            assert np.abs(ours.astype(int) - theirs).max() <= 1
            assert np.abs(unrounded - (ours.astype(int) + theirs) / 2)[differs].max(initial=0) <= width
        return program


def nets(*opsets):
    """A hypothesis strategy. A net draws everything else from its seed."""
    return st.builds(Net, st.integers(0, 2**32), st.sampled_from(opsets or (21,)))


def window_attributes(net, rank, dilated=True, pads_below_kernel=False):
    """Random attributes, and the least spatial sizes that they fit."""
    kernel = net.sizes(rank, 1, 4)
    attrs = {"kernel_shape": kernel, "strides": net.sizes(rank, 1, 3)}
    auto_pad = net.pick("NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    if auto_pad == "NOTSET":
        attrs["pads"] = [net.choose.randrange(taps if pads_below_kernel else 5) for taps in kernel * 2]
    else:
        attrs["auto_pad"] = auto_pad
    if dilated and not auto_pad.startswith("SAME"):  # onnxruntime does not combine the two
        attrs["dilations"] = net.sizes(rank, 1, net.pick(1, 3))
    if auto_pad.startswith("SAME"):  # it would pad by a negative amount
        attrs["strides"] = list(map(min, attrs["strides"], kernel))
    extents = [
        (taps - 1) * gap + 1 for taps, gap in zip(kernel, attrs.get("dilations", [1] * rank), strict=True)
    ]
    return attrs, [extent + net.choose.randrange(5) for extent in extents]
