"""A report's HTML file: its sections, laid out as slides."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from importlib.metadata import version
from itertools import batched
from pathlib import Path
from typing import Any

from jinja2 import Template

from surrogate_core.figures.embedding import read_bokeh_script, serialize_figure
from surrogate_core.figures.frames import Figure, get_size
from surrogate_core.figures.report.pagination import SLIDE_HEIGHT, SLIDE_WIDTH, Block, Content, split_content
from surrogate_core.figures.report.sections import Section
from surrogate_core.figures.tables import STYLE

BLOCK_GAP, HEADING_HEIGHT, COLUMN_GAP = 14, 46, 20
"""In pixels, as in page.css."""
MAX_ZOOM = 1.5
_ASSETS = Path(__file__).parent


@dataclass
class Slide:
    run: str
    title: str
    column_count: int
    items: list[dict[str, Any]] = field(default_factory=list)
    height: float = 0

    @property
    def zoom(self) -> float:
        """The factor by which its figure shrinks to fit, or grows where it is alone."""
        if self.column_count > 1 or "figure" not in self.items[0]:
            return 1
        return min(1 if self.items[1:] else MAX_ZOOM, SLIDE_WIDTH / self.items[0]["width"], SLIDE_HEIGHT / self.height)


class Page:
    def __init__(self, runs: list[str]) -> None:
        self.runs = runs
        self.slides: list[Slide] = []

    def add_section(self, section: Section, contents: Sequence[tuple[Content, dict[str, str]]]) -> None:
        """`contents` come with the links to their files."""
        width = (SLIDE_WIDTH + COLUMN_GAP) / section.column_count - COLUMN_GAP
        blocks = [(block, links) for content, links in contents for block in split_content(content, width)]
        for index, row in enumerate(batched(blocks, section.column_count)):
            height, heading = max(block.height for block, _ in row), "" if index else section.title
            required = height + (HEADING_HEIGHT if heading else BLOCK_GAP)
            if self._has_room(section, required) and not isinstance(row[0][0].content, Figure):
                self.slides[-1].height += required
            else:
                self.slides.append(Slide(section.run, section.title, len(row), height=height))
                heading = ""
            self.slides[-1].items += [
                _describe_block(block) | {"links": links, "heading": heading} for block, links in row
            ]

    def render(self) -> str:
        assets = {name: (_ASSETS / f"page.{name}").read_text(encoding="utf-8") for name in ("html", "css", "js")}
        return Template(assets["html"], autoescape=True).render(
            slides=self.slides,
            runs=self.runs,
            style=STYLE + assets["css"],
            scripts=[read_bokeh_script(), assets["js"]],
            credit=f"Surrogate Lab {version('surrogate-core')}, {date.today():%Y-%m-%d}",
        )

    def _has_room(self, section: Section, height: float) -> bool:
        """Whether the last slide can take more of one run, or about all runs, at its foot."""
        if not self.slides or section.run not in ("", (slide := self.slides[-1]).run):
            return False
        return section.column_count == slide.column_count == 1 and slide.height + height <= SLIDE_HEIGHT


def _describe_block(block: Block) -> dict[str, Any]:
    if not isinstance(block.content, Figure):
        return {"html": block.content.html()}
    return {"figure": serialize_figure(block.content), "width": get_size(block.content)[0], "height": block.height}
