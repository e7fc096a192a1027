"""Our tables of the TFLite schema, against the accessors that LiteRT generates from it."""

import re

import flatbuffers
import pytest
from ai_edge_litert import schema_py_generated as litert

from tests.support.tflite_models import ModelBuilder
from tosaport.frontends.tflite import schema
from tosaport.frontends.tflite.decoding import read_model

UNIONS = {
    "builtinOptions": (schema.Operator.BUILTIN_OPTIONS, litert.BuiltinOptions),
    "builtinOptions2": (schema.Operator.BUILTIN_OPTIONS2, litert.BuiltinOptions2),
}


def names_of(enum):
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


def snake_case(name):
    return re.sub("(?<!^)(?=[A-Z])", "_", name).lower()


def test_names_have_the_schemas_numbers():
    upper_case_types = {number: name.upper() for number, name in schema.TENSOR_TYPES.items()}
    assert schema.BUILTINS.items() <= names_of(litert.BuiltinOperator).items()
    assert upper_case_types.items() <= names_of(litert.TensorType).items()
    assert schema.QUANTIZATION_DETAILS.items() <= names_of(litert.QuantizationDetails).items()


class SlotRecorder:
    """Stands in for a flatbuffers builder, to learn which slot a generated function fills."""

    def __getattr__(self, _):
        return lambda slot, *_: setattr(self, "slot", slot)


@pytest.mark.parametrize(
    "fields",
    [kind for kind in vars(schema).values() if isinstance(kind, type) and hasattr(litert, kind.__name__)],
)
def test_fields_have_the_schemas_numbers(fields):
    recorder = SlotRecorder()
    for name, number in vars(fields).items():
        if name.isupper():
            step = "Start" if name == "COUNT" else f"Add{name.title().replace('_', '')}"
            getattr(litert, fields.__name__ + step)(recorder, *[0] * (name != "COUNT"))
            assert recorder.slot == number, name


def known_tables():
    for attribute, (union, enum) in UNIONS.items():
        for number, name in names_of(enum).items():
            if number and schema.options_table(union, number):
                yield pytest.param(attribute, number, name, id=name)


def filled(name):
    """An options table with no field at its default, and numbers that a narrower type would not hold."""
    options, reader = getattr(litert, f"{name}T")(), getattr(litert, name)
    for index, (key, default) in enumerate(vars(options).items()):
        field = key[0].upper() + key[1:]
        if default is None:
            value = [1, 0, 1] if hasattr(reader, f"{field}AsNumpy") else b"text"
        elif isinstance(default, bool | float):
            value = not default if isinstance(default, bool) else index + 0.5
        else:
            value = next(
                candidate
                for candidate in (-(1 << 40) - index, -(1 << 20) - index, (1 << 20) + index, -3 - index)
                if fits(getattr(litert, f"{name}Add{field}"), candidate)
            )
        setattr(options, key, value)
    return options


def fits(add_field, number):
    builder = flatbuffers.Builder()
    builder.StartObject(32)
    try:
        add_field(builder, number)
    except TypeError:
        return False
    return True


@pytest.mark.parametrize(("attribute", "number", "name"), list(known_tables()))
@pytest.mark.parametrize("is_filled", [False, True], ids=["defaults", "filled"])
def test_options_read_as_litert_wrote_them(attribute, number, name, is_filled):
    options = filled(name) if is_filled else getattr(litert, f"{name}T")()
    m = ModelBuilder()
    y = m.op("ABS", [m.input((1,))])
    setattr(m.graph.operators[0], f"{attribute}Type", number)
    setattr(m.graph.operators[0], attribute, options)
    (operator,) = read_model(memoryview(m.build(y))).subgraphs[0].operators

    expected = {snake_case(key): value for key, value in vars(options).items()}
    assert (list(operator.options), operator.unsupported) == (list(expected), "")
    for key, value in expected.items():
        found = operator.options[key]
        assert (list(found) if isinstance(value, list) else found) == value, key
    assert operator.set_options == (tuple(expected) if is_filled else ())
