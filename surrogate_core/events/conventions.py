"""Translates a file's weight convention into a `Normalisation`.

Les Houches' IDWTUP (hep-ph/0109068) says what gives the cross-section:

| IDWTUP | cross-section |
|---|---|
| ±1 | the mean weight of each process, summed over the processes |
| ±2 | the header's XSECUP of each process; weights are relative within a process |
| ±3 | the sum of the header's XSECUP; weights are relative |
| ±4 | the mean weight |

A mean is taken over the trials where the events count them, and an event group is one event.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from surrogate_core.events.cards import parse_run_card
from surrogate_core.events.metadata import Metadata, sum_process_lines
from surrogate_core.events.normalisation import TRIALS, Normalisation, WeightSums, is_consistent
from surrogate_core.events.table import Events


@dataclass(frozen=True)
class Translation:
    metadata: Metadata
    process_factors: dict[int, float] = field(default_factory=dict)
    """Factors that make the weights of different processes comparable."""
    disagreement: str | None = None
    """How the header and the weights contradict each other, and which was taken."""

    def scale_weights(self, events: Events) -> Events:
        if not self.process_factors:
            return events
        ids, index = np.unique(np.nan_to_num(events.get_column("process_id"), nan=1), return_inverse=True)
        return events.scale_weights(np.array([self.process_factors[int(key)] for key in ids])[index])


def requires_translation(events: Events) -> bool:
    """Whether the normalisation of the file that begins with `events` depends on all of its weights."""
    metadata = events.metadata
    if metadata.weight_unit is not None:
        return False
    if abs(metadata.weighting or 0) in (1, 2, 4) or (metadata.cross_section_pb is None and TRIALS in events.columns):
        return True
    if sum_process_lines(metadata.subprocesses or ()) < 0:
        return True
    return metadata.weighting is not None and bool((np.abs(events.weight) != 1).any())


def translate_convention(metadata: Metadata, sums: WeightSums) -> Translation:
    strategy = abs(metadata.weighting or 0)
    event_norm = parse_run_card(metadata.run_card or "").get("event_norm", "") if strategy else ""
    has_other_norm = event_norm.startswith(("sum", "unit"))  # MadGraph writes these under any IDWTUP
    is_by_process = len(sums.by_process) > 1 and (strategy == 2 or (strategy == 1 and not has_other_norm))
    if is_by_process and (translation := _translate_processes(metadata, sums)):
        return translation
    signed = sum_process_lines(metadata.subprocesses or ())
    if signed < 0 and sums.mean < 0 and (has_other_norm or strategy in (2, 3)):
        # An interference term. A cross-section is positive here, so only weights in pb can carry this one.
        factors = dict.fromkeys(sums.by_process, signed / sums.mean)
        return Translation(metadata.with_normalisation(Normalisation(weights_in_pb=True)), factors)
    stated, (estimate, error) = metadata.cross_section_pb, sums.estimate_cross_section()
    has_trials = sums.trials != sums.count
    normalisation, disagreement = Normalisation(stated, metadata.cross_section_error_pb), None
    if stated is None:
        if event_norm == "sum":
            normalisation = Normalisation(sums.total, sums.mean_error * sums.count).scale(float(sums.total > 0))
        elif not has_other_norm and (strategy in (1, 4) or ((has_trials or event_norm) and not sums.is_signs_only)):
            normalisation = _take_weights(sums)
    elif is_consistent(stated, estimate, error):
        normalisation = replace(normalisation, weights_in_pb=not has_trials)
    elif has_other_norm or is_consistent(stated, sums.total, sums.mean_error * sums.count):
        pass
    elif strategy not in (1, 4):
        if not sums.is_signs_only:
            disagreement = _describe_disagreement(metadata, estimate, "the header")
    elif estimate <= 0 and stated - estimate <= 3 * max(error, sums.mean_error):  # too few events for an estimate
        normalisation = replace(normalisation, weights_in_pb=True)
    else:
        normalisation, disagreement = _take_weights(sums), _describe_disagreement(metadata, estimate, "the weights")
    return Translation(metadata.with_normalisation(normalisation), disagreement=disagreement)


def _take_weights(sums: WeightSums) -> Normalisation:
    estimate, error = sums.estimate_cross_section()
    in_pb = sums.trials == sums.count
    return Normalisation(estimate, error or None, in_pb) if estimate > 0 else Normalisation(weights_in_pb=in_pb)


def _translate_processes(metadata: Metadata, sums: WeightSums) -> Translation | None:
    """None if the cross-section of a process is unknown."""
    stated = {int(line[3]): line[0] for line in metadata.subprocesses or ()}
    is_header_binding = abs(metadata.weighting or 0) == 2
    if is_header_binding and not all(row[1] * stated.get(key, 0) > 0 for key, row in sums.by_process.items()):
        return None
    factors, cross_section = {}, 0.0
    for key, (count, total, trials) in sums.by_process.items():
        factors[key] = float(sums.count * (stated[key] / total if is_header_binding else 1 / (trials or count)))
        cross_section += float(factors[key] * total / sums.count)
    if cross_section <= 0:
        return None
    if math.isclose(cross_section, metadata.cross_section_pb or 0, rel_tol=1e-4):
        return Translation(metadata.with_normalisation(replace(metadata.normalisation, weights_in_pb=True)), factors)
    binding = "the header's lines for the processes that have events" if is_header_binding else "the weights"
    return Translation(
        metadata.with_normalisation(Normalisation(cross_section, None, True)),
        factors,
        _describe_disagreement(metadata, cross_section, binding) if metadata.cross_section_pb else None,
    )


def _describe_disagreement(metadata: Metadata, estimate: float, binding: str) -> str:
    return (
        f"the header states {metadata.cross_section_pb:.6g} pb, but the weights give {estimate:.6g} pb. "
        f"With IDWTUP = {metadata.weighting}, the cross-section is taken from {binding}."
    )
