"""One HTML file that works offline and doubles as slides, with the figures as PDFs and the tables beside it."""

from surrogate_core.figures.report.writing import write_report

__all__ = ["write_report"]
