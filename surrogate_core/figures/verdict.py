"""A run's verdict, its cross-section, and how far the verdict reaches."""

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.tables import Text, format_cross_section
from surrogate_core.metrics.comparison import MAIN_COMPARISON, TRUTH
from surrogate_core.runs import Run

CHECKED_EVENT_COUNT = 100
"""A region with this many effective test events has a statistical error of 10%."""


def verdict_summary(run: Run) -> Text:
    """The verdict on the best variant, then its cross-section and reach, then the evidence."""
    if (verdict := run.get_verdict()) is None:
        raise SurrogateError(f"{run.name} has no verdict{' yet' * (run.status == 'running')}.")
    own_reach = [line for line in verdict.lines if line.startswith("Reach:")]
    lines = describe_cross_section(run)
    # The study's own line also has the error.
    cross_section = [line for line in run.record.summary if line.startswith("Cross-section:")] or lines[:1]
    evidence = [line for line in verdict.lines[1:] if line not in own_reach]
    return Text([verdict.lines[0], *cross_section, *(own_reach or lines[1:]), *evidence])


def fit_notes(run: Run) -> Text:
    """The lines of the run's summary that neither the verdict nor a table gives."""
    verdict = run.get_verdict()
    topics = "Cross-section:", "Cuts:", "Verdict:", "Reach:"
    notes = [
        line for line in run.record.summary if not line.startswith(topics) and not (verdict and line in verdict.lines)
    ]
    return Text(notes)


def is_reconstructed_run(run: Run) -> bool:
    """Whether its events are jets and leptons after the shower. Only those are measured in their net pT."""
    comparison = run.comparisons.get(MAIN_COMPARISON)
    return comparison is not None and "net_pt" in comparison.record.axes


def describe_cross_section(run: Run) -> list[str]:
    """The cross-section, and the smallest part of it that the test events check. Empty if the run has none."""
    if not (cross_section := run.get_cross_section()):
        return []
    truth = run.comparison().record.variants[TRUTH]
    event_cross_section = abs(cross_section) / truth.effective_events
    effective = f" (effective sample size: {truth.effective_events:,.0f})" * (
        truth.effective_events < 0.95 * truth.events
    )
    checked = format_cross_section(CHECKED_EVENT_COUNT * event_cross_section)
    precision = f"check a region of {checked} to 10%, and " * (truth.effective_events > CHECKED_EVENT_COUNT)
    return [
        f"Cross-section: {format_cross_section(cross_section)}.",
        f"Reach: the {truth.events:,} test events{effective} {precision}"
        f"say nothing about a region below {format_cross_section(event_cross_section)}, which holds less than one.",
    ]
