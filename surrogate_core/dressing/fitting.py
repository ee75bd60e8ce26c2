"""Learning the dressing of one final state."""

from collections.abc import Callable

import numpy as np
import torch

from surrogate_core.dressing.anchors import find_anchors, match_anchors
from surrogate_core.dressing.choices import build_graph
from surrogate_core.dressing.features import compute_kinematic_features, compute_standard_scales, find_peaks
from surrogate_core.dressing.model import FORBIDDEN, StateModel, StateShape, StepShape
from surrogate_core.dressing.quantities import fit_quantities
from surrogate_core.dressing.records import Records
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, train

SMALL_BATCH, LARGE_BATCH, MIN_LARGE_BATCH_EVENTS = 512, 1000, 100_000
MAX_EPOCHS = 30


def fit_state(
    kinds: tuple[int, ...],
    momenta: np.ndarray,
    records: Records,
    columns: dict[str, np.ndarray],
    weight: np.ndarray,
    selecting: np.ndarray,
    steps: int,
    seed: int,
    device: str,
    progress: Callable[..., None],
) -> StateModel:
    """`selecting` marks the validation events. They count towards the shares, but the network does not see them."""
    weight = weight / np.abs(weight).mean()
    graph, nodes, choices = build_graph(records, np.abs(weight))
    peaks = find_peaks(momenta, records.resonances)
    quantities, residuals = fit_quantities(columns, compute_standard_scales(momenta, kinds))
    anchors = find_anchors(momenta, columns["scale"]) if "scale" in columns and quantities[0].spread else []
    anchor = match_anchors(momenta, anchors, columns["scale"]) if anchors else np.zeros(len(weight), np.int64)
    features = torch.from_numpy(compute_kinematic_features(momenta, peaks, anchors)).contiguous()
    shapes = [
        StepShape(nodes=len(counts), options=len(options), numbers=options.shape[1], open=(counts > 0).sum(1).max() > 1)
        for options, _, counts in graph
    ]
    hidden = 96 if len(weight) > 20_000 else 48
    model = StateModel(
        StateShape(
            kinds=kinds,
            peaks=peaks,
            anchors=anchors,
            features=features.shape[1],
            hidden=hidden,
            steps=shapes,
            quantities=quantities,
        )
    )
    model.standardiser.fit(features)
    for step, (options, following, counts) in zip(model.steps(), graph, strict=True):
        step.values, step.following = torch.from_numpy(options), torch.from_numpy(following)
        step.prior = torch.from_numpy(counts).float().log().clamp(min=FORBIDDEN)
    model.to(device)

    if residuals.size or any(shape.open for shape in shapes):
        data = [features, *map(torch.from_numpy, (nodes, choices, residuals.astype(np.float32), anchor))]
        signed = torch.from_numpy(weight).float()
        training, validation = (
            Examples(*(column[rows] for column in data), weight=signed[rows].abs())
            for rows in (torch.from_numpy(~selecting), torch.from_numpy(selecting))
        )
        batch = LARGE_BATCH if len(training) >= MIN_LARGE_BATCH_EVENTS else SMALL_BATCH
        steps = max(1, min(steps, MAX_EPOCHS * len(training) // batch))
        schedule = Schedule(steps=steps, batch=batch, learning_rate=2e-2, weight_decay=0.03, average=0.08, rounds=6)
        train(model, training, validation, schedule, seed=seed, progress=progress)
        _match_shares(model, *(column.to(device) for column in (*data[:3], signed)))
    return model.eval().requires_grad_(False)


@torch.no_grad()
def _match_shares(
    model: StateModel, features: torch.Tensor, nodes: torch.Tensor, choices: torch.Tensor, weight: torch.Tensor
) -> None:
    """Shift the priors until each way is taken as often as in the events, with negative weights counting against it.

    The network trains on absolute weights, since a likelihood with negative ones has no maximum.
    """
    steps = model.steps()
    for _ in range(4 if (weight < 0).any() else 1):
        expected = [torch.zeros_like(step.prior) for step in steps]
        for rows in torch.arange(len(weight), device=weight.device).split(4096):
            for index, logits in model.iter_logits(features[rows], nodes[rows], choices[rows]):
                if index >= 0:
                    expected[index].index_add_(0, nodes[rows, index], logits.softmax(1) * weight[rows, None])
        for index, step in enumerate(steps):
            if step.open:
                way = nodes[:, index] * step.prior.shape[1] + choices[:, index]
                seen, cancelling = (
                    torch.bincount(way, part, step.prior.numel()).view_as(step.prior)
                    for part in (weight, weight.clamp(max=0) ** 2)
                )
                error_factor = 1 + 2 * cancelling.sqrt()
                step.prior += ((seen.clamp(min=0) + error_factor) / (expected[index].clamp(min=0) + error_factor)).log()
