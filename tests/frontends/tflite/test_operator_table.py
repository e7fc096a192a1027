from tests.support.outside import ROOT
from tosaport.frontends.tflite.operator_table import operator_table


def test_docs_are_current():
    """To update: python -m tosaport.frontends.tflite.operator_table > docs/tflite-operators.md"""
    assert (ROOT / "docs/tflite-operators.md").read_text() == operator_table()
