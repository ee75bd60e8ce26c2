"""The verdict on a variant: a grade, and the sentences that justify it."""

from collections import Counter
from html import escape
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import BaseModel

from surrogate_core.metrics.bias import Calibration
from surrogate_core.metrics.comparison import FLOOR, TRUTH, ComparisonRecord, Scores
from surrogate_core.metrics.distribution import compute_effective_sample_size
from surrogate_core.metrics.tails import ANGLE, ASYMMETRY, TAIL, Check

if TYPE_CHECKING:  # it imports SciPy, which opening a run must not wait for
    from surrogate_core.metrics.memorization import MemorizationCheck

Grade = Literal["good", "close", "poor", "inconclusive"]

MIN_SIGNIFICANCE, EXCLUSION_SIGNIFICANCE = 3.0, 2.0
POOR_AUC, POOR_MEAN_CHI2, POOR_WORST_CHI2 = 0.54, 2.5, 12.0
CLOSE_MEAN_CHI2, CLOSE_WORST_CHI2 = 1.5, 3.5
MAX_AUC_ERROR = 0.007
MAX_EXCLUDED_FRACTION = 0.01
FALSE_ALARM_BOUNDS = {TAIL: 0.04, ASYMMETRY: 0.02, ANGLE: 0.003}
"""Bonferroni bounds on the probability that any check of a kind fails for a correct model. The bound on `ANGLE` is
stricter, because the pulls of its many moments have wider tails than a normal distribution."""

type Auc = tuple[float, float]
"""An AUC and its error."""


class Verdict(BaseModel, frozen=True):
    grade: Grade
    lines: list[str]
    """The first states the grade and its reason."""

    def __str__(self) -> str:
        return "\n".join(self.lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        details = "".join(f"<li>{escape(line)}</li>" for line in self.lines[1:])
        return f"<p><b>{escape(self.lines[0])}</b></p><ul>{details}</ul>"


def judge_variant(
    comparison: ComparisonRecord,
    variant: str,
    *,
    preset: str | None = None,
    training_weight: np.ndarray | None = None,
    final_count: int | None = None,
    memorization: "MemorizationCheck | None" = None,
    regions: dict[str, Any] | None = None,
    checks: dict[str, Any] | None = None,
    neural_auc: Auc | None = None,
    record_auc: Auc | None = None,
    calibration: Calibration | None = None,
    cross_section_pb: float | None = None,
    excluded_fraction: float = 0.0,
    failure: str | None = None,
) -> Verdict:
    """Grade `variant` by its scores, and by whichever further evidence is given.

    `regions` comes from `find_discrepancy_regions`, and `checks` from `check_tails_and_angles`. `excluded_fraction` is
    the part of the cross-section in final states that are neither generated nor scored. `failure` is a reason to
    distrust the variant whatever its scores. `record_auc` tests flavours, colours and scales. `final_count` is the
    number of events in a last training after the scores.
    """
    scores, floor = comparison.variants[variant], comparison.variants.get(FLOOR)
    if memorization is not None and memorization.is_copying:
        failure = "The model reproduces its training events."
    rows = [] if checks is None else list(map(Check, *(checks[name] for name in Check._fields)))
    discrepancies = _describe_regions(regions) + _describe_failed_checks(rows)
    if record_auc is not None and _is_separable(record_auc):
        discrepancies.append(
            f"Flavours, colours or scales differ: their classifier's AUC is {_format_auc(record_auc)}."
        )
    test_count = comparison.variants[TRUTH].events
    grade, reason = _get_grade(scores, neural_auc, test_count, excluded_fraction, failure, bool(discrepancies))
    lines = [f"Verdict: {grade}. {reason}"]
    if scores.auc is not None:
        floor_auc = "unknown" if floor is None or floor.auc is None else f"{floor.auc:.3f} ± {floor.auc_error:.3f}"
        lines.append(
            f"The classifier's AUC is {scores.auc:.3f} ± {scores.auc_error:.3f}; truth against truth, {floor_auc}."
        )
    if neural_auc is not None:
        lines.append(f"A neural classifier's AUC is {_format_auc(neural_auc)}.")
    if record_auc is not None and not _is_separable(record_auc):
        lines.append(f"A classifier of flavours, colours and scales has an AUC of {_format_auc(record_auc)}.")
    if scores.mean_chi2 is not None:
        floor_chi2 = "unknown" if floor is None or floor.mean_chi2 is None else f"{floor.mean_chi2:.2f}"
        worst = ", ".join(f"{comparison.axes[name].label} {value:.1f}" for name, value in scores.worst(3))
        lines.append(f"The mean χ²/ndf is {scores.mean_chi2:.2f}; truth against truth, {floor_chi2}. Worst: {worst}.")
    lines += discrepancies
    if grade in ("good", "inconclusive") and not discrepancies:  # otherwise, these would read as contradictions
        if regions is not None:
            lines.append("The classifier finds no region with a significant discrepancy.")
        if rows:
            lines.append(f"All {len(rows):,} checks of tails and decay angles agree with the test events.")
    if checks is not None:
        lines.append(_describe_reach(rows, comparison.variants[TRUTH].effective_events, cross_section_pb))
    if memorization is not None:
        lines.append(memorization.describe())
    if training_weight is not None:
        count, effective_count = len(training_weight), compute_effective_sample_size(training_weight)
        weighted = f" (effective sample size: {effective_count:,.0f})" if effective_count < 0.95 * count else ""
        trained = f"The model was trained on {count:,} events{weighted}."
        if final_count is not None:
            trained = (
                f"These tests are of the model trained on {count:,} events{weighted}. "
                f"Its training then continued on all {final_count:,}."
            )
        equivalent = _describe_equivalent_sample(calibration)
        lines.append(f"{trained}{equivalent} Sampling more events does not reduce the model's error.")
    if preset is not None and grade != "good":
        lines.append(_get_advice(preset, grade))
    return Verdict(grade=grade, lines=lines)


def _get_grade(
    scores: Scores,
    neural_auc: Auc | None,
    test_count: int,
    excluded_fraction: float,
    failure: str | None,
    has_discrepancy: bool,
) -> tuple[Grade, str]:
    if failure:
        return "poor", failure
    auc, error = scores.auc or 0.5, scores.auc_error or 0.0
    significant_aucs = [item[0] for item in ((auc, error), neural_auc) if item is not None and _is_separable(item)]
    mean_chi2, worst_chi2 = scores.mean_chi2 or 0.0, max(scores.chi2.values(), default=0.0)
    if max(significant_aucs, default=0) > POOR_AUC or mean_chi2 > POOR_MEAN_CHI2 or worst_chi2 > POOR_WORST_CHI2:
        return "poor", "These events differ clearly from the simulator's. Validate every distribution that you use."
    if has_discrepancy or significant_aucs or mean_chi2 > CLOSE_MEAN_CHI2 or worst_chi2 > CLOSE_WORST_CHI2:
        if scores.auc is None or (error > MAX_AUC_ERROR and auc + EXCLUSION_SIGNIFICANCE * error > POOR_AUC):
            return (
                "inconclusive",
                f"Differences from the simulator were found, and {test_count:,} test events cannot exclude large ones.",
            )
        return "close", "Differences from the simulator remain; check those below against your use."
    if abs(excluded_fraction) > MAX_EXCLUDED_FRACTION:
        return "close", f"No difference was found in what was learned, but {excluded_fraction:.1%} is left out."
    if scores.auc is None or not scores.chi2:
        return (
            "inconclusive",
            f"No difference was found, but no classifier test was run on the {test_count:,} events.",
        )
    if error > MAX_AUC_ERROR:
        return "inconclusive", (
            f"No difference was found, but with {test_count:,} test events, "
            f"an AUC below {0.5 + MIN_SIGNIFICANCE * error:.2f} is not significant."
        )
    return "good", f"No difference from the simulator was found in {test_count:,} test events."


def _is_separable(auc: Auc) -> bool:
    return auc[0] - 0.5 > MIN_SIGNIFICANCE * auc[1]


def _format_auc(auc: Auc) -> str:
    return "{:.3f} ± {:.3f}".format(*auc)


def _describe_regions(regions: dict[str, Any] | None) -> list[str]:
    if regions is None:
        return []
    ratio, error = np.asarray(regions["ratio"], float), np.asarray(regions["error"], float)
    pulls = np.abs(ratio - 1) / np.maximum(error, 1e-9)
    if pulls.max(initial=0) < MIN_SIGNIFICANCE:
        return []
    row = pulls.argmax()
    return [
        f"The classifier's largest discrepancy is where {regions['region'][row]}: there the model has "
        f"{ratio[row]:.2f} ± {error[row]:.2f} times the truth's events."
    ]


def _describe_failed_checks(checks: list[Check]) -> list[str]:
    """The worst tail and the worst angle, if they are significant among that many checks."""
    counts = Counter(check.kind for check in checks)
    thresholds = {kind: -NormalDist().inv_cdf(FALSE_ALARM_BOUNDS[kind] / (2 * n)) for kind, n in counts.items()}
    failed = sorted((c for c in checks if abs(c.pull) > thresholds[c.kind]), key=lambda check: abs(check.pull))
    worst, lines = {check.kind: check for check in failed}, []
    if tail := worst.get(TAIL):
        lines.append(
            f"A tail differs by {abs(tail.pull):.1f}σ: {tail.region} has {tail.model:.3%} of the model's "
            f"cross-section, and {tail.truth:.3%} of the truth's."
        )
    if angle := worst.get(ASYMMETRY) or worst.get(ANGLE):
        lines.append(
            f"A decay angle differs by {abs(angle.pull):.1f}σ: {angle.region} is {angle.model:.3f} in the model, "
            f"and {angle.truth:.3f} ± {angle.error:.3f} in the truth."
        )
    return lines


def _describe_reach(checks: list[Check], test_count: float, cross_section_pb: float | None) -> str:
    if (fraction := min((check.fraction for check in checks if check.kind == TAIL), default=None)) is None:
        return "Reach: the test events are too few to check any tail."
    size = "" if cross_section_pb is None else f"{fraction * cross_section_pb:,.4g} pb, "
    return (
        f"Reach: tails were checked down to {size}{fraction:.1%} of the cross-section, where the test events have "
        f"a statistical error of {(fraction * test_count) ** -0.5:.0%}. Smaller regions are not checked."
    )


def _describe_equivalent_sample(calibration: Calibration | None) -> str:
    if calibration is None:
        return ""
    fractions = [fraction for fraction, _ in calibration.difference_ratios]
    tail, bulk = (float(f"{calibration.get_equivalent_count(size):.2g}") for size in (min(fractions), max(fractions)))
    in_tails = f" in the bulk, and of {tail:,.0f} in the tails" * (tail != bulk)
    return f" Its yields have the error of about {bulk:,.0f} simulator events{in_tails}."


def _get_advice(preset: str, grade: Grade) -> str:
    if grade == "inconclusive" and preset != "smoke":
        return "To try: more events, which improve both the model and this test."
    longer = {"standard": "the preset `paper`", "paper": "more `steps`"}.get(preset, "the preset `standard`")
    return f"To try: longer training ({longer}), or more events."
