"""The whole collider model as one deterministic function of a standard normal vector, which a proposal can reshape."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from surrogate_core.events import Events
from surrogate_core.metrics.yields import Fraction
from surrogate_core.models.collider.arrangements import repeat_arrangements
from surrogate_core.models.collider.mixture import Component, build_events, unfold_symmetries

ARRANGEMENT, ACCEPTANCE, SYMMETRIES, FLOW_START = 0, 1, slice(2, 5), 5
"""The columns of a latent point: those that stand for uniform random numbers, and then the flow's."""
ACCEPTANCE_PROPOSALS, MIN_ACCEPTANCE_PROPOSALS = 60_000, 200


class LatentMap:
    """Standard normal points give the model's events, after those that the cuts or the classifier reject."""

    def __init__(self, components: Sequence[Component]) -> None:
        self._components = components
        self.dimension = FLOW_START + max(component.flow.latent_features for component in components)
        shares = np.array([share for component in components for share in component.shares.values()])
        shares /= shares.sum()
        self._starts = np.cumsum([0, *(len(component.shares) for component in components)])
        counts = np.maximum(ACCEPTANCE_PROPOSALS * shares, MIN_ACCEPTANCE_PROPOSALS).astype(int)
        means, variances = np.concatenate(
            [
                _measure_acceptance(component, part)
                for component, part in zip(components, np.split(counts, self._starts[1:-1]), strict=True)
            ],
            axis=1,
        )
        # The model fills each arrangement to its share, so one that loses more to rejection is proposed more often.
        rates = shares / means
        self._thresholds = torch.from_numpy(np.cumsum(rates)[:-1] / rates.sum())
        error = np.sqrt((shares / means) ** 2 @ (variances / counts))
        self.acceptance = Fraction(1 / rates.sum(), error / rates.sum())

    def generate(self, z: Tensor) -> tuple[Events, np.ndarray, np.ndarray]:
        """An event for each point in another order, the events' rows in `z`, and which of them the model accepts."""
        uniform = torch.special.ndtr(z[:, :FLOW_START].double())
        choice = torch.searchsorted(self._thresholds, uniform[:, ARRANGEMENT].contiguous())
        order, rng = choice.argsort(stable=True), np.random.default_rng(int(torch.randint(2**62, ())))
        parts, masks = [], []
        for component, start, stop in zip(self._components, self._starts, self._starts[1:], strict=False):
            rows = order[(choice[order] >= start) & (choice[order] < stop)]
            if not len(rows):
                continue
            flow, arrangements = component.flow, list(component.shares)
            counts = (choice[rows] - start).bincount(minlength=stop - start).tolist()
            kinds = repeat_arrangements(arrangements, counts, flow.device)
            folded, log_weight = component.generate(
                kinds, z[rows, FLOW_START : FLOW_START + flow.latent_features].to(flow.device)
            )
            masks.append(uniform[rows, ACCEPTANCE] < (log_weight.cpu() - component.log_cap).exp())
            unfolded = unfold_symmetries(folded.cpu(), flow.layout.symmetries, uniform[rows, SYMMETRIES].T[..., None])
            quotas = {kinds: count for kinds, count in zip(arrangements, counts, strict=True) if count}
            parts += build_events(component, quotas, unfolded, rng)
        return parts[0] if len(parts) == 1 else Events.concatenate(parts), order.numpy(), torch.cat(masks).numpy()


def _measure_acceptance(component: Component, counts: np.ndarray) -> np.ndarray:
    """The mean and variance of each arrangement's acceptance probability, from that many proposals."""
    kinds = repeat_arrangements(list(component.shares), counts.tolist(), component.flow.device)
    log_weight = component.generate(kinds, component.flow.sample_latent(int(counts.sum())))[1]
    probability = (log_weight - component.log_cap).exp().clamp(max=1).nan_to_num().cpu().numpy()
    parts = np.split(probability, np.cumsum(counts)[:-1])
    return np.array([(max(part.mean(), 0.5 / len(part)), part.var()) for part in parts]).T
