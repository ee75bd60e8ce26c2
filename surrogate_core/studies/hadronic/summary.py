"""The lines of a hadronic run's summary that follow its verdict, from what the run has stored."""

import numpy as np

from surrogate_core.physics.hadron_observables import PAPER_VARIABLES
from surrogate_core.runs import FLOOR, MAIN_COMPARISON, Run

_NAMES = {"paper": "the paper's flow", "kinematic": "the kinematic model", "whole": "the whole-event model"}
_GROUPS = {"two-body": "Two-body events", "elastic": "Elastic events", "leading": "Leading particle"}


def summarise_run(run: Run) -> list[str]:
    lines = _describe_classifier_scores(run)
    for group, title in _GROUPS.items():
        lines += _describe_distances(run, group, title)

    laws = run.table("conservation")
    lines.append(f"Broken conservation laws in {laws['events'][0]:,} generated events: {laws['broken'].sum()}.")
    if run.has_table("gradient"):
        gradient = run.table("gradient")
        error = np.abs(gradient["autograd"] / gradient["finite difference"] - 1).max()
        lines.append(
            f"Gradients by the beam energy differ from finite differences by at most {error:.0e} of their size."
        )
    return lines


def _describe_classifier_scores(run: Run) -> list[str]:
    records = [comparison.record for comparison in run.comparisons.values()]
    records = [record for record in records if record.group == MAIN_COMPARISON and record.energy is not None]
    unseen = [record for record in records if not record.trained]
    scores = [(r.variants["whole"].auc, r.variants[FLOOR].auc) for r in unseen or records]
    own, floor = np.array([pair for pair in scores if None not in pair], float).reshape(-1, 2).T
    if not len(own):
        return []
    return [
        f"One energy at a time, at {len(own)} {'unseen' if unseen else 'trained'} energies: mean AUC {own.mean():.3f} "
        f"(floor {floor.mean():.3f}), worst {own.max():.3f} (floor {floor.max():.3f})."
    ]


def _describe_distances(run: Run, group: str, title: str) -> list[str]:
    if not run.has_table(f"{group} distances"):
        return []
    table = run.table(f"{group} distances")
    trained = table["trained"].all()
    distance = np.mean([table[name] for name in PAPER_VARIABLES], 0)
    means = {
        variant: distance[(table["variant"] == variant) & (table["trained"] == trained)].mean()
        for variant in dict.fromkeys(table["variant"])
    }
    floor, steps = means.pop(FLOOR), run.record.settings["paper_steps"]
    ratios = [
        f"{mean / floor:.2f} for {_NAMES.get(variant, variant)}" + f" after {steps:,} steps" * (variant == "paper")
        for variant, mean in means.items()
    ]
    where = "trained energies" if trained else "energies on which the paper's flow did not train"
    return [f"{title} at {where}, Wasserstein distance over its floor of {floor:.4f} GeV: {', '.join(ratios)}."]
