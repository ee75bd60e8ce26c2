"""Every figure, once, for notebooks, the dashboard and the report."""

from surrogate_core.figures.losses import loss_curves
from surrogate_core.figures.notebook import register_formatter, show
from surrogate_core.figures.ratio import ratio_grid, ratio_plot
from surrogate_core.figures.scores import score_grid, score_table, summary
from surrogate_core.figures.tables import Table

__all__ = ["Table", "loss_curves", "ratio_grid", "ratio_plot", "score_grid", "score_table", "show", "summary"]

register_formatter()
