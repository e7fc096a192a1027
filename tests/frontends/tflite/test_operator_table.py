from tests.frontends.tflite.operator_table import operator_table
from tests.support.outside import ROOT


def test_docs_are_current():
    """To update: python -m tests.frontends.tflite.operator_table > docs/tflite-operators.md"""
    assert (ROOT / "docs/tflite-operators.md").read_text() == operator_table()
