"""The state of one browser tab: its URL's query, and the revision of the runs that it shows."""

from collections.abc import Collection, Mapping, Sequence
from urllib.parse import parse_qs, urlencode

import param
from panel.io.location import Location

from .library import Library

Changes = Mapping[str, Sequence[str] | None]
"""New values by key. None restores a key's default."""


class Store(param.Parameterized):
    """A page is a function of this store, so a fresh load of a URL shows what the tab shows."""

    query = param.Dict(default={}, doc="A list of texts for each key. A missing or invalid value takes its default.")
    revision = param.Integer(doc="The revision of `library` that the tab has seen.")

    def __init__(self, library: Library, location: Location) -> None:
        super().__init__(query=_parse_search(location.search))
        self.library, self._location = library, location
        self.displayed_runs = self.get_values("run") + self.get_values("with")
        location.param.watch(self._read_location, "search")  # the browser's Back and Forward
        self.refresh()

    def get_values(self, key: str) -> list[str]:
        return [value for value in self.query.get(key, ()) if value]

    def get_text(self, key: str) -> str:
        return next(iter(self.get_values(key)), "")

    def get_choice(self, key: str, options: Collection[str], default: str | None = None) -> str:
        candidates = [*self.query.get(key, ()), default, *options]
        return next(value for value in candidates if value is not None and value in options)

    def get_choices(self, key: str, options: Collection[str], default: Sequence[str]) -> list[str]:
        chosen = set(self.query.get(key, default))
        return [value for value in options if value in chosen]

    def update_query(self, changes: Changes) -> None:
        merged = {**self.query, **changes}
        query = {key: list(values) or [""] for key, values in merged.items() if values is not None}
        self._location.search = format_search(query)

    def open_page(self, route: str, query: Mapping[str, str]) -> None:
        self._location.param.update(reload=True, pathname=f"/{route}", search=format_search(query))

    def refresh(self, max_age_seconds: float = 0) -> None:
        self.library.refresh(self.displayed_runs, max_age_seconds)
        self.revision = self.library.revision

    def _read_location(self, event: param.parameterized.Event) -> None:
        if not self._location.reload:
            self.query = _parse_search(event.new)


def format_search(query: Mapping[str, str | Sequence[str]]) -> str:
    return f"?{urlencode(query, doseq=True)}" if query else ""


def _parse_search(search: str) -> dict[str, list[str]]:
    return parse_qs(search.removeprefix("?"), keep_blank_values=True)
