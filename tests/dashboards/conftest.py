import json
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from surrogate_core.events import Metadata
from surrogate_core.execution.jobs import JobQueue
from surrogate_core.physics.observables import Axis, Sample
from surrogate_core.runs import Headline, Variant
from surrogate_core.runs.record import Data
from surrogate_core.runs.scoring import Scorer
from surrogate_core.runs.writer import RunWriter

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
FLAGS += ["--disable-gpu", "--process-per-site"]  # a second tab then reuses the scripts that the first has compiled
TIMEOUT_SECONDS = 120
expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


class Server(NamedTuple):
    origin: str
    token: str
    directory: Path

    def get_url(self, view=""):
        return f"{self.origin}{view}{'&' if '?' in view else '?'}token={self.token}"


class Tab:
    """A browser tab that can say what it shows. It records console errors, dialogs and requests to other servers."""

    def __init__(self, context):
        self.context, self.page, self.faults = context, context.new_page(), []
        self._allowed_prefixes = ("data:", "blob:", "about:")
        self.page.on("console", lambda line: line.type == "error" and self.faults.append((line.text, line.location)))
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("dialog", lambda dialog: self.faults.append(dialog.message))
        self.page.on(
            "request", lambda sent: sent.url.startswith(self._allowed_prefixes) or self.faults.append(sent.url)
        )

    def open_url(self, url):
        self._allowed_prefixes += (re.match(r"\w+://[^/]+/", url)[0],)
        assert self.page.goto(url).ok
        self.wait_until_drawn()

    def wait_until(self, get_value, condition=bool):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition(value := get_value()):
            assert time.monotonic() < deadline and not self.faults, (self.faults, str(value)[:2000])
            self.page.wait_for_timeout(100)
        return value

    def wait_until_drawn(self):
        self.page.wait_for_function("isPageDrawn()", polling=100)

    def describe_page(self):
        return json.loads(self.wait_until(lambda: self.page.evaluate("describePage()")))

    def get_plots(self, card, condition=bool):
        """The frames of a card's figure, once `condition(frames)` holds."""
        return self.wait_until(
            lambda: self.describe_page()["plots"].get(card), lambda plots: plots and condition(plots)
        )

    def assert_equals_fresh_load(self):
        """Controls, texts, plotted data, colour mappings, labels, and the pixels of maps."""
        fresh = Tab(self.context)
        try:
            fresh.open_url(self.page.url)
            self.wait_until(lambda: find_difference(self.describe_page(), fresh.describe_page()), lambda path: not path)
        finally:
            self.faults += fresh.faults
            fresh.page.close()

    @contextmanager
    def expect_new_view(self):
        url = self.page.url
        yield
        expect(self.page).not_to_have_url(url)
        self.wait_until_drawn()

    def select_option(self, key, label):
        with self.expect_new_view():
            self.page.locator(f"aside .{key} select").select_option(label=label)

    def click_option(self, key, label):
        with self.expect_new_view():
            self.page.locator(f"aside .{key}").get_by_text(label, exact=True).click()

    def enter_text(self, key, text):
        with self.expect_new_view():
            self.page.locator(f"aside .{key} input").fill(text)
            self.page.locator(f"aside .{key} input").press("Enter")

    def move_slider(self, key, keyboard_key):
        with self.expect_new_view():
            self.page.locator(f"aside .{key} .noUi-handle").press(keyboard_key)

    def get_slider_title(self, key):
        return self.page.locator(f"aside .{key}").evaluate("el => getComputedStyle(el, '::before').content").strip('"')

    def get_point(self, card, x, y, index=0):
        return self.page.evaluate("getScreenPoint", [card, index, x, y])

    def click_point(self, card, x, y):
        with self.expect_new_view():
            self.page.mouse.click(*self.get_point(card, x, y))

    def get_row(self, name):
        return self.page.locator(".tabulator-row", has=self.page.locator(f"[data-run='{name}']"))

    def get_button(self, label):
        return self.page.get_by_role("button", name=label, exact=True)

    def expect_text(self, css_class, text):
        expect(self.page.locator(f".{css_class}").get_by_text(text).first).to_be_visible()

    def download_file(self, card, link_text):
        with self.page.expect_download() as download:
            self.page.locator(f".card.{card}").get_by_role("link", name=link_text).click()
        return Path(download.value.path()).read_bytes()


def find_difference(actual, expected, path=""):
    """The path and the values of the first difference between two JSON values, or None."""
    if actual == expected:
        return None
    if isinstance(actual, dict) and isinstance(expected, dict) and actual.keys() == expected.keys():
        keys = list(actual)
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        keys = range(len(actual))
    else:
        return f"{path}: {str(actual)[:500]} != {str(expected)[:500]}"
    return next(filter(None, (find_difference(actual[key], expected[key], f"{path}/{key}") for key in keys)))


@pytest.fixture(scope="session")
def write_gaussian_run():
    """Writes a run of Gaussian numbers at a path, and returns its writer, closed unless `finish` is false."""

    def write(path, seed=0, data="a", variant="model", label="size", finish=True, settings=None, **record):
        random = np.random.default_rng(seed)
        axes = {"size": Axis(label, "GeV", 0, 10, log=True), "side": Axis("side", "", -3, 3)}

        def draw_sample(shift=0.0, **columns):
            side = random.normal(size=4000)
            values = {"size": np.abs(3 + shift + side + random.normal(size=4000) / 2), "side": side}
            return Sample(values, axes, np.ones(4000), **columns)

        writer = RunWriter(path, "gaussian", {"seed": seed, "width": 8} | (settings or {}))
        writer.record.data["events"] = Data(name=f"{label}.csv", sha256=data * 64, events=8000, metadata=Metadata())
        scorer, signed = Scorer(path, draw_sample()), draw_sample()
        signed.weight[signed.values["size"] > 5] = -1
        variants = {"floor": draw_sample(), variant: draw_sample(0.3, replica=np.arange(4000) % 5), "signed": signed}
        for name, events in variants.items():
            scorer.add(name, events)
        writer.record.variants[variant] = Variant(description=label)
        outcome = {"best": variant, "headline": Headline(name="AUC", value=0.6 + seed / 100, floor=0.5)}
        writer.record = writer.record.model_copy(update=outcome | {"summary": [label]} | record)
        if finish:
            writer.record.status = record.get("status", "finished")
        writer.save()
        if finish:
            writer.close()
        return writer

    return write


@pytest.fixture(scope="session")
def start_server():
    @contextmanager
    def start(directory, *options, **popen_arguments):
        command = [sys.executable, "-X", "importtime", "-m", "surrogate_core", "dashboard", directory, "--port", "0"]
        log = directory.with_suffix(".log")
        with (
            log.open("w") as errors,
            subprocess.Popen([*command, *options], stdout=subprocess.PIPE, stderr=errors, **popen_arguments) as process,
        ):
            try:
                yield Server(
                    *re.search(r"(http\S+/)\?token=(\w+)", process.stdout.readline().decode()).groups(), directory
                )
            finally:
                process.terminate()
        assert "Traceback" not in log.read_text(), re.sub(r"import time.*\n", "", log.read_text())
        assert process.returncode == 0
        assert not re.search(r"\| +torch\n", log.read_text())

    return start


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory, start_server):
    with start_server(tmp_path_factory.mktemp("dashboard") / "runs") as server:
        yield server


@pytest.fixture
def server(shared_server):
    """A dashboard of an empty directory. A test adds its own runs."""
    yield shared_server
    queue = JobQueue(shared_server.directory)
    for identifier in queue.list_jobs():
        queue.stop_job(identifier)
    shutil.rmtree(shared_server.directory, ignore_errors=True)


@pytest.fixture(scope="session")
def browser_context(chromium_path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path, args=FLAGS)
        context = browser.new_context(viewport={"width": 1280, "height": 720})
        context.set_default_timeout(TIMEOUT_SECONDS * 1000)
        context.add_init_script(path=Path(__file__).parent / "drawn.js")
        yield context
        browser.close()


@pytest.fixture
def tab(browser_context, server):
    """Fails its test on a console error, a dialog, or a request to any server but those that it opened."""
    opened = Tab(browser_context)
    yield opened
    errors = list(opened.faults)
    opened.page.close()
    assert not errors
