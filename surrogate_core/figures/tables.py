"""Tables and lines of text, as HTML, CSV and LaTeX. Whatever a name holds stays text in each."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from numbers import Integral, Real
from typing import Any

import numpy as np

from surrogate_core.figures.latex import escape_latex

MISSING, BEST_MARK = "–", " (best)"
MAX_UNWRAPPED_LENGTH = 36
STYLE = """
.table { overflow: auto; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.3em 0.6em; border-bottom: 1px solid #e9ecf0; white-space: nowrap; }
th { position: sticky; top: 0; background: white; color: #5d6472; font-size: 0.92em; font-weight: 600; }
th { white-space: normal; vertical-align: bottom; }
:is(th, td)[style*="right"] + [style*="left"] { padding-left: 1.6em; }
td.long { min-width: 12em; white-space: normal; overflow-wrap: anywhere; }
.note { margin: 0.6em 0 0; color: #5d6472; }
.lines p { margin: 0.2em 0; overflow-wrap: anywhere; }
"""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Mapping[str, Sequence[Any]]
    """Numbers, text or None."""
    note: str = ""
    colours: Sequence[str | None] = ()
    """A swatch for each row."""
    best_row: int | None = None
    """The index of the row that is marked as the best."""

    @property
    def rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*self.columns.values(), strict=True))

    @property
    def texts(self) -> list[tuple[str, ...]]:
        """The rows as they are shown. A column of shares or AUCs gets four decimals."""
        columns = []
        for values in self.columns.values():
            shares = not any(isinstance(value, Real) and abs(float(value)) > 1 for value in values)
            columns.append([format_value(value, shares) for value in values])
        if self.best_row is not None:
            columns[0][self.best_row] += BEST_MARK
        return list(zip(*columns, strict=True))

    def html(self) -> str:
        sides = ["left" if kind == "l" else "right" for kind in self._get_alignment()]
        head = "".join(_format_cell("th", escape(name), side) for name, side in zip(self.columns, sides, strict=True))
        body = ""
        for index, row in enumerate(self.texts):
            cells = [escape(text) for text in row]
            if self.colours and (colour := self.colours[index]):
                cells[0] = f'<span style="color:{escape(colour)}">■</span>&nbsp;{cells[0]}'
            body += '<tr style="font-weight:700">' if index == self.best_row else "<tr>"
            body += f"{''.join(_format_cell('td', cell, side) for cell, side in zip(cells, sides, strict=True))}</tr>"
        note = f'<p class="note"><small>{escape(self.note)}</small></p>' if self.note else ""
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        return f'<div class="table tex2jax_ignore mathjax_ignore">{table}</div>{note}'

    def csv(self) -> bytes:
        """Numbers in full. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
        file = io.StringIO()
        csv.writer(file).writerows(map(_escape_formula, row) for row in [self.columns, *self.rows])
        return file.getvalue().encode("utf-8-sig")  # by its mark, a spreadsheet knows UTF-8

    def latex(self) -> str:
        """A `tabular` that needs no package."""
        head, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in [self.columns, *self.texts])
        begin = rf"\begin{{tabular}}{{{self._get_alignment()}}}"
        return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])

    def _get_alignment(self) -> str:
        return "".join("l" if any(isinstance(v, str) for v in values) else "r" for values in self.columns.values())

    def _repr_html_(self) -> str:
        return f"<p><b>{escape(self.title)}</b></p>{self.html()}"

    def __repr__(self) -> str:
        return "\n".join([self.title, *("\t".join(row) for row in [self.columns, *self.texts])])


@dataclass(frozen=True)
class Text:
    """Lines of plain text."""

    lines: Sequence[str]

    def html(self) -> str:
        lines = "".join(f'<p style="white-space:pre-wrap">{escape(line)}</p>' for line in self.lines)
        return f'<div class="lines tex2jax_ignore mathjax_ignore">{lines}</div>'

    _repr_html_ = html

    def __repr__(self) -> str:
        return "\n".join(self.lines)


def format_value(value: Any, decimals: bool = True) -> str:
    """Three significant digits, or with `decimals` four of those from 0.001 to 1, where an AUC and its error lie."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, Real):
        return MISSING if value is None else str(value)
    number = float(value)
    if math.isnan(number):
        return MISSING
    if isinstance(value, Integral) or number == 0 or 100 <= abs(number) < 1e9:
        return f"{number:z,.0f}"
    return f"{number:.4f}" if decimals and 0.001 <= abs(number) < 1 else f"{number:#.3g}".rstrip(".")


def format_cross_section(cross_section_pb: float) -> str:
    return f"{format_value(cross_section_pb, decimals=False)} pb"


def _format_cell(tag: str, content: str, side: str) -> str:
    wraps = ' class="long"' * (len(content.rpartition("&nbsp;")[2]) > MAX_UNWRAPPED_LENGTH)
    return f'<{tag}{wraps} style="text-align:{side}">{content}</{tag}>'


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
