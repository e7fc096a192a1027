"""Our own linalg with one thing changed is refused with a message, or else runs and rewrites."""

import random
import re
from functools import cache

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.linalg_judges import from_text, random_inputs, to_text
from tests.support.tosa_strategies import random_graph
from tosaport.errors import TosaportError
from tosaport.ir import DTYPES
from tosaport.lowering.linalg import generalize, lower_to_linalg, specialize, verify_linalg
from tosaport.lowering.linalg.dialect import SIGNATURES
from tosaport.runtime.linalg import LinalgExecutor

# Each keeps the syntax right, so that the change gets past the parser.
REPLACEMENTS = {
    r"(?<![\w%.#])\d{1,2}(?![\d.])": ["0", "1", "2", "3", "7", "-1"],
    r"(?<=[<x])\d+(?=x)": ["0", "1", "2", "5", "?"],
    r"\bd\d\b": ["d0", "d1", "d2", "0", "d0 + d1", "d0 floordiv 2", "1 - d0"],
    r"(?<=[x< (])(?:i1|i8|i16|i32|i64|f16|f32|index)\b": list(DTYPES),
    r"%\d+(?=[,)])": [f"%{number}" for number in range(20)],
    r'(?<=")(?:arith|math|linalg|tensor|scf)\.\w+': list(SIGNATURES),
    "parallel|reduction": ["parallel", "reduction"],
}


@cache
def original(number):
    module = lower_to_linalg(random_graph(number, 2).module)
    if number % 2:
        generalize(module)
    return to_text(module)


def mutated(seed):
    rng = random.Random(seed)
    text, pattern = original(rng.randrange(4 * settings().max_examples)), rng.choice(list(REPLACEMENTS))
    matches, new = list(re.finditer(pattern, text)), rng.choice(REPLACEMENTS[pattern])
    if not matches:
        return text
    chosen = rng.choice(matches)
    if rng.random() < 0.4:
        return re.sub(pattern, lambda match: new if match[0] == chosen[0] else match[0], text)
    return text[: chosen.start()] + new + text[chosen.end() :]


def exercise(text):
    try:
        module = from_text(text)
    except TosaportError:
        return
    for step in (verify_linalg, generalize, specialize):
        step(module)
        verify_linalg(module)
        try:
            LinalgExecutor(module).run(random_inputs(module))
        except TosaportError as error:
            assert str(error)


@given(st.integers(0, 2**32))
@settings(max_examples=20 * settings().max_examples)
def test_a_mutation_ends_in_a_result_or_a_message(seed):
    exercise(mutated(seed))
