"""How far some work is and how long it has left, for the terminal, notebooks and runs alike."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_SECONDS, NOTEBOOK_SECONDS = 20, 0.5


class RateEstimator:
    """Times a stage from its first step, so that neither its set-up nor the work before a resume counts."""

    def __init__(self) -> None:
        self._work: tuple[str, float | None] | None = None
        self._first = (0.0, 0.0)

    def left(self, stage: str, done: float, total: float | None) -> float | None:
        """The seconds left, once there are two steps to tell by."""
        now = time.monotonic()
        if not done or not total:
            self._work = None
        elif self._work != (stage, total) or done < self._first[1]:
            self._work, self._first = (stage, total), (now, done)
        elif done > self._first[1]:
            return max(total - done, 0) * (now - self._first[0]) / (done - self._first[1])
        return None


def describe(done: float, total: float | None, left: float | None) -> str:
    if not total:
        return f"{done:,.0f}"
    return f"{done / total:.0%}" + ("" if left is None else f", {format_duration(left)} left")


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def print_status(text: str, end: str = "\n") -> None:
    """Print to stderr, or in a notebook to stdout, since JupyterLab shows stderr in red like an error."""
    shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    print(text, end=end, file=sys.stdout if hasattr(shell, "kernel") else sys.stderr, flush=True)


@contextmanager
def progress_bar(title: str, log_stages: bool = False) -> Iterator[Callable[..., None]]:
    """Yield `progress(done, total, stage=None, left=None)`. `total` may be None; `left` is in seconds.

    A terminal gets a bar, and a notebook one line that is overwritten. A log file gets a line every `LOG_SECONDS`,
    and with `log_stages` one at the start of each stage.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    console, estimator, logged, logged_stage = Console(stderr=True), RateEstimator(), time.monotonic(), title
    text = TextColumn("{task.description}", markup=False), TextColumn("{task.fields[state]}", markup=False)
    bar = Progress(
        SpinnerColumn(),
        text[0],
        BarColumn(),
        text[1],
        console=console,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    )
    task = bar.add_task(title, total=None, state="")

    def progress(done: float, total: float | None, stage: str | None = None, left: float | None = None) -> None:
        nonlocal logged, logged_stage
        name = stage or title
        state = describe(done, total, estimator.left(name, done, total) if left is None else left)
        bar.update(task, description=name, completed=done, total=total, state=state)
        interval = NOTEBOOK_SECONDS if console.is_jupyter else LOG_SECONDS
        if not console.is_terminal and (time.monotonic() - logged > interval or (log_stages and name != logged_stage)):
            logged, logged_stage = time.monotonic(), name
            print_line(f"{name}: {state}")

    def print_line(text: str) -> None:
        print_status(f"\r{text:<80}\r" if console.is_jupyter else f"{text}\n", end="")

    if console.is_terminal:
        with bar:
            yield progress
    else:
        yield progress
        if console.is_jupyter:
            print_line("")
