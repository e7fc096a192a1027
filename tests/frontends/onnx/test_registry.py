import inspect

import numpy as np
import pytest
from onnx import defs, helper

import tosaport
from tests.frontends.onnx import operator_table
from tests.support.onnx_small import Const, assert_same, one_node, sample
from tosaport.frontends.onnx.limits import NEWEST_OPSET, OLDEST_OPSET
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import find_operator, operators


def test_the_operator_table_is_current():
    assert operator_table.PAGE.read_text() == operator_table.page(), operator_table.__doc__


def versions():
    """Each schema of an operator that we convert, with the oldest opset that uses it, and its importer."""
    for schema in defs.get_all_schemas_with_history():
        opset = schema.since_version if schema.domain else max(schema.since_version, OLDEST_OPSET)
        is_in_use = defs.get_schema(schema.name, opset, schema.domain).since_version == schema.since_version
        if is_in_use and opset <= NEWEST_OPSET and (schema.domain, schema.name) in operators():
            yield schema, opset, find_operator(Node("", schema.name, (), (), {}, schema.domain, opset))


def defaults_of(schema):
    protos = {name: entry.default_value for name, entry in schema.attributes.items()}
    values = {name: helper.get_attribute_value(proto) for name, proto in protos.items() if proto.type}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def test_each_version_takes_every_input_and_attribute_of_its_schema():
    gaps = set()
    for schema, _, operator in versions():
        if operator is None:
            gaps.add(f"{schema.name}-{schema.since_version}")
            continue
        if not operator.takes_any_attribute:
            gaps |= {f"{schema.name}.{name}" for name in schema.attributes.keys() - operator.keywords}
        if not operator.variadic:
            gaps |= {f"{schema.name}({entry.name})" for entry in schema.inputs[len(operator.inputs) :]}
        for entry, ours in zip(schema.inputs, operator.inputs, strict=False):
            assert ours.is_optional or entry.option != entry.option.Optional, (schema.name, entry.name)
    assert gaps == {  # all of these are about strings
        "LabelEncoder-1",
        "LabelEncoder.keys_strings",
        "LabelEncoder.values_strings",
        "OneHotEncoder.cats_strings",
        "TfIdfVectorizer.pool_strings",
    }


@pytest.mark.parametrize(
    ("op", "attrs", "message"),
    [
        ("Gelu", {"approximate": "fast"}, 'approximate must be one of none, tanh; found "fast"'),
        ("DepthToSpace", {"blocksize": 1, "mode": "RCD"}, 'mode must be one of DCR, CRD; found "RCD"'),
    ],
)
def test_a_string_that_is_none_of_the_choices_is_an_error(op, attrs, message):
    with pytest.raises(tosaport.ModelError, match=message):
        tosaport.load(one_node(op, np.ones((1, 1, 1, 1), "f4"), **attrs)[0])


IMAGE, STEPS = (1, 2, 4, 6), (3, 2, 2)
SCALES = Const(np.float32([1, 1, 0.6, 1.5]))
BYTES = np.arange(48, dtype=np.uint8).reshape(IMAGE)
GRID = Const(np.float32(0.5)), Const(np.uint8(1))
POOL = {"kernel_shape": [3, 3], "strides": [2, 2]}
DEFAULTS_NOT_IN_THE_SIGNATURE = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), ([IMAGE], POOL)),
    **dict.fromkeys(("Conv", "ConvTranspose"), ([IMAGE, (2, 2, 3, 3)], {})),
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), ([IMAGE], {})),
    "ConvInteger": ([BYTES, BYTES[..., :3]], {}),
    "QLinearConv": ([BYTES, *GRID, Const(BYTES[..., :1, :3] % 2), *GRID, *GRID], {}),
    "GridSample": ([IMAGE, np.float32([[[[0.3, -0.4], [1.2, 0.1]]]])], {}),
    "RNN": ([STEPS, (2, 3, 2), (2, 3, 3)], {"hidden_size": 3, "direction": "bidirectional"}),
    "GRU": ([STEPS, (1, 9, 2), (1, 9, 3)], {"hidden_size": 3}),
    "LSTM": ([STEPS, (1, 12, 2), (1, 12, 3)], {"hidden_size": 3}),
    "Resize": ([IMAGE, Const(np.float32([])), SCALES], {}),
    "Upsample": ([IMAGE, Const(np.float32([1, 1, 2, 1.5]))], {}),
}


def test_each_version_has_the_defaults_of_its_schema():
    for schema, opset, operator in versions():
        if operator is not None and schema.name not in DEFAULTS_NOT_IN_THE_SIGNATURE:
            parameters = inspect.signature(operator.function).parameters
            for name, theirs in defaults_of(schema).items():
                ours = parameters[name].default
                assert (np.float32(ours) if isinstance(ours, float) else ours) == theirs, (schema.name, opset)


@pytest.mark.parametrize(
    ("schema", "opset"),
    [
        pytest.param(schema, opset, id=f"{schema.name}-{opset}")
        for schema, opset, _ in versions()
        if schema.name in DEFAULTS_NOT_IN_THE_SIGNATURE
    ],
)
def test_spelling_out_the_defaults_changes_nothing(schema, opset):
    given, attrs = DEFAULTS_NOT_IN_THE_SIGNATURE[schema.name]
    rng = np.random.default_rng(0)
    inputs = [sample(rng, entry, span=1) if type(entry) is tuple else entry for entry in given]
    if (schema.name, opset) == ("Resize", 10):
        del inputs[1]
    if "scales" in schema.attributes:
        attrs = {"scales": inputs.pop().array.tolist()}
    models = (
        one_node(schema.name, *inputs, opset=opset, **more | attrs) for more in ({}, defaults_of(schema))
    )
    implicit, explicit = (tosaport.load(model).run(feed) for model, feed in models)
    assert_same(implicit, explicit, rtol=0, atol=0)


def test_the_versions_of_an_operator_share_a_module():
    """Only some modules are loaded for a common operator, so a version elsewhere would go unseen."""
    homes = {
        key: {version.function.__module__ for version in versions} for key, versions in operators().items()
    }
    assert {key: modules for key, modules in homes.items() if len(modules) > 1} == {}
