"""Mutations of our own files load, or get one of our errors. TOSAPORT_FUZZ sets how many of each kind."""

import contextlib
import random
import re

import pytest

import tosaport
from tests.support.fuzzing import fuzz_count
from tests.support.mlir_text import reprinted, written
from tests.support.tosa_strategies import random_graph
from tosaport.errors import TosaportError
from tosaport.ir import Quantization, SourceNode, SourceTensor
from tosaport.lowering.linalg import lower_to_linalg

COUNT = fuzz_count(1000)
TOKEN = re.compile(r"\s+|\d+|[A-Za-z_]\w*|.", re.DOTALL)
NUMBERS = [
    "0",
    "1",
    "2",
    "-1",
    "-2",
    "7",
    "65536",
    "4294967296",
    "9223372036854775807",
    "9" * 30,
    "1.5",
    "1.0e999",
]


def annotated_graph(seed):
    module = random_graph(seed, 3).module
    for number, op in enumerate(module.graph.ops):
        op.origin = SourceNode(f"node{number}", "Op")
        for value in op.outputs[: number % 2]:
            value.quantization = Quantization.of(0.5, 1)
            value.origins = (SourceTensor(f"t{number}", value.shape, "int8", value.quantization),)
    return module


def seed_texts(stage):
    modules = [annotated_graph(seed) for seed in range(40)]
    if stage == "linalg":
        modules = [lower_to_linalg(module) for module in modules]
    ours = [
        written(module, quant_types=number % 4 == 0 and stage == "tosa")
        for number, module in enumerate(modules)
    ]
    marker = "// -----\n"
    plain = marker.join(map(written, modules))
    resources = "--mlir-print-elementsattrs-with-hex-if-larger=4"
    versions = (22, 24) if stage == "tosa" else (22,)
    return ours + [
        t for v in versions for t in reprinted(plain, v, "--split-input-file", resources).split(marker)
    ]


def mutated(rng, tokens, others):
    tokens = list(tokens)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at = rng.randrange(len(tokens))
        span = slice(at, at + rng.choice([1, 1, 2, 3, 12]))
        match rng.randrange(6):
            case 0:
                del tokens[span]
            case 1:
                tokens[at:at] = tokens[span]
            case 2:
                start = rng.randrange(len(others))
                tokens[span] = others[start : start + rng.choice([1, 3, 12])]
            case 3:
                lines = "".join(tokens).splitlines(keepends=True)
                lines.insert(rng.randrange(len(lines)), lines.pop(rng.randrange(len(lines))))
                tokens = TOKEN.findall("".join(lines))
            case kind:  # one token for another of its kind, which gets past the parser
                is_like = str.isdigit if kind == 4 else str.isidentifier
                at = rng.choice([place for place, token in enumerate(tokens) if is_like(token)])
                tokens[at] = rng.choice(NUMBERS if kind == 4 else list(filter(is_like, others)))
    return "".join(tokens)


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::DeprecationWarning")
@pytest.mark.parametrize("stage", ["tosa", "linalg"])
def test_a_mutated_file_loads_or_is_refused(stage, tmp_path):
    seeds, rng = [TOKEN.findall(text) for text in seed_texts(stage)], random.Random(0)
    loaded = 0
    for _ in range(COUNT):
        text = mutated(rng, rng.choice(seeds), rng.choice(seeds))
        try:
            with contextlib.suppress(TosaportError):
                written(tosaport.load(text.encode()).module)
                loaded += 1
        except Exception as error:
            (tmp_path / "failing.mlir").write_text(text)
            error.add_note(f"the input is in {tmp_path}")
            raise
    assert 0.05 * COUNT < loaded < 0.9 * COUNT
