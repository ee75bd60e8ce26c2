"""A fit: whether to trust it, what it found in the events, and its differential cross-sections."""

from functools import lru_cache

from surrogate_core.figures import fit as figures
from surrogate_core.figures.closeness import closeness
from surrogate_core.figures.cross_sections import BAND_NOTE, get_calibration
from surrogate_core.figures.overlay import Pick
from surrogate_core.figures.ratio import list_leading_variants
from surrogate_core.figures.verdict import is_reconstructed_run
from surrogate_core.runs import MAIN_COMPARISON, TRUTH, Run

from .actions import ActionBar, list_generators
from .controls import CUT_QUERY_KEYS
from .histograms import choose_observables, describe_cuts, get_observable_labels, get_variant_label
from .page import Page
from .region import QUERY_KEY, RegionCard
from .store import Store

_get_key_observables = lru_cache(maxsize=8)(figures.select_key_observables)


class FitPage(Page):
    title = "Fit"
    subject = "fit"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._actions = ActionBar(store, "fit")
        self._region = RegionCard(self, self._actions.open_sample_form)

    def build_view(self) -> None:
        name, run = self.choose_run(_is_fit, resets=("variant", "observable", QUERY_KEY, *CUT_QUERY_KEYS))
        self._actions.show_runs([name])
        self.add_component(self._actions)
        if run.status == "finished":
            self.add_card("verdict", "Verdict", figures.verdict_summary, run, hint=_describe_kind(run), width="wide")
        if run.has_table("structure"):
            self.add_card("trees", "Decay tree", figures.decay_trees, run, width="narrow")
        if MAIN_COMPARISON in run.comparisons:
            self._add_cross_sections(run)
        if run.status == "finished" and figures.fit_notes(run).lines:
            self.add_card("notes", "Notes", figures.fit_notes, run)
        tables = [
            ("cuts", "Cuts", figures.cuts_table),
            ("channels", "Channels", figures.channels_table),
            ("final states", "Final states", figures.final_states_table),
            ("structure", "Structure", figures.structure_table),
            ("refinement", "Refinement", figures.refinement_table),
            (f"objections {run.record.best}", "Where model and truth differ most", figures.objections_table),
            ("closeness", "Distance to the training events", closeness),
        ]
        for table, title, function in tables:
            if run.has_table(table):
                self.add_card(f"table-{table.split()[0]}", title, function, run, width="half")

    def _add_cross_sections(self, run: Run) -> None:
        comparison = run.comparisons[MAIN_COMPARISON]
        options = {name: get_variant_label(run, name) for name in comparison.record.variants if name != TRUTH}
        variants = self.controls.add_checkboxes("variant", "Variants", options, list_leading_variants(run, comparison))
        labels = get_observable_labels(comparison)
        observables = choose_observables(self, "Observables", labels, _get_key_observables(run))
        selection = self.controls.add_cuts(labels)
        picks = [Pick(comparison, variant) for variant in (TRUTH, *variants)]
        if run.status == "finished" and run.record.best in list_generators(run) and not self.library.queue.read_only:
            self._region.show_run(run, selection)
            self.add_component(self._region)
        has_band = any(get_calibration(run, variant) for variant in variants)
        hint = f"{BAND_NOTE * has_band} {describe_cuts(picks, selection)}".strip()
        arguments = run, observables, variants, selection
        title = "Differential cross-sections" if run.get_cross_section() else "Distributions"
        self.add_card("cross-sections", title, figures.cross_sections, *arguments, hint=hint)


def _describe_kind(run: Run) -> str:
    if is_reconstructed_run(run):
        return "A model of reconstructed events: jets and leptons after the shower."
    return f"{'An exact' if run.record.study == 'exact' else 'A'} model of parton-level events, before the shower."


def _is_fit(run: Run) -> bool:
    return run.record.study in figures.STUDIES
