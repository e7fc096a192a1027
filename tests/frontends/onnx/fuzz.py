"""Seeded mutations of ONNX's node cases. Each must convert, or be turned down with one of our errors.

python -m tests.frontends.onnx.fuzz [COUNT] [FIRST_SEED]
"""

import random
import resource
import signal
import sys
import traceback
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper

import tosaport
from tests.support.onnx_cases import node_cases
from tests.support.onnx_small import parse

NUMBERS = [0, 1, -1, 2, 3, -2, 5, 7, 16, 255, 4097, 70_000, -70_000, 2**31 - 1, 2**31, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e30, float("inf"), float("nan")]
MOST_SECONDS = 2


@cache
def seeds():
    """Grouped by operator, so that one with many cases gets no more than its share."""
    by_operator = {}
    for case in node_cases():
        if len(case.model) < 8000:
            model = onnx.load_from_string(case.model)
            model.graph.initializer.extend(numpy_helper.from_array(a, n) for n, a in case.constants.items())
            by_operator.setdefault(model.graph.node[-1].op_type, []).append(model.SerializeToString())
    weighty = parse("g (float[1100] x) => (y) { y = Add(x, w) }", constants={"w": np.zeros(1100, "f4")})
    return [*by_operator.values(), [weighty.SerializeToString()]]


def scalar_fields(message):
    """(message, field) for every number and string that is set, at any depth."""
    for field, value in message.ListFields():
        if field.message_type is None:
            yield message, field
        else:
            for inner in value if field.is_repeated else [value]:
                yield from scalar_fields(inner)


def replacement(rng, field, value, names):
    if field.name == "raw_data":
        start = 8 * rng.randrange(len(value) // 8 + 1)
        return (value[:start] + rng.choice(NUMBERS).to_bytes(8, "little", signed=True) + value[start + 8 :])[
            : len(value)
        ]
    if field.name == "op_type":
        return onnx.load_from_string(rng.choice(seeds())[0]).graph.node[-1].op_type
    if isinstance(value, str | bytes):
        return rng.choice(names) if isinstance(value, str) else rng.choice(names).encode()
    if field.name in ("elem_type", "data_type", "version"):
        return rng.randrange(31)
    return rng.choice(REALS if isinstance(value, float) else NUMBERS)


def mutated_fields(rng, data):
    model = onnx.load_from_string(data)
    fields = list(scalar_fields(model))
    names = ["", *(name for node in model.graph.node for name in (*node.input, *node.output))]
    for message, field in rng.choices(
        fields, [1 if f.type == f.TYPE_STRING else 3 for _, f in fields], k=rng.randint(1, 3)
    ):
        value = getattr(message, field.name)
        try:
            if rng.random() < 0.1 or (field.is_repeated and not value):
                message.ClearField(field.name)
            elif field.is_repeated:
                index = rng.randrange(len(value))
                value[index : index + rng.choice([0, 1, 1, 1, 2])] = [
                    replacement(rng, field, value[index], names)
                ]
            else:
                setattr(message, field.name, replacement(rng, field, value, names))
        except ValueError:  # the field cannot hold that number
            continue
    return model.SerializeToString()


def mutated_bytes(rng, data):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        data = (
            data[:start]
            + rng.randbytes(rng.choice([0, 1, 1, 1, 4]))
            + data[start + rng.choice([0, 1, 1, 1, 9]) :]
        )
    return data


def mutant(seed):
    rng = random.Random(seed)
    return (mutated_bytes if seed % 4 == 0 else mutated_fields)(rng, rng.choice(rng.choice(seeds())))


def outcome(seed):
    """Anything but our own errors escapes."""
    try:
        tosaport.load(mutant(seed))
    except tosaport.TosaportError as error:
        return "refused" if error.exit_status == 3 else "rejected"
    return "converted"


def main(count=100_000, first=0):
    def give_up(*_):
        raise TimeoutError

    seeds()
    outcome(first)  # imports take no part in the time limit
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    signal.signal(signal.SIGVTALRM, give_up)
    counts = Counter()
    for seed in range(first, first + count):
        signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
        try:
            counts[outcome(seed)] += 1
        except Exception as error:
            counts["failed"] += 1
            frames = [
                frame for frame in traceback.extract_tb(error.__traceback__) if "/tosaport/" in frame.filename
            ]
            print(seed, repr(error)[:100], *(f"{f.name}:{f.lineno}" for f in frames[-5:]), flush=True)
    print(dict(counts))
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
