"""The sidebar: widgets that show the store's query and change it."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import panel as pn

from surrogate_core.errors import SurrogateError
from surrogate_core.physics.selection import Condition, Selection

from .markup import create_layout, read_asset
from .store import Changes, Store

MAX_CUTS = 8
CUT_KEYS = ("cut", *(f"cut{number}" for number in range(2, MAX_CUTS + 1)))
CUT_QUERY_KEYS = tuple(key + suffix for key in CUT_KEYS for suffix in ("", "_from", "_to"))


class Controls(pn.viewable.Viewer):
    """Each `add_` method shows a widget, updating it in place, and returns its value.

    `options` map values to labels. Changing a widget restores the defaults of the keys in `resets`.
    """

    def __init__(self, store: Store, on_change: Callable[[Changes], None]) -> None:
        super().__init__()
        self._layout = create_layout(css_classes=["controls"])
        self._store, self._on_change = store, on_change
        self._widgets: dict[str, Any] = {}
        self._encoders: dict[str, Callable[[Any], Changes]] = {}
        self._added: list[Any] = []
        self._is_updating = False
        self.errors: list[SurrogateError] = []
        """Invalid input. It is collected, so that the widgets after it stay."""

    def __panel__(self) -> pn.Column:
        return self._layout

    def commit_widgets(self) -> None:
        """Keep only the widgets that were added since the last call."""
        if self._added != self._layout.objects:
            self._layout.objects = self._added
        self._added = []

    def add_select(
        self,
        key: str,
        title: str,
        options: Mapping[str, str],
        default: str | None = None,
        resets: Sequence[str] = (),
        buttons: bool = False,
    ) -> str:
        value = self._store.get_choice(key, options, default)
        widget_type = pn.widgets.RadioButtonGroup if buttons else pn.widgets.Select
        self._add_widget(widget_type, key, title, resets, lambda new: [new], options=_invert(options), value=value)
        return value

    def add_checkboxes(
        self, key: str, title: str, options: Mapping[str, str], default: Sequence[str] = (), resets: Sequence[str] = ()
    ) -> list[str]:
        values = self._store.get_choices(key, options, default)
        if options:
            self._add_widget(pn.widgets.CheckBoxGroup, key, title, resets, list, options=_invert(options), value=values)
        return values

    def add_slider(self, key: str, title: str, options: Mapping[str, str], default: str) -> str:
        """The values are numbers as text, and a number between them takes the nearest."""
        values, requested = list(options), float(default)
        with suppress(SurrogateError):
            requested = _parse_number(self._store.get_text(key), requested)
        index = min(range(len(values)), key=lambda index: abs(float(values[index]) - requested))
        state = {"end": max(len(values) - 1, 1), "value": index, "disabled": len(values) < 2}
        state |= {"show_value": False, "tooltips": False}
        title = f"{title}: {options[values[index]]}"
        self._add_widget(pn.widgets.IntSlider, key, title, (), lambda new: values[new : new + 1], **state)
        return values[index]

    def add_text(self, key: str, title: str, placeholder: str, half_width: bool = False) -> str:
        value = self._store.get_text(key)
        state = {"value": value, "placeholder": placeholder, "css_classes": [key, "half" if half_width else "whole"]}
        self._add_widget(pn.widgets.TextInput, key, title, (), lambda new: [new] if new else None, **state)
        return value.strip()

    def add_interval(self, key: str, title: str) -> tuple[float, float]:
        """From the keys `<key>_from` and `<key>_to`. An empty end is open. Invalid input goes to `errors`."""
        low_text = self.add_text(f"{key}_from", f"{title} from", "open", half_width=True)
        high_text = self.add_text(f"{key}_to", "to", "open", half_width=True)
        try:
            low, high = _parse_number(low_text, -math.inf), _parse_number(high_text, math.inf)
            if low > high:
                raise SurrogateError(f"{title} from {low:g} to {high:g} is empty. Put the smaller number first.")
        except SurrogateError as error:
            self.errors.append(error)
            return -math.inf, math.inf
        return low, high

    def add_cuts(self, observables: Mapping[str, str]) -> Selection:
        """The cuts that are in use, and one more to choose. An event must pass them all.

        Without cuts the selection is empty and not None, so plots keep a title. Adding one would lay out the page anew.
        """
        conditions = []
        used_keys = [key for key in CUT_KEYS if self._store.get_text(key)]
        last_index = CUT_KEYS.index(used_keys[-1]) if used_keys else -1
        for index, key in enumerate([*used_keys, *CUT_KEYS[last_index + 1 : last_index + 2]]):
            options, requested = {"": "nothing", **observables}, self._store.get_text(key)
            if requested not in options:
                options[requested] = f"{requested} (missing)"
                self.errors.append(
                    SurrogateError(f"This sample has no observable '{requested}'. Change the cut on it.")
                )
            title = "And on" if index else "Cut on"
            if observable := self.add_select(key, title, options, resets=(f"{key}_from", f"{key}_to")):
                low, high = self.add_interval(key, "Keep")
                conditions += [Condition(observable, ">=", low)] if math.isfinite(low) else []
                conditions += [Condition(observable, "<=", high)] if math.isfinite(high) else []
        return Selection(tuple(conditions))

    def _add_widget(
        self, widget_type: Any, key: str, title: str, resets: Sequence[str], encode: Callable[[Any], Any], **state: Any
    ) -> None:
        self._encoders[key] = lambda value: dict.fromkeys(resets) | {key: encode(value)}
        state |= {"label": title, "styles": {"--title": f'"{title}"'}}  # for the widgets that show no plain label
        widget: Any = self._widgets.get(key)
        if type(widget) is not widget_type:
            stylesheets = [read_asset("controls.css")]
            fixed = {"css_classes": [key, widget_type.__name__], "margin": 0, "stylesheets": stylesheets}
            widget = self._widgets[key] = widget_type(**fixed | state, sizing_mode="stretch_width")
            widget._debounce = 1  # ms; Panel's 50 would be an eighth of a response
            widget.param.watch(lambda event: self._handle_change(key, event.new), "value")
        else:
            self._is_updating = True
            try:
                changed = {name: value for name, value in state.items() if not _is_same(getattr(widget, name), value)}
                widget.param.update(changed)
            finally:
                self._is_updating = False
        self._added.append(widget)

    def _handle_change(self, key: str, value: Any) -> None:
        if not self._is_updating:
            self._on_change(self._encoders[key](value))


def _is_same(old: Any, new: Any) -> bool:
    return list(old.items()) == list(new.items()) if isinstance(new, dict) else old == new


def _invert(options: Mapping[str, str]) -> dict[str, str]:
    counts = Counter(options.values())
    return {text if counts[text] == 1 else f"{text} ({value})": value for value, text in options.items()}


def _parse_number(text: str, default: float) -> float:
    with suppress(ValueError):
        if not text or math.isfinite(number := float(text.replace("−", "-"))):
            return number if text else default
    raise SurrogateError(f"'{text}' is not a number. Write one such as 50 or 0.4, or leave the field empty.")
