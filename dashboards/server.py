"""Serving the pages."""

import asyncio
import errno
import gc
import logging
import os
import signal
import threading
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import panel as pn
from bokeh.models import CustomJS
from bokeh.util.warnings import BokehUserWarning
from panel.io.resources import LOCAL_DIST
from panel.io.server import get_server
from tornado.ioloop import IOLoop
from tornado.iostream import StreamClosedError
from tornado.websocket import WebSocketClosedError

from surrogate_core.errors import SurrogateError

from .access import open_in_browser, require_token
from .downloads import CardHandler, ExportHandler, NotebookHandler
from .fit import FitPage
from .hadronic import HadronicPage
from .histograms import HistogramsPage
from .library import EXPORTS_DIRECTORY, Library
from .markup import read_asset
from .new_run import NewRunPage
from .page import Page
from .parametrizations import ParametrizationsPage
from .runs import RunsPage
from .store import Store
from .toys import ToysPage
from .tuning import disable_range_computation
from .weights import WeightsPage

PAGES: dict[str, type[Page]] = {
    "runs": RunsPage,
    "fit": FitPage,
    "histograms": HistogramsPage,
    "parametrizations": ParametrizationsPage,
    "weights": WeightsPage,
    "toys": ToysPage,
    "hadronic": HadronicPage,
    "new": NewRunPage,
}
LOOPBACK, DEFAULT_PORT = "127.0.0.1", 5006
POLL_MILLISECONDS = 2000


def serve(
    runs: str | Path = "runs",
    port: int | None = None,
    address: str = LOOPBACK,
    open_browser: bool = False,
    announce: Callable[[str], None] = print,
    read_only: bool = False,
) -> None:
    """Serve until interrupted. `announce` gets the URL, which holds the token.

    Without `port`, it is 5006 or, if that is taken, a free one. With `read_only`, no job can be started or stopped.
    """
    path = Path(os.path.abspath(Path(runs).expanduser()))  # noqa: PTH100 (removes "..", and keeps symbolic links)
    if path.is_file():
        raise SurrogateError(f"{runs} is a file. Give a run's directory, or the directory that holds your runs.")
    for logger in ("asyncio", "tornado.application", "bokeh.server.contexts"):
        logging.getLogger(logger).addFilter(_is_not_closed_connection)
    # BokehJS sends a new button in full if its click is the next message. The server then uses its own copy.
    warnings.filterwarnings("ignore", "reference already known", BokehUserWarning)
    disable_range_computation()
    asyncio.run(_run_server(Library(path, read_only), port, address, open_browser, announce))


def _is_not_closed_connection(record: logging.LogRecord) -> bool:
    """A tab that closes while an update is on its way is no error, and its session is discarded at the next check."""
    if "was scheduled to discard" in str(record.msg):
        return False
    return not (record.exc_info and isinstance(record.exc_info[1], WebSocketClosedError | StreamClosedError))


async def _run_server(
    library: Library, port: int | None, address: str, open_browser: bool, announce: Callable[[str], None]
) -> None:
    server = _create_server(library, port, address)
    token = require_token(server._tornado)
    # `require_token` compares each request's origin with its host, which also holds through a tunnel on any port.
    server._tornado.websocket_origins.add("*")
    library.refresh()
    gc.freeze()  # garbage is collected as each tab closes, which would otherwise go through every module
    gc.set_threshold(100_000)  # a figure makes many small objects, and should not be stopped for each 2,000
    server.start()
    host = "localhost" if address in (LOOPBACK, "0.0.0.0") else f"[{address}]" if ":" in address else address
    url = f"http://{host}:{server.port}/?token={token}"
    stopped = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGHUP):  # asyncio already keeps Ctrl-C out of running callbacks
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal_number) is signal.default_int_handler:
            asyncio.get_running_loop().add_signal_handler(signal_number, stopped.set)
    try:
        with TemporaryDirectory(prefix="surrogate-") as private_directory:
            announce(url)
            if open_browser:
                threading.Thread(target=open_in_browser, args=[url, Path(private_directory)], daemon=True).start()
            await stopped.wait()
    finally:
        server.unlisten()
        library.yield_calculator.stop_process()


def _create_server(library: Library, port: int | None, address: str) -> Any:
    routes = {f"/{route}": route for route in PAGES} | {"/": "runs"}
    try:
        return get_server(
            {path: _create_application(library, route) for path, route in routes.items()},
            port=DEFAULT_PORT if port is None else port,
            address=address,
            loop=IOLoop.current(),
            title="Surrogate Lab",
            extra_patterns=[
                ("/notebook", NotebookHandler, {"library": library}),
                (r"/download/(\w+)\.(\w+)", CardHandler),
                (f"/{EXPORTS_DIRECTORY}/(.*)", ExportHandler, {"path": str(library.directory / EXPORTS_DIRECTORY)}),
            ],
            check_unused_sessions_milliseconds=5000,
            include_cookies=[],  # or Bokeh would copy the token's cookie into every page
            include_headers=[],
            websocket_nodelay=True,
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE and port is None:
            return _create_server(library, 0, address)
        is_port_error = error.errno in (errno.EADDRINUSE, errno.EACCES)
        remedy = "Choose another with --port." if is_port_error else "Check --address."
        raise SurrogateError(f"Cannot listen on {address}, port {port}: {error.strerror}. {remedy}") from None


def _create_application(library: Library, route: str) -> Callable[[], pn.Template]:
    def open_tab() -> pn.Template:
        location, document = pn.state.location, pn.state.curdoc
        assert location is not None and document is not None
        # Panel sets this only while it renders a session's HTML. If that session expires before a busy browser
        # connects, the websocket creates another, whose style sheets would then point to Panel's CDN.
        document.template_variables["dist_url"] = LOCAL_DIST
        pn.extension(*["tabulator"] * (route == "runs"))
        page = PAGES[route](Store(library, location))
        page.update_view()
        pn.state.onload(partial(_start_updates, page))
        pn.state.on_session_destroyed(_collect_garbage)
        document.js_on_event("connection_lost", CustomJS(code="document.body.classList.add('disconnected')"))
        items = {"controls": page.controls.__panel__(), "main": page.__panel__(), "status": page.status}
        template = pn.Template(read_asset("page.html"), items=items, location=True)
        template.add_variable("pages", {name: page_type.title for name, page_type in PAGES.items() if name != "new"})
        template.add_variable("route", route)
        template.add_variable("page_title", page.title)
        template.add_variable("directory", library.path.name)
        template.add_variable("read_only", library.queue.read_only)
        return template

    return open_tab


def _start_updates(page: Page) -> None:
    page.start_drawing()
    pn.state.add_periodic_callback(partial(page.store.refresh, max_age_seconds=1), POLL_MILLISECONDS)


def _collect_garbage(_: object) -> None:
    """Panel postpones its own collection for as long as tabs keep closing."""
    gc.collect()
