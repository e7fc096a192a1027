"""The HTML report, in Chromium."""

import numpy as np

import tosaport
from tests.support.browser import evaluate
from tests.support.faults import plant

HOSTILE = (
    '</title></td><script>document.title="ran"</script><img src=x onerror="document.title=\'ran\'">\x1b[2J'
)

_SCRIPT = """
const [layers, losses] = document.querySelectorAll("table");
const column = (table, index) => [...table.tBodies[0].rows].map((row) => row.cells[index].textContent);
const sortBy = (table, label) => {
  const head = [...table.tHead.rows[0].cells].find((cell) => cell.textContent === label);
  head.querySelector("button").click();
  return column(table, head.cellIndex);
};
const marked = document.querySelector("circle.wrong").getBoundingClientRect();
const dots = [...document.querySelector(".plot").querySelectorAll("circle")];
return {
  title: document.title,
  heading: document.querySelector("h1").textContent,
  wrong: layers.querySelector("tr.wrong .name").textContent,
  foreign: document.querySelectorAll("img, link, iframe, [src], [href]").length,
  dots: dots.length,
  rows: layers.tBodies[0].rows.length,
  markedIsHighest: marked.width > 0 && dots.every((dot) => dot.getBoundingClientRect().top >= marked.top),
  bars: [...losses.querySelectorAll("rect")].filter((bar) => bar.getBoundingClientRect().height).length,
  up: sortBy(layers, "Local SQNR"),
  down: sortBy(layers, "Local SQNR"),
  byName: sortBy(losses, "Layer"),
};
"""


def test_the_page_plots_sorts_and_keeps_names_as_text(qdq_model, float_model, tmp_path):
    for node in (node for node in qdq_model.graph.node if node.op_type == "Conv"):
        node.name = HOSTILE + node.name
    damaged, name = plant(tosaport.load(qdq_model), "padding", np.random.default_rng(0))
    report = tosaport.check(qdq_model, program=damaged, against=float_model, runtimes=True)
    page = evaluate(tmp_path, report.to_html(), _SCRIPT)

    assert page["title"].startswith("tosaport check")
    assert page["heading"].startswith("FAIL")
    assert (page["wrong"], page["foreign"]) == (name, 0)
    assert page["dots"] == page["rows"] == len(report.stages[0].layers)
    assert page["markedIsHighest"]
    assert page["bars"] > 20
    assert page["up"][0] == page["down"][-1] == f"{report.stages[0].first_wrong.local.sqnr_db:.1f} dB"
    assert page["up"][-1] == page["down"][0] == "exact"
    assert page["byName"] == sorted(page["byName"])
    assert "\x1b" not in str(report)
