"""Our verdict on random graphs, sound and damaged, on random targets, against that of `tosa-opt`."""

import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support.tosa_judges import ReferenceModel, tosa_opt_errors
from tests.support.tosa_operands import random_array
from tests.support.tosa_strategies import DTYPES, random_graph
from tosaport.errors import TosaportError
from tosaport.ir import I16, Interface, Value
from tosaport.tosa.target import EXTENDED_PROFILE, EXTENSIONS, Target
from tosaport.tosa.validation import least_target, validate
from tosaport.tosa.verifier import verify

SEEDS = st.integers(0, 2**32)


def refusal(module, target):
    try:
        verify(module)
        validate(module, target)
    except TosaportError as error:
        return str(error)
    return ""


def graphs(rng, count=12):
    """`tosa-opt` takes an i16 CONCAT for the 1.1 draft, though 1.0 lists it, so those are left out."""
    drawn = [random_graph(rng.integers(2**32), rng.integers(1, 4), ranks=range(8)) for _ in range(count)]
    return [graph.module for graph in drawn if not has_i16_concat(graph.module)]


def has_i16_concat(module):
    return any(op.name == "concat" and op.output.dtype is I16 for op in module.graph.walk())


def random_target(rng):
    profiles = [{"INT"}, {"FP"}, {"INT", "FP"}][rng.integers(3)]
    usable = [name for name in EXTENSIONS if EXTENDED_PROFILE.get(name, min(profiles)) in profiles]
    return Target(frozenset(profiles), frozenset(name for name in usable if rng.random() < 0.6))


def damage(module, rng):
    """Changes one type, one size, one attribute or one constant, or makes a constant an input."""
    graph = module.graph
    op = rng.choice([op for op in graph.ops if op.outputs])
    value = rng.choice([*op.inputs, *op.outputs])
    numeric = [key for key, attr in op.attrs.items() if isinstance(attr, int | tuple) and attr != ()]
    # No file can hold a CLAMP whose bounds are not of its input's type.
    match 1 if any(op.name == "clamp" for op in graph.ops) else rng.integers(5):
        case 0 if numeric:
            key = rng.choice(numeric)
            op.attrs[str(key)] = nudged(op.attrs[key], rng)
        case 1:
            value.type = value.type.with_shape(max(size, 1) for size in nudged(value.shape or (1,), rng))
        case 2 if value.data is not None:
            graph.inputs.append(Value(value.type))
            op.inputs[op.inputs.index(value)] = graph.inputs[-1]
        case 3 if value.data is not None:
            pass
        case _:
            value.type = value.type.with_dtype(rng.choice(DTYPES))
    if value.data is not None:
        value.data = random_array(rng, value.shape, value.dtype)
    module.interface = Interface.of(graph)


def nudged(attr, rng):
    if isinstance(attr, tuple):
        index = rng.integers(len(attr))
        return (*attr[:index], nudged(attr[index], rng), *attr[index + 1 :])
    return not attr if isinstance(attr, bool) else attr + int(rng.choice([-2, -1, 1, 2]))


def disagreements(modules, target):
    verdicts = zip(modules, tosa_opt_errors(modules, target), strict=True)
    return [
        (module, ours) for module, theirs in verdicts if bool(ours := refusal(module, target)) != bool(theirs)
    ]


@given(SEEDS)
def test_verdicts_agree_on_any_target(seed):
    rng = np.random.default_rng(seed)
    target = random_target(rng)
    for module, ours in disagreements(graphs(rng), target):
        # `tosa-opt` does not look at the type of a tensor that is only passed along.
        assert re.match(r"(input|output|tosa.cond_if|tosa.while_loop).*\n  found: tensor<", ours), (
            module.graph.ops
        )


@given(SEEDS)
def test_verdicts_agree_on_damaged_graphs(seed):
    rng = np.random.default_rng(seed)
    modules = graphs(rng)
    for module in modules:
        damage(module, rng)
    for module, ours in disagreements([m for m in modules if not has_i16_concat(m)], Target()):
        # `tosa-opt` misses some of the specification's rules. Then the reference model must side with us.
        assert ours, f"only tosa-opt refuses {module.graph.ops}"
        inputs = [random_array(rng, value.shape, value.dtype) for value in module.graph.inputs]
        assert ReferenceModel(module).try_run(inputs).status != "valid", ours


@given(SEEDS)
def test_least_target_is_enough_and_has_nothing_to_spare(seed):
    for module in graphs(np.random.default_rng(seed), count=2):
        least = least_target(module)
        assert tosa_opt_errors([module], least) == [""]
        for extension in least.extensions:
            assert refusal(module, Target(least.profiles, least.extensions - {extension}, level=least.level))
