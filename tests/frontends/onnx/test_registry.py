from onnx import defs

from tests.frontends.onnx import operator_table
from tosaport.frontends.onnx.limits import NEWEST_OPSET, OLDEST_OPSET
from tosaport.frontends.onnx.nodes import Node
from tosaport.frontends.onnx.registry import find_operator, operators


def test_the_operator_table_is_current():
    assert operator_table.PAGE.read_text() == operator_table.page(), operator_table.__doc__


def test_each_version_takes_every_input_and_attribute_of_its_schema():
    gaps = set()
    for domain, name in operators():
        for opset in range(OLDEST_OPSET, NEWEST_OPSET + 1) if not domain else ():
            if not defs.has(name, opset) or (schema := defs.get_schema(name, opset)).deprecated:
                continue
            operator = find_operator(Node("", name, (), (), opset=opset))
            if operator is None:
                gaps.add(f"{name}-{schema.since_version}")
                continue
            if not operator.takes_any_attribute:
                gaps |= {f"{name}.{attribute}" for attribute in schema.attributes.keys() - operator.keywords}
            if not operator.variadic:
                gaps |= {f"{name}({entry.name})" for entry in schema.inputs[len(operator.inputs) :]}
    assert gaps == {"TfIdfVectorizer.pool_strings"}
