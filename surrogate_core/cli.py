"""The `surrogate` command."""

import atexit
import gc
import logging
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import typer

from surrogate_core.errors import SurrogateError
from surrogate_core.failures import format_error_line

COMMANDS = "demo run sample yields dashboard report compare inspect convert simulate sweep notebooks".split()  # noqa: SIM905
"""Each is the function of that name in the file of that name in commands/."""
INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command and exit. Whatever the user can correct is one line on stderr."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    logging.basicConfig(format="%(message)s", level=logging.WARNING, handlers=[_Stderr()])
    for ending in (signal.SIGTERM, signal.SIGHUP):  # a batch system's notice, or a closed terminal
        if signal.getsignal(ending) == signal.SIG_DFL:  # nohup must keep its effect
            signal.signal(ending, signal.default_int_handler)
    # nbformat imports jsonschema, which spends over a second on this optional grammar of IRIs. Notebooks have none.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    atexit.register(gc.freeze)  # or the interpreter would end by searching torch's objects for garbage, for 0.3 s
    command = _build()
    try:
        with command.make_context("surrogate", arguments.copy()) as context:
            command.invoke(context)
    except typer.Exit as request:
        sys.exit(request.exit_code)
    except typer.TyperException as error:
        _fail(_format_usage_error(arguments[0], error), error.exit_code)
    except BrokenPipeError:
        sys.exit(1)
    except KeyboardInterrupt as error:
        _fail(str(error) or "Interrupted.", INTERRUPTED)
    except (SurrogateError, OSError, MemoryError) as error:
        _fail(format_error_line(error), 1)
    sys.exit(0)


class _Stderr(logging.Handler):
    """Writes to the stderr of the moment, which a progress bar replaces in order to keep lines clear of itself."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            print(self.format(record), file=sys.stderr, flush=True)


def _build() -> Any:
    app = typer.Typer(
        help="Surrogate Lab: train, sample and compare neural event generators.",
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_handle_options)
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"surrogate_core.commands.{name}"), name))
    return typer.main.get_command(app)


def _show_version(requested: bool) -> None:
    if requested:
        from surrogate_core import __version__

        print(__version__)
        raise typer.Exit


def _handle_options(
    version: bool = typer.Option(False, "--version", callback=_show_version, is_eager=True, help="Show the version."),
) -> None:
    pass


def _format_usage_error(command: str, error: typer.TyperException) -> str:
    from surrogate_core.studies.catalog import STUDIES

    text = " ".join(error.format_message().split())
    text += "" if text.endswith((".", "?", "?)")) else "."
    if command == "run" and not isinstance(error, typer.BadParameter):  # `--seed 1`, `-p seed=1` or a bare file
        text += " Give a study's parameters as `-p seed 1` or `-p events 'jobs/*.lhe'`, with a pattern in quotes."
    if command in STUDIES:
        text += f" '{command}' is a study, so use `surrogate run {command}`."
    return f"{text} See `surrogate{f' {command}' if command in COMMANDS else ''} --help`."


def _fail(message: str, code: int) -> NoReturn:
    print(message if code == INTERRUPTED else f"Error: {message}", file=sys.stderr)
    sys.exit(code)
