"""A hadronic model against the simulator, energy by energy."""

from surrogate_core.figures import hadronic as figures
from surrogate_core.figures import ratio_plot, score_table
from surrogate_core.figures.style import truncate_text
from surrogate_core.runs import MAIN_COMPARISON, Run

from .page import Page

VIEWS = {
    "energy": "One energy",
    "distances": "Distances by energy",
    "yields": "Multiplicities by energy",
    "shares": "Channels by energy",
    "calorimeter": "Calorimeter",
    "cross-sections": "Cross-sections",
}
GROUPS = {
    MAIN_COMPARISON: "whole events",
    "two-body": "two-body events",
    "elastic": "elastic events",
    "leading": "leading particle",
}
CALORIMETER_HISTOGRAMS = {
    "pi0_share": ("π⁰ share of the energy", MAIN_COMPARISON),
    "E_binding": ("Invisible binding energy", MAIN_COMPARISON),
    "neutrons": ("Neutron multiplicity", MAIN_COMPARISON),
    "neutrons-spectrum": ("Neutron spectrum", "spectra"),
}


class HadronicPage(Page):
    title = "Hadronic"
    subject = "hadronic results"
    study = "hadronic"

    def build_view(self) -> None:
        _, run = self.choose_run(_list_groups)
        view = self.controls.add_select("view", "View", _list_views(run))
        if view == "energy":
            self._add_energy_view(run)
        elif view == "distances":
            for group in (group for group in GROUPS if run.has_table(f"{group} distances")):
                self.add_card(f"distances-{group}", f"Distances: {GROUPS[group]}", figures.distances, run, group)
            self.add_card("separation", "A classifier on whole events", figures.separation, run, width="half")
            if any(run.has_table(f"{group} distances") for group in GROUPS):
                self.add_card("means", "Mean distances", figures.distance_table, run, width="half")
        elif view == "calorimeter":
            self._add_calorimeter_view(run)
        elif view == "cross-sections":
            self.add_card(view, "Total and elastic cross-sections", figures.plot_cross_sections, run)
        else:  # in one card, whose plots are updated in place
            function = figures.yields if view == "yields" else figures.channel_shares
            self.add_card("by-energy", VIEWS[view], function, run)

    def _add_calorimeter_view(self, run: Run) -> None:
        hint = "All held-out energies together."
        for name, (title, comparison) in CALORIMETER_HISTOGRAMS.items():
            observable = name.removesuffix("-spectrum")
            self.add_card(name, title, ratio_plot, run, observable, None, comparison, hint=hint, width="half")
        self.add_card("nuclei", "Residual nuclei", figures.plot_residual_nuclei, run, hint=hint)
        self.add_card("energies", "Means against energy", figures.plot_energy_shares, run)

    def _add_energy_view(self, run: Run) -> None:
        groups = {name: GROUPS.get(name, name) for name in _list_groups(run)}
        group = self.controls.add_select("group", "Events", groups, MAIN_COMPARISON)
        records = [item.record for item in run.comparisons.values() if item.record.group == group]
        by_energy = {f"{record.energy:g}": record for record in records if record.energy is not None and record.axes}
        seen = {True: " (trained)", False: " (unseen)", None: ""}
        options = {energy: f"{energy} GeV{seen[record.trained]}" for energy, record in by_energy.items()}
        unseen = [energy for energy, record in by_energy.items() if not record.trained] or list(options)
        record = by_energy[self.controls.add_slider("energy", "Beam", options, unseen[len(unseen) // 2])]
        axes = {name: truncate_text(axis.label) for name, axis in record.axes.items()}
        second = next((name for name in ("multiplicity", "pt", "protons") if name in axes), list(axes)[-1])
        for key, title, default in (("left", "On the left", "E_lead"), ("right", "On the right", second)):
            observable = self.controls.add_select(key, title, axes, default)
            self.add_card(
                f"{key}-histogram", axes[observable], ratio_plot, run, observable, None, record.name, width="half"
            )
        if group == MAIN_COMPARISON and run.has_table("residual nuclei"):
            self.add_card("nuclei", "Residual nuclei", figures.plot_residual_nuclei, run, record.energy)
        elif group == MAIN_COMPARISON and run.has_table("yields"):
            self.add_card("channels", "The commonest channels", figures.channels, run, record.energy)
        self.add_card("scores", f"Scores at {record.energy:g} GeV", score_table, run, record.name)


def _list_views(run: Run) -> dict[str, str]:
    is_nuclear = run.has_table("residual nuclei")
    has_cross_sections = run.has_table("cross-sections") or run.has_table("measurements")
    is_available = {"shares": not is_nuclear, "calorimeter": is_nuclear, "cross-sections": has_cross_sections}
    return {view: title for view, title in VIEWS.items() if is_available.get(view, True)}


def _list_groups(run: Run) -> list[str]:
    records = (comparison.record for comparison in run.comparisons.values())
    return list(dict.fromkeys(record.group for record in records if record.energy is not None))
