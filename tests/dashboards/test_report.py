"""The report and notebook figures in Chromium. They are here because a process can start Playwright only once."""

import os
import re
import socket
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

from surrogate_core.figures.report import write_report
from surrogate_core.studies.catalog import get_notebook_path
from surrogate_core.studies.launcher import run_study

HOSTILE = r"=1+1 </script><img src=x onerror=alert(1)> $\bad{x$"
FIND_PLOTS = """[...Bokeh.index.query((view) => view.model.type === "Figure" && view.el.checkVisibility())]"""
IS_SLIDE_DRAWN = """[...document.querySelectorAll(".current .drawing")].every((holder) => holder.children.length)
    && Bokeh.documents.every((doc) => doc.is_idle)"""


@pytest.fixture
def page(browser_context):
    """Fails its test on a console error, a dialog, or a request that leaves this machine."""
    page, errors = browser_context.new_page(), []
    allowed_prefixes = ("data:", "blob:", "about:", "file:", "http://127.0.0.1:")
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    page.on("pageerror", lambda error: errors.append(error.stack))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(allowed_prefixes) or errors.append(request.url))
    yield page
    page.close()
    assert not errors


def test_an_observable_of_the_user_s_own_reaches_the_dashboard_and_the_report(tab, server, tmp_path):
    notebook = nbformat.read(get_notebook_path("toys"), 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"][:2]
    own = """def lobe(points):
    return points["x"] * points["y"]

study.observe("lobe", lobe, label="x times y")
study.flow("baseline")
study.finish()"""
    notebook.cells = [*cells, nbformat.v4.new_code_cell(own)]
    nbformat.write(notebook, tmp_path / "copy.ipynb")
    run = run_study(tmp_path / "copy.ipynb", server.directory / "own", preset="smoke")
    tab.open_url(server.get_url("histograms?run=own&x=lobe"))
    upper, lower = tab.get_plots("histogram")
    assert lower["x"] == "x times y"
    assert float(upper["legend"][1].split()[-1]) == pytest.approx(
        run.comparison().scores["baseline"].chi2["lobe"], 0.01
    )
    assert "x times y" in write_report(run.path, tmp_path).with_name("figures").joinpath("own-lobe.csv").read_text()


def test_a_report_works_from_one_file_and_every_slide_is_legible(page, tmp_path, write_gaussian_run):
    settings = {f"setting_{index}": "value " * (index % 12) for index in range(45)}
    write_gaussian_run(tmp_path / "a" / "<b>run", variant=HOSTILE, label=HOSTILE, settings=settings)
    write_gaussian_run(tmp_path / "b" / "<b>run", seed=1)
    report = write_report([tmp_path / "a", tmp_path / "b"], tmp_path / "report").rename(tmp_path / "alone.html")
    page.goto(report.as_uri())
    expect(page.locator("nav a")).to_have_text(["a/<b>run", "b/<b>run"])
    expect(page.locator(".lines").first).to_contain_text(HOSTILE)

    page.get_by_role("button", name="Present").click()
    page.wait_for_function("document.fullscreenElement")
    slide, titles = page.locator("section:visible"), []
    for _ in range(page.locator("section").count()):
        page.wait_for_function(IS_SLIDE_DRAWN)
        titles.append(slide.locator("h2").inner_text())
        overflow = """slide => Math.max(...[slide, ...slide.querySelectorAll(".table")].flatMap(
            (box) => [box.scrollHeight - box.clientHeight, box.scrollWidth - box.clientWidth]))"""
        assert slide.evaluate(overflow) <= 1, titles[-1]
        font_sizes = "elements => elements.map((element) => parseFloat(getComputedStyle(element).fontSize))"
        assert min(slide.locator("h2, th, td, .note small, .lines p").evaluate_all(font_sizes)) >= 13
        if titles[-1].startswith("The best variants"):
            expect(slide.locator(".item").first.locator(".bk-label")).to_have_count(3)
            page.mouse.move(
                *slide.locator(".item").first.evaluate("item => [item.offsetLeft + 200, item.offsetTop + 150]")
            )
            expect(page.get_by_text(re.compile(r"to [\d.]+\sTruth: "))).to_be_visible()
        page.keyboard.press("ArrowRight")
    assert sum(title.startswith("Settings and provenance a/") for title in titles) > 1
    assert any(title.startswith("The best variants") for title in titles)
    page.keyboard.press("Escape")
    expect(page.locator("header")).to_be_visible()


def test_a_slide_s_figures_grow_with_the_screen(page, tmp_path, write_gaussian_run):
    write_gaussian_run(tmp_path / "run")
    page.set_viewport_size({"width": 1920, "height": 1080})
    page.goto(write_report(tmp_path / "run", tmp_path / "report").as_uri())
    page.keyboard.press("p")
    while not page.locator("section.current h2").inner_text().startswith("size · side"):
        page.keyboard.press("ArrowRight")
    page.wait_for_function(IS_SLIDE_DRAWN)
    sizes = page.evaluate(f"{FIND_PLOTS}.map((view) => view.model.left[0].major_label_text_font_size)")
    assert [size["value"] if isinstance(size, dict) else size for size in sizes] == ["18px"] * 4


def test_a_view_draws_in_jupyterlab(page, tmp_path, write_gaussian_run, write_notebook):
    write_gaussian_run(tmp_path / "run")
    cell = """from surrogate_core.figures import ratio_plot, show
from surrogate_core.runs import Run
from surrogate_core.seeds import resolve_seed
figure = ratio_plot(Run("run"), "size")
show(figure, interactive=True)
resolve_seed(None)
figure"""
    write_notebook(cell)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", f"--port={port}", "--ip=127.0.0.1"]
    command += ["--IdentityProvider.token=test", "--LabApp.expose_app_in_browser=True"]
    # Left to itself, JupyterLab asks the internet for news, updates and extensions, and looks for language servers.
    command += ["--LabApp.news_url=", "--LabApp.extension_manager=readonly", "--LanguageServerManager.autodetect=False"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    homes = dict.fromkeys(("JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"), str(tmp_path / "home"))
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | homes, stderr=subprocess.DEVNULL) as lab:
        try:
            while lab.poll() is None and not is_listening(port):
                time.sleep(0.2)
            page.goto(f"http://127.0.0.1:{port}/lab/tree/mine.ipynb?token=test")
            page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel")
            page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
            page.wait_for_function("document.querySelector('.jp-OutputArea img')?.naturalWidth > 300")
            expect(page.locator("[data-mime-type$='jupyter.stdout']")).to_contain_text("Using seed")
            inner = page.locator(".jp-OutputArea iframe").element_handle().content_frame()
            expect(inner.locator(".bk-label")).to_contain_text(["Truth", "model", "signed"])
            inner.wait_for_function("innerHeight >= document.body.offsetHeight")
            page.close()  # before its server goes
        finally:
            lab.terminate()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
