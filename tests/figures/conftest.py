import holoviews as hv
import numpy as np
import pytest
from bokeh import models

from surrogate_core.figures.contents import numbers
from surrogate_core.runs import Run, Variant
from surrogate_core.runs.scoring import Scorer
from surrogate_core.runs.writer import RunWriter


@pytest.fixture(scope="session")
def write_run(tmp_path_factory):
    """`write_run(samples)` scores each sample against the one named `truth`, and returns the finished run."""

    def write(samples, study="synthetic", tables=None, normalisation=None, extend=None, settings=None, **record):
        writer = RunWriter(tmp_path_factory.mktemp("run"), study, settings or {})
        scorer = Scorer(writer.path, samples["truth"])
        for name in list(samples)[1:]:
            scorer.add(name, samples[name])
            if name != "floor":
                writer.record.variants[name] = Variant(description=name, normalisation=normalisation)
        for name, columns in (tables or {}).items():
            writer.write_table(name, columns)
        if extend:
            extend(writer)
        writer.record = writer.record.model_copy(update={"status": "finished"} | record)
        writer.save()
        writer.close()
        return Run(writer.path)

    return write


@pytest.fixture(scope="session")
def get_rows():
    """`get_rows(figure, variant="flow")` is the figure's numbers in the rows that match, by column."""

    def get(figure, **conditions):
        table = {name: np.array(values) for name, values in numbers(figure).columns.items()}
        rows = np.logical_and.reduce([table[name] == value for name, value in conditions.items()])
        columns = {name: values[rows] for name, values in table.items()}
        return {name: v if any(isinstance(x, str) for x in v) else v.astype(float) for name, v in columns.items()}

    return get


@pytest.fixture(scope="session")
def describe_plots():
    """`describe_plots(figure)` is what each Bokeh plot draws. It also takes the Bokeh model of a figure."""

    def describe_layer(renderer):
        specs = {name: getattr(renderer.glyph, name) for name in renderer.glyph.dataspecs() if "hatch" not in name}
        fields = {name: spec if isinstance(spec, str) else getattr(spec, "field", None) for name, spec in specs.items()}
        data = renderer.data_source.data
        layer = {name: data[field] if field in data else specs[name] for name, field in fields.items()}
        for name, spec in specs.items():
            if isinstance(mapper := getattr(spec, "transform", None), models.CategoricalColorMapper):
                layer[name] = [mapper.palette[list(mapper.factors).index(value)] for value in layer[name]]
        if mapper := getattr(renderer.glyph, "color_mapper", None):
            layer["colour scale"] = type(mapper).__name__, mapper.low, mapper.high, list(mapper.palette)
        return layer

    def describe_axis(axis, axis_range, scale):
        ticker = type(axis.ticker).__name__, list(getattr(axis.ticker, "ticks", ())), dict(axis.major_label_overrides)
        limits, log = (axis_range.start, axis_range.end), isinstance(scale, models.LogScale)
        return {"label": axis.axis_label, "limits": limits, "log": log, "ticker": ticker}

    def describe_plot(plot):
        items = [item for legend in plot.legend for item in legend.items]
        legend = [
            label
            for item in items
            for label in (
                item.renderers[0].data_source.data[item.label.field]
                if hasattr(item.label, "field")
                else [item.label.value]
            )
        ]
        return {
            "title": plot.title.text,
            "x": describe_axis(plot.xaxis[0], plot.x_range, plot.x_scale),
            "y": describe_axis(plot.yaxis[0], plot.y_range, plot.y_scale),
            "legend": list(dict.fromkeys(legend)),
            "legend corner": [legend.location for legend in plot.legend],
            "has hover": any(isinstance(tool, models.HoverTool) and tool.renderers for tool in plot.tools),
            "layers": [describe_layer(item) for item in plot.renderers if isinstance(item, models.GlyphRenderer)],
        }

    def describe(figure):
        model = hv.render(figure, backend="bokeh") if isinstance(figure, hv.core.Dimensioned) else figure
        plots = [child[0] for child in model.children] if isinstance(model, models.GridPlot) else [model]
        return [describe_plot(plot) for plot in plots if plot.visible]

    return describe
