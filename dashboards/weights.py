"""Classifier weights: their spread, their calibration, and what a cap on them costs."""

import numpy as np

from surrogate_core.figures import weights as figures
from surrogate_core.figures.style import label
from surrogate_core.runs import MAIN_COMPARISON, Run

from .histograms import get_observable_labels
from .page import Page

CAP_STEPS = 41


class WeightsPage(Page):
    title = "Weights"
    subject = "classifier weights"
    study = "three_jet"

    def build_view(self) -> None:
        _, run = self.choose_run(figures.weighted_variants, resets=("variant", "cap"))
        names = {name: label(name) for name in figures.weighted_variants(run)}
        shown = self.controls.add_checkboxes("variant", "Weights", names, list(names))
        one = self.controls.add_select("weights", "Cap and extremes of", names, list(names)[-1], resets=("cap",))
        self._add_cap(run, one)
        if MAIN_COMPARISON in run.comparisons and one in run.comparisons[MAIN_COMPARISON].record.variants:
            self._add_extremes(run, one)
        self.add_card("overview", "Weights, ROC and calibration", figures.overview, run, shown)
        self.add_card("diagnostics", "Effective sample size and limits", figures.weights_table, run, shown)
        if any("sampling_seconds" in variant.diagnostics for variant in run.record.variants.values()):
            self.add_card("samplers", "Samplers", figures.samplers_table, run)

    def _add_cap(self, run: Run, variant: str) -> None:
        caps = list(dict.fromkeys(f"{cap:.3g}" for cap in np.geomspace(*figures.cap_range(run, variant), CAP_STEPS)))
        options = {cap: f"{cap} × the mean" for cap in caps}
        cap = float(self.controls.add_slider("cap", "Cap", options, caps[2 * len(caps) // 3]))
        effect = figures.cap_effect(run, variant, cap)
        hint = f"Rejection keeps {effect['efficiency']:.1%} of the events and loses {effect['bias']:.2%} of the weight."
        if run.record.study == "exact":
            hint += " Exact events keep that excess as a weight, so they lose nothing."
        self.add_card(
            "tradeoff", "Efficiency against bias", figures.cap_tradeoff, run, variant, cap, hint=hint, width="half"
        )

    def _add_extremes(self, run: Run, variant: str) -> None:
        axes = {"": "most telling"} | get_observable_labels(run.comparisons[MAIN_COMPARISON])
        x = self.controls.add_select("across", "Extremes across", axes)
        y = self.controls.add_select("up", "Extremes up", axes)
        title, hint = "Where the extreme weights lie", "The heaviest hundredth of the kept events."
        self.add_card("extremes", title, figures.extremes, run, variant, x or None, y or None, hint=hint, width="half")
