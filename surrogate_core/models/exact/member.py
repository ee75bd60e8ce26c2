"""The stages that train and calibrate the proposal of one channel."""

import math
from functools import partial
from itertools import permutations
from typing import Any

import numpy as np
import torch

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, compute_example_losses
from surrogate_core.models.exact import unweighting
from surrogate_core.models.exact.channel import Channel, Recorder
from surrogate_core.models.exact.config import ExactConfig
from surrogate_core.models.exact.proposal import MIN_LOG_SQUARED, Proposal, ProposalConfig, propose_events
from surrogate_core.models.exact.quantum_numbers import choose_columns
from surrogate_core.models.exact.spec import ChannelSpec, compute_checksum
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.physics.species import JET, group_by_multiplicity

BATCH, STEPS_PER_ROUND, EPOCHS_PER_ROUND = 1024, 100, 8
TRAINING_BROAD_FRACTION = 0.1
OVERSAMPLING = 8
"""Events proposed for each training example of average weight. Only selected ones need the matrix element."""
MAX_START_EVENTS, MIN_START_EVENTS = 30_000, 100
BROAD_EVENTS, MAX_BROAD_BATCHES = 4000, 100
MAX_CALIBRATION_FACTOR = 10
MAX_EVENT_FRACTION = 0.2
"""Of `precision`: the cross-section that one calibration event may carry. More leaves the tail unknown."""
MIN_BUDGET_FRACTION = 0.2
ABSENT_LOG = 60.0
"""A log-density of this size turns a term of the loss off."""


def select_start_events(channel: Channel, events: Events) -> tuple[np.ndarray, np.ndarray]:
    """The momenta of `events` in the channel's slots, and the fraction of all weight that the channel takes of each."""
    state, max_jet_flavor = channel.state, channel.integrand.cuts.parameters.get("maxjetflavor", 4)
    slot_count, all_momenta = len(state.kinds), events.four_momenta().astype(float)
    group = next((item for item in group_by_multiplicity(events) if item.positions.shape[1] == slot_count), None)
    if group is None:
        return np.zeros((0, slot_count, 4)), np.zeros(0)
    positions = np.sort(group.positions, 1)  # the file's order says which decay chain each particle is from
    pdg_ids = events.particles["pdg_id"][positions]
    kinds = np.where((np.abs(pdg_ids) <= max_jet_flavor) & ~np.isin(pdg_ids, state.kinds), JET, pdg_ids)
    by_kind = np.argsort(state.kinds, kind="stable")
    ranks = np.argsort(by_kind)
    order = np.argsort(kinds, 1, kind="stable")[:, ranks]
    matches = (np.take_along_axis(kinds, order, 1) == state.kinds).all(1)
    momenta = all_momenta[np.take_along_axis(positions, order, 1)[matches]]
    weight = np.abs(events.weight[group.rows[matches]]) / np.abs(events.weight).sum()
    orders = [[*range(state.jets.start), *jets] for jets in permutations(state.jets)][
        : 1 if channel.orbit_size == 1 else 24
    ]
    momenta = channel.chart.order_jets(np.concatenate([momenta[:, order] for order in orders]))
    return momenta, np.tile(weight, len(orders)) * channel.compute_partition(momenta) * channel.orbit_size / len(orders)


class Member:
    def __init__(self, index: int, channel: Channel, events: Events, config: ExactConfig, stages: Stages) -> None:
        self.index, self.channel, self.config, self.stages = index, channel, config, stages
        self.name = f"proposal {index + 1}"
        self.start_momenta, self.start_weight = select_start_events(channel, events[:MAX_START_EVENTS])
        root = math.sqrt(self.start_weight.sum())
        self.budget_fraction = float(np.clip(root, MIN_BUDGET_FRACTION, 1).round(2))
        self.module_config = ProposalConfig.for_channel(channel, config.hidden)
        self.start_columns = self._build_start_columns(np.random.default_rng(stages.seed_for(self.name, "start")))
        self.is_open = len(self.start_columns[0]) > 0

    def start(self) -> None:
        def build_examples(proposal: Proposal) -> tuple[Examples, Examples]:
            columns = list(map(proposal.to_tensor, self.start_columns))
            features, _, weight, *_, invariants, terms, log_squared = columns
            typical = weight > 0.1 if weight.any() else weight == 0
            proposal.density.standardiser.fit(features[typical].nan_to_num())
            proposal.estimator.fit_baseline(invariants[typical], terms[typical], log_squared[typical])
            order = torch.randperm(len(weight))
            training, validation = order[len(order) // 10 :], order[: len(order) // 10 + 1]
            return Examples(*(x[training] for x in columns)), Examples(*(x[validation] for x in columns))

        schedule = Schedule(steps=math.ceil(self.config.start_steps * self.budget_fraction), batch=BATCH // 2, rounds=8)
        self.starting_proposal = self.stages.train(
            f"starting {self.name}", Proposal, self.module_config, build_examples, schedule
        )

    def train(self) -> None:
        steps = math.ceil(self.config.steps * self.budget_fraction)
        schedule = Schedule(steps=steps, batch=BATCH, learning_rate=5e-3, rounds=max(steps // STEPS_PER_ROUND, 4))
        round_events = max(BATCH * steps // (schedule.rounds * EPOCHS_PER_ROUND), 2 * BATCH)

        def build_examples(proposal: Proposal) -> tuple[Any, Any]:
            proposal.load_state_dict(self.starting_proposal.state_dict())
            draw_examples = partial(self._draw_examples, proposal)
            return partial(draw_examples, round_events), lambda: float(
                compute_example_losses(proposal, draw_examples(BATCH)).mean()
            )

        self.proposal = self.stages.train(self.name, Proposal, self.module_config, build_examples, schedule)

    def run_pilot(self) -> tuple[float, float]:
        """A first estimate of the cross-section, and the best fraction of broad events."""

        def work(stage: Stage) -> tuple[float, float]:
            count, rng = max(self.config.calibration_events // 8, 2000), np.random.default_rng(stage.seed)
            weights = unweighting.draw_weights(
                self.channel, self.proposal, count, unweighting.PILOT_BROAD_FRACTION, rng
            )
            size = weights.true.sum() / count
            return size, unweighting.choose_broad_fraction(weights, count) if size else 1

        return self.stages.run(f"mix {self.name}", work)

    def calibrate(self, share: float, channel_count: int, broad_fraction: float) -> ChannelSpec:
        """`share` is of the cross-section. The channels' errors and excesses then add up to the allowed ones."""

        def work(stage: Stage) -> dict[str, float]:
            rng, config = np.random.default_rng(stage.seed), self.config
            allowance = (1 + 1 / (share * channel_count)) / 2
            min_count = math.ceil(config.calibration_events * max(share, MIN_BUDGET_FRACTION))
            step, parts, count, expected_count = max(min_count // 5, 2000), [], 0, float(min_count)
            total = squares = largest = 0.0
            while count < expected_count:
                parts.append(unweighting.draw_weights(self.channel, self.proposal, step, broad_fraction, rng))
                true, count = parts[-1].true, count + step
                total, squares, largest = total + true.sum(), squares + true @ true, true.max(initial=largest)
                required_count = math.inf
                if total:
                    for_error = (count * squares / total**2 - 1) / (config.precision**2 * allowance)
                    for_tail = count * largest / total / (MAX_EVENT_FRACTION * config.precision)
                    required_count = share * max(for_error, for_tail)
                expected_count = min(max(required_count, min_count), MAX_CALIBRATION_FACTOR * min_count)
                stage.progress(min(count, expected_count), expected_count)
            weights = unweighting.Weights(*map(np.concatenate, zip(*parts, strict=True)))
            if not total:
                raise SurrogateError(f"No proposed event of {self.channel.label} passes the cuts. Use a larger preset.")
            excess = min(unweighting.CALIBRATED_EXCESS * allowance, 0.1)
            return unweighting.calibrate_caps(self.channel, weights, count, broad_fraction, excess).model_dump()

        calibration = unweighting.Calibration(**self.stages.run(f"calibrate {self.name}", work))
        return ChannelSpec(
            index=self.index, module=self.name, calibration=calibration, checksum=compute_checksum(self.channel)
        )

    def _build_start_columns(self, rng: np.random.Generator) -> list[np.ndarray]:
        """The arguments of `Proposal.loss` at the starting events, and at broad ones for the estimator."""
        channel, parts = self.channel, []

        def add(source: Recorder, weight: np.ndarray, target: np.ndarray | None = None) -> None:
            rows, points, _ = channel.build_points(source, len(weight), target)
            terms = choose_columns(channel.integrand.compute_luminosities(points) > 0, rng)
            log_squared = _log_squared(channel.integrand.evaluate(points, terms, rng)[0])
            absent = np.full(len(rows), ABSENT_LOG)
            flow_columns = [
                source.get_features()[rows],
                np.transpose(source.values)[rows],
                weight[rows],
                -absent,
                absent,
            ]
            parts.append(
                [
                    x[log_squared > MIN_LOG_SQUARED]
                    for x in (*flow_columns, channel.compute_invariants(points), terms, log_squared)
                ]
            )

        if len(self.start_weight):
            add(Recorder(), self.start_weight, self.start_momenta)
            weight = parts[0][2]
            is_enough = weight.sum() ** 2 > MIN_START_EVENTS * (weight @ weight)
            weight *= len(weight) / weight.sum() if is_enough else 0
        for _ in range(MAX_BROAD_BATCHES):
            add(Recorder(rng.standard_normal((len(channel.context_sizes), BROAD_EVENTS))), np.zeros(BROAD_EVENTS))
            if sum(len(part[0]) for part in parts) >= MIN_START_EVENTS:
                break
        return [np.concatenate(column) for column in zip(*parts, strict=True)]

    def _draw_examples(self, proposal: Proposal, count: int) -> Examples:
        """The arguments of `Proposal.loss` at about `count` proposed events. The seed comes from torch's generator.

        Large weights set the efficiency, so events are selected by their squared estimated weight. Events outside the
        cuts are left out: they could only lower the flow's density, without bound, which makes training diverge.
        """

        def work(size: int, rng: np.random.Generator) -> list[np.ndarray]:
            draw = propose_events(self.channel, proposal, size, TRAINING_BROAD_FRACTION, rng)
            estimated = draw.candidates.estimated_weight
            relative_weight = estimated * size / max(estimated.sum(), 1e-300)
            probability = (relative_weight**2).clip(1, OVERSAMPLING) / OVERSAMPLING
            selected = np.flatnonzero(rng.random(len(probability)) < probability)
            points, terms, factor, estimated, estimated_squared, _, rows = draw.candidates.select(selected)
            squared = self.channel.integrand.evaluate(points, terms, rng)[0]
            # The estimated sum over terms is a control variate, which removes most of the noise of choosing one.
            weight = np.maximum(estimated + factor * (squared - estimated_squared), 0.1 * estimated)
            flow_columns = [draw.features[rows], draw.latent[rows], weight * draw.density[rows]]
            source = draw.density[rows] * probability[selected]
            return [*flow_columns, source, draw.invariants[selected], terms, _log_squared(squared)]

        proposed_count, rng = OVERSAMPLING * count, np.random.default_rng(int(torch.randint(2**62, ())))
        batches = unweighting.map_batches(work, proposed_count, rng)
        features, latent, target, source, *estimator_columns = map(np.concatenate, zip(*batches, strict=True))
        source *= proposed_count / (len(source) + 1)
        total = max((target / source).sum() / (len(source) + 1), 1e-300)
        log_target = np.log(target / total + math.exp(-ABSENT_LOG))
        columns = [features, latent, np.zeros(len(source)), log_target, np.log(source), *estimator_columns]
        # One example without a loss is appended, since no event may have passed the cuts.
        padding = [0, 0, 0, -ABSENT_LOG, ABSENT_LOG, 0, 0, MIN_LOG_SQUARED]
        padded = (np.insert(column, len(column), value, 0) for column, value in zip(columns, padding, strict=True))
        return Examples(*map(proposal.to_tensor, padded))


def _log_squared(squared: np.ndarray) -> np.ndarray:
    return np.log(squared + math.exp(MIN_LOG_SQUARED - 1))
