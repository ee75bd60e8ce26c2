"""The one exception that the command line shows without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

ALWAYS_LISTED_NAMES, MAX_LISTED_NAMES = 8, 40


class SurrogateError(Exception):
    """Something the user can correct. The message is one line that names the cause and the remedy."""


def check_known_name(noun: str, name: str, known: Iterable[str]) -> None:
    """Refuse a `name` that is not among the `known` ones. The message suggests the nearest, or lists them."""
    if name in (names := list(known)):
        return
    nearest = get_close_matches(str(name)[:100], names, 1, 0.5 if len(names) <= MAX_LISTED_NAMES else 0)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    if not nearest or len(names) <= ALWAYS_LISTED_NAMES:
        hint += f" Choose from: {', '.join(names)}." if names else " There are none."
    raise SurrogateError(f"Unknown {noun} {str(name)[:100]!r}.{hint}")
