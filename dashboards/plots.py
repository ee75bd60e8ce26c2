"""A figure on a page: one `DynamicMap` a cell, updated in place while the figure's structure stays the same."""

import hashlib
import pickle
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from itertools import batched
from typing import Any

import holoviews as hv
import panel as pn
from bokeh import models
from bokeh.document import Document
from bokeh.models.ui.panes import Pane
from bokeh.models.ui.ui_element import UIElement
from panel.io.document import freeze_doc

from surrogate_core.figures.frames import (
    Figure,
    get_cells,
    get_frames,
    get_options,
    get_size,
    get_structure,
    grid,
    split_stacks,
)

from .markup import read_asset

MIN_WIDTH_FRACTION = 0.75
"""A plot that stretches is squeezed to this fraction of its width before fewer are put side by side."""
CELLS_PER_BATCH = 3

TapHandler = Callable[[float, float], None]


class LivePlot(pn.viewable.Viewer):
    """`on_tap` gets the data coordinates of a click."""

    def __init__(self, on_tap: TapHandler | None = None) -> None:
        super().__init__()
        self._grid = models.Column(
            css_classes=["cells"], stylesheets=[read_asset("layout.css")], sizing_mode="stretch_width"
        )
        self._pane = pn.pane.Bokeh(self._grid)
        self._on_tap = on_tap
        self._cells: list[_Cell] = []

    def __panel__(self) -> pn.pane.Bokeh:
        return self._pane

    def draw_figure(self, figure: Figure) -> Iterator[None]:
        """Yields between batches of cells, so that the browser can paint one while the next is rendered."""
        stacks, frames = split_stacks(figure), get_cells(figure)
        # Maps have a fixed size, zoom together, and keep their column, so that a residual stays under its density.
        is_maps = all("frame_width" in frame.options for frame in frames)
        sizes = [get_size(stack) for stack in stacks]
        min_width = MIN_WIDTH_FRACTION * max(width for width, _ in sizes)
        function = "auto-fit" if len(stacks) <= CELLS_PER_BATCH else "auto-fill"
        columns = "none" if is_maps else f"repeat({function}, minmax(min(100%, {min_width:.0f}px), 1fr))"
        self._grid.styles = {"grid-template-columns": columns}
        if self._on_tap:  # HoloViews attaches no Tap stream to a DynamicMap of a bare Overlay
            stacks = [grid([stack]) for stack in stacks]
        digests, structures = list(map(_compute_digest, stacks)), list(map(get_structure, stacks))
        cells = self._assign_cells(digests, structures)
        for index, cell in enumerate(cells):
            column = str(frames[index].column + 1) if is_maps else "auto"
            cell.container.styles = {"order": str(index), "grid-column": column, "min-height": f"{sizes[index][1]}px"}
        outdated = [index for index, cell in enumerate(cells) if cell.digest != digests[index]]
        for batch_index, batch in enumerate(batched(outdated, CELLS_PER_BATCH)):
            if batch_index:
                yield
            # An update replaces tickers and mappers, and Bokeh would traverse the whole document after each.
            has_updates = any(cells[index].structure == structures[index] for index in batch)
            with _get_document().models.freeze() if has_updates else nullcontext():
                for index in batch:
                    cells[index].draw_stack(stacks[index], digests[index], structures[index], cells if is_maps else ())

    def release_cells(self) -> None:
        for cell in self._cells:
            cell.release_plot()

    def _assign_cells(self, digests: Sequence[bytes], structures: Sequence[Hashable]) -> list["_Cell"]:
        """For each stack, a cell that shows it already, else one of its structure, else any, else a new one.

        All containers are added at once, since BokehJS paints every child of a layout again when one is added.
        """
        unused, assigned = list(self._cells), dict[int, _Cell]()
        criteria: list[Callable[[_Cell, int], bool]] = [
            lambda cell, index: cell.digest == digests[index],
            lambda cell, index: cell.structure == structures[index],
            lambda cell, index: True,
        ]
        for is_match in criteria:
            for index in range(len(digests)):
                if index not in assigned and (cell := next((cell for cell in unused if is_match(cell, index)), None)):
                    assigned[index] = cell
                    unused.remove(cell)
        cells = [assigned.get(index) or _Cell(self._on_tap) for index in range(len(digests))]
        for cell in unused:
            cell.release_plot()
        # Moving a plot in the DOM costs as much as making it, so CSS does the ordering.
        self._cells = list(dict.fromkeys([*(cell for cell in self._cells if cell not in unused), *cells]))
        _set_children(self._grid, "children", [cell.container for cell in self._cells])
        return cells


class _Cell:
    def __init__(self, on_tap: TapHandler | None) -> None:
        self.container = Pane()
        """A plot in a `Pane` is the root of its own layout. In a `Column`, any change to the page would repaint it."""
        self.digest = b""
        self.structure: Hashable = None
        self._on_tap = on_tap
        self._plot: Any = None

    def draw_stack(self, stack: Figure, digest: bytes, structure: Hashable, linked_cells: Sequence["_Cell"]) -> None:
        if structure == self.structure:
            self._pipe.send(stack)
        else:
            self.release_plot()
            self._create_plot(stack)
            for cell in linked_cells:
                self._share_ranges(cell)
            _set_children(self.container, "elements", [self._plot.state])
        self.digest, self.structure = digest, structure

    def release_plot(self) -> None:
        if self._plot is not None:
            self._plot.cleanup()
        self._plot, self.digest, self.structure = None, b"", None

    def _create_plot(self, stack: Figure) -> None:
        self._pipe: hv.streams.Pipe = hv.streams.Pipe(data=stack)
        dynamic_map = hv.DynamicMap(lambda data: data, streams=[self._pipe], cache_size=1)
        if on_tap := self._on_tap:
            self._tap = hv.streams.Tap(source=dynamic_map, transient=True)
            self._tap.add_subscriber(lambda x, y: x is None or y is None or on_tap(x, y))
        renderer = hv.plotting.bokeh.BokehRenderer.instance(mode="server", theme=None)
        self._plot = renderer.get_plot(dynamic_map, doc=_get_document())

    def _share_ranges(self, other: "_Cell") -> None:
        """As HoloViews does within a layout, for the ranges whose tags match."""
        for name in ("x_range", "y_range") if other._plot is not None else ():
            shared = getattr(other._plot.state, name)
            if shared.tags and shared.tags == getattr(self._plot.state, name).tags:
                own = getattr(self._plot.state, name)
                shared.update(**{key: getattr(own, key) for key in ("start", "end", "reset_start", "reset_end")})
                setattr(self._plot.state, name, shared)
                self._plot.handles[name] = shared


def _get_document() -> Document:
    assert pn.state.curdoc is not None
    return pn.state.curdoc


def _set_children(model: UIElement, name: str, children: list[Any]) -> None:
    """Panel attaches only the new models to the document, where Bokeh would traverse all of it."""
    with freeze_doc(_get_document(), model, {name: children}):
        setattr(model, name, children)


def _compute_digest(figure: Figure) -> bytes:
    """Of everything that is drawn, so that a cell whose data and options are unchanged is not updated."""

    def describe_layer(layer: hv.Element) -> tuple[object, ...]:
        bounds = layer.bounds.lbrt() if isinstance(layer, hv.Image) else None
        names = [(dimension.name, dimension.label) for dimension in layer.dimensions()]
        return type(layer), layer.group, layer.label, names, bounds, layer.data, get_options(layer)

    frames = [(get_options(frame), [describe_layer(layer) for layer in frame]) for frame in get_frames(figure)]
    return hashlib.sha256(pickle.dumps(frames)).digest()
