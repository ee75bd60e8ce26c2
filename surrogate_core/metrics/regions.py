"""The regions of phase space in which a classifier finds a model and the truth to differ most."""

import math

import numpy as np

from surrogate_core.metrics.two_sample import ClassifierTest, stack_features
from surrogate_core.metrics.yields import compute_fraction

MISSING = -1e9
"""The value of an observable that an event lacks."""


def find_discrepancy_regions(test: ClassifierTest) -> dict[str, list]:
    """The leaves of a small tree fitted to the classifier's output, and the held-out ratio of model to truth in each.

    The tree never sees which events are true, so the ratios are not selected for being far from 1.
    """
    from sklearn.tree import DecisionTreeRegressor

    truth, model = test.held_out
    names = [name for name, values in truth.values.items() if np.isfinite(values).mean() > 0.5]
    tables = [stack_features(sample, names, MISSING) for sample in test.held_out]
    stride = 1 + len(model) // 20_000
    tree = DecisionTreeRegressor(max_depth=2, min_samples_leaf=0.02, random_state=0)
    nodes = tree.fit(tables[1][::stride], test.log_odds[1][::stride]).tree_
    regions: dict[int, dict[tuple[str, str], str]] = {0: {}}
    for node in np.flatnonzero(nodes.children_left >= 0).tolist():
        axis, conditions = truth.axes[names[nodes.feature[node]]], regions.pop(node)
        for child, sign in ((nodes.children_left[node], "<"), (nodes.children_right[node], ">")):
            text = f"{axis.label} {sign} {nodes.threshold[node]:.3g} {axis.unit}".strip()
            presence = f"{'no' if sign == '<' else 'any'} {axis.label}"
            condition = text if nodes.threshold[node] > MISSING / 10 else presence
            regions[child] = conditions | {(axis.label, sign): condition}  # a tighter bound replaces the earlier one
    leaves = [tree.apply(table) for table in tables]
    columns: dict[str, list] = {"region": [], "share": [], "ratio": [], "error": []}
    for leaf, conditions in regions.items():
        (true, true_error), (generated, generated_error) = (
            compute_fraction(s.weight, index == leaf) for s, index in zip((truth, model), leaves, strict=True)
        )
        if true > 0 and conditions:
            ratio = generated / true
            error = math.hypot(generated_error, true_error * ratio) / true
            row = " and ".join(conditions.values()), true, ratio, error
            for column, value in zip(columns.values(), row, strict=True):
                column.append(value)
    return columns
