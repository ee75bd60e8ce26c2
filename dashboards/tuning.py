"""Settings of HoloViews for the dashboard's process, which shorten the rendering of a plot."""

import holoviews as hv


def disable_range_computation() -> None:
    """Every frame has explicit limits, and computing ranges is a quarter of a rendering."""
    options: dict[str, dict[str, bool]] = {name: {"normalize": False} for name in ("Layout", "Overlay")}
    for name in ("Contours", "Rectangles", "Scatter", "Labels", "Image"):
        options[name] = {"normalize": False, "apply_ranges": False}
    hv.opts.defaults(*(hv.Options(name, **values) for name, values in options.items()), backend="bokeh")
