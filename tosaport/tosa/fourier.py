"""FFT2D and RFFT2D."""

from __future__ import annotations

from typing import Any

import numpy as np

from tosaport.errors import VerifyError
from tosaport.ir import UNKNOWN, Array, Shape, TensorType
from tosaport.tosa.rules import common_dim
from tosaport.tosa.table import FLAG, RANK3, tosa_op


def _fft_shape(*parts: TensorType, **_: Any) -> Shape:
    axes = zip(*(part.shape for part in parts), strict=True)
    shape = tuple(common_dim("the shapes of the real and imaginary parts", *dims) for dims in axes)
    if any(dim != UNKNOWN and dim.bit_count() != 1 for dim in shape[1:]):
        raise VerifyError("height and width must be powers of two", str(parts[0]))
    return shape


def _rfft_shape(input_real: TensorType, **_: Any) -> Shape:
    batch, height, width = _fft_shape(input_real)
    return batch, height, width if width == UNKNOWN else width // 2 + 1


def _parts(spectrum: Array) -> tuple[Array, Array]:
    """Every output sums over every input, so a NaN reaches them all, though a butterfly may skip it."""
    spectrum[np.isnan(spectrum[:, 0, 0])] = complex(np.nan, np.nan)
    return spectrum.real, spectrum.imag


@tosa_op(
    "fft2d",
    {"input_real": RANK3, "input_imag": RANK3},
    {"inverse": FLAG, "local_bound": FLAG},
    shape=_fft_shape,
    results=2,
)
def fft2d(input_real: Array, input_imag: Array, *, inverse: bool, **_: Any) -> Any:
    signal = input_real.astype(np.complex128)
    signal.imag = input_imag
    # TOSA scales neither direction.
    spectrum = np.fft.ifft2(signal, norm="forward") if inverse else np.fft.fft2(signal)
    return _parts(spectrum)


@tosa_op("rfft2d", {"input_real": RANK3}, {"local_bound": FLAG}, shape=_rfft_shape, results=2)
def rfft2d(input_real: Array, **_: Any) -> Any:
    spectrum = np.fft.rfft2(input_real.astype(np.float64))
    return _parts(spectrum)
