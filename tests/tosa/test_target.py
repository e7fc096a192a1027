import pytest

from tosaport.errors import ModelError
from tosaport.tosa.target import LEVEL_NONE, Target


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("TOSA-1.0+INT+int16+doubleround", "TOSA-1.0+INT+int16+doubleround"),
        ("tosa-1.0.2+DoubleRound+8k+fp+int", "TOSA-1.0+INT+FP+doubleround"),
        ("TOSA-1.0+FP+none", "TOSA-1.0+FP+none"),
        ("ethos-u55-128", "ethos-u55"),
        ("Ethos-U85", "ethos-u85"),
    ],
)
def test_spelling(text, spelled):
    assert str(Target.parse(text)) == spelled
    assert Target.parse(spelled) == Target.parse(text)


def test_the_default_has_everything_but_dynamic_at_level_8k():
    extensions = "int16+int4+bf16+fp8e4m3+fp8e5m2+fft+variable+controlflow+doubleround+inexactround"
    assert Target() == Target.parse(f"TOSA-1.0+INT+FP+{extensions}+8K")
    assert Target.parse("TOSA-1.0+INT+none").level == LEVEL_NONE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("TOSA-1.1+INT", "the only TOSA version is 1.0"),
        ("TOSA-1.0", "names no profile"),
        ("TOSA-1.0+INT+dubleround", 'did you mean "doubleround"'),
        ("TOSA-1.0+FP+int16", r"needs \+INT too"),
        ("TOSA-1.0+INT+8k+none", "more than one level"),
        ("ethos-u56", 'did you mean "ethos-u'),
        ("ethos-u55+FP", "a device takes no profile"),
        ("", "no target named"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(ModelError, match=message):
        Target.parse(text)
