import contextlib
import json
import random

import numpy as np
import pytest

import tosaport
from tests.support.fuzzing import fuzz_count
from tests.support.kernels import kernels_of
from tests.support.tosa_graphs import module_of
from tosaport import ModelError
from tosaport.ir import BOOL, F32, I32, SourceTensor, TensorType, Variable, constant
from tosaport.program import SpirvProgram

FEED = {"input0": np.float32([1, 2, 3, 4]), "input1": np.array([True])}


def build(b):
    """Adds a row of weights to the state if told to, and doubles the input until it sums to over 50."""
    x, told = b.input((4,), F32), b.input((1,), BOOL)
    state = b.variable_read("state", TensorType((4,), F32))
    (state,) = b.cond_if(told, lambda b: [b.add(state, constant([1, 2, 3, 4], F32))], lambda b: [state])
    b.variable_write("state", state)
    (x,) = b.while_loop(
        [x], lambda b, v: b.greater(50.0, b.op("reduce_sum", v[0], axis=0)), lambda b, v: [b.mul(v[0], 2.0)]
    )
    result = b.add(x, state)
    result.origins = (SourceTensor("the sum", (2, 2), "float32"),)
    return result


@pytest.fixture
def program():
    module = module_of(build)
    module.variables["state"] = Variable(TensorType((4,), F32), np.float32([100, 0, 0, 0]))
    return SpirvProgram(kernels_of(module))


@pytest.fixture
def folder(program, tmp_path):
    program.save(tmp_path / "kernels")
    return tmp_path / "kernels"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_saved_program_runs_with_its_state_and_origins(folder):
    loaded, seen = tosaport.load(folder), {}
    assert loaded.run(FEED)["output0"].tolist() == [109, 18, 27, 36]
    loaded.run(FEED, probe=lambda origin, array: seen.update({origin.name: array.tolist()}))
    assert seen == {"the sum": [[110, 20], [30, 40]]}


def test_a_saved_program_raises_its_alarms_and_keeps_its_state(tmp_path):
    type = TensorType((1, 1, 1), F32)

    def count_and_look_up(b):
        count = b.add(b.variable_read("count", type), 1.0)
        b.variable_write("count", count)
        return b.add(count, b.op("gather", constant([[[10], [20]]], F32), b.input((1, 1), I32)))

    module = module_of(count_and_look_up)
    module.variables["count"] = Variable(type, np.zeros(type.shape, np.float32))
    SpirvProgram(kernels_of(module)).save(tmp_path)
    loaded = tosaport.load(tmp_path)
    with pytest.raises(ModelError, match="an index is out of range"):
        loaded.run({"input0": [[2]]})
    assert loaded.run({"input0": [[1]]})["output0"].item() == 21


def test_saving_again_gives_the_same_bytes_even_in_place(folder):
    before = contents(folder)
    (folder / ".DS_Store").touch()
    tosaport.load(folder).save(folder)
    assert contents(folder) == before


@pytest.mark.parametrize("is_ours", [False, True])
def test_other_files_are_never_replaced(program, folder, tmp_path, is_ours):
    target = folder if is_ours else tmp_path
    (target / "notes.spv").write_text("mine")
    with pytest.raises(ModelError, match="no part of a saved program"):
        program.save(target)
    assert (target / "notes.spv").read_text() == "mine"
    with pytest.raises(ModelError, match="is a file"):
        program.save(target / "notes.spv")


def first_dispatch(plan):
    return plan["steps"][1]["then"][0]["commands"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda plan: plan.update(version=2), "has version 2"),
        (lambda plan: plan.pop("format"), "not the plan of a kernel program"),
        (lambda plan: plan["kernels"].append("../k000"), "only letters, digits and underscores"),
        (lambda plan: plan["kernels"].append("absent"), "no file absent.spv"),
        (lambda plan: plan["inputs"][0].update(shape=[400]), "a size in buffer 0"),
        (lambda plan: plan["interface"]["outputs"].clear(), "0 outputs"),
        (lambda plan: first_dispatch(plan).update(workgroups=[1, 65536, 1]), "count of workgroups"),
        (lambda plan: first_dispatch(plan)["bindings"][0].update(buffer=-1), "a buffer's number"),
        (lambda plan: first_dispatch(plan)["bindings"][0].update(offset=4, size=4), "multiples of 256"),
        (lambda plan: first_dispatch(plan)["bindings"].pop(), "the plan gives it fewer"),
    ],
)
def test_a_wrong_plan_is_reported(folder, change, message):
    plan = json.loads((folder / "plan.json").read_text())
    change(plan)
    (folder / "plan.json").write_text(json.dumps(plan))
    with pytest.raises(ModelError, match=message):
        tosaport.load(folder).run(FEED)


@pytest.mark.parametrize("name", ["plan.json", "weights.bin", "k000.spv"])
def test_a_file_that_is_cut_short_or_missing_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-6])
    with pytest.raises(ModelError, match=name):
        tosaport.load(folder)
    (folder / name).unlink()
    with pytest.raises(ModelError, match=name):
        tosaport.load(folder)


def test_a_link_out_of_the_folder_is_not_followed(folder, tmp_path):
    (folder / "weights.bin").rename(tmp_path / "elsewhere")
    (folder / "weights.bin").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(ModelError, match="outside the folder"):
        tosaport.load(folder)


def places(node):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield node, key
        yield from places(child)


def test_a_mutated_plan_gives_an_error_of_ours_or_runs(tmp_path):
    # No loop here, since a changed one may rightly never end.
    SpirvProgram(
        kernels_of(module_of(lambda b: b.add(b.input((4,), F32), constant([1, 2, 3, 4], F32))))
    ).save(tmp_path)
    text, rng, refused = (tmp_path / "plan.json").read_text(), random.Random(0), 0
    for _ in range(count := fuzz_count(400)):
        plan = json.loads(text)
        parent, key = rng.choice(list(places(plan)))
        parent[key] = rng.choice([None, -1, 0, 1, 3, 2**70, 1.5, "", "x", "i8", [], [1], {}, True])
        (tmp_path / "plan.json").write_text(json.dumps(plan))
        refused += 1
        with contextlib.suppress(ModelError):
            tosaport.load(tmp_path).run({"input0": FEED["input0"]})
            refused -= 1
    assert count / 2 < refused < count
