"""Mutations of our own graphs and VGF files load, or get one of our errors. TOSAPORT_FUZZ sets how many."""

import contextlib
import dataclasses
import io
import random

import numpy as np
import pytest

import tosaport
from tests.support.fuzzing import fuzz_count
from tests.support.tosa_strategies import random_graph
from tosaport.errors import TosaportError
from tosaport.formats.vgf import write_vgf
from tosaport.lowering.spirv_graph import decode_graph, encode_graph
from tosaport.lowering.spirv_graph.instruction_set import INSTRUCTIONS

COUNT = fuzz_count(1000)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::DeprecationWarning")


@pytest.fixture(scope="module")
def graphs():
    return [encode_graph(random_graph(seed, 3, operators=INSTRUCTIONS).module) for seed in range(40)]


def mutated(rng, data):
    """Both formats are mostly small 32-bit numbers, so a word takes the place of another, or a near value."""
    words = np.frombuffer(data[: len(data) // 4 * 4], "<u4").tolist()
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(words))
        near = words[at] + rng.choice([-4, -1, 1, 4, 1 << 16, -(1 << 16)])
        words[at] = rng.choice([rng.choice(words), near, near, words[at] ^ 1 << rng.randrange(32), 0, -1]) % (
            1 << 32
        )
    return np.array(words, "<u4").tobytes() + data[len(data) // 4 * 4 :]


def count_accepted(attempt):
    rng, accepted = random.Random(0), 0
    for _ in range(COUNT):
        with contextlib.suppress(TosaportError):
            attempt(rng)
            accepted += 1
    return accepted


def test_a_mutated_binary_decodes_or_is_refused(graphs):
    def attempt(rng):
        graph = rng.choice(graphs)
        decode_graph(dataclasses.replace(graph, binary=mutated(rng, graph.binary)))

    assert 0 < count_accepted(attempt) < COUNT / 2


def test_a_mutated_container_loads_or_is_refused(graphs):
    streams = [io.BytesIO() for _ in graphs]
    for graph, stream in zip(graphs, streams, strict=True):
        write_vgf(graph, stream)
    assert (
        0
        < count_accepted(lambda rng: tosaport.load(mutated(rng, rng.choice(streams).getvalue())))
        < COUNT / 2
    )
