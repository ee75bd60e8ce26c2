"""The network of the kinematics, which all steps of all events share."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from surrogate_core.flows.sequence.config import HeadConfig, SequenceConfig
from surrogate_core.flows.sequence.heads import CategoricalHead, Head
from surrogate_core.flows.sequence.network import Decision, SequenceNetwork
from surrogate_core.flows.training import Examples
from surrogate_core.models.reconstructed.anchors import CHOICE_FEATURES, COMPONENT_COUNT, compute_annulus_density
from surrogate_core.models.reconstructed.config import KinematicsConfig
from surrogate_core.models.reconstructed.state import count_features

CONTEXT_SIZES = {"system_mass": 0, "pt": 1, "eta": 3, "phi": 6, "mass": 6}
CONTEXT_SIZES |= {"decay_cos": 0, "decay_phi": 2, "first_mass": 7, "second_mass": 7}
MIN_FEATURE_STD = 0.5
"""Features are of order 1. One that is mostly 0, as for a rare kind, must not be scaled past the clamp."""
INITIAL_ANCHOR_LOGIT = -4.0
MIN_DENSITY = 1e-20

type Context = Sequence[np.ndarray]
type Decisions = dict[str, tuple[np.ndarray, Context]]
"""The value and the context of each head that some rows use."""


def create_rng() -> np.random.Generator:
    """Seeded from torch, which the training loop and the sampler seed."""
    return np.random.default_rng(torch.randint(2**62, (2,)).tolist())


class StepNetwork(SequenceNetwork):
    """Takes and returns NumPy arrays."""

    def compute_hidden(self, features: np.ndarray) -> Tensor:
        """`features` is (features, rows)."""
        return self.encode(self._to_tensor(features).T)

    def sample_head(
        self, name: str, hidden: Tensor, context: Context = (), allowed: np.ndarray | None = None
    ) -> np.ndarray:
        inputs = self._to_tensor(np.array(context, np.float32)).T if len(context) else None
        mask = None if allowed is None else self._to_tensor(allowed)
        return self.get_head(name).sample(hidden, inputs, mask).cpu().numpy()

    def create_columns(self, features: np.ndarray, decisions: Decisions) -> list[Tensor]:
        """The arguments of `compute_log_probs`. A head that is not in `decisions` is unused."""
        row_count, table = features.shape[1], {}
        for head in self.config.heads:
            is_categorical = head.distribution == "categorical"
            unused = np.full(row_count, -1 if is_categorical else np.nan), np.zeros((head.context, row_count))
            value, context = decisions.get(head.name, unused)
            table[head.name] = Decision(
                torch.from_numpy(value.astype(np.int64 if is_categorical else np.float32)),
                torch.from_numpy(np.array(context, np.float32).reshape(head.context, row_count)).T,
            )
        return list(self.create_examples(torch.from_numpy(features).T, table).columns)

    def fit_statistics(self, examples: Examples) -> None:
        super().fit_statistics(examples)
        self.standardiser.std.clamp_(min=MIN_FEATURE_STD)

    def _to_tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.standardiser.mean.device)


class KinematicsNetwork(StepNetwork):
    """The direction of an object is a mixture of the heads `eta` and `phi` and of the annuli in `anchors`."""

    def __init__(self, config: KinematicsConfig) -> None:
        width = config.head_hidden or max(config.hidden // 2, 2)
        heads = tuple(
            HeadConfig(name=name, distribution="logistic", context=size, hidden=width, layers=1 + (size > 1))
            for name, size in CONTEXT_SIZES.items()
        )
        if config.structure.transverse_mass is not None:
            heads += (
                HeadConfig(name="transverse_mass", distribution="logistic", context=3, hidden=width, layers=2),
                HeadConfig(name="side", distribution="categorical", context=2, bins=2, hidden=width),
            )
        super().__init__(SequenceConfig(features=count_features(config.structure), heads=heads, hidden=config.hidden))
        self.kinematics = config
        anchor = HeadConfig(name="anchor", distribution="categorical", context=1, bins=COMPONENT_COUNT, hidden=16)
        self.anchor = CategoricalHead(anchor, config.hidden)
        self.anchor.log_prior[1:] = INITIAL_ANCHOR_LOGIT
        self.anchor_choice = Head(anchor, config.hidden, CHOICE_FEATURES) if config.learns_anchors else None

    def get_head(self, name: str) -> Head:
        return self.anchor if name == "anchor" else super().get_head(name)

    def fit_statistics(self, examples: Examples) -> None:
        super().fit_statistics(Examples(*examples.columns[:-3]))

    def compute_anchor_slopes(self, hidden: Tensor, log_pt: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        if self.anchor_choice is None:
            return None
        inputs = hidden.index_select(1, self._to_tensor(rows)), self._to_tensor(log_pt[rows, None])
        return self.anchor_choice.compute_outputs(*inputs).cpu().numpy()

    def loss(self, features: Tensor, *columns: Tensor) -> Tensor:
        """The last three columns are a context, the allowed components of `anchor`, and the table of the anchors.

        The context is that of `anchor`, and then 1 if η lies in the flow's range.
        """
        *others, context, allowed, table = columns
        hidden = self.encode(features)
        log_probs = self.compute_head_log_probs(hidden, *others)
        direction = log_probs.pop("eta") + log_probs.pop("phi")
        if len(rows := allowed[:, 1:].any(1).nonzero()[:, 0]):
            inputs = hidden.index_select(1, rows), context[rows, :1]
            weights = self.anchor.compute_logits(*inputs, allowed[rows]).softmax(0)
            slopes = None if self.anchor_choice is None else self.anchor_choice.compute_outputs(*inputs)
            annuli = compute_annulus_density(table[rows], weights, slopes)
            flow = weights[0] * ((context[rows, 1] > 0) | (annuli == 0))
            flow, annuli = (term.add(MIN_DENSITY).log() for term in (flow, annuli))
            direction = direction.index_copy(0, rows, torch.logaddexp(flow + direction[rows], annuli))
        return -torch.stack([direction, *log_probs.values()]).sum(0)
