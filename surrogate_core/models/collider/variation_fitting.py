"""The stage that learns a file's further weights."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from surrogate_core.events import Events, Split
from surrogate_core.events.spelling import WEIGHT_PREFIX
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, train
from surrogate_core.models.collider.variations import BASIS_SIZE, Variations, VariationsConfig
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.physics.observables import collider_observables

STAGE_NAME, MODULE_NAME = "learn further weights", "variations"
MAX_OBSERVABLES = 80
MAX_TRAINING_EVENTS, MAX_RATIO_COUNT, MAX_VALIDATION_EVENTS = 200_000, 30_000_000, 5000
RIDGE, CHECKED_BINS = 1e-6, 5


def find_variation_names(split: Split) -> tuple[list[str], list[str]]:
    """The further weights that every event has, and the others."""
    names = [name for name in split.training.columns if name.startswith(WEIGHT_PREFIX)]
    complete = [name for name in names if all(np.isfinite(side.columns[name]).all() for side in split)]
    return complete, [name for name in names if name not in complete]


def learn_variations(
    stages: Stages,
    split: Split,
    names: list[str],
    steps: int,
    has_flavours: bool,
    draw: Callable[[int, bool], Events],
) -> float:
    """Store the module, and return its largest relative error in quintiles of the test events' scalar sum of pT.

    `draw(seed, with_flavours)` gives generated events, on which each weight's total is set to that of `split`.
    """

    def work(stage: Stage) -> float:
        training = split.training[: min(MAX_TRAINING_EVENTS, MAX_RATIO_COUNT // len(names))]
        axes = collider_observables(training[:MAX_VALIDATION_EVENTS]).axes
        # Totals and single particles come first, since a large final state has too many pairs and triples.
        observables = sorted((name for name in axes if not name.startswith("phi_")), key=lambda name: name.count("_"))
        labels = training.metadata.weight_labels or {}
        config = VariationsConfig(
            labels={name: labels.get(name, "") for name in names},
            logarithmic={name: axes[name].log for name in observables[:MAX_OBSERVABLES]},
        )
        module, modes = Variations(config).to(stages.device), [False, True][: 1 + has_flavours]
        _fit_module(module, training, split.validation[:MAX_VALIDATION_EVENTS], modes, steps, stage)
        totals = np.array([sum(side.columns[name].sum(dtype=float) for side in split) for name in names])
        totals /= sum(side.weight.sum() for side in split)
        for mode in modes:
            with np.errstate(divide="ignore", invalid="ignore"):
                factors = totals / module.predict_ratios(draw(stage.seed, mode), mode).mean(1, dtype=float)
            # The total of an interference term may vanish, and then fixes no factor.
            module.factors[int(mode)] = torch.from_numpy(np.where((factors > 0.5) & (factors < 2), factors, 1))
        stages.modules.put(MODULE_NAME, module, config)
        return _measure_error(module, split.test, has_flavours)

    return stages.run(STAGE_NAME, work)


def _fit_module(
    module: Variations, training: Events, validation: Events, modes: list[bool], steps: int, stage: Stage
) -> None:
    ratios, validation_ratios = (_get_ratios(module, events) for events in (training, validation))
    weight = torch.from_numpy(training.weight / np.abs(training.weight).sum()).to(ratios)
    mean = weight.abs() @ ratios
    std = (weight.abs() @ (ratios - mean).square()).sqrt().clamp_min(1e-6)
    scaled = (ratios - mean) / std
    variances, directions = torch.linalg.eigh(scaled.T * weight.abs() @ scaled)
    # Halfway to whitening, so that one PDF set is not drowned by a hundred correlated weights.
    projection = (directions / variances.clamp_min(1e-3) ** 0.25)[:, -BASIS_SIZE:]
    projection = torch.nn.functional.pad(projection, (0, BASIS_SIZE - projection.shape[1]))

    def build_examples(events: Events, values: Tensor) -> Examples:
        features = torch.cat([module.compute_features(events, mode) for mode in modes])
        components = ((values - mean) / std @ projection).float().repeat(len(modes), 1)
        return Examples(features, components, weight=torch.from_numpy(np.abs(events.weight)).repeat(len(modes)))

    examples = build_examples(training, ratios)
    module.standardiser.fit(examples.columns[0])
    schedule = Schedule(steps=steps, batch=500, learning_rate=0.005, weight_decay=0.05, average=0.08, rounds=10)
    train(
        module,
        examples,
        build_examples(validation, validation_ratios),
        schedule,
        seed=stage.seed,
        progress=stage.progress,
    )
    for mode, features in zip(modes, examples.columns[0].split(len(training)), strict=True):
        basis = module.compute_basis(features)
        gram = basis.T * weight @ basis
        ridge = RIDGE * gram.trace().abs() * torch.eye(len(gram)).to(gram)
        module.coefficients[int(mode)] = torch.linalg.solve(gram + ridge, basis.T * weight @ (ratios - mean))
        module.coefficients[int(mode), -1] += mean
    module.limits.copy_(torch.stack(ratios.aminmax(dim=0)))


def _get_ratios(module: Variations, events: Events) -> Tensor:
    ratios = np.column_stack([events.columns[name] for name in module.config.labels]) / events.weight[:, None]
    return torch.from_numpy(ratios).to(module.factors.device)


def _measure_error(module: Variations, test: Events, with_flavours: bool) -> float:
    bins = np.array_split(np.argsort(collider_observables(test, ["ht"]).values["ht"]), CHECKED_BINS)
    errors = []
    for events in map(test.subsample, bins):
        weight = events.weight
        actual = _get_ratios(module, events).cpu().numpy().T @ weight
        difference = module.predict_ratios(events, with_flavours) @ weight - actual
        errors.append(np.max(np.abs(difference) / np.maximum(np.abs(actual), abs(weight.sum()))))
    return float(max(errors))
