"""Every run with its status and results, and what sets the chosen ones apart."""

import math
from typing import Any

import numpy as np

from surrogate_core.figures import ratio_grid, score_table, summary
from surrogate_core.figures.frames import Figure, grid
from surrogate_core.figures.losses import loss_frame, loss_histories, plot_loss_comparison
from surrogate_core.figures.overlay import group_best_variants, plot_overlay_grid
from surrogate_core.figures.ratio import list_leading_variants, list_worst_observables
from surrogate_core.figures.records import (
    build_best_scores_table,
    build_provenance_table,
    build_settings_table,
    sweep_of,
    sweep_table,
    sweeps,
)
from surrogate_core.figures.style import label
from surrogate_core.runs import MAIN_COMPARISON, Run

from .actions import ActionBar
from .page import NoRunsError, Page
from .runlist import RunList, format_row, get_statuses
from .store import Store

ORDERS = {"newest": "Newest first", "name": "Name", "score": "Nearest to the floor", "time": "Fastest first"}


class RunsPage(Page):
    title = "Runs"

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._list, self._actions = RunList(self._select_runs), ActionBar(store, "runs")

    def build_view(self) -> None:
        statuses, requested = get_statuses(self.library), self.get_requested_run()
        if not statuses:
            if requested:
                self.add_notice(self.library.describe_absence(requested), "problem")
            raise NoRunsError
        listed = self._list_runs(statuses)
        names = list(dict.fromkeys(filter(None, [requested, *self.store.get_values("with")])))
        if not names and "run" not in self.store.query:
            names = listed[:1]
        self.run_name, self.store.displayed_runs = next(iter(names), ""), names
        self._list.show_rows({name: format_row(self.library, name, *statuses[name]) for name in listed}, names)
        self.add_component(self._list)
        for name in names:
            if name not in statuses or name in self.library.damaged:
                self.add_notice(self.library.describe_absence(name), "problem")
        if names := [name for name in names if name in statuses and name not in self.library.damaged]:
            self._actions.show_runs(names)
            self.add_component(self._actions)
        if not (runs := {name: self.library.runs[name] for name in names if name in self.library.runs}):
            return
        name, run = next(iter(runs.items()))
        if sweep := sweep_of(name, run):
            self.add_card("sweep", f"Sweep {sweep}", sweep_table, sweeps(self.library.runs)[sweep])
        if len(runs) > 1:
            self._add_comparison(runs)
        else:
            self._add_details(name, run)

    def _list_runs(self, statuses: dict[str, tuple[str, str]]) -> list[str]:
        """Filtered and ordered. A sweep's runs stay together, at the index of the first of them."""
        words = self.controls.add_text("filter", "Filter", "name, study or status").lower().split()
        order, runs = self.controls.add_select("order", "Order", ORDERS), self.library.runs
        names = [name for name in statuses if all(word in " ".join([name, *statuses[name]]).lower() for word in words)]
        groups: dict[str, list[str]] = {}
        for name in sorted(names, key=lambda name: _get_sort_key(order, name, runs.get(name))):
            groups.setdefault((name in runs and sweep_of(name, runs[name])) or name, []).append(name)
        return [name for group in groups.values() for name in group]

    def _add_comparison(self, runs: dict[str, Run]) -> None:
        self.add_card("compared", "Scores", build_best_scores_table, runs)
        self.add_card("differences", "Settings that differ", build_settings_table, runs)
        groups = group_best_variants(runs)
        for number, picks in enumerate(groups, 1):
            worst = list_worst_observables(picks[0].comparison, [picks[0].variant])[:2]
            hint = f"The two observables in which {picks[0].origin} agrees worst."
            self.add_card(f"overlay-{number}", "Runs on the same data", plot_overlay_grid, picks, worst, hint=hint)
        if not groups:
            self.add_notice("No two of these runs have histograms of the same data, so none are overlaid.")
        self._add_losses(runs)

    def _add_details(self, name: str, run: Run) -> None:
        if run.record.summary or run.record.error:
            self.add_card("summary", "Summary", summary, run)
        if run.status == "finished" and MAIN_COMPARISON in run.comparisons:
            self.add_card("worst", "The observables that agree worst", _plot_worst_observables, run)
        self._add_losses({name: run})
        if MAIN_COMPARISON in run.comparisons:
            self.add_card("scores", "Scores", score_table, run)
        self.add_card("settings", "Settings", build_settings_table, {name: run}, width="half")
        self.add_card("provenance", "Provenance", build_provenance_table, run, width="half")

    def _add_losses(self, runs: dict[str, Run]) -> None:
        histories: dict[str, dict[str, bytes]] = {}
        for name, run in runs.items():
            for model, history in loss_histories(run).items():
                histories.setdefault(model, {})[name] = history.tobytes()
        options = {model: label(model) for model in histories}
        most_common = sorted(histories, key=lambda model: len(histories[model]))[-3:]
        if models := self.controls.add_checkboxes("model", "Loss curves", options, most_common):
            self.add_card("losses", "Training", _plot_losses, {model: histories[model] for model in models}, list(runs))

    def _select_runs(self, names: list[str]) -> None:
        self.store.update_query({"run": names[:1], "with": names[1:] or None, "model": None})


def _plot_worst_observables(run: Run) -> Figure:
    comparison = run.comparison()
    best = list_leading_variants(run, comparison)[:1]
    return ratio_grid(run, list_worst_observables(comparison, best)[:2], best, columns=2)


def _plot_losses(histories: dict[str, dict[str, bytes]], run_names: list[str]) -> Figure:
    """By model and run. Bytes compare by value, so the card is drawn again when a curve has grown, and only then."""
    frames = []
    for model, by_run in histories.items():
        own = {name: np.frombuffer(history).reshape(-1, 3) for name, history in by_run.items()}
        is_comparison = len(run_names) > 1
        frames.append(
            plot_loss_comparison(model, own, run_names) if is_comparison else loss_frame(model, *own.values())
        )
    return grid(frames)


def _get_sort_key(order: str, name: str, run: Run | None) -> Any:
    if order in ("newest", "name"):  # the library's own order is the newest first
        return name if order == "name" else 0
    if order == "time":
        return (run.status != "finished", run.record.seconds) if run else (True, math.inf)
    headline = run.record.headline if run else None
    return (False, headline.name, headline.value - headline.floor) if headline else (True, "", 0)
