"""What an event file holds, from one pass over it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout, Paths, iter_events, resolve_event_paths
from surrogate_core.events.completeness import why_not_showerable
from surrogate_core.events.features import MET_COLUMNS, get_object_fields, list_columns
from surrogate_core.events.formats import format_of
from surrogate_core.events.normalisation import GROUP, WeightSums
from surrogate_core.events.spelling import list_extra_weights
from surrogate_core.events.support import hash_final_states
from surrogate_core.physics.cuts import find_cuts
from surrogate_core.physics.event_kind import describe_kind, is_reconstructed
from surrogate_core.physics.hadron_collisions import MAX_GRID, Collisions
from surrogate_core.physics.hadrons import get_hadron_symbol
from surrogate_core.physics.species import get_kind, sort_kinds

CUT_EVENTS = 50_000
"""Cuts are looked for in this many events from the start."""
MAX_NAMED_PARTICLES = 20
LISTED_STATES = 12


@dataclass
class _FixedTarget:
    """The beam as the incoming particles give it, for as long as they are one projectile on one target at rest."""

    ids: tuple[int, int] | None = None
    energies: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """The distinct ones. Of more than a grid has, the lowest and the very highest."""
    holds: bool = True

    def add(self, events: Events) -> None:
        if not self.holds:
            return
        try:
            collisions = Collisions.from_events(events.incoming())
        except SurrogateError:
            self.holds = False
        else:
            self.holds, self.ids = self.ids in (None, collisions.beam[:2]), collisions.beam[:2]
            energies = np.union1d(self.energies, collisions.nominal_energy)
            self.energies = np.delete(energies, np.s_[MAX_GRID:-1])

    def found(self) -> dict[str, Any] | None:
        if not self.holds or self.ids is None:
            return None
        return {
            "projectile": self.ids[0],
            "target": self.ids[1],
            "kinetic_energy_range_gev": self.energies[[0, -1]].tolist(),
            "kinetic_energies_gev": self.energies.tolist() if len(self.energies) <= MAX_GRID else None,
        }


@dataclass
class _Accumulator:
    event_count: int = 0
    negative_count: int = 0
    weights: WeightSums = field(default_factory=WeightSums)
    multiplicities: Counter = field(default_factory=Counter)
    states: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict)
    """Each final state's number of events and Σw."""
    fixed_target: _FixedTarget = field(default_factory=_FixedTarget)
    reconstructed_kind: str | None = None
    """From any chunk, since a file that is sorted by multiplicity may begin without jets."""

    def add(self, events: Events) -> None:
        self.weights.add(events.columns, len(events))
        self.fixed_target.add(events)
        if self.reconstructed_kind is None and is_reconstructed(events):
            self.reconstructed_kind = describe_kind(events)
        weight, outgoing = events.weight, events.outgoing()
        self.event_count += len(events)
        self.negative_count += int((weight < 0).sum())
        counts, kinds = outgoing.counts, get_kind(outgoing.particles["pdg_id"])
        self.multiplicities.update({size: n for size, n in enumerate(np.bincount(counts).tolist()) if n})
        sums = hash_final_states(kinds, outgoing.offsets)
        named = counts <= MAX_NAMED_PARTICLES
        _, first, which = np.unique(sums * named, return_index=True, return_inverse=True)
        for row, totals in zip(first, np.c_[np.bincount(which), np.bincount(which, weight)], strict=True):
            members = kinds[outgoing.offsets[row] : outgoing.offsets[row + 1]].tolist() if named[row] else []
            state = sort_kinds(members)
            self.states[state] = self.states.get(state, 0) + totals


def summarise(
    paths: Paths, layout: Layout | None = None, progress: Callable[[int, int | None], None] | None = None
) -> dict[str, Any]:
    """The process, final states, weights, cross-section and apparent cuts, as plain data. `None` means unknown."""
    files, accumulator, opening = resolve_event_paths(paths), _Accumulator(), []
    for chunk in iter_events(files, layout, progress=progress):
        if accumulator.event_count < CUT_EVENTS:
            opening.append(chunk)
        accumulator.add(chunk)
    head, sums = Events.concatenate(opening), accumulator.weights
    metadata, summed = head.metadata, sums.total
    hard = (
        max(accumulator.multiplicities) <= MAX_NAMED_PARTICLES
        and (np.abs(head.outgoing().particles["pdg_id"]) % 10**6 < 100).all()
    )
    ids, energies = metadata.beams()
    fixed_target, reconstructed = accumulator.fixed_target.found(), accumulator.reconstructed_kind is not None
    kind = accumulator.reconstructed_kind or (
        describe_kind(head) if hard else "hadrons or many particles, not clustered"
    )
    further_columns = [*get_object_fields(head), *(k for k in head.columns if k not in ("weight", *MET_COLUMNS))]
    return {
        "files": [str(path) for path in files],
        "format": ", ".join(dict.fromkeys(format_of(path).name for path in files)),
        "events": accumulator.event_count,
        "event_groups": sums.count if GROUP in head.columns else None,
        "kind": "hadronic collisions on a fixed target" if fixed_target and not hard else kind,
        "reconstructed": reconstructed,
        "further_columns": further_columns,
        "unread_columns": metadata.unread_columns or (),
        "generator": metadata.generator,
        "process": metadata.process,
        "beam_ids": ids,
        "beam_energies_gev": energies,
        "sqrt_s_gev": metadata.sqrt_s_gev,
        "fixed_target": fixed_target,
        "cross_section_pb": metadata.cross_section_pb,
        "cross_section_error_pb": metadata.cross_section_error_pb,
        "weights": {
            "negative": accumulator.negative_count,
            "min": sums.minimum,
            "max": sums.maximum,
            "mean": sums.mean,
            "sum": summed,
            "effective_events": summed**2 / sums.squares if sums.squares else 0.0,
            "further": list_extra_weights(head.columns),
        },
        "multiplicities": {str(size): n for size, n in sorted(accumulator.multiplicities.items())},
        "final_states": [
            {"pdg_ids": kinds, "events": int(n), "share": float(part / summed) if summed else None}
            for kinds, (n, part) in sorted(accumulator.states.items(), key=lambda item: -item[1][0])
        ],
        "cuts": find_cuts(head[:CUT_EVENTS]).describe() if hard and not reconstructed else None,
        "not_showerable_because": _get_shower_refusal(head, hard, reconstructed),
        "provenance": metadata.provenance,
    }


def _get_shower_refusal(events: Events, is_hard_process: bool, reconstructed: bool) -> str | None:
    if reconstructed:
        return "the events are already showered"
    return why_not_showerable(events) if is_hard_process else "the events hold hadrons"


def describe(summary: dict[str, Any]) -> str:
    """A summary as the text that `surrogate inspect` prints."""
    states, files, groups = summary["final_states"], summary["files"], summary["event_groups"]
    rows = {
        "File": [f"{files[0]}{f' and {len(files) - 1} more' if files[1:] else ''} ({summary['format']})"],
        "Events": [f"{summary['events']:,}" + (f" in {groups:,} groups" if groups else "")],
        "Kind": [summary["kind"]],
        "Generator": [summary["generator"] or "unknown"],
        "Process": [summary["process"] or "unknown"],
        "Beams": [_format_beams(summary)],
        "Cross-section": [_format_cross_section(summary)],
        "Weights": _describe_weights(summary["weights"], summary["events"]),
        "Outgoing": [", ".join(f"{size}: {n:,}" for size, n in list(summary["multiplicities"].items())[:20])],
        "Final states": [_format_state(state) for state in states[:LISTED_STATES]],
    }
    if len(summary["multiplicities"]) > 20:
        sizes = list(summary["multiplicities"])
        rows["Outgoing"] = [f"{sizes[0]} to {sizes[-1]} particles"]
    if rest := states[LISTED_STATES:]:
        share = sum(state["share"] or 0 for state in rest)
        rows["Final states"].append(
            f"{share:7.2%}  in {len(rest):,} others ({sum(s['events'] for s in rest):,} events)"
        )
    for title, key in (("Other columns", "further_columns"), ("Not read", "unread_columns")):
        if summary["reconstructed"] and summary[key]:
            rows[title] = [list_columns(summary[key])]
    if summary["cuts"] is not None:
        reason = summary["not_showerable_because"]
        rows |= {"Cuts": summary["cuts"] or ["none apparent"], "Showerable": [f"no: {reason}" if reason else "yes"]}
    lines = (f"{'' if index else title:<15}{line}" for title, part in rows.items() for index, line in enumerate(part))
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)


def _format_state(state: dict[str, Any]) -> str:
    label = " ".join(map(get_hadron_symbol, state["pdg_ids"])) or f"none, or over {MAX_NAMED_PARTICLES} particles"
    return f"{state['share'] or 0:7.2%}  {label} ({state['events']:,} events)"


def _format_beams(summary: dict[str, Any]) -> str:
    if fixed := summary["fixed_target"]:
        (low, high), grid = fixed["kinetic_energy_range_gev"], fixed["kinetic_energies_gev"]
        several = f"{len(grid) if grid else f'over {MAX_GRID}'} kinetic energies from {low:g} to {high:g}"
        energies = several if high > low else f"a kinetic energy of {low:g}"
        projectile, target = get_hadron_symbol(fixed["projectile"]), get_hadron_symbol(fixed["target"])
        return f"{projectile} on {target} at rest, with {energies} GeV"
    if not summary["beam_energies_gev"]:
        return "unknown"
    names = [get_hadron_symbol(beam) for beam in summary["beam_ids"] or ()] or ["?", "?"]
    beams = " on ".join(f"{n} ({energy:g} GeV)" for n, energy in zip(names, summary["beam_energies_gev"], strict=True))
    return beams + (f", √s = {summary['sqrt_s_gev']:g} GeV" if summary["sqrt_s_gev"] else "")


def _format_cross_section(summary: dict[str, Any]) -> str:
    size, error = summary["cross_section_pb"], summary["cross_section_error_pb"]
    return "unknown" if size is None else f"{size:.6g}{f' ± {error:.3g}' if error else ''} pb"


def _describe_weights(weights: dict[str, Any], events: int) -> list[str]:
    lines = [f"all {weights['max']:.6g}"]
    if weights["min"] != weights["max"]:
        lines = [
            f"{weights['min']:.6g} to {weights['max']:.6g}, mean {weights['mean']:.6g}",
            f"{weights['negative']:,} negative ({weights['negative'] / events:.1%}); "
            f"effective sample size: {weights['effective_events']:,.0f}",
        ]
    if further := weights["further"]:
        lines.append(f"{len(further)} further: {', '.join(further[:4])}{', …' if further[4:] else ''}")
    return lines
