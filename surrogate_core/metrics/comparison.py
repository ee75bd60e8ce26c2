"""The result of comparing samples with a truth sample: scores, histograms and a subset of the events."""

from html import escape
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel

from surrogate_core.errors import check_known_name
from surrogate_core.physics.observables import Axis, Sample

if TYPE_CHECKING:
    from hist import Hist

TRUTH, FLOOR = "truth", "floor"
"""Reserved variants: the held-out simulator events, and other simulator events scored like a model's."""
MAIN_COMPARISON = "events"


class Scores(BaseModel):
    """A variant against the truth. A score that cannot be computed is None or absent."""

    events: int
    effective_events: float
    chi2: dict[str, float] = {}
    """χ²/ndf by observable."""
    wasserstein: dict[str, float] = {}
    auc: float | None = None
    auc_error: float | None = None
    extra: dict[str, float] = {}
    """The study's own scores."""
    shared_events: int = 0
    """How many further events were left out, because the scored truth has them too."""

    @property
    def mean_chi2(self) -> float | None:
        return sum(self.chi2.values()) / len(self.chi2) if self.chi2 else None

    def worst(self, count: int = 1) -> list[tuple[str, float]]:
        return sorted(self.chi2.items(), key=lambda item: -item[1])[:count]

    def describe_events(self) -> str:
        shared = f" (without {self.shared_events:,} that it shares with the truth)" if self.shared_events else ""
        return f"{self.events:,} events{shared}"

    def describe(self) -> str:
        parts = [self.describe_events()]
        if self.auc is not None:
            parts.append(f"AUC {self.auc:.3f} ± {self.auc_error:.3f}")
        for name, chi2 in self.worst():
            parts.append(f"mean χ²/ndf {self.mean_chi2:.2f}, worst {chi2:.1f} in {name}")
        return ", ".join(parts)


class ComparisonRecord(BaseModel):
    """One truth sample and the variants scored against it. Most runs have one; a hadronic run has one an energy."""

    name: str
    group: str
    """What comparisons that differ only in energy share."""
    energy: float | None = None
    trained: bool | None = None
    """Whether the models trained at this energy."""
    axes: dict[str, Axis]
    variants: dict[str, Scores] = {}


class Comparison:
    """Scores and histograms of each variant, the truth and the floor included.

    Histograms cover an observable's displayed range. With `tails=True` they cover its tails too, in wider bins.
    """

    def __init__(self, record: ComparisonRecord) -> None:
        self.record = record
        self.by_energy: dict[float, Comparison] = {}
        """For a fixed target, the comparison at each beam energy in GeV. This one pools them."""
        self._arrays: dict[str, dict[str, np.ndarray]] = {}
        self._samples: dict[str, Sample] = {}

    @property
    def scores(self) -> dict[str, Scores]:
        """By variant, with the floor last."""
        names = sorted((name for name in self.record.variants if name != TRUTH), key=FLOOR.__eq__)
        return {name: self.record.variants[name] for name in names}

    def histogram(self, variant: str, observable: str, tails: bool = False) -> "Hist":
        """Σw and Σw², with underflow and overflow."""
        from hist import Hist, axis, storage

        edges, label = self.edges(observable, tails), self.record.axes[observable].label
        regular = axis.Regular(len(edges) - 1, edges[0], edges[-1], label=label)
        bins = axis.Variable(edges, label=label) if tails else regular
        return Hist(bins, storage=storage.Weight(), data=self.sums(variant, observable, tails).T)

    def edges(self, observable: str, tails: bool = False) -> np.ndarray:
        edges = self._get_all_edges(observable)
        return edges if tails else edges[self._find_displayed_edges(observable)]

    def sums(self, variant: str, observable: str, tails: bool = False) -> np.ndarray:
        """The histogram as an array of shape (2, bins + 2), which is much quicker to get."""
        check_known_name("observable", observable, self.record.axes)
        sums = self.get_arrays(variant)[f"sums/{observable}"]
        return sums if tails else self._merge_tails(sums, observable)

    def replicas(self, variant: str, observable: str, tails: bool = False) -> np.ndarray | None:
        """Σw of each member of an ensemble in the same bins: (members, bins + 2)."""
        sums = self.get_arrays(variant).get(f"replicas/{observable}")
        return sums if tails or sums is None else self._merge_tails(sums, observable)

    def sample(self, variant: str) -> Sample:
        """A random subset of the events, for selections and two-dimensional views."""
        check_known_name("variant", variant, self.record.variants)
        return self._samples[variant]

    def get_arrays(self, variant: str) -> dict[str, np.ndarray]:
        """`sums/<observable>`, for an ensemble `replicas/<observable>`, and for the truth `edges/<observable>`."""
        check_known_name("variant", variant, self.record.variants)
        return self._arrays[variant]

    def set_variant(self, variant: str, scores: Scores, arrays: dict[str, np.ndarray], sample: Sample) -> None:
        self.record.variants[variant], self._arrays[variant], self._samples[variant] = scores, arrays, sample

    def describe(self) -> list[str]:
        """One line for each variant, and one for the floor."""
        return [f"{_get_label(name)}: {scores.describe()}." for name, scores in self.scores.items()]

    def __repr__(self) -> str:
        return "\n".join(self.describe())

    def _repr_html_(self) -> str:
        rows = ["<tr><th>sample</th><th>size</th><th>AUC</th><th>mean χ²/ndf</th><th>worst χ²/ndf</th></tr>"]
        for name, scores in self.scores.items():
            auc = "" if scores.auc is None else f"{scores.auc:.3f} ± {scores.auc_error:.3f}"
            mean = "" if scores.mean_chi2 is None else f"{scores.mean_chi2:.2f}"
            worst = ", ".join(f"{observable} {chi2:.1f}" for observable, chi2 in scores.worst(3))
            cells = _get_label(name), scores.describe_events(), auc, mean, worst
            rows.append(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>")
        return f"<table>{''.join(rows)}</table>"

    def _get_all_edges(self, observable: str) -> np.ndarray:
        edge_count, axis = self.sums(TRUTH, observable, tails=True).shape[1] - 1, self.record.axes[observable]
        if (edges := self.get_arrays(TRUTH).get(f"edges/{observable}")) is not None:
            return edges
        assert axis.low is not None and axis.high is not None
        return np.linspace(axis.low, axis.high, edge_count)  # run format 1 has the displayed range alone

    def _find_displayed_edges(self, observable: str) -> np.ndarray:
        edges, axis = self._get_all_edges(observable), self.record.axes[observable]
        return np.flatnonzero((edges >= axis.low) & (edges <= axis.high))

    def _merge_tails(self, sums: np.ndarray, observable: str) -> np.ndarray:
        return np.add.reduceat(sums, np.append(0, self._find_displayed_edges(observable) + 1), axis=1)


def _get_label(variant: str) -> str:
    return "Truth against truth, the floor" if variant == FLOOR else variant
