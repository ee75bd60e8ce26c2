"""Yields of regions, each from a `surrogate yields` process, so that the server neither imports torch nor waits."""

import subprocess
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple

from pydantic import ValidationError

from surrogate_core.errors import SurrogateError
from surrogate_core.metrics.yields import Yield
from surrogate_core.physics.selection import MAX_LENGTH
from surrogate_core.runs import Run

MAX_CACHED_RESULTS = 200


class YieldRequest(NamedTuple):
    run: Run
    """Compared by identity, and the library replaces it when its files change."""
    selection: str


def check_selection_text(text: str) -> str:
    """Return `text` if it can be a command's argument. The command checks its conditions."""
    if len(text) > MAX_LENGTH or "\0" in text:
        raise SurrogateError(f"A selection has at most {MAX_LENGTH:,} characters, and no null character.")
    return text


class YieldCalculator:
    """Runs one process at a time, and calls `on_finished` from another thread once that has ended."""

    def __init__(self, on_finished: Callable[[], None]) -> None:
        self._on_finished = on_finished
        self._results: dict[YieldRequest, Yield | SurrogateError] = {}
        self._process: subprocess.Popen[str] | None = None
        self._request: YieldRequest | None = None
        self._requester: object = None
        self._lock = threading.RLock()

    def request_yield(self, request: YieldRequest, requester: object) -> Yield | SurrogateError | None:
        """The result, or None if the caller must ask again later. It cancels `requester`'s own earlier request."""
        try:
            check_selection_text(request.selection)
        except SurrogateError as error:
            return error
        with self._lock:
            if request != self._request and requester is self._requester:
                self.stop_process()
            if request not in self._results and self._process is None:
                self._start_process(request, requester)
            return self._results.get(request)

    def discard_error(self, request: YieldRequest) -> None:
        with self._lock:
            if isinstance(self._results.get(request), SurrogateError):
                del self._results[request]

    def stop_process(self) -> None:
        with self._lock:
            if self._process is not None:
                self._process.kill()
            self._process = self._request = self._requester = None

    def _start_process(self, request: YieldRequest, requester: object) -> None:
        command = [sys.executable, "-P", "-m", "surrogate_core", "yields", str(request.run.path)]
        self._process = subprocess.Popen(
            [*command, f"--where={request.selection}", "--json"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        self._request, self._requester = request, requester
        threading.Thread(target=self._collect_result, args=(self._process, request), daemon=True).start()

    def _collect_result(self, process: subprocess.Popen[str], request: YieldRequest) -> None:
        output, messages = process.communicate()
        result: Yield | SurrogateError
        try:
            result = Yield.model_validate_json(output)
        except ValidationError:
            message = messages.strip().rpartition("\n")[2].removeprefix("Error: ")
            result = SurrogateError(message or f"`surrogate yields` ended with code {process.returncode}. Try again.")
        with self._lock:
            if process is self._process:  # or else it was cancelled
                self._results[request] = result
                if len(self._results) > MAX_CACHED_RESULTS:
                    del self._results[next(iter(self._results))]
                self._process = self._request = self._requester = None
        self._on_finished()
