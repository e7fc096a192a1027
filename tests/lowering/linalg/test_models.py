"""The shared models, the traps and ONNX's node cases as linalg.

IREE compiles a few models and a sample of the node cases runs, or with TOSAPORT_CORPUS=full all of both.
"""

import json
import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tosaport
from tests.support.linalg_judges import assert_same, from_text, mlir_opt, run_on_iree, to_text
from tests.support.onnx_cases import node_cases
from tests.support.outside import shared, shared_names
from tosaport.lowering.linalg import specialize
from tosaport.lowering.linalg.named import NAMED_OPS
from tosaport.runtime.boundary import graph_inputs
from tosaport.runtime.linalg import LinalgExecutor
from tosaport.runtime.tosa import TosaExecutor
from tosaport.validate.generate import generate_inputs

IS_FULL = os.environ.get("TOSAPORT_CORPUS") == "full"
MODELS = shared_names("models/onnx/*.onnx") + shared_names("models/tflite/*.tflite")
IREE_MODELS = [name for name in MODELS if IS_FULL or Path(name).stem in ("tiny_kws_int8", "tiny_resnet_f32")]


def load(name):
    """The model as TOSA and as linalg, and inputs for two calls in the ranges that the index gives."""
    index = json.loads(shared("models/index.json").read_text())
    (entry,) = (entry for entry in index if f"models/{entry['file']}" == name)
    program = tosaport.load(shared(name), shapes=entry.get("shapes", {}))
    ranges = entry.get("values", {})
    if entry["name"] == "selfie_seg":
        # Far outside its pixel range, one unit in the last place of the input moves the output by 1e-4.
        ranges = {program.inputs[0].name: (0, 1)}
    types, calls = [value.type for value in program.module.graph.inputs], []
    for seed in range(2):
        data, rng = generate_inputs(program.inputs, seed=seed), np.random.default_rng(seed)
        for port in sorted(data.keys() & ranges):
            data[port] = np.asarray(rng.uniform(*ranges[port], data[port].shape), data[port].dtype)
        calls.append(graph_inputs(program.interface, types, data))
    return program.module, program.lower("linalg").module, calls


def named_ops(module):
    ops = (op for op in module.graph.walk() if op.name in NAMED_OPS)
    return Counter(
        (op.name, op.attrs.get("strides"), op.attrs.get("dilations"), op.output.type) for op in ops
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_model_matches_tosa_and_its_convolutions_survive_mlirs_generalization(name):
    source, lowered, calls = load(name)
    generic = from_text(mlir_opt(to_text(lowered), "--linalg-generalize-named-ops"))
    recovered = generic.copy()
    specialize(recovered)
    assert (named_ops(generic), named_ops(recovered)) == ({}, named_ops(lowered))
    executors = TosaExecutor(source), *map(LinalgExecutor, (lowered, generic, recovered))
    for inputs in calls:
        expected, ours, before, after = (executor.run(inputs) for executor in executors)
        assert_same(ours, expected, slack=10)
        assert_same(before, expected, slack=10)
        assert_same(after, before, slack=0)


@pytest.mark.parametrize("name", IREE_MODELS)
def test_iree_runs_a_model(name):
    source, lowered, calls = load(name)
    tosa = TosaExecutor(source)
    results = run_on_iree(to_text(lowered), [("main", inputs) for inputs in calls])
    for inputs, outputs in zip(calls, results, strict=True):
        assert_same(outputs, tosa.run(inputs), slack=10)


@pytest.mark.parametrize("name", shared_names("traps/*.onnx") + shared_names("traps/*.tflite"))
def test_a_trap(name):
    program, data = tosaport.load(shared(name)).lower("linalg"), np.load(shared(name).with_suffix(".npz"))
    mlir_opt(to_text(program.module))
    outputs = program.run({port.name: data[f"in{number}"] for number, port in enumerate(program.inputs)})
    for number, found in enumerate(outputs.values()):
        expected = data[f"out{number}"]
        tolerances = {"float32": (1e-4, 1e-5), "float16": (1e-2, 1e-2)}.get(expected.dtype.name, (0, 0))
        np.testing.assert_allclose(found, expected, *tolerances, strict=True)


def test_a_node_case_that_passes_as_tosa_passes_as_linalg():
    modules, faults = [], {}
    for case in node_cases()[:: 1 if IS_FULL else 8]:
        try:
            program = case.load()
            if case.mismatch(program.run(case.inputs)):
                continue
        except (tosaport.UnsupportedError, tosaport.ModelError):
            continue
        lowered = program.lower("linalg")
        modules.append(lowered.module)
        if fault := case.mismatch(lowered.run(case.inputs)):
            faults[case.name] = fault
    print(f"{len(modules)} cases pass as TOSA")
    assert modules and not faults
    mlir_opt(to_text(*modules))
