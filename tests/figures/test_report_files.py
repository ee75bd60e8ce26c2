import os
import re
import stat

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surrogate_core.figures import Table
from surrogate_core.figures.report import write_report
from surrogate_core.figures.report.pagination import SLIDE_HEIGHT, split_content
from surrogate_core.figures.report.sections import plan_sections
from surrogate_core.physics.observables import Axis, Sample


@pytest.fixture
def run(write_run):
    truth, flow = (
        Sample({"x": x}, {"x": Axis("x")}, np.ones(500)) for x in np.random.default_rng(0).normal(size=(2, 500))
    )
    return write_run({"truth": truth, "flow": flow}, best="flow")


def test_a_report_follows_the_umask_and_leaves_directory_modes_alone(run, tmp_path):
    out = tmp_path / "shared"
    for directory, mode in ((out, 0o2775), (out / "figures", 0o2770)):
        directory.mkdir()
        directory.chmod(mode)
    previous = os.umask(0o027)
    try:
        write_report(run.path, out, overwrite=True)
    finally:
        os.umask(previous)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in [out, *out.rglob("*")]}
    assert [modes.pop(name) for name in ("shared", "figures", "tables")] == [0o2775, 0o2770, 0o2750]
    assert set(modes.values()) == {0o640}


def test_a_report_links_its_files_and_names_a_damaged_one(run, tmp_path, surrogate):
    out = tmp_path / "report"
    assert surrogate("report", run.path, "--out", out).code == 0
    page = (out / "report.html").read_text()
    linked = {out / link for link in re.findall(r'href="((?:figures|tables)/[^"]+)"', page)}
    assert linked == set(out.glob("*/*")) and {file.suffix for file in linked} == {".pdf", ".csv", ".tex"}
    assert all(file.read_bytes().startswith(b"%PDF") for file in out.glob("figures/*.pdf"))
    assert re.findall(r"<h[23]>(\w+)", page.split("<section")[1]) == ["Result", "Runs"]

    (out / "figures" / "mine.txt").write_text("kept")
    assert "--overwrite" in surrogate("report", run.path, "--out", out).refusal()
    assert "is not a run" in surrogate("report", tmp_path / "nothing", "--out", tmp_path / "none").refusal()
    (run.path / "comparisons" / "events" / "flow.safetensors").write_text("")
    assert surrogate("report", run.path, "--out", out, "--overwrite").code == 0
    assert "missing or damaged" in (out / "report.html").read_text() and (out / "figures" / "mine.txt").exists()


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 60), st.integers(1, 25), st.integers(0, 60))
def test_slides_hold_every_cell_of_a_table_once(row_count, column_count, best_row):
    columns = {f"column {j}": [f"cell {i} {j}" for i in range(row_count)] for j in range(column_count)}
    table = Table("", columns, "A note.", best_row=best_row if best_row < row_count else None)
    blocks = split_content(table)
    cells = [cell for block in blocks for row in block.content.texts for cell in row[1:]]
    assert sorted(cells) == sorted(cell for row in table.texts for cell in row[1:])
    assert {row[0] for block in blocks for row in block.content.texts} == {row[0] for row in table.texts}
    assert all(block.height <= SLIDE_HEIGHT for block in blocks)


@pytest.mark.parametrize(("observable_count", "plot_count"), [(48, 48), (49, 12)])
def test_of_many_observables_only_the_worst_are_plotted(write_run, observable_count, plot_count):
    names = [f"x{index}" for index in range(observable_count)]
    values = np.random.default_rng(0).normal(size=(2, observable_count, 300))
    values[1, -1] += 2
    axes = {name: Axis(name) for name in names}
    truth, flow = (Sample(dict(zip(names, side, strict=True)), axes, np.ones(300)) for side in values)
    sections = plan_sections({"run": write_run({"truth": truth, "flow": flow}, best="flow")})
    plotted = [name for section in sections for name in section.items if name in names]
    assert len(plotted) == plot_count
    assert names[-1] in plotted
