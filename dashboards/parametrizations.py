"""The flows of a run side by side, one for each parametrization."""

from surrogate_core.figures import parametrizations as figures
from surrogate_core.figures import ratio_plot, score_grid
from surrogate_core.figures.ratio import list_worst_observables
from surrogate_core.figures.style import label
from surrogate_core.runs import MAIN_COMPARISON, Run

from .histograms import find_score_cell, get_observable_labels
from .page import Page

VIEWS = {"scores": "Scores", "coordinates": "Coordinates"}


class ParametrizationsPage(Page):
    title = "Parametrizations"
    subject = "parametrizations"
    study = "two_jet"

    def build_view(self) -> None:
        _, run = self.choose_run(_list_scored_flows, resets=("variant",))
        self._comparison = comparison = run.comparisons[MAIN_COMPARISON]
        flows = {name: label(name) for name in _list_scored_flows(run)}
        self._flows = list(flows)
        view = self.controls.add_select("view", "View", VIEWS, buttons=True)
        if view == "coordinates":
            flow = self.controls.add_select("flow", "Flow", flows, self._flows[-1])
            hint = "Each feature before standardisation: the truth, and the flow's events encoded again."
            self.add_card(
                "coordinates", f"What the {flows[flow]} network sees", figures.coordinates, run, flow, hint=hint
            )
            return
        axes = get_observable_labels(comparison)
        observable = self.controls.add_select(
            "x", "Observable", axes, list_worst_observables(comparison, self._flows)[0]
        )
        shown = self.controls.add_checkboxes("variant", "In the histogram", flows, self._flows)
        arguments, hint = (run, MAIN_COMPARISON, self._flows), "Click a cell to open its histogram."
        self.add_card("scores", "Flow by observable", score_grid, *arguments, hint=hint, on_tap=self._open_cell)
        self.add_card("histogram", axes[observable], ratio_plot, run, observable, shown, width="half")
        self.add_card("constraints", "Mass shell and pT balance", figures.violations_table, run, width="half")
        self.add_card("violations", "Broken constraints", figures.violations, run)

    def _open_cell(self, x: float, y: float) -> None:
        if cell := find_score_cell(self._comparison, self._flows, x, y):
            self.update_query({"x": [cell[0]], "variant": [cell[1]] if cell[1] in self._flows else None})


def _list_scored_flows(run: Run) -> list[str]:
    main = run.comparisons.get(MAIN_COMPARISON)
    return [name for name in figures.list_generator_variants(run) if main and name in main.record.variants]
