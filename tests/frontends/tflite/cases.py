"""Random one-operator models. A case is a function that draws its operator's operands and options."""

import warnings

import numpy as np

import tosaport
from tests.support.tflite_models import ModelBuilder, Spec, run_litert

CASES = {}
"""By (operator, variant): the function, and the types in which it is tried."""

FLOAT = ("float32",)
QUANTIZED = ("int8", "uint8", "int16")
SIGNED = ("int8", "int16")
INTEGER = ("int32", "int64")
NUMERIC = (*FLOAT, *QUANTIZED, *INTEGER)


def case(*operators, types, variant=""):
    def register(function):
        CASES.update({(operator, variant): (function, types) for operator in operators})
        return function

    return register


class Draw(ModelBuilder):
    """A model builder that draws at random, and remembers how to make data for each input."""

    def __init__(self, seed, operator="", type="float32", match="litert"):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.operator, self.type, self.micro = operator, type, match != "litert"
        self.makers = []
        self.calls = 1

    def number(self, low, high):
        """From `low` to `high`, both included."""
        return int(self.rng.integers(low, high + 1))

    def choice(self, *options):
        return options[self.number(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def shape(self, rank=None, largest=5):
        return tuple(self.number(1, largest) for _ in range(self.number(1, 4) if rank is None else rank))

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def scale(self, low=0.004, high=0.2, type=None):
        """Now and then a power of two, with which results often fall on ties."""
        scale = float(np.exp(self.rng.uniform(np.log(low), np.log(high))))
        scale = 2.0 ** round(np.log2(scale)) if self.number(0, 3) == 0 else scale
        return float(np.float32(scale / 256 if (type or self.type) == "int16" else scale))

    def quantization(self, low=0.004, high=0.2, type=None):
        type = type or self.type
        if type not in QUANTIZED:
            return None
        limits = np.iinfo(type)
        return self.scale(low, high, type), 0 if type == "int16" else self.number(limits.min, limits.max)

    def spec(self, low=0.004, high=0.2, type=None):
        return Spec(type or self.type, self.quantization(low, high, type))

    def like(self, tensor):
        """The spec of an output that keeps an input's type and quantization."""
        parameters = self.graph.tensors[tensor].quantization
        return Spec(self.type, parameters and (parameters.scale[0], parameters.zeroPoint[0]))

    def values(self, shape, type=None, low=None, high=None):
        dtype = np.dtype(type or self.type)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind == "c":
            return np.asarray(self.values(shape, "float32") + 1j * self.values(shape, "float32"), dtype)
        if dtype.kind == "f":
            return np.asarray(
                self.rng.uniform(-4 if low is None else low, 4 if high is None else high, shape), dtype
            )
        limits = np.iinfo(dtype if dtype.itemsize <= 2 else np.uint8 if dtype.kind == "u" else np.int8)
        low, high = limits.min if low is None else low, limits.max if high is None else high
        return np.asarray(self.rng.integers(low, high, shape, endpoint=True), dtype)

    def data(self, shape, spec=None, low=None, high=None, make=None):
        """A model input."""
        spec = spec or self.spec()
        self.makers.append(make or (lambda: self.values(shape, spec.type, low, high)))
        return self.input(shape, spec.type, spec.quantization)

    def given(self, array, spec=None):
        return self.data(array.shape, spec or Spec(array.dtype.name), make=lambda: array)

    def either(self, array, spec=None):
        """A constant or an input."""
        return (
            self.given(array, spec)
            if self.flag()
            else self.constant(array, quantization=spec and spec.quantization)
        )

    def apply(self, inputs, outputs, /, **options):
        return self.op(self.operator, inputs, outputs, **options)

    def activation(self):
        return self.choice(0, 0, 1, 2, 3)

    def broadcastable(self):
        shape = self.shape(largest=9)
        other = tuple(
            self.choice(size, size, 1) for size in shape[self.choice(0, 0, self.number(0, len(shape))) :]
        )
        return self.choice((shape, other), (other, shape), (shape, shape))

    def complete(self, outputs):
        """The file, and the inputs for each call."""
        data = self.build(*(outputs if isinstance(outputs, list) else [outputs]))
        return data, [[make() for make in self.makers] for _ in range(self.calls)]


def drawn(operator, variant, type, seed, match="litert"):
    draw = Draw(seed, operator, type, match)
    return draw.complete(CASES[operator, variant][0](draw))


def run_ours(program, calls):
    names = [port.name for port in program.inputs]
    return [list(program.run(dict(zip(names, arrays, strict=True))).values()) for arrays in calls]


def assert_same(found, expected, steps=0):
    """Integers exactly, unless the conversion said otherwise. Floats to the precision of their type."""
    for call, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        for mine, wanted in zip(ours, theirs, strict=True):
            assert (mine.shape, mine.dtype) == (wanted.shape, wanted.dtype)
            if wanted.dtype.kind in "fc":
                rtol = 1e-2 if wanted.itemsize == 2 else 1e-4
                size = np.abs(wanted[np.abs(wanted) < np.float64(1e30)]).max(initial=0)
                np.testing.assert_allclose(
                    mine, wanted, rtol, rtol / 10 * max(size, 1), err_msg=f"call {call}"
                )
            elif steps:
                assert np.abs(mine.astype(np.int64) - wanted).max() <= steps
            else:
                np.testing.assert_array_equal(mine, wanted, f"call {call}")


def stated_steps(program):
    values = (value for op in program.module.graph.ops for value in op.outputs)
    return max((origin.max_steps for value in values for origin in value.origins), default=0)


def assert_matches_litert(data, *calls, kernels="BUILTIN_REF", **options):
    with warnings.catch_warnings(action="ignore"):
        expected = run_litert(data, *calls, kernels=kernels)
    program = tosaport.load(data, **options)
    assert_same(run_ours(program, calls), expected, stated_steps(program))
    return program
