"""Selections: comparisons of named observables with numbers, such as `m_j1_j2>1000`. They are parsed, not evaluated."""

import math
import operator
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from surrogate_core.errors import SurrogateError, check_known_name
from surrogate_core.physics.observables import Sample

MAX_LENGTH = 2000
_OPERATORS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_MIRRORED = str.maketrans("<>", "><")
_ASCII = str.maketrans({"≤": "<=", "≥": ">=", "≠": "!=", "\N{MINUS SIGN}": "-"})


class Condition(NamedTuple):
    observable: str
    operator: str
    value: float

    def evaluate(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):  # a value beyond float32 becomes infinite, which compares rightly
            return _OPERATORS[self.operator](values, self.value) & ~np.isnan(values)

    def __str__(self) -> str:
        return f"{self.observable}{self.operator}{str(float(self.value)).removesuffix('.0')}"


@dataclass(frozen=True)
class Selection:
    """The events that meet all `conditions`. An event that lacks an observable fails every condition on it."""

    conditions: tuple[Condition, ...] = ()

    @classmethod
    def parse(cls, texts: str | Iterable[str], names: Collection[str]) -> Self:
        """Read conditions such as `20<pt_j1<=50`, joined by a comma, `and` or `&`, on the observables in `names`."""
        text = (texts if isinstance(texts, str) else ",".join(texts)).translate(_ASCII)
        if len(text) > MAX_LENGTH:
            raise SurrogateError(f"The selection has {len(text):,} characters. The limit is {MAX_LENGTH:,}.")
        parts = filter(None, map(str.strip, re.split(r"[,;&\n]|\sand\s", text)))
        return cls(tuple(condition for part in parts for condition in _parse_comparison(part, names)))

    @property
    def observables(self) -> list[str]:
        return list(dict.fromkeys(condition.observable for condition in self.conditions))

    def contains(self, sample: Sample) -> np.ndarray:
        """Which events of `sample` are selected."""
        columns, selected = sample.get_columns(self.observables), np.ones(len(sample), bool)
        for condition in self.conditions:
            selected &= condition.evaluate(columns[condition.observable])
        return selected

    def apply(self, sample: Sample) -> Sample:
        return sample[np.flatnonzero(self.contains(sample))]

    def __str__(self) -> str:
        return ", ".join(map(str, self.conditions))


def _parse_comparison(text: str, names: Collection[str]) -> Iterator[Condition]:
    tokens = [token.strip() for token in re.split(f"({'|'.join(_OPERATORS)}|=)", text)]
    invalid = SurrogateError(f"Invalid condition {text!r}. Write it as pt_j1>50 or 20<pt_j1<50, without a unit.")
    if len(tokens) not in (3, 5) or (len(tokens) == 5 and _parse_number(tokens[2]) is not None):
        raise invalid
    for name, symbol, number in zip(tokens[::2], tokens[1::2], tokens[2::2], strict=False):
        if _parse_number(name) is not None:
            name, symbol, number = number, symbol.translate(_MIRRORED), name
        if (value := _parse_number(number)) is None or not name:
            raise invalid
        check_known_name("observable", name, names)
        yield Condition(name, "==" if symbol == "=" else symbol, value)


def _parse_number(text: str) -> float | None:
    try:
        return None if math.isnan(value := float(text)) else value
    except ValueError:
        return None
