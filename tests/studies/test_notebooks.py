import ast
import subprocess
import sys

import nbformat
import pytest

from surrogate_core.figures.style import label
from surrogate_core.runs import FLOOR, Run, find_runs
from surrogate_core.studies.catalog import STUDIES, get_notebook_path, get_settings_type
from surrogate_core.studies.request import make_request


def test_every_notebook_is_a_study():
    assert {path.stem for path in get_notebook_path("toys").parent.glob("*.ipynb")} == set(STUDIES)


@pytest.mark.parametrize("study", STUDIES)
def test_a_notebook_has_no_outputs_defines_nothing_and_takes_every_setting(study):
    notebook = nbformat.read(get_notebook_path(study), 4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    nodes = [node for cell in cells for node in ast.walk(ast.parse(cell.source))]
    names = {"out", *get_settings_type(study).model_fields}
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    assert not any(isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) for node in nodes)
    assert notebook.metadata.surrogate.study == study
    assert make_request(study, {}).declared == names
    assert names <= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


@pytest.mark.parametrize("study", STUDIES)
def test_plain_papermill_leaves_a_finished_run_that_names_no_machine_path(study, smoke_run):
    run = Run(smoke_run(study))
    assert run.path in find_runs(run.path.parent)
    assert (run.status, run.record.study, run.record.settings["preset"]) == ("finished", study, "smoke")
    assert {FLOOR, run.record.best} <= run.comparison().record.variants.keys()
    assert run.record.summary
    stored = [path for path in run.path.rglob("*") if path.is_file() and path.suffix != ".ipynb"]
    for directory in (run.path.parent, get_notebook_path(study).parents[1]):
        assert [path for path in stored if str(directory).encode() in path.read_bytes()] == []


@pytest.mark.parametrize("study", ["toys", "two_jet"])
def test_a_summary_names_the_best_variant_as_the_figures_do(study, smoke_run):
    record = Run(smoke_run(study)).record
    assert f"The best variant is {label(record.best)}" in record.summary[0]
    assert record.best in record.summary[0].lower()  # for --variant


def test_copies_are_editable_and_an_edit_is_not_overwritten(surrogate, tmp_path):
    assert surrogate("notebooks", tmp_path).code == 0
    assert make_request(tmp_path / "toys.ipynb", {"seed": "3"}).settings.seed == 3
    (tmp_path / "toys.ipynb").write_text("edited")
    assert "Kept" in surrogate("notebooks", tmp_path).out
    assert (tmp_path / "toys.ipynb").read_text() == "edited"


def test_plain_papermill_records_an_error_and_refuses_other_code_or_a_mistyped_parameter(write_notebook, tmp_path):
    def papermill(width, *options):
        notebook = write_notebook(
            "preset = None",
            "from surrogate_core.studies.study import Study\nclass Mine(Study): name = 'toys'",
            f"width = {width}\nstudy = Mine('run', preset=preset)",
            "study.stage('work', lambda _: width)",
            "study.conclud()",
        )
        command = [sys.executable, "-m", "papermill", notebook, "out.ipynb", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr

    papermill(1)
    assert Run(tmp_path / "run").status == "failed"
    assert Run(tmp_path / "run").record.error.startswith("AttributeError")
    assert "`width = 1` is now `width = 2`" in papermill(2)
    assert "Did you mean 'preset'?" in papermill(1, "-p", "presett", "smoke")
