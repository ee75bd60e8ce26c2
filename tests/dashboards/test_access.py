import asyncio
import json
import os
import shutil
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from bokeh.util.token import generate_jwt_token, generate_session_id
from playwright.sync_api import expect
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.websocket import websocket_connect


@contextmanager
def forward_port(port):
    """Yields another port that leads to `port`, as `ssh -L` does."""

    def copy_stream(source, destination):
        with suppress(OSError):
            while data := source.recv(65536):
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as remote:
                threading.Thread(target=copy_stream, args=(self.request, remote), daemon=True).start()
                copy_stream(remote, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as local:
        local.daemon_threads, local.block_on_close = True, False
        threading.Thread(target=local.serve_forever, daemon=True).start()
        yield local.server_address[1]
        local.shutdown()


def get_cookie_header(server):
    return {"Cookie": f"surrogate-token-{urlsplit(server.origin).port}={server.token}"}


def fetch_path(server, path, headers=None):
    with closing(HTTPConnection(urlsplit(server.origin).netloc, timeout=120)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def pull_document(server, headers):
    """Over a websocket whose session the server does not have, as when it has expired while the page loaded."""

    async def pull():
        request = HTTPRequest(f"ws{server.origin.removeprefix('http')}new/ws", headers=headers)
        connection = await websocket_connect(request, subprotocols=["bokeh", generate_jwt_token(generate_session_id())])
        for _ in range(3):
            await connection.read_message()  # the three parts of the acknowledgement
        for part in (json.dumps({"msgid": "1", "msgtype": "PULL-DOC-REQ"}), "{}", "{}"):
            await connection.write_message(part)
        while '"roots"' not in (message := await connection.read_message()):
            pass
        connection.close()
        return message

    with ThreadPoolExecutor(1) as pool:  # Playwright has this thread's event loop
        return pool.submit(asyncio.run, pull()).result()


def test_every_route_needs_the_token(server):
    (server.directory / "exports").mkdir(parents=True)
    (server.directory / "exports" / "events.csv").write_text("px")
    cookie = get_cookie_header(server)
    for path in ("/", "/runs/metadata", "/notebook?run=x", "/download/1.csv", "/exports/events.csv", "/?token=%C3%A9"):
        assert fetch_path(server, path)[0] == 403
    assert fetch_path(server, "/?token=wrong", cookie)[0] == 403
    assert fetch_path(server, "/exports/events.csv", cookie) == (200, b"px")
    other_port = {"Origin": "http://localhost:1"}
    assert fetch_path(server, "/exports/events.csv", cookie | other_port)[0] == 403
    for headers in ({}, cookie | other_port):
        with pytest.raises(HTTPClientError, match="403"):
            pull_document(server, headers)
    sockets = [item for child in psutil.Process().children() for item in child.net_connections()]
    assert {item.laddr.ip for item in sockets if item.laddr.port == urlsplit(server.origin).port} == {"127.0.0.1"}


def test_a_session_that_its_websocket_creates_takes_no_style_sheet_from_a_cdn(server):
    document = pull_document(server, get_cookie_header(server))
    assert "static/extensions/panel/css/" in document and "https://" not in document


def test_a_link_opens_through_a_tunnel_once_the_token_is_entered(tab, server, write_gaussian_run):
    write_gaussian_run(server.directory / "mine")
    with forward_port(urlsplit(server.origin).port) as port, tab.context.new_page() as login:
        link = f"http://localhost:{port}/histograms?run=mine&x=side"
        assert login.goto(link).status == 403
        for token in ("wrong", server.get_url()):
            login.get_by_label("Token").fill(token)
            login.get_by_role("button").click()
            expect(login.get_by_text("This token is wrong" if token == "wrong" else "Every observable")).to_be_visible()
        assert login.url == link
        tab.open_url(link)
        assert tab.get_plots("histogram")[1]["x"] == "side"


def test_read_only_and_the_browser_that_is_opened(tab, start_server, stored_runs, tmp_path):
    shutil.copytree(stored_runs / "fit", tmp_path / "runs" / "fit")
    browser, arguments = tmp_path / "browser", tmp_path / "arguments"
    browser.write_text(f'#!/bin/sh\necho "$@" > {arguments}\n')
    browser.chmod(0o700)
    environment = os.environ | {"BROWSER": str(browser)}
    with start_server(tmp_path / "runs" / "fit", "--read-only", "--open", env=environment) as server:
        opened = tab.wait_until(lambda: arguments.exists() and arguments.read_text().strip())
        assert server.token not in opened and Path.from_uri(opened).parent.stat().st_mode & 0o077 == 0
        with tab.context.new_page() as page:
            page.goto(opened)
            expect(page.locator(".actions h2")).to_have_text("fit")
            expect(page.locator(".tabulator-row")).to_contain_text("inconclusive")
            expect(page.locator(".tabulator-row")).to_contain_text(" pb")
            expect(page.locator(".actions button, .new-run")).to_have_count(0)
        tab.open_url(f"{server.origin}fit?observable=ht&where=ht>100")
        expect(tab.page.locator(".verdict")).to_be_visible()
        expect(tab.page.locator(".region")).to_have_count(0)
        tab.open_url(f"{server.origin}new")
        tab.expect_text("notices", "This dashboard is read-only")
        tab.page.goto("about:blank")
