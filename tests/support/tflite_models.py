"""Builds small .tflite files, and runs them in LiteRT's reference kernels.

m = ModelBuilder()
x = m.input((1, 4), "int8", (0.1, -3))
y = m.op("SOFTMAX", [x], Spec("int8", (1 / 256, -128)), beta=1.0)
data = m.build(y)
"""

from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

_OPTIONS = {
    name.removesuffix("OptionsT").lower(): kind
    for name, kind in vars(schema).items()
    if name.endswith("OptionsT")
}
_OPTIONS_OF = {
    "pool2d": ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"],
    "reducer": ["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL"],
    "l2norm": ["L2_NORMALIZATION"],
    "conv3d": ["CONV_3D_TRANSPOSE"],
    "sequencernn": ["UNIDIRECTIONAL_SEQUENCE_RNN"],
}
_OPTIONS |= {op.replace("_", "").lower(): _OPTIONS[kind] for kind, ops in _OPTIONS_OF.items() for op in ops}
_FIRST_VERSIONS = {"BROADCAST_TO": 2}


class Spec(NamedTuple):
    """A tensor's type, its (scale, zero point) or (scales, zero points, axis), and its shape.

    LiteRT works out the shape of an operator's output, so that may be left out.
    """

    type: str = "float32"
    quantization: tuple | None = None
    shape: tuple = ()
    name: str | None = None


def table(kind, **fields):
    """An object of the schema, with fields in snake case."""
    made = kind()
    names = {name.lower(): name for name in vars(made)}
    for name, value in fields.items():
        setattr(made, names[name.replace("_", "")], value)
    return made


def serialized(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def packed(array, bits):
    """Narrow integers as the file holds them: several to a byte, the first in the lowest bits."""
    fields = np.pad(array.ravel(), (0, -array.size % (8 // bits))).astype(np.uint8) & (1 << bits) - 1
    return (fields.reshape(-1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)).sum(
        axis=1, dtype=np.uint8
    )


class ModelBuilder:
    """Builds one subgraph. Tensors are their indices, and None is an omitted input."""

    def __init__(self, model=None):
        self.model = model or table(
            schema.ModelT,
            version=3,
            operator_codes=[],
            subgraphs=[],
            buffers=[schema.BufferT()],
            signature_defs=[],
        )
        self.position = len(self.model.subgraphs)
        self.graph = table(schema.SubGraphT, tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def subgraph(self):
        return ModelBuilder(self.model)

    def tensor(self, spec, **fields):
        index = len(self.graph.tensors)
        name = f"t{self.position}_{index}" if spec.name is None else spec.name
        kind = getattr(schema.TensorType, spec.type.upper())
        tensor = table(schema.TensorT, name=name, type=kind, shape=list(spec.shape), **fields)
        if spec.quantization is not None:
            scales, zero_points = np.broadcast_arrays(*map(np.atleast_1d, spec.quantization[:2]))
            tensor.quantization = table(
                schema.QuantizationParametersT,
                scale=scales.tolist(),
                zero_point=zero_points.tolist(),
                quantized_dimension=(*spec.quantization, 0)[2],
            )
        self.graph.tensors.append(tensor)
        return index

    def input(self, shape, type="float32", quantization=None, name=None):
        """A size of -1 is left open."""
        spec = Spec(type, quantization, [abs(size) for size in shape], name)
        self.graph.inputs.append(self.tensor(spec, shape_signature=list(shape)))
        return self.graph.inputs[-1]

    def constant(self, array, type=None, quantization=None, **fields):
        array = np.asarray(array, None if type in ("int4", "int2", "uint4") else type)
        raw = packed(array, int(type[-1])) if type in ("int4", "int2", "uint4") else array
        self.model.buffers.append(table(schema.BufferT, data=np.frombuffer(raw.tobytes(), np.uint8)))
        spec = Spec(type or array.dtype.name, quantization, array.shape)
        return self.tensor(spec, buffer=len(self.model.buffers) - 1, **fields)

    def ints(self, numbers):
        return self.constant(numbers, "int32")

    def blockwise(self, array, type, scales):
        """A constant matrix, whose rows each have as many blocks as a row of the float16 `scales`."""
        index = self.constant(array, type)
        details = table(
            schema.BlockwiseQuantizationT,
            scales=self.constant(scales, "float16"),
            zero_points=-1,
            block_size=array.shape[1] // scales.shape[1],
        )
        self.graph.tensors[index].quantization = table(
            schema.QuantizationParametersT,
            details_type=schema.QuantizationDetails.BlockwiseQuantization,
            details=details,
        )
        return index

    def variable(self, shape, type="float32", quantization=None):
        return self.tensor(Spec(type, quantization, shape), is_variable=True)

    def op(self, op_type, inputs, outputs=Spec(), /, *, custom=None, intermediates=(), **options):  # noqa: B008
        """Gives the output, or a list for a list of specs. `custom` has a custom op's option bytes."""
        code = (
            schema.BuiltinOperator.CUSTOM if custom is not None else getattr(schema.BuiltinOperator, op_type)
        )
        version = _FIRST_VERSIONS.get(op_type, 1)
        self.model.operatorCodes.append(
            table(
                schema.OperatorCodeT,
                builtin_code=code,
                deprecated_builtin_code=min(code, 127),
                version=version,
            )
        )
        results = [self.tensor(spec) for spec in (outputs if isinstance(outputs, list) else [outputs])]
        operator = table(
            schema.OperatorT,
            opcode_index=len(self.model.operatorCodes) - 1,
            inputs=[-1 if tensor is None else tensor for tensor in inputs],
            outputs=results,
            intermediates=[self.tensor(spec) for spec in intermediates],
        )
        kind = _OPTIONS.get(op_type.replace("_", "").lower())
        if custom is not None:
            self.model.operatorCodes[-1].customCode, operator.customOptions = op_type, list(custom)
        elif kind and hasattr(schema.BuiltinOptions, kind.__name__[:-1]):
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, kind.__name__[:-1])
            operator.builtinOptions = table(kind, **options)
        elif kind:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, kind.__name__[:-1])
            operator.builtinOptions2 = table(kind, **options)
        self.graph.operators.append(operator)
        return results if isinstance(outputs, list) else results[0]

    def finish(self, *outputs):
        """Sets the subgraph's outputs, and gives its number."""
        self.graph.outputs = list(outputs)
        return self.position

    def signature(self, key, inputs, outputs):
        inputs, outputs = (
            [table(schema.TensorMapT, name=name, tensor_index=index) for name, index in side.items()]
            for side in (inputs, outputs)
        )
        self.model.signatureDefs.append(
            table(
                schema.SignatureDefT,
                signature_key=key,
                inputs=inputs,
                outputs=outputs,
                subgraph_index=self.position,
            )
        )

    def build(self, *outputs):
        if outputs:
            self.finish(*outputs)
        return serialized(self.model)


def reference_interpreter(data, kernels="BUILTIN_REF", **options):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    return Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType[kernels], **options)


def run_litert(data, *calls, kernels="BUILTIN_REF"):
    """Each call is a list of inputs, and gives a list of outputs. State carries over."""
    interpreter = reference_interpreter(data, kernels)
    for detail, array in zip(interpreter.get_input_details(), calls[0], strict=True):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    results = []
    for arrays in calls:
        for detail, array in zip(interpreter.get_input_details(), arrays, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        results.append(
            [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
        )
    return results
