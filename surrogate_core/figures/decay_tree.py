"""The resonances that `fit` found, as trees."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self

import holoviews as hv
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.elements import Line, lines, make_boxes, make_labels, mark_as_guide
from surrogate_core.figures.frames import frame, grid
from surrogate_core.figures.style import INK, MUTED
from surrogate_core.figures.verdict import is_reconstructed_run
from surrogate_core.runs import Run

MAX_TREES = 6
COLUMN_WIDTH, ROW_HEIGHT = 125, 44
"""In pixels."""
_FILLS = {"collision": "#e9ecf0", "resonance": "#ffe7b3", "particle": "#d9e9f8"}
_TOKEN = re.compile(r"\[(?P<mass>\S+) GeV →|(?P<particle>\[-?\d+\]|[^\s\]]+)|\]")


@dataclass
class Node:
    label: str
    mass: float | None = None
    width: float | None = None
    """Of a resonance's peak, in GeV."""
    children: list["Node"] = field(default_factory=list)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["label"], stored["mass"], stored["width"], [cls.from_dict(c) for c in stored["children"]])

    def iter_descendants(self) -> Iterator["Node"]:
        for child in self.children:
            yield child
            yield from child.iter_descendants()

    def count_leaves(self) -> int:
        return sum(child.count_leaves() for child in self.children) or 1


def load_trees(run: Run) -> list[tuple[Node, int]]:
    """The tree of each flow with its number of events, commonest first."""
    if run.record.study != "fit" or not run.has_table("structure"):
        raise SurrogateError(f"{run.name} has no table 'structure' of a fit.")
    table = run.table("structure")
    if "tree" in table:
        trees = [Node.from_dict(json.loads(text)) for text in table["tree"]]
    else:
        trees = [parse_tree(text) for text in table["particles and resonances"]]
    return sorted(zip(trees, table["events"].tolist(), strict=True), key=lambda item: -item[1])


def parse_tree(text: str) -> Node:
    """From the text that run format 1 stores, such as `[80.4 GeV → e⁺ ν] j`."""
    stack = [Node("event")]
    for token in _TOKEN.finditer(text):
        if token["mass"]:
            stack[-1].children.append(resonance := Node(f"{token['mass']} GeV", float(token["mass"])))
            stack.append(resonance)
        elif token["particle"]:
            stack[-1].children.append(Node(token["particle"]))
        elif len(stack) > 1:
            stack.pop()
    return stack[0]


def decay_trees(run: Run, columns: int = 3) -> hv.Layout:
    """What the collision makes and what decays into what, for the six flows with the most events."""
    trees = load_trees(run)
    total = sum(event_count for _, event_count in trees)
    row_count = max(tree.count_leaves() for tree, _ in trees[:MAX_TREES])
    has_fractions = len(trees) > 1 and not is_reconstructed_run(run)  # whose events may hold several of the trees
    frames = [
        _draw_tree(tree, f"{event_count:,} events" + f" ({event_count / total:.0%})" * has_fractions, row_count)
        for tree, event_count in trees[:MAX_TREES]
    ]
    return grid(frames, columns)


def _draw_tree(root: Node, title: str, row_count: int) -> hv.Overlay:
    placed: list[tuple[Node, int, float]] = []
    branches: list[Line] = []
    leaf_rows = count((row_count - root.count_leaves()) / 2)

    def place_node(node: Node, depth: int) -> float:
        child_rows = [place_node(child, depth + 1) for child in node.children]
        row = (child_rows[0] + child_rows[-1]) / 2 if child_rows else next(leaf_rows)
        branches.extend(Line("", depth + np.array([0, 0.5, 0.5, 1]), [-row, -row, -y, -y], MUTED) for y in child_rows)
        placed.append((node, depth, -row))
        return row

    place_node(root, 0)
    nodes = [item[0] for item in placed]
    x, y = np.array([item[1:] for item in placed]).T
    kinds = ["collision" if node is root else "resonance" if node.children else "particle" for node in nodes]
    texts = ["collision" if node is root else node.label for node in nodes]
    half_widths = np.array([min(0.42, (9 + 4.6 * max(len(text), 3)) / COLUMN_WIDTH) for text in texts])
    masses, widths = np.array([(node.mass, node.width) for node in nodes], float).T
    columns: dict[str, Any] = {
        "left_": x - half_widths,
        "bottom_": y - 0.32,
        "right_": x + half_widths,
        "top_": y + 0.32,
    }
    columns |= {"name": texts, "kind": kinds, "mass in GeV": masses, "width in GeV": widths}
    columns["colour_"] = [_FILLS[kind] for kind in kinds]
    return frame(
        mark_as_guide(lines(branches, width=1.5)),
        make_boxes(columns, line_color=MUTED, hover_tooltips=["kind", "mass in GeV", "width in GeV"]),
        make_labels(x, y, texts, [INK] * len(texts), text_font_size="14px"),
        title=title,
        xlim=(-0.45, x.max() + 0.45),
        ylim=(0.5 - row_count, 0.5),
        legend=None,
        width=round(92 + COLUMN_WIDTH * (x.max() + 0.9)),
        height=30 + ROW_HEIGHT * row_count,
        show_axes=False,
    )
