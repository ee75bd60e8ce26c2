"""The dashboard in Chromium with 50 runs: first paint, each control's response, and the memory that tabs leave.

python benchmarks/dashboard.py [--runs DIRECTORY] [--pages NAME...] [--tabs 50] [--repeats 2]

DIRECTORY holds a finished run of each study. Without it, smoke runs are made. A time lasts from the navigation or the
user's input to the last frame that paints a plot in the window, and then to the last frame of the whole page. The
targets are 3 s for a first paint, 0.4 s for a control on one plot, and 1 s for a control on a whole page.

No view is drawn ahead of time, but a view that was left keeps its plots. The median of a control that changes the view
therefore covers first visits and a return, and its slowest response is a first visit.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import batched, cycle, islice
from pathlib import Path

import psutil
from playwright.sync_api import BrowserContext, Error, Page, sync_playwright

from surrogate_core.runs import Run, find_runs
from surrogate_core.studies.catalog import STUDIES

RUN_COUNT = 50
SMOKE_SETTINGS = {"two_jet": {"most_events": 100_000, "scored_events": 20_000}}  # as many kept events as a full run
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
STOPWATCH = Path(__file__).with_name("stopwatch.js")
FIRST_PAINT, PLOT, PAGE = 3000, 400, 1000
"""Targets in milliseconds."""
# Under each view: what is timed, its target, the control's key, and the values that it takes in turn.
CONTROLS = {
    "runs?run=two_jet-0&filter=-1": [
        ("choose a run", PAGE, "row", ["three_jet-1", "fit-1", "toys-1", "hadronic-1"]),
        ("a loss curve on or off", PLOT, "model", [0]),
        ("compare with a run", PAGE, "checkbox", ["two_jet-1", "fit-1"]),
        ("filter", PAGE, "filter", ["jet", ""]),
        ("order", PAGE, "order", [2, 1]),
    ],
    "fit?run=fit-0&cut=pt_j1": [
        ("a cut", PAGE, "cut_from", ["40", "60"]),
        ("a variant on or off", PAGE, "variant", [0]),
        ("another run", PAGE, "run", ["fit-1", "fit-2"]),
    ],
    "histograms?run=two_jet-0": [
        ("another observable", PLOT, "x", [4, 3, 5, 6]),
        ("a variant on or off", PLOT, "variant", [0]),
        ("linear or log", PLOT, "scale", [1, 2]),
        ("rebinning", PLOT, "bins", ["ArrowRight", "ArrowLeft"]),
        ("a range", PLOT, "x_from", ["30", "50"]),
        ("the observable to cut on", PLOT, "cut", [1, 4]),
        ("a cut", PLOT, "cut_from", ["40", "60"]),
        ("overlay a run", PLOT, "with", [0]),
        ("a click on a score", PLOT, "cell", [0.4, 0.5, 0.6, 0.7]),
        ("one, six or 2-D", PAGE, "view", [1, 2, 0]),
        ("another run", PAGE, "run", ["three_jet-1", "fit-1", "two_jet-1", "hadronic-1"]),
        ("another sample", PAGE, "comparison", [1, 2, 3, 4]),
    ],
    "histograms?run=two_jet-0&view=several&cut=pt_j1": [
        ("a cut on six observables", PAGE, "cut_from", ["40", "60"]),
        ("a variant on six observables", PAGE, "variant", [0]),
        ("linear or log on six observables", PAGE, "scale", [1, 2]),
        ("a seventh observable", PAGE, "observable", [7]),
    ],
    "histograms?run=two_jet-0&view=plane&cut=pt_j1": [
        ("a cut in 2-D", PAGE, "cut_from", ["40", "60"]),
        ("an axis in 2-D", PAGE, "up", [0, 1]),
        ("a variant in 2-D", PAGE, "variant", [0]),
    ],
    "parametrizations?run=three_jet-0": [
        ("a click on a score", PLOT, "cell", [0.4, 0.5, 0.6, 0.7]),
        ("another observable", PLOT, "x", [0, 1]),
        ("a flow on or off", PLOT, "variant", [0]),
        ("another run", PAGE, "run", ["two_jet-1", "three_jet-1"]),
        ("scores or coordinates", PAGE, "view", [1, 0]),
    ],
    "parametrizations?run=three_jet-0&view=coordinates": [("another flow", PAGE, "flow", [0, 1, 2, 3])],
    "weights?run=three_jet-0": [
        ("the cap slider", PLOT, "cap", ["ArrowLeft"]),
        ("a classifier on or off", PAGE, "variant", [0]),
        ("whose cap and extremes", PAGE, "weights", [0, 1]),
        ("an axis of the extremes", PLOT, "across", [1, 2]),
        ("another run", PAGE, "run", ["two_jet-1", "three_jet-1"]),
    ],
    "toys?run=toys-0": [
        ("a variant on or off", PAGE, "variant", [1]),
        ("another run", PAGE, "run", ["toys-1", "toys-2"]),
        ("data or latent space", PAGE, "view", [1, 0]),
    ],
    "hadronic?run=hadronic-0": [
        ("the energy slider", PAGE, "energy", ["ArrowLeft", "ArrowRight"]),
        ("another observable", PLOT, "left", [2, 3]),
        ("another kind of events", PAGE, "group", [1, 0]),
        ("another view", PAGE, "view", [1, 2, 3, 0]),
    ],
}


def get_cpu_seconds(server: psutil.Process) -> tuple[float, float]:
    """Of the server and of the browser. Unlike the times, they hardly depend on the machine's other load."""
    browser_seconds = 0.0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            browser_seconds += sum(process.cpu_times()[:2]) if "chrom" in process.name() else 0
    return sum(server.cpu_times()[:2]), browser_seconds


def use_control(page: Page, key: str, value: str | float) -> None:
    control = page.locator(f"aside .{key}")
    if key in ("row", "checkbox"):
        row = page.locator(".tabulator-row", has=page.locator(f"[data-run='{value}']"))
        row.locator("[data-run]" if key == "row" else "input").click()
    elif key == "cell":
        grid = page.locator(".card.scores .bk-events").first
        grid.click(position={"x": value * grid.bounding_box()["width"], "y": 50})
    elif control.locator("select").count():
        control.locator("select").select_option(**{"label" if isinstance(value, str) else "index": value})
    elif control.locator(".noUi-handle").count():
        control.locator(".noUi-handle").press(value)
    elif isinstance(value, str):
        control.locator("input").evaluate("(field, text) => { field.value = text }", value)
        control.locator("input").dispatch_event("change")
    else:
        control.locator("button, input").nth(value).click()


def time_action(page: Page, server: psutil.Process, key: str, value: str | float) -> list[float]:
    """Milliseconds: until the window is painted, until the page is, and the CPU time of server and browser."""
    before = get_cpu_seconds(server)
    if key == "url":
        page.goto(str(value), wait_until="commit")
    else:
        page.evaluate("stopwatch.reset()")
        use_control(page, key, value)
    times = page.evaluate("stopwatch.read()")
    return times + [1000 * (end - start) for start, end in zip(before, get_cpu_seconds(server), strict=True)]


def print_row(name: str, target: int, samples: list[list[float]]) -> None:
    """A control on a whole page is judged by the whole page, and anything else by the window."""
    medians = [statistics.median(column) for column in zip(*samples, strict=True)]
    judged = int(target == PAGE)
    slowest = max(sample[judged] for sample in samples)
    cells = [f"{value:.0f}" for value in (*medians, slowest)]
    result = " MISSED" if medians[judged] > target else ", exceeded by the slowest" * (slowest > target)
    print(f"| {name} | {' | '.join(cells)} | {target}{result} |", flush=True)


def time_pages(page: Page, server: psutil.Process, url: str, views: list[str], repeats: int) -> None:
    print("| median [ms] | window | page | server CPU | browser CPU | slowest | target |" + "\n" + "|---" * 7 + "|")
    rows = [("first paint of a new server in a new browser", FIRST_PAINT, "url", [url])]
    for view in views:
        rows += [(f"**{view}**: first paint", FIRST_PAINT, "url", [get_view_url(url, view)]), *CONTROLS[view]]
    for name, target, key, values in rows:
        inputs = values if key == "url" else islice(cycle(values), max(repeats, len(values)))
        try:
            print_row(name, target, [time_action(page, server, key, value) for value in inputs])
        except Error as error:
            print(f"| {name} | FAILED: {error.message.splitlines()[0]} |", flush=True)


def measure_memory(browser: BrowserContext, server: psutil.Process, url: str, tab_count: int) -> None:
    """The server keeps a closed tab's session for some seconds, so the figures level off rather than stay level.

    Two tabs load at a time, so that the server and the browser work in parallel.
    """
    sizes = []
    for index, views in enumerate(batched(islice(cycle(CONTROLS), tab_count), 2), 1):
        pages = [browser.new_page() for _ in views]
        for page, view in zip(pages, views, strict=True):
            page.goto(get_view_url(url, view), wait_until="commit")
        for page in pages:
            page.evaluate("stopwatch.read()")
            page.close()
        if index % 5 == 0:
            sizes.append(f"{server.memory_info().rss / 1e6:.0f}")
    print(f"\nServer memory after every tenth of {tab_count} tabs: {', '.join(sizes)} MB")


def get_view_url(url: str, view: str) -> str:
    return url.replace("?", f"{view}&")


@contextmanager
def serve_copies(originals: Path | None) -> Iterator[tuple[str, psutil.Process]]:
    """A dashboard of runs that are copies of the `originals`."""
    with tempfile.TemporaryDirectory() as scratch:
        if originals:
            runs = {Run(path).record.study: path for path in find_runs(originals)}
        else:
            runs = {study: make_smoke_run(study, Path(scratch, study)) for study in STUDIES}
        for index, (study, run) in zip(range(RUN_COUNT), cycle(runs.items())):
            shutil.copytree(run.resolve(), f"{scratch}/runs/{study}-{index // len(runs)}", copy_function=os.symlink)
        command = [sys.executable, "-m", "surrogate_core", "dashboard", f"{scratch}/runs", "--port", "0"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = re.search(r"http\S+", server.stdout.readline())[0]
                print(f"With {RUN_COUNT} runs, the server starts in {time.perf_counter() - started:.1f} s.\n")
                yield url, psutil.Process(server.pid)
            finally:
                server.terminate()


def make_smoke_run(study: str, output_directory: Path) -> Path:
    from surrogate_core.studies.launcher import run_study

    return run_study(study, output_directory, preset="smoke", **SMOKE_SETTINGS.get(study, {})).path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=Path, metavar="DIRECTORY")
    parser.add_argument("--pages", nargs="*", default=[""], metavar="NAME")
    parser.add_argument("--tabs", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    with serve_copies(arguments.runs) as (url, server), sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser")
        browser = playwright.chromium.launch(executable_path=path, args=[*FLAGS, "--disable-gpu"])
        context = browser.new_context(viewport={"width": 1366, "height": 768})
        context.add_init_script(path=STOPWATCH)
        with context.new_page() as page:
            page.on("pageerror", lambda error: print(f"The page failed: {error}", file=sys.stderr))
            views = [view for view in CONTROLS if view.startswith(tuple(arguments.pages))]
            time_pages(page, server, url, views, arguments.repeats)
        if arguments.tabs:
            measure_memory(context, server, url, arguments.tabs)
        browser.close()


if __name__ == "__main__":
    main()
