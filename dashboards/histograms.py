"""Any observable, for any variants of any runs, over the truth."""

from collections.abc import Sequence

from surrogate_core.figures import overlay
from surrogate_core.figures.overlay import Pick
from surrogate_core.figures.ratio import list_leading_variants, list_worst_observables
from surrogate_core.figures.scores import score_cells, score_grid
from surrogate_core.figures.series import Binning, get_default_bin_count
from surrogate_core.figures.style import label, truncate_text
from surrogate_core.metrics.binning import FINE
from surrogate_core.physics.selection import Selection
from surrogate_core.runs import MAIN_COMPARISON, TRUTH, Comparison, Run

from .controls import CUT_QUERY_KEYS
from .page import Page

VIEWS = {"one": "One", "several": "Several", "plane": "2-D"}
SCALES = {"auto": "Auto", "linear": "Linear", "log": "Log"}
RANGE_KEYS = ("x_from", "x_to")
MAX_OBSERVABLES = 12

Picks = tuple[Pick, ...]


class HistogramsPage(Page):
    title = "Histograms"
    subject = "histograms"

    def build_view(self) -> None:
        name, run = self.choose_run(_list_samples, resets=("with", "variant", *RANGE_KEYS, *CUT_QUERY_KEYS))
        samples = _list_samples(run)
        sample = next(iter(samples))
        if len(samples) > 1:
            sample = self.controls.add_select(
                "comparison", "Sample", samples, MAIN_COMPARISON, (*RANGE_KEYS, "variant")
            )
        self._comparison = comparison = run.comparisons[sample]
        self._labels = get_observable_labels(comparison)
        picks = self._choose_variants(name, run, sample)
        view = self.controls.add_select("view", "Observables", VIEWS, buttons=True)
        {"one": self._add_histogram, "several": self._add_grid, "plane": self._add_planes}[view](picks)
        if view == "one" and any(scores.chi2 for scores in comparison.record.variants.values()):
            hint = "Click a cell to open its histogram. All events, without the cuts."
            self.add_card("scores", "Every observable", score_grid, run, sample, hint=hint, on_tap=self._open_cell)

    def _choose_variants(self, name: str, run: Run, sample: str) -> Picks:
        compatible = {
            key: other
            for key, other in self.library.runs.items()
            if key != name and sample in other.comparisons and overlay.has_same_truth(run, other)
        }
        for key in self.store.get_values("with"):
            if key not in self.library.runs:
                self.add_notice(self.library.describe_absence(key), "problem")
            elif key != name and key not in compatible:
                self.add_notice(
                    f"{key} is not overlaid: it has other data than {name}. Choose it as the run to see it."
                )
        title = "Overlay runs on the same data"
        others = self.controls.add_checkboxes("with", title, {key: key for key in compatible}, resets=["variant"])
        picks, labels, default = {}, {}, []
        for key, source in {name: run, **{key: compatible[key] for key in others}}.items():
            comparison, prefix = source.comparisons[sample], "" if key == name else f"{key}:"
            default += [
                prefix + variant for variant in list_leading_variants(source, comparison)[: 1 if others else None]
            ]
            for variant in comparison.record.variants:
                if variant != TRUTH:
                    picks[prefix + variant] = Pick(comparison, variant, key if others else "")
                    labels[prefix + variant] = get_variant_label(source, variant) + (f" · {key}" if others else "")
        self._variant_keys = self.controls.add_checkboxes("variant", "Variants", labels, default)
        return Pick(run.comparisons[sample], TRUTH), *(picks[key] for key in self._variant_keys)

    def _add_histogram(self, picks: Picks) -> None:
        observable = self.controls.add_select("x", "Observable", self._labels, resets=RANGE_KEYS)
        axis, log, bins = self._comparison.record.axes[observable], self._choose_scale(), None
        if not axis.integer:
            counts = sorted({max(1, round(axis.bins * factor)) for factor in (0.25, 0.5, 1, 2, 3, FINE)})
            default = str(get_default_bin_count(self._comparison, observable))
            bins = int(self.controls.add_slider("bins", "Bins", {str(count): str(count) for count in counts}, default))
        binning, selection = (
            Binning(bins, self.controls.add_interval("x", "Range")),
            self.controls.add_cuts(self._labels),
        )
        hint = describe_cuts(picks, selection) or "Hover for values, drag to zoom, double-click to go back."
        arguments = picks, observable, binning, selection
        self.add_card("histogram", axis.label, overlay.overlay_plot, *arguments, log, 1.2, hint=hint, width="wide")
        self.add_card("agreement", "Agreement", overlay.build_overlay_table, *arguments, width="narrow")

    def _add_grid(self, picks: Picks) -> None:
        log, selection = self._choose_scale(), self.controls.add_cuts(self._labels)
        worst = list_worst_observables(self._comparison, [pick.variant for pick in picks[1:]])[:6]
        observables = choose_observables(self, "Shown (at first, the worst six)", self._labels, worst)
        hint = describe_cuts(picks, selection)
        self.add_card(
            "histograms", "Observables", overlay.plot_overlay_grid, picks, observables, selection, log, hint=hint
        )

    def _add_planes(self, picks: Picks) -> None:
        defaults = overlay.get_default_plane(self._comparison)
        x = self.controls.add_select("across", "Across", self._labels, defaults[0])
        y = self.controls.add_select("up", "Up", self._labels, defaults[1])
        log, selection = bool(self._choose_scale()), self.controls.add_cuts(self._labels)
        title, hint = f"{self._labels[y]} against {self._labels[x]}", overlay.describe_event_counts(picks, selection)
        self.add_card("plane", title, overlay.planes, picks, x, y, selection, log, hint=hint)

    def _choose_scale(self) -> bool | None:
        scale = self.controls.add_select("scale", "Scale", SCALES, buttons=True)
        return None if scale == "auto" else scale == "log"

    def _open_cell(self, x: float, y: float) -> None:
        if cell := find_score_cell(self._comparison, None, x, y):
            observable, variant = cell
            variants = list(dict.fromkeys([*self._variant_keys, variant]))
            self.update_query({"x": [observable], "variant": variants} | dict.fromkeys(RANGE_KEYS))


def find_score_cell(comparison: Comparison, variants: list[str] | None, x: float, y: float) -> tuple[str, str] | None:
    """The observable and the variant under a click on a score grid."""
    observables, names = score_cells(comparison, variants)
    is_inside = 0 <= round(x) < len(observables) and 0 <= round(y) < len(names)
    return (observables[round(x)], names[round(y)]) if is_inside else None


def choose_observables(page: Page, title: str, labels: dict[str, str], default: Sequence[str]) -> list[str]:
    """Those of `default` come first, in its order."""
    chosen = page.controls.add_checkboxes("observable", title, {key: labels[key] for key in default} | labels, default)
    if len(chosen) > MAX_OBSERVABLES:
        page.add_notice(f"Showing the first {MAX_OBSERVABLES} of the chosen observables. A report draws them all.")
    return chosen[:MAX_OBSERVABLES]


def get_observable_labels(comparison: Comparison) -> dict[str, str]:
    return {name: truncate_text(axis.label) for name, axis in comparison.record.axes.items()}


def get_variant_label(run: Run, variant: str) -> str:
    return f"{label(variant)} (best)" if variant == run.record.best else label(variant)


def describe_cuts(picks: Sequence[Pick], selection: Selection) -> str:
    return overlay.describe_event_counts(picks, selection) if selection.conditions else ""


def _list_samples(run: Run) -> dict[str, str]:
    return {name: name for name, comparison in run.comparisons.items() if comparison.record.axes}
