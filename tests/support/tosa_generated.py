"""Graphs from TOSA's own test generator, with their inputs.

`cases()` is a seeded sample over every operator and type, made once and kept beside the judges. With
TOSAPORT_CORPUS=full it is the whole corpus, which takes minutes to make and to run.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.support.outside import JUDGES, judge, run_tool
from tests.support.tosa_judges import ReferenceModel, load_npy, tosa_tools
from tosaport.formats.tosa_flatbuffer import read_tosa
from tosaport.formats.tosa_flatbuffer.schema import OP_NAMES
from tosaport.tosa.target import EXTENSIONS

OPERATORS = tuple(name for name in OP_NAMES[1:] if name != "custom" and not name.startswith("variable"))
"""The generator has no graph for CUSTOM or for the three ops on variables."""

_DRIVER = Path(__file__).with_name("tosa_generator_driver.py")
_ALL = "|".join(OPERATORS)
_WINDOWS = ".*conv.*|.*pool.*"
_SMALL = ("--tensor-dim-range", "1,9")
# The generator makes float sums, and special values such as NaN, only where the tensors are large enough.
_SUMS = ("matmul|r?fft2d|reduce_sum", "--tensor-dim-range", "16,48")
_SPECIAL = (
    f"(?!{_WINDOWS}|resize|cond_if|while_loop|tile|pad).*",
    "--tensor-dim-range",
    "8,14",
    "--target-rank",
    "3",
)
_EVERY_VALUE = (".*", "--target-shape", "256,256")

_LEFT_OUT = "|".join([
    r"(gather|scatter)_[\dx]+_b_.*",  # only the 1.1 draft has these for i1, and `tosa-opt` refuses them too
    r"const_shape_0_s",  # the graph's only output is an empty shape, which no tensor can hold
])  # fmt: skip

_RUNS = {
    "quick": [
        (1, "positive", 1, ".*", *_SMALL),
        (1, "positive", 1, *_SUMS),
        (1, "positive", 1, *_SPECIAL),
        (1, "negative", 1, ".*", *_SMALL),
    ],
    "full": [
        *((10, "positive", seed, ".*", *_SMALL) for seed in (2, 3, 4)),
        (40, "positive", 5, _WINDOWS, "--tensor-dim-range", "4,12", "--oversize"),
        *((6, "positive", seed, *_SUMS) for seed in (6, 7)),
        (12, "positive", 8, *_SPECIAL),
        (2, "positive", 9, *_EVERY_VALUE),
        (100, "negative", 10, ".*", *_SMALL),
    ],
}


@dataclass
class Case:
    """One generated graph. If `error` is set, it names the ERROR_IF condition that the graph meets."""

    folder: Path

    @cached_property
    def description(self):
        return json.loads((self.folder / "desc.json").read_text())

    @property
    def name(self):
        return self.folder.name

    @property
    def path(self):
        return self.folder / "test.tosa"

    @property
    def operator(self):
        return self.description["test_details"]["operator"].lower()

    @property
    def error(self):
        return self.description["test_details"].get("ERRORIF")

    @property
    def needs_dynamic(self):
        """Whether a zero point, a table or the like is an input, which needs the dynamic extension."""
        return "tosa-ext-dynamic" in self.description["test_requirements"].get("extensions_required", ())

    def module(self):
        """A fresh copy, which has not been verified."""
        return read_tosa(memoryview(self.path.read_bytes()))

    def inputs(self):
        """In the graph's order."""
        module = self.module()
        files = dict(zip(self.description["ifm_name"], self.description["ifm_file"], strict=True))
        ports = zip(module.interface.inputs, module.graph.inputs, strict=True)
        return [load_npy(self.folder / files[port.name], value.dtype) for port, value in ports]

    def expected(self):
        """The reference model's outputs."""
        return ReferenceModel(self.path).run(self.inputs())

    def __repr__(self):
        return self.name


def cases(operator=None, *, errors=False, size=None):
    """The valid graphs, or with `errors` those that must be refused. `operator` is a name such as "add"."""
    size = size or os.environ.get("TOSAPORT_CORPUS", "quick")
    runs = [run for run in _RUNS[size] if (run[1] == "negative") == errors]
    folders = [
        file.parent
        for run in runs
        for file in sorted(_generated(*run).glob(f"{operator or ''}*/*/desc.json"))
    ]
    wanted = (Case(folder) for folder in folders if not re.fullmatch(_LEFT_OUT, folder.name))
    return [case for case in wanted if operator in (None, case.operator)]


def _generated(per_kind, test_type, seed, operators, *options):
    arguments = [
        per_kind, test_type, "--seed", seed, "--filter", f"(?=(?:{_ALL})$)(?:{operators})", *options,
        "--tosa-version", "1.0.2", "--max-resize-output-dim", "64",
        "--extension", *(f"tosa-ext-{name}" for name in EXTENSIONS),
        "--generate-lib-path", tosa_tools("tosa_reference_model/libtosa_reference_generate_lib.so"),
    ]  # fmt: skip
    key = hashlib.sha256(f"{arguments}{_DRIVER.read_text()}".encode()).hexdigest()[:12]
    folder = JUDGES / "generated" / key
    folder.parent.mkdir(exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # test workers share the folder
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            run_tool(judge("tosa"), _DRIVER, *arguments, "-o", draft)
            draft.rename(folder)
    return folder
