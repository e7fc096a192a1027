"""The embedded example: an int8 digit classifier, and three digits drawn for it."""

from __future__ import annotations

from importlib import resources

import numpy as np

from tosaport.ir import Array

MODEL_NAME = "digits_int8.onnx"

DRAWING = """\
..###+.. ..####.. .+#####.
.+#+##.. .+#++#+. .....##.
....+#.. .#+..+#. ....+#+.
....##.. .#+...#. ..#####.
...##... .#+...#. ..+##+..
..+#+... .#+..+#. ...#+...
..###++. ..#++##. ..+#....
..#####. ..+###.. ..#+...."""

_INK = {".": 0.0, "+": 0.5, "#": 1.0}


def model_bytes() -> bytes:
    return resources.files(__name__).joinpath(MODEL_NAME).read_bytes()


def drawn_images() -> Array:
    """The digits of `DRAWING`, as a stack of model inputs."""
    rows = [[[_INK[mark] for mark in part] for part in line.split()] for line in DRAWING.splitlines()]
    return np.array(rows, np.float32).transpose(1, 0, 2)[:, None, None]
