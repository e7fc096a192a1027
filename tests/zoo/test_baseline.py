import itertools
import json
from unittest import mock

import pytest
from click.testing import CliRunner

from tests.support.cli import tosaport
from tests.support.outside import ROOT
from tosaport.cli import main
from tosaport.zoo.baseline import compare_runs, update_baseline
from tosaport.zoo.results import ModelResult, StageResult, read_results


def result(status, name="m", **fields):
    return ModelResult(name, {"tosa": StageResult(status, **fields)})


@pytest.mark.parametrize(
    ("before", "after", "direction"),
    [
        (result("ok"), result("ok"), None),
        (result("unsupported"), result("unsupported"), None),
        (result("timeout"), result("out of memory"), None),
        (result("ok"), result("unsupported"), "worse"),
        (result("unsupported"), result("mismatch"), "worse"),
        (result("mismatch"), result("ok"), "better"),
        (result("ok", bit_exact=True), result("ok", bit_exact=False), "worse"),
        (result("ok", quality={"sqnr_db": 30}), result("ok", quality={"sqnr_db": 29.9}), None),
        (result("ok", quality={"sqnr_db": 30}), result("ok", quality={"sqnr_db": 20}), "worse"),
        (result("error"), ModelResult.not_run("m", ["tosa"], "download failed"), "worse"),
    ],
)
def test_what_counts_as_a_change(before, after, direction):
    assert [change.direction for change in compare_runs([before], [after])] == [direction] * bool(direction)


def test_a_new_model_is_worse_only_if_it_fails():
    changes = compare_runs([result("ok", "old")], [result("ok", "a"), result("error", "b")])
    assert [(change.model, change.direction) for change in changes] == [
        ("a", "new"),
        ("b", "worse"),
        ("old", "gone"),
    ]


def test_a_model_that_did_not_run_keeps_its_old_record(tmp_path):
    absent = [ModelResult.not_run(name, ["tosa"], "lost worker") for name in ("old", "new")]
    update_baseline(tmp_path / "b.json", [result("ok", "old"), result("ok", "deleted")], {"old", "deleted"})
    update_baseline(tmp_path / "b.json", absent, {"old", "new"})
    assert read_results(tmp_path / "b.json") == [result("ok", "old")]


def test_diff_compares_two_files(tmp_path):
    good, bad, newer = (tmp_path / name for name in ("good.json", "bad.json", "newer.json"))
    update_baseline(good, [result("ok")], {"m"})
    update_baseline(bad, [result("mismatch")], {"m"})
    newer.write_text(json.dumps({"version": 2}))
    assert tosaport("zoo", "diff", good, bad, status=1).stdout == "worse: m [tosa]: was ok, now mismatch\n"
    assert tosaport("zoo", "diff", bad, good).stdout.startswith("better: m")
    assert "has version 2" in tosaport("zoo", "diff", good, newer, status=2).stderr


def test_a_report_with_any_value_of_another_kind_is_compared_or_refused(tmp_path):
    stored = ROOT / "tests/stored/v1/report.json"
    report = json.loads(stored.read_text())
    (model,) = report["models"]
    outcomes = set()
    for holder in (report, model, model["stages"], model["stages"]["tosa"]):
        for key, value in itertools.product(
            list(holder), [None, False, -1, "x", [], [1], {}, {"sqnr_db": []}]
        ):
            with mock.patch.dict(holder, {key: value}):
                (tmp_path / "b.json").write_text(json.dumps(report))
            for pair in itertools.permutations([stored, tmp_path / "b.json"]):
                outcomes.add(CliRunner().invoke(main, ["zoo", "diff", *map(str, pair)]).exit_code)
    assert outcomes == {0, 1, 2}
