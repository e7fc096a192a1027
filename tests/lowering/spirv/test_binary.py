import subprocess

import pytest

from tests.support.outside import judge
from tosaport.errors import ModelError, Refusal
from tosaport.lowering.spirv.binary import ModuleBuilder, Section, read_module, read_string, string_words
from tosaport.lowering.spirv.opcodes import Capability, Opcode


def small_module():
    module = ModuleBuilder((1, 3))
    word = module.type(Opcode.TypeInt, 32, 0)
    assert module.constant(Opcode.Constant, word, 7) == module.constant(Opcode.Constant, word, 7)
    module.name(word, "größe")
    module.capability(Capability.Shader)
    module.capability(Capability.Shader)
    return module.to_bytes()


def test_sections_are_ordered_and_declared_once():
    command = [judge("conda", "bin/spirv-dis"), "--raw-id", "--no-header", "--no-indent", "-"]
    text = subprocess.run(command, input=small_module(), capture_output=True, check=True).stdout.decode()
    assert text.splitlines() == [
        "OpCapability Shader",
        'OpName %1 "größe"',
        "%1 = OpTypeInt 32 0",
        "%2 = OpConstant %1 7",
    ]


def test_reading_gives_the_instructions():
    module = read_module(small_module())
    assert (module.version, module.bound) == ((1, 3), 3)
    assert module.instructions[-1] == (Opcode.Constant, [1, 2, 7])


@pytest.mark.parametrize(("text", "words"), [("", 1), ("abc", 1), ("main", 2), ("größe", 2)])
def test_strings_end_with_a_zero(text, words):
    assert read_string([*string_words(text), 99]) == (text, words)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "32-bit words"),
        (lambda data: data[:-4], "cut short"),
        (lambda data: data + bytes(4), "damaged"),
        (lambda data: data[::-1], "starts with 0x07230203"),
    ],
)
def test_damaged_words_are_reported(damage, message):
    with pytest.raises(ModelError, match=message):
        read_module(damage(small_module()))


def test_an_instruction_that_is_too_long_is_refused():
    with pytest.raises(Refusal, match="65,535 words"):
        ModuleBuilder((1, 3)).add(Section.GLOBALS, Opcode.ConstantComposite, *range(65_535))
