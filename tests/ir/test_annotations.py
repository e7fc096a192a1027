"""Saved files hold a constant's scales as a list or packed. Both must go on opening."""

import json

import pytest

from tosaport.errors import ModelError
from tosaport.ir import I8, Quantization, constant
from tosaport.ir.annotations import annotate, annotation_of, reading_metadata


def restored(text):
    value = constant([[1], [2]], I8)
    with reading_metadata("the file"):
        annotate(value, json.loads(text))
    return value.quantization


@pytest.mark.parametrize(
    "fields",
    [
        '"scale": [0.5, 0.1], "zero_point": [3, 3]',
        '"scale_f64": "AAAAAAAA4D+amZmZmZm5Pw==", "zero_point": [3]',
    ],
)
def test_stored_scales_open(fields):
    assert restored(f'{{"quantization": {{{fields}, "axis": 0}}}}') == Quantization((0.5, 0.1), (3, 3), 0)


@pytest.mark.parametrize("zero_points", [(0, 0), (-128, 7)])
def test_every_bit_of_each_channel_comes_back(zero_points):
    value = constant([[1], [2]], I8)
    value.quantization = Quantization((1 / 3, 5e-324), zero_points, 0)
    assert restored(json.dumps(annotation_of(value))) == value.quantization


@pytest.mark.parametrize("packed", ['"AAAA"', '"A"', '""', "7"])
def test_damaged_packed_scales_are_reported(packed):
    with pytest.raises(ModelError, match="the file is damaged"):
        restored(f'{{"quantization": {{"scale_f64": {packed}, "zero_point": [0], "axis": 0}}}}')
