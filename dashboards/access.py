"""The token: given once in a URL or a form, then kept in a cookie, and checked before any other handler runs."""

import os
import secrets
import webbrowser
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import psutil
from tornado.httputil import HTTPHeaders, HTTPServerRequest, split_host_and_port
from tornado.routing import Matcher
from tornado.web import Application, OutputTransform, RequestHandler

LOGIN_PAGE = (Path(__file__).parent / "assets" / "login.html").read_text(encoding="utf-8")
# Bokeh needs inline scripts and `eval`. No other host is allowed, and no other page may frame this one.
PAGE_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; frame-ancestors 'none'"


def require_token(application: Application) -> str:
    """Put a new token in front of every route of `application`, and return it."""
    token = secrets.token_hex(24)
    application.add_handlers(".*", [(_Unauthenticated(token), _LoginHandler, {"token": token})])
    application.add_transform(_SecurityHeaders)
    return token


def open_in_browser(url: str, private_directory: Path) -> None:
    """Any user can read a process's command line, so the browser gets a private file that redirects to `url`."""
    has_display = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER", "WSL_DISTRO_NAME")))
    if has_display or not psutil.LINUX:  # otherwise `webbrowser` may start a text browser in the user's terminal
        file = private_directory / "dashboard.html"
        file.write_text(f'<!DOCTYPE html><meta http-equiv="refresh" content="0;url={escape(url)}">', encoding="utf-8")
        webbrowser.open(file.as_uri())


class _Unauthenticated(Matcher):
    def __init__(self, token: str) -> None:
        self._token = token

    def match(self, request: HTTPServerRequest) -> dict[str, Any] | None:
        cookie = request.cookies.get(_get_cookie_name(request))
        has_cookie = cookie is not None and _is_equal(cookie.value, self._token)
        return None if has_cookie and _is_same_origin(request) and "token" not in request.query_arguments else {}


class _LoginHandler(RequestHandler):
    def initialize(self, token: str) -> None:
        self._token = token

    def get(self) -> None:
        self.set_header("Cache-Control", "no-store")
        given = self.get_argument("token", "").rpartition("token=")[2]  # the whole URL may be pasted
        if _is_equal(given, self._token) and _is_same_origin(self.request):
            self.set_cookie(_get_cookie_name(self.request), self._token, httponly=True, samesite="Lax")
            pairs = parse_qsl(self.request.query, keep_blank_values=True)
            query = urlencode([(key, value) for key, value in pairs if key != "token"])
            self.redirect(f"/{self.request.path.lstrip('/')}?{query}".removesuffix("?"), status=303)
        else:
            self.set_status(403)
            problem = "This token is wrong, or is from before the dashboard was restarted." if given else ""
            self.write(LOGIN_PAGE.replace("{problem}", problem))

    post = get


class _SecurityHeaders(OutputTransform):
    def transform_first_chunk(
        self, status_code: int, headers: HTTPHeaders, chunk: bytes, finishing: bool
    ) -> tuple[int, HTTPHeaders, bytes]:
        if status_code != 304:  # the cached response keeps its own policy
            headers.setdefault("Content-Security-Policy", PAGE_POLICY)
        headers["X-Content-Type-Options"] = "nosniff"
        return status_code, headers, chunk


def _get_cookie_name(request: HTTPServerRequest) -> str:
    """Cookies ignore ports, so the name holds the port that the browser sees, which may be a tunnel's."""
    return f"surrogate-token-{split_host_and_port(request.host)[1] or 80}"


def _is_same_origin(request: HTTPServerRequest) -> bool:
    """A page on another port of localhost makes the browser send the cookie too. It may only link to this one."""
    origin, headers = request.headers.get("Origin"), request.headers
    if origin is not None and urlsplit(origin).netloc.lower() != request.host.lower():
        return False
    is_foreign = headers.get("Sec-Fetch-Site") in ("same-site", "cross-site")
    is_embedding = request.path.endswith("/autoload.js")
    return not is_embedding and (not is_foreign or headers.get("Sec-Fetch-Mode") == "navigate")


def _is_equal(given: str, token: str) -> bool:
    return secrets.compare_digest(given.encode(), token.encode())
