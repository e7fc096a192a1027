"""Runs ONNX's node cases, and keeps the list of those that are not right.

python -m tests.frontends.onnx.node_suite [PATTERN] [--judges] [--update] [--verbose]
"""

import sys
import traceback
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import click

from tests.support.onnx_cases import node_cases
from tests.support.tosa_judges import run_reference_by_name, tosa_opt_errors
from tosaport import UnsupportedError

EXPECTATIONS = Path(__file__).with_name("node_expectations.txt")
ACCEPTABLE = {"right", "near", "refused"}


class Outcome(NamedTuple):
    """`verdict` is right, near (see `NodeCase.mismatch`), refused, wrong, invalid or crashed."""

    verdict: str
    detail: str = ""
    program: object = None


def outcome_of(case):
    try:
        program = case.load()
    except UnsupportedError as error:
        return Outcome("refused", error.problems[0].found)
    except Exception:
        return Outcome("crashed", traceback.format_exc(-3))
    try:
        outputs = program.run(case.inputs)
    except Exception:
        return Outcome("crashed", traceback.format_exc(-3))
    if mismatch := case.mismatch(outputs):
        return Outcome("wrong", mismatch)
    return Outcome("near" if case.mismatch(outputs, strict=True) else "right", program=program)


def judged_by_tosa_opt(outcomes):
    right = {name: outcome.program for name, outcome in outcomes.items() if outcome.program}
    errors = zip(right, tosa_opt_errors(list(right.values())), strict=True)
    return outcomes | {
        name: Outcome("invalid", tosa_opt_errors([right[name]])[0]) for name, error in errors if error
    }


def judged_by_reference_model(case, outcome):
    if not outcome.program:
        return outcome
    try:
        mismatch = case.mismatch(*run_reference_by_name(outcome.program, case.inputs))
    except AssertionError as error:
        return Outcome("invalid", str(error))
    return Outcome("wrong", f"on the reference model, {mismatch}") if mismatch else outcome


def expectations():
    """The verdict of each case that is not right."""
    return dict(line.split(": ", 1) for line in EXPECTATIONS.read_text().splitlines())


@click.command()
@click.argument("pattern", default="")
@click.option("--judges", is_flag=True, help="Also validate with tosa-opt and run the reference model.")
@click.option("--update", is_flag=True, help="Rewrite the list's entries for these cases.")
@click.option("--verbose", is_flag=True, help="Show the reason for each refusal too.")
def main(pattern, judges, update, verbose):
    cases = node_cases(pattern)
    outcomes = {case.name: outcome_of(case) for case in cases}
    if judges:
        outcomes = judged_by_tosa_opt(outcomes)
        outcomes = {case.name: judged_by_reference_model(case, outcomes[case.name]) for case in cases}
    for name, (verdict, detail, _) in outcomes.items():
        if verdict != "right" and (verbose or verdict not in ACCEPTABLE):
            print(f"{verdict} {name}: {detail}")
    counts = Counter(outcome.verdict for outcome in outcomes.values())
    print(f"{len(cases)} cases:", ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    if update:
        listed = {name: entry for name, entry in expectations().items() if name not in outcomes}
        listed |= {name: o.verdict for name, o in outcomes.items() if o.verdict in ("near", "refused")}
        EXPECTATIONS.write_text("".join(f"{name}: {listed[name]}\n" for name in sorted(listed)))
    sys.exit(not counts.keys() <= ACCEPTABLE)


if __name__ == "__main__":
    main()
