"""The numpy executor, made as loose as Vulkan lets a GPU be. lavapipe is far more exact than that.

Subnormals are flushed, division and roots are off, GLSL's instructions make nonsense of NaN, infinity and -0,
whatever SPIR-V leaves undefined is nonsense or an error, and memory starts full of rubbish.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np

from tosaport.lowering.spirv.opcodes import Glsl, Opcode
from tosaport.lowering.spirv.plan import Span
from tosaport.runtime.spirv import SpirvExecutor
from tosaport.runtime.spirv.instructions import CORE, GLSL

_NONSENSE = 12345
_LEAST_NORMAL = np.float32(2.0**-126)


def _where(condition, a, b):
    return np.where(condition, a, b)[()]


def _flushed(x):
    return _where(np.abs(x) < _LEAST_NORMAL, np.copysign(np.float32(0), x), x)


def _rounded(exact, toward_zero):
    nearest = exact.astype(np.float32)
    overshoots = toward_zero & (np.abs(nearest) > np.abs(exact))
    return _where(overshoots, np.nextafter(nearest, np.float32(0)), nearest)


def _off_by(units, x):
    """Up or down, by one of its own bits."""
    bits = x.view(np.int32)
    moved = (bits + _where(bits & 2, np.int32(units), np.int32(-units))).view(np.float32)
    return _where(np.isfinite(x) & np.isfinite(moved) & (np.abs(x) >= _LEAST_NORMAL), moved, x)


def _arithmetic(function, toward_zero):
    return lambda a, b: _flushed(_rounded(function(_flushed(a), _flushed(b), dtype=np.float64), toward_zero))


def _divide(a, b):
    is_huge = np.isfinite(b) & (np.abs(b) > 2.0**126)
    return _flushed(_off_by(2, _flushed(a) / _where(is_huge, b * np.float32(np.inf), _flushed(b))))


def _of_plain_numbers(function, units=0):
    def loose(x):
        result = _off_by(units, function(_flushed(x)))
        return _where(np.isfinite(x) & np.isfinite(result), result + np.float32(0), np.float32(_NONSENSE))

    return loose


def _comparison(function):
    return lambda a, b: function(_flushed(a), _flushed(b))


def _shift(function):
    return lambda a, count: _where((count >= 0) & (count < 32), function(a, count), a.dtype.type(_NONSENSE))


def _division(function):
    def strict(a, b):
        assert not ((b == 0) | ((a == -(1 << 31)) & (b == -1))).any(), "the division is undefined"
        return function(a, b)

    return strict


def _conversion(function, low, high):
    def strict(x):
        whole = np.trunc(x.astype(np.float64))
        assert ((whole >= low) & (whole <= high)).all(), "the conversion is undefined"
        return function(x)

    return strict


def _changed(table, changes):
    return {key: table[key]._replace(function=change(table[key].function)) for key, change in changes.items()}


@contextmanager
def _loose_instructions(toward_zero):
    core = {
        **dict.fromkeys((Opcode.FAdd, Opcode.FSub, Opcode.FMul), lambda f: _arithmetic(f, toward_zero)),
        **dict.fromkeys((Opcode.FOrdEqual, Opcode.FOrdLessThan, Opcode.FOrdLessThanEqual), _comparison),
        **dict.fromkeys(
            (Opcode.ShiftLeftLogical, Opcode.ShiftRightLogical, Opcode.ShiftRightArithmetic), _shift
        ),
        **dict.fromkeys((Opcode.SDiv, Opcode.UDiv, Opcode.UMod), _division),
        Opcode.ConvertFToS: lambda f: _conversion(f, -(1 << 31), (1 << 31) - 1),
        Opcode.ConvertFToU: lambda f: _conversion(f, 0, (1 << 32) - 1),
        Opcode.FDiv: lambda _: _divide,
        Opcode.IsNan: lambda _: lambda x: x > np.inf,
    }
    glsl = {
        **dict.fromkeys((Glsl.RoundEven, Glsl.Trunc, Glsl.Floor, Glsl.Ceil, Glsl.FAbs), _of_plain_numbers),
        Glsl.Sqrt: lambda f: _of_plain_numbers(f, units=2),
        Glsl.InverseSqrt: lambda f: _of_plain_numbers(lambda x: f(x.astype(float)).astype(np.float32), 1),
    }
    with mock.patch.dict(CORE, _changed(CORE, core)), mock.patch.dict(GLSL, _changed(GLSL, glsl)):
        yield


def loose_executor(kernels, toward_zero=False):
    """`toward_zero` is for a device that cannot be told to round to nearest."""
    with _loose_instructions(toward_zero):
        executor = SpirvExecutor(kernels)
    for index, buffer in enumerate(kernels.buffers):
        if not buffer.has_contents:
            executor.write(Span(index, 0, buffer.size), np.full(buffer.size, 0xA5, np.uint8))
    return executor
