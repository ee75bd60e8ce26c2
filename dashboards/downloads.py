"""What the server sends besides pages: a card as a file, a sampled file or a report, and an executed notebook."""

import asyncio
import logging
from html import escape
from pathlib import Path

from tornado.web import HTTPError, RequestHandler, StaticFileHandler

from surrogate_core.figures.contents import numbers
from surrogate_core.figures.tables import STYLE as TABLE_STYLE
from surrogate_core.figures.tables import Table
from surrogate_core.runs import layout

from .cards import OPEN_CARDS
from .library import Library
from .markup import read_asset

NOTEBOOK_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
REPORT_POLICY = "sandbox allow-scripts allow-downloads; default-src 'unsafe-inline' 'unsafe-eval' data: blob:"


class CardHandler(RequestHandler):
    def get(self, identifier: str, suffix: str) -> None:
        card = OPEN_CARDS.get(identifier)
        if card is None or suffix not in card.formats:
            raise HTTPError(404)
        if suffix in ("pdf", "png"):
            from surrogate_core.figures.paper import render  # matplotlib takes a second to import

            content = render(card.content, suffix, dpi=200)
        else:
            table = card.content if isinstance(card.content, Table) else numbers(card.content)
            content = table.csv() if suffix == "csv" else table.latex().encode()
        self.set_header("Content-Type", "application/octet-stream")
        self.set_header("Content-Disposition", f'attachment; filename="{card.key}.{suffix}"')
        self.set_header("Cache-Control", "no-store")
        self.write(content)


class ExportHandler(StaticFileHandler):
    """A report runs in a sandbox, without access to the dashboard."""

    def set_extra_headers(self, path: str) -> None:
        self.set_header("Content-Security-Policy", REPORT_POLICY)
        self.set_header("Cache-Control", "no-store")

    def compute_etag(self) -> None:
        """None, since Tornado's would hash a file of many gigabytes."""

    def validate_absolute_path(self, root: str, absolute_path: str) -> str | None:
        return super().validate_absolute_path(str(Path(root).resolve()), str(Path(absolute_path).resolve()))


class NotebookHandler(RequestHandler):
    """A run's executed notebook as a page, in which nothing runs and nothing is fetched."""

    def initialize(self, library: Library) -> None:
        self.library = library

    async def get(self) -> None:
        self.library.refresh()
        name = self.get_argument("run", strip=False)
        self.set_header("Content-Security-Policy", NOTEBOOK_POLICY)
        try:
            body = await asyncio.to_thread(_convert_notebook, self.library.runs[name].path / layout.NOTEBOOK)
        except Exception:  # nbformat and nbconvert have many ways to refuse a damaged file
            self.set_status(404)
            body = f"<p>{escape(name)} has no executed notebook that can be read.</p>"
        style = TABLE_STYLE + read_asset("notebook.css")
        self.write(f'<!DOCTYPE html><meta charset="utf-8"><title>{escape(name)}</title><style>{style}</style>{body}')


def _convert_notebook(file: Path) -> str:
    from nbconvert import HTMLExporter
    from pygments.formatters import HtmlFormatter

    exporter = HTMLExporter(template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True)
    exporter.exclude_anchor_links = True
    exporter.log = logging.Logger("nbconvert", logging.ERROR)  # it warns of every picture without a caption
    return f"<style>{HtmlFormatter().get_style_defs('.highlight')}</style>{exporter.from_filename(str(file))[0]}"
