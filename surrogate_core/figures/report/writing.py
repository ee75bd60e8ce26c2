"""Writing a report's directory."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.contents import numbers
from surrogate_core.figures.frames import Figure
from surrogate_core.figures.paper import render
from surrogate_core.figures.report.page import Page
from surrogate_core.figures.report.pagination import Content
from surrogate_core.figures.report.sections import plan_sections
from surrogate_core.figures.tables import Table
from surrogate_core.runs import Run, find_runs

PAGE, FIGURES, TABLES = "report.html", "figures", "tables"
MAX_RUNS = 100


def write_report(
    runs: str | Path | Sequence[str | Path],
    out: str | Path,
    overwrite: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Path:
    """Report on runs, or on directories of them, into the directory `out`. Returns the HTML file."""
    opened, out = _open_runs([runs] if isinstance(runs, str | Path) else runs), Path(out)
    if out.exists() and not out.is_dir():
        raise SurrogateError(f"{out} is a file. Give a directory as --out.")
    if not overwrite and (existing := [name for name in (PAGE, FIGURES, TABLES) if (out / name).exists()]):
        raise SurrogateError(f"{out / existing[0]} exists. Choose another --out, or add --overwrite.")
    sections, page = plan_sections(opened), Page(list(opened))
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=out) as partial:
        files = _Files(Path(partial))
        for done, section in enumerate(sections, 1):
            contents = section.iter_contents()
            page.add_section(section, [(item, files.add(section.run, name, item)) for name, item in contents])
            if progress:
                progress(done, len(sections))
        files.write(PAGE, page.render().encode())
        # File by file, so that these directories keep their modes and whatever else the user has in them.
        for name in files.names:
            (out / name).parent.mkdir(exist_ok=True)
            (files.directory / name).replace(out / name)
    return out / PAGE


def _open_runs(paths: Sequence[str | Path]) -> dict[str, Run]:
    """By directory name, or by as much of the path as tells two of one name apart."""
    run_paths = list(dict.fromkeys(run.resolve() for path in paths for run in find_runs(path) or [Run(path).path]))
    if not 0 < len(run_paths) <= MAX_RUNS:
        raise SurrogateError(f"A report holds 1 to {MAX_RUNS} runs, and these are {len(run_paths)}. Name fewer.")

    def get_name(path: Path) -> str:
        depths = range(1, len(path.parts) + 1)
        depth = next(n for n in depths if sum(other.parts[-n:] == path.parts[-n:] for other in run_paths) == 1)
        return "/".join(path.parts[-depth:])

    return {get_name(path): Run(path) for path in run_paths}


class _Files:
    """The files of a report, in a temporary directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.names: list[str] = []
        self._stems: set[str] = set()

    def add(self, run: str, name: str, content: Content) -> dict[str, str]:
        """Write a figure or a table. Returns the files' relative paths by format."""
        stem, links = self._make_stem(f"{run} {name}"), {}
        if isinstance(content, Figure):
            links["PDF"] = self.write(f"{FIGURES}/{stem}.pdf", render(content))
            links["CSV"] = self.write(f"{FIGURES}/{stem}.csv", numbers(content).csv())
        elif isinstance(content, Table):
            links["CSV"] = self.write(f"{TABLES}/{stem}.csv", content.csv())
            links["LaTeX"] = self.write(f"{TABLES}/{stem}.tex", content.latex().encode())
        return links

    def write(self, name: str, content: bytes) -> str:
        (self.directory / name).parent.mkdir(exist_ok=True)
        (self.directory / name).write_bytes(content)
        self.names.append(name)
        return name

    def _make_stem(self, text: str) -> str:
        """Safe in a URL, on any file system and in LaTeX's \\includegraphics."""
        plain = "-".join(re.findall(r"[A-Za-z0-9_+-]+", text))[-100:].lstrip("-") or "item"
        stem, count = plain, 1
        while stem.lower() in self._stems:
            stem, count = f"{plain}-{count + 1}", count + 1
        self._stems.add(stem.lower())
        return stem
