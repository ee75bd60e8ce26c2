"""The run directory: record, progress, histograms and scores."""

from surrogate_core.metrics.comparison import FLOOR, MAIN_COMPARISON, TRUTH, Scores
from surrogate_core.runs.reader import Comparison, Run, find_runs
from surrogate_core.runs.record import Headline, Variant

__all__ = ["FLOOR", "MAIN_COMPARISON", "TRUTH", "Comparison", "Headline", "Run", "Scores", "Variant", "find_runs"]
