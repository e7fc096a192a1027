"""Holds results to the reference model's: integers exactly, floats to the specification's own bounds."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.support.tosa_judges import QUIET_ENVIRONMENT, save_npy, tosa_tools
from tosaport.ir import dtype_of


def judge_results(case, results):
    """Why `results` are wrong for a generated case, or "" if they are right."""
    # INEXACT_ROUND leaves the last bits to each implementation, within a bound.
    if "_rmI_" not in case.name and all(result.dtype.kind in "ib" for result in results):
        for result, expected in zip(results, case.expected(), strict=True):
            if result.dtype.kind != expected.dtype.kind or not np.array_equal(result, expected):
                return f"found {result!r}, expected {expected!r}"
        return ""
    with tempfile.TemporaryDirectory() as scratch:
        return _verify(case, results, Path(scratch))


def _verify(case, results, folder):
    """`tosa_verify` compares with the reference model's f64 result, and for sums with its error bound."""

    def run(program, *arguments):
        command = [tosa_tools(f"bin/{program}"), "--test_desc", case.folder / "desc.json", *arguments]
        done = subprocess.run(
            command, env=QUIET_ENVIRONMENT, capture_output=True, errors="replace", check=False
        )
        return f"{program}: {done.stdout}{done.stderr}" if done.returncode else ""

    if error := run("tosa_reference_model", "--precise_mode", "1", "--output_dir", folder):
        return error
    files = dict(zip(case.description["ofm_name"], case.description["ofm_file"], strict=True))
    for port, result in zip(case.module().interface.outputs, results, strict=True):
        save_npy(folder / "ours.npy", result, dtype_of(result.dtype))
        bounds = folder / f"bounds_{files[port.name]}"
        with_bounds = ["--bnd_result_file", bounds] if bounds.exists() else []
        error = run(
            "tosa_verify", "--ofm_name", port.name, "--imp_result_file", folder / "ours.npy",
            "--ref_result_file", folder / files[port.name], *with_bounds,
        )  # fmt: skip
        if error:
            return error
    return ""
