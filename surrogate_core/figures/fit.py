"""What `fit` found in the events, and the checks behind its verdict."""

from collections.abc import Callable
from dataclasses import replace

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.closeness import closeness
from surrogate_core.figures.cross_sections import cross_section_plot, cross_sections, select_key_observables
from surrogate_core.figures.decay_tree import decay_trees
from surrogate_core.figures.frames import Figure
from surrogate_core.figures.tables import Table
from surrogate_core.figures.verdict import fit_notes, is_reconstructed_run, verdict_summary
from surrogate_core.runs import Run

__all__ = [
    "FIGURES",
    "channels_table",
    "cross_section_plot",
    "cross_sections",
    "cuts_table",
    "decay_trees",
    "final_states_table",
    "fit_notes",
    "objections_table",
    "refinement_table",
    "select_key_observables",
    "structure_table",
    "verdict_summary",
]


STUDIES = ("fit", "exact")
"""Those whose runs these figures draw."""


def cuts_table(run: Run) -> Table:
    note = "No generated event falls outside these."
    if is_reconstructed_run(run):
        note = "No generated event falls outside these, except at a soft edge."
    elif run.record.study == "fit":
        note += " Correct them with the parameter 'cuts', such as ptj=25 mmll=none."
    return _build_table(run, "cuts", "Cuts", {"cut": "cut"}, note)


def channels_table(run: Run) -> Table:
    headings = {"channel": "final state (resonances)", "terms": "flavour terms", "cross_section_pb": "σ [pb]"}
    headings |= {"error_pb": "±", "efficiency": "efficiency", "evaluations_per_event": "matrix elements an event"}
    note = "The efficiency is the mean weight over the cap above which 0.1% of the cross-section lies."
    return _build_table(run, "channels", "Channels", headings, note)


def final_states_table(run: Run) -> Table:
    headings = {"kinds": "final state", "events": "events", "share": "share of the weight", "left_out": "left out, as"}
    note = "A final state that is left out is in neither the generated events nor the cross-section."
    table = _build_table(run, "final states", "Final states", headings, note)
    return table if headings["left_out"] in table.columns else replace(table, note="")


def structure_table(run: Run) -> Table:
    headings = {name: name for name in ("particles and resonances", "events", "conserved", "symmetries")}
    note = "A row a flow. Final states that differ only in flavour may share one, under the name of the lightest."
    if is_reconstructed_run(run):
        note = "Each row is a mass peak that the model generates as a decay, with the events that hold it. "
        note += "Without a peak, the one row lists the types of object."
    return _build_table(run, "structure", "Structure", headings, note)


def refinement_table(run: Run) -> Table:
    headings = {"model": "model", "significance": "gain [σ]", "kept": "kept"}
    headings |= {"efficiency": "efficiency", "cap_bias": "weight above the cap"}
    note = "A classifier is kept only if it beats a constant weight on validation events."
    return _build_table(run, "refinement", "Refinement", headings, note)


def objections_table(run: Run, variant: str | None = None) -> Table:
    headings = {"region": "region", "share": "share of the truth", "ratio": "model / truth", "error": "±"}
    note = "The regions that the independent classifier tells apart most, counted on events that it did not train on."
    variant = variant or run.record.best or "flow"
    return _build_table(run, f"objections {variant}", "Where the classifier objects", headings, note)


def _draw_key_observables(run: Run) -> Figure:
    if run.record.study not in STUDIES:
        raise SurrogateError(f"{run.name} is not a fit.")
    return cross_sections(run)


def _build_table(run: Run, name: str, title: str, headings: dict[str, str], note: str) -> Table:
    if run.record.study not in STUDIES or not run.has_table(name):
        raise SurrogateError(f"{run.name} has no table '{name}' of a fit.")
    stored = run.table(name)
    columns = {heading: stored[key].tolist() for key, heading in headings.items()}
    filled = {
        heading: values
        for heading, values in columns.items()
        if not values or any(v == v and v is not None for v in values)
    }
    return Table(title, filled, note)


FIGURES: dict[str, Callable[[Run], Figure | Table]] = {
    "Cross-sections": _draw_key_observables,
    "Decay trees": decay_trees,
    "Cuts": cuts_table,
    "Channels": channels_table,
    "Final states": final_states_table,
    "Structure": structure_table,
    "Refinement": refinement_table,
    "Where the classifier objects": objections_table,
    "Distance to the training events": closeness,
}
