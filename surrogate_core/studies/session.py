"""The notebook that a study runs in, if any: its cells so far, its errors, and a line of progress."""

import sys
import weakref
from typing import Any

from surrogate_core.errors import check_known_name
from surrogate_core.progress import describe
from surrogate_core.runs import layout
from surrogate_core.runs.writer import RunWriter
from surrogate_core.studies.resuming import Code, check_same_code, extract_statements, find_assigned_names


def _get_shell() -> Any:
    """The shell of a Jupyter kernel, or None."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return shell if hasattr(shell, "kernel") else None


def _get_executed_cells() -> list[str]:
    return _get_shell().history_manager.input_hist_raw[1:]


def _is_interactive() -> bool:
    """A person's front end accepts requests for input, and papermill does not."""
    return bool(_get_shell().get_parent().get("content", {}).get("allow_stdin"))


def check_injected_parameters() -> None:
    """Plain papermill only warns of a mistyped parameter, and the study would run on with the default."""
    declared: set[str] = set()
    for cell in _get_executed_cells() if _get_shell() and not _is_interactive() else ():
        if cell.startswith("# Parameters\n") and "preset" in declared:
            for name in find_assigned_names(cell):
                check_known_name("parameter", name, sorted(declared))
        declared |= find_assigned_names(cell)


class Session:
    def __init__(self, writer: RunWriter) -> None:
        self._writer, self._code, self._line = writer, Code.of(writer.path), None
        if shell := _get_shell():
            alive = weakref.ref(writer)

            def record_error(result: Any) -> None:
                error = result and (result.error_in_exec or result.error_before_exec)
                if error and (watched := alive()) and watched.record.status == "running":
                    watched.fail(error)

            shell.events.register("post_run_cell", record_error)

    def enter(self, stage: str, repeated: bool) -> None:
        """Refuse to go on from work that other code did, and record the code that starts `stage`."""
        if not _get_shell():
            return
        path, code, cells = self._writer.path, self._code, _get_executed_cells()
        cell = extract_statements(cells[-1:], self._writer.record.settings)
        so_far = [] if _is_interactive() else extract_statements(cells, self._writer.record.settings)
        if self._writer.frozen or not repeated:
            check_same_code(path, code.statements[: len(so_far)], so_far[: len(code.statements)])
            check_same_code(path, code.stages.get(stage, cell), cell)
        code.stages[stage] = cell
        code.statements = [] if _is_interactive() else max(code.statements, so_far, key=len)
        self._writer.write(path / layout.CODE, code.model_dump_json().encode())

    def show(self, entry: dict[str, Any] | None) -> None:
        """Keep one line of progress under the cell that a person is running; None clears it."""
        if _get_shell() and _is_interactive():
            from IPython.display import DisplayHandle

            text = entry and f"{entry['stage']}: {describe(entry['done'], entry['total'], entry.get('left'))}"
            line: Any = self._line or DisplayHandle()
            (line.update if self._line else line.display)({"text/plain": text or ""}, raw=True)
            self._line = line if entry else None
