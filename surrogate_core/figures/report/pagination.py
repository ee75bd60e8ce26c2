"""Splitting figures, tables and text into blocks that fit a slide of 1280 × 720 pixels at their full text size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

from surrogate_core.figures.frames import Figure, get_cells, get_size, grid, split_stacks
from surrogate_core.figures.tables import MAX_UNWRAPPED_LENGTH, Table, Text

type Content = Figure | Table | Text
SLIDE_WIDTH, SLIDE_HEIGHT = 1220, 615
"""Below the title, in pixels."""
LETTER_WIDTH, LINE_HEIGHT, CELL_PADDING, ROW_PADDING = 8.6, 21, 22, 10
"""Of the 15 px text in page.css, generously."""
MIN_ZOOM = 0.95
"""A row of frames may shrink by this factor, rather than lose a column."""


class Block(NamedTuple):
    content: Content
    height: float


def split_content(content: Content, width: float = SLIDE_WIDTH) -> list[Block]:
    if isinstance(content, Text):
        heights = [_count_lines(line, width) * LINE_HEIGHT + 6 for line in content.lines]
        return [Block(Text(content.lines[rows]), sum(heights[rows])) for rows in _partition(heights, SLIDE_HEIGHT)]
    if isinstance(content, Table):
        return [block for part in _split_columns(content, width) for block in _split_table(part, width)]
    return _split_figure(content)


def _split_figure(figure: Figure) -> list[Block]:
    stacks = split_stacks(figure)
    width, height = map(max, zip(*map(get_size, stacks), strict=True))
    column_count = 1 + max(cell.column for cell in get_cells(figure))
    column_count = max(1, min(column_count, int(SLIDE_WIDTH / MIN_ZOOM // width)))
    parts = [grid(part, column_count) for part in batched(stacks, column_count * max(1, SLIDE_HEIGHT // height))]
    return [Block(part, get_size(part)[1]) for part in parts]


def _split_columns(table: Table, width: float) -> Iterator[Table]:
    """Each part repeats the first column."""
    names, widths = list(table.columns), _measure_columns(table)
    parts = _partition(widths[1:], width - sum(widths[:1]))
    for part in parts:
        columns = {name: table.columns[name] for name in names[:1] + names[1:][part]}
        yield replace(table, columns=columns, note=table.note if part is parts[-1] else "")


def _split_table(table: Table, width: float) -> Iterator[Block]:
    widths = _measure_columns(table)
    # Cells that wrap share the width that the others leave.
    wraps = [any(len(text) > MAX_UNWRAPPED_LENGTH for text in column) for column in zip(*table.texts, strict=True)]
    wrap_width = (width - sum(w for w, flag in zip(widths, wraps, strict=False) if not flag)) / max(sum(wraps), 1)
    heights = [
        LINE_HEIGHT
        * max(_count_lines(text, wrap_width - CELL_PADDING) if len(text) > MAX_UNWRAPPED_LENGTH else 1 for text in row)
        + ROW_PADDING
        for row in table.texts
    ]
    header_lines = 1 if sum(widths) < 0.6 * width else 2
    margins = LINE_HEIGHT * (header_lines + _count_lines(table.note, width) * bool(table.note)) + 2 * ROW_PADDING
    for rows in _partition(heights, SLIDE_HEIGHT - margins):
        has_best = table.best_row is not None and rows.start <= table.best_row < rows.stop
        part = replace(
            table,
            columns={name: values[rows] for name, values in table.columns.items()},
            colours=table.colours[rows],
            best_row=table.best_row - rows.start if has_best else None,
        )
        yield Block(part, margins + sum(heights[rows]))


def _measure_columns(table: Table) -> list[float]:
    """The width of each column, with its heading wrapped between words and its long cells wrapped."""
    columns = list(zip(*table.texts, strict=True)) or [()] * len(table.columns)
    return [
        CELL_PADDING + LETTER_WIDTH * min(max(map(len, [*name.split(), *texts]), default=0), MAX_UNWRAPPED_LENGTH)
        for name, texts in zip(table.columns, columns, strict=True)
    ]


def _partition(sizes: Sequence[float], capacity: float) -> list[slice]:
    """Consecutive slices, at least one, whose sizes sum to at most `capacity` unless a single one exceeds it."""
    starts, used = [0], 0.0
    for index, size in enumerate(sizes):
        if used and used + size > capacity:
            starts, used = [*starts, index], 0.0
        used += size
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(sizes)], strict=True)]


def _count_lines(text: str, width: float) -> int:
    return sum(max(1, math.ceil(LETTER_WIDTH * len(line) / max(width, 100))) for line in text.split("\n"))
