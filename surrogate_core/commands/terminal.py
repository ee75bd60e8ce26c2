"""What commands show while they work."""

import typer

from surrogate_core.progress import progress_bar

__all__ = ["parse_count", "print_message", "progress_bar"]


def print_message(text: str) -> None:
    """Print a result. No markup is read in it."""
    print(text, flush=True)


def parse_count(text: str) -> int:
    """An option's parser for a count as physicists type it: 1000000, 1_000_000 or 1e6."""
    try:
        if float(text).is_integer():
            return int(float(text))
    except ValueError:
        pass
    raise typer.BadParameter(f"{text!r} is not a whole number, such as 100000 or 1e5.")
