"""The outside judges of TOSA: `tosa-opt`, `tosa-translate`, the reference model and Vela.

Each function takes a path, a Module or a Program at the TOSA stage; the flatbuffer ones take bytes too.
"""

import io
import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.outside import judge, run_tool
from tosaport.formats.flatbuffer import Table
from tosaport.formats.tosa_flatbuffer import read_tosa, schema, write_tosa
from tosaport.ir import DTYPES
from tosaport.tosa.target import Target

# The reference model starts gdb when it aborts, unless it cannot find it.
QUIET_ENVIRONMENT = {"PATH": "", "OMP_NUM_THREADS": "1"}


def tosa_tools(relative):
    """A file of the tosa-tools package. Its own programs start much faster than their Python wrappers."""
    return judge("tosa", f"lib/python3.11/site-packages/tosa_tools/{relative}")


def tosa_bytes(graph):
    if isinstance(graph, bytes | Path):
        return graph if isinstance(graph, bytes) else graph.read_bytes()
    stream = io.BytesIO()
    write_tosa(getattr(graph, "module", graph), stream)
    return stream.getvalue()


def mlir_text(graph):
    if isinstance(graph, str | Path):
        return graph if isinstance(graph, str) else graph.read_text()
    from tosaport.formats.mlir import write_mlir

    stream = io.BytesIO()
    write_mlir(getattr(graph, "module", graph), stream)
    return stream.getvalue().decode()


def attach_target(target=None):
    """The flag that tells `tosa-opt` about a Target, or about one given as text."""
    target = Target.parse(target) if isinstance(target, str) else target or Target()
    profiles = ",".join(f"pro_{profile.lower()}" for profile in sorted(target.profiles))
    extensions = f" extensions={','.join(sorted(target.extensions))}" if target.extensions else ""
    level = target.level.name.lower()
    return f"--tosa-attach-target=specification_version=1.0 profiles={profiles}{extensions} level={level}"


def tosa_opt_errors(graphs, target=None):
    """For each graph (or MLIR text), why it is not strict TOSA 1.0, or "". One process judges them all."""
    marker = "// -----\n"
    chunks = [f"{mlir_text(graph).rstrip()}\n" for graph in graphs]
    command = [
        tosa_tools("bin/tosa-opt"), "--split-input-file", f"--output-split-marker={marker.strip()}",
        attach_target(target), "--tosa-validate=strict-op-spec-alignment", "--mlir-print-op-generic",
        "--mlir-elide-elementsattrs-if-larger=1", "--mlir-elide-resource-strings-if-larger=1",
        "--mlir-print-op-on-diagnostic=false", "--mlir-disable-threading",
    ]  # fmt: skip
    done = subprocess.run(command, input=marker.join(chunks), capture_output=True, text=True, check=False)
    printed = done.stdout.split(marker)
    if done.returncode not in (0, 1) or len(printed) != len(chunks):
        if len(chunks) == 1:
            return [f"tosa-opt crashed with status {done.returncode}: {done.stderr[:500]}"]
        half = len(chunks) // 2
        return tosa_opt_errors(chunks[:half], target) + tosa_opt_errors(chunks[half:], target)
    if len(chunks) > 1 and done.returncode:
        # A message names a location inside the graph, not which graph it is about.
        return [_foreign_ops(text) if text.strip() else "tosa-opt refused it" for text in printed]
    return [done.stderr[:2000] if done.returncode else _foreign_ops(text) for text in printed]


def _foreign_ops(generic_text):
    names = set(re.findall(r'^\s*(?:%[^=]*= )?"([\w.]+)"\(', generic_text, re.MULTILINE))
    assert "func.func" in names, "tosa-opt printed no function"
    foreign = {n for n in names - {"builtin.module", "func.func", "func.return"} if not n.startswith("tosa.")}
    return f"ops that are not TOSA: {sorted(foreign)}" if foreign else ""


def assert_strict_tosa(*graphs, target=None):
    for index, (graph, error) in enumerate(zip(graphs, tosa_opt_errors(graphs, target), strict=True)):
        assert not error, f"graph {index}: {tosa_opt_errors([graph], target)[0]}"


def serialize(graph):
    """The flatbuffer that `tosa-translate` makes of MLIR."""
    with tempfile.TemporaryDirectory() as folder:
        text = run_tool(
            tosa_tools("bin/tosa-opt"),
            attach_target(),
            "--tosa-convert-integer-type-to-signless",
            input=mlir_text(graph),
        )
        run_tool(tosa_tools("bin/tosa-translate"), "--serialize", "-o", Path(folder, "a.tosa"), input=text)
        return Path(folder, "a.tosa").read_bytes()


def deserialize(graph):
    """The MLIR text that `tosa-translate` makes of a flatbuffer."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.tosa").write_bytes(tosa_bytes(graph))
        run_tool(tosa_tools("bin/tosa-translate"), "--deserialize", "a.tosa", "-o", "a.mlir", cwd=folder)
        return Path(folder, "a.mlir").read_text()


@dataclass
class ReferenceResult:
    """`status` is "valid", "unpredictable", "error" or "aborted". Only a valid run has outputs."""

    status: str
    outputs: list
    log: str


class ReferenceModel:
    """One graph on the TOSA reference model, which keeps its variables from one call to the next.

    Arrays are in the graph's own order and types: so uint8 is passed and returned as int8 with the same
    bits, and int64 as int32. Each call is a process of about 5 ms, so an abort harms nothing.
    """

    def __init__(self, graph, level="EIGHTK"):
        self._scratch = tempfile.TemporaryDirectory()
        self._folder, self._level = Path(self._scratch.name), level
        data = tosa_bytes(graph)
        (self._folder / "graph.tosa").write_bytes(data)
        regions = {r.string(0): r for r in Table.root(memoryview(data)).tables(schema.GraphField.REGIONS)}
        block = regions["main"].tables(schema.RegionField.BLOCKS)[0]
        self._tensors = {tensor.string(0): tensor for tensor in block.tables(schema.BlockField.TENSORS)}
        self._inputs = block.strings(schema.BlockField.INPUTS)
        self._outputs = block.strings(schema.BlockField.OUTPUTS)
        self._variables = [n for n, t in self._tensors.items() if t.scalar(schema.TensorField.VARIABLE, "?")]
        self._has_state = False

    def _dtype(self, name):
        if name not in self._tensors:
            return DTYPES["i32"]  # a shape, as the reader gives it
        return schema.DTYPES[self._tensors[name].scalar(schema.TensorField.TYPE, "I")]

    def try_run(self, inputs):
        description = {"tosa_file": "graph.tosa"}
        for key, names in (("ifm", self._inputs), ("ofm", self._outputs), ("variable", self._variables)):
            description |= {f"{key}_name": names, f"{key}_file": [f"{key}{i}.npy" for i in range(len(names))]}
        (self._folder / "desc.json").write_text(json.dumps(description))
        for name, file, array in zip(self._inputs, description["ifm_file"], inputs, strict=True):
            save_npy(self._folder / file, array, self._dtype(name))
        command = [
            tosa_tools("bin/tosa_reference_model"), "--test_desc", self._folder / "desc.json",
            "--tosa_level", self._level, "--initialize_variable_tensor_from_numpy", str(int(self._has_state)),
        ]  # fmt: skip
        done = subprocess.run(
            command, env=QUIET_ENVIRONMENT, capture_output=True, errors="replace", check=False
        )
        if done.returncode:
            log = done.stdout + done.stderr
            status = (
                "unpredictable" if "REQUIRE() fails" in log else "error" if "ERROR_IF" in log else "aborted"
            )
            return ReferenceResult(status, [], log)
        self._has_state = True
        files = zip(self._outputs, description["ofm_file"], strict=True)
        return ReferenceResult("valid", [load_npy(self._folder / f, self._dtype(n)) for n, f in files], "")

    def run(self, inputs):
        result = self.try_run(inputs)
        assert result.status == "valid", f"the reference model says {result.status}:\n{result.log[-2000:]}"
        return result.outputs


def save_npy(path, array, dtype):
    """In the form that the TOSA tools read, where the narrow floats are raw bytes."""
    array = np.asarray(array)
    same_bits = array.dtype.kind == "u" and array.itemsize == dtype.numpy.itemsize
    array = np.asarray(array.view(dtype.numpy) if same_bits else array, dtype.numpy, order="C")
    np.save(path, array.view("u1") if dtype is DTYPES["f8E5M2"] else array)


def load_npy(path, dtype):
    array = np.load(io.BytesIO(path.read_bytes().replace(b"'<f1'", b"'|u1'", 1)))
    return array.view(dtype.numpy) if array.itemsize == dtype.numpy.itemsize else array.astype(dtype.numpy)


def run_reference(graph, inputs, level="EIGHTK"):
    """The outputs of one call, as a list. Fails the test unless the reference model finds the run valid."""
    return ReferenceModel(graph, level).run(inputs)


def run_reference_by_name(graph, *calls):
    """Like `Program.run` for each of `calls` in turn, with state: dicts by name, in the source's dtypes."""
    from tosaport.runtime.boundary import graph_inputs, user_outputs

    data = tosa_bytes(graph)
    module, reference = read_tosa(memoryview(data)), ReferenceModel(data)
    types = [value.type for value in module.graph.inputs]
    return [
        user_outputs(module.interface, reference.run(graph_inputs(module.interface, types, given)))
        for given in calls
    ]


def run_vela(graph, accelerator="ethos-u85-256"):
    """Whether Vela compiles the graph, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.tosa").write_bytes(tosa_bytes(graph))
        command = [judge("vela", "bin/vela"), "--accelerator-config", accelerator, "a.tosa"]
        done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace", check=False)
        return done.returncode == 0 and any(Path(folder).glob("output/a_vela.*")), done.stdout + done.stderr
