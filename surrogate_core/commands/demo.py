import subprocess
import sys
import threading
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Annotated

import typer

from surrogate_core.commands.run import run_in_terminal
from surrogate_core.commands.terminal import print_message
from surrogate_core.errors import SurrogateError


def demo(
    dashboard: Annotated[bool, typer.Option(help="Show the runs in a browser as they come.")] = True,
    runs: Annotated[Path, typer.Option(metavar="DIR", help="Where the runs go.")] = Path("runs"),
    preset: Annotated[str, typer.Option(help="smoke only checks the installation.")] = "quick",
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="The dashboard's port.")] = None,
) -> None:
    """Run every study at the quick preset, with the dashboard live meanwhile."""
    from surrogate_core.studies.catalog import STUDIES
    from surrogate_core.studies.request import make_request

    requests, failed = [], []
    for study in STUDIES:
        request = make_request(study, {"preset": preset})
        try:
            request.check_inputs()
            requests.append(request)
        except SurrogateError as error:
            print_message(f"Leaving out the study {study}. {error}")
    runs.expanduser().mkdir(parents=True, exist_ok=True)
    with closing(_Dashboard(runs.expanduser(), port)) if dashboard else nullcontext() as server:
        for number, request in enumerate(requests, 1):
            print_message(f"\nStudy {number} of {len(requests)}")
            try:
                run_in_terminal(request, runs / f"{request.study}-{preset}")  # a fixed name, so that the demo resumes
            except SurrogateError as error:
                failed.append(request.study)
                typer.echo(f"{request.study} failed: {error}", err=True)
        if server is not None and server.process.poll() is None:
            print_message(f"\nThe demo has ended. {server.announcement}")
            with suppress(KeyboardInterrupt):
                server.process.wait()
    if failed:
        raise SurrogateError(f"These studies failed: {', '.join(failed)}. Fix the errors above and repeat the command.")


class _Dashboard:
    """The dashboard in a process of its own, which starts while the first study does."""

    def __init__(self, runs: Path, port: int | None) -> None:
        options = ["--open", *([] if port is None else ["--port", str(port)])]
        command = [sys.executable, "-P", "-m", "surrogate_core", "dashboard", str(runs.absolute()), *options]
        self.process, self.announcement = subprocess.Popen(command, stdout=subprocess.PIPE, text=True), ""
        threading.Thread(target=self._relay, daemon=True).start()

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()

    def _relay(self) -> None:
        for line in self.process.stdout or ():
            self.announcement = self.announcement or line.strip()
            print_message(line.strip())
