"""Bringing the record of a format-1 run up to date, in memory. The run's files stay as they are."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from surrogate_core.events import Metadata
from surrogate_core.metrics.comparison import TRUTH
from surrogate_core.metrics.verdict import Verdict

if TYPE_CHECKING:
    from surrogate_core.runs.reader import Run


def migrate_format_1(run: "Run") -> None:
    if run.record.study == "fit" and run.record.variants:
        _migrate_fit(run)
    if run.record.study in ("two_jet", "three_jet"):
        for variant in run.record.variants.values():
            variant.normalisation = run.record.data["events"].metadata.normalisation
    if run.record.study == "hadronic" and (paper := run.record.variants.get("paper")):
        paper.recipe = {"flows": [name.removeprefix("train ") for name in run.record.stages if "train paper" in name]}


def _migrate_fit(run: "Run") -> None:
    record, states = run.record, run.table("final states")
    is_learned = np.array([not isinstance(reason, str) for reason in states["left_out"]])
    excluded, data = states["share"][~is_learned], record.data["events"]
    for variant in record.variants.values():
        recipe = variant.recipe or {}
        # Format 1 subtracted signed shares, so a final state of net negative weight raised the cross-section.
        cut_fraction = recipe.pop("kept_share") / (1 - excluded.sum())
        recipe["kept_fraction"] = float(cut_fraction * (1 - excluded.clip(0).sum()))
    if record.status == "finished":
        learned_fraction = cut_fraction * (1 - excluded.sum())
        data.metadata = _count_zero_weights(run, int(states["events"][is_learned].sum()), learned_fraction)
    for variant in record.variants.values():
        variant.normalisation = data.metadata.normalisation.restrict((variant.recipe or {})["kept_fraction"])
    starts = [index for index, line in enumerate(record.summary) if line.startswith("Verdict: ")]
    if starts and record.best:
        lines = record.summary[starts[0] :]
        verdict = Verdict.model_validate({"grade": lines[0].split()[1].rstrip("."), "lines": lines})
        record.variants[record.best].verdict = verdict


def _count_zero_weights(run: "Run", fitted_count: int, learned_fraction: float) -> Metadata:
    """Format 1 kept the header's cross-section where IDWTUP = ±4 makes the mean weight binding, zeros included.

    `fitted_count` training and validation events, and the stored test events, carry `learned_fraction` of the weight.
    """
    data, max_events = run.record.data["events"], run.record.settings.get("most_events")
    metadata, stated = data.metadata, data.metadata.cross_section_pb
    if metadata.weighting not in (4, -4) or stated is None:
        return metadata
    comparison = run.comparison()
    weight = comparison.sample(TRUTH).weight
    nonzero_count = (fitted_count + comparison.record.variants[TRUTH].events) / learned_fraction
    is_subsampled = max_events and data.events > max_events and nonzero_count > 0.9 * max_events
    if is_subsampled or (np.abs(weight) == 1).all():  # the run has no count of the zeros, or no weights in pb
        return metadata
    estimate = float(weight.mean() * nonzero_count / data.events)
    error = float(estimate * weight.std() / (weight.mean() * np.sqrt(len(weight))))
    is_sum_normalised = estimate * data.events < 500 * stated  # the weights add up to the cross-section
    if is_sum_normalised or abs(estimate - stated) <= 5 * error + 0.02 * stated:
        return metadata
    return replace(metadata, cross_section_pb=estimate, cross_section_error_pb=error or None)
