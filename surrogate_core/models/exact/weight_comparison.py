"""The true weights of a fit, beside those that a classifier estimates from the fit's own training events."""

from functools import partial
from typing import Any

import numpy as np
import torch

from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples
from surrogate_core.models.exact.channel import Channel
from surrogate_core.models.exact.integrand import Points
from surrogate_core.models.exact.member import Member
from surrogate_core.models.exact.proposal import Candidates, Proposal, propose_events
from surrogate_core.models.exact.unweighting import BROAD_FRACTIONS, find_cap
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.refine.classifier import Classifier, ClassifierConfig, create_labelled_examples
from surrogate_core.refine.weights import weight_diagnostics

DESCRIPTIONS = {
    "fit_classifier": "A classifier's estimate of the weights of the fit to the starting events.",
    "fit_true": "The true weights of the fit to the starting events.",
    "proposal_true": "The true weights of the proposal, after training on them.",
}
MAX_WEIGHTS, MIN_EVENTS = 4000, 100
MAX_HELICITY_CALLS = 5e8
"""For each proposal, about 15 core-seconds. A true weight sums all terms, of which there may be thousands."""


def compare_weights(member: Member, stages: Stages) -> dict[str, dict[str, Any]]:
    """Write the table `weights <name>` for each of `DESCRIPTIONS`, and return the diagnostics of each."""
    channel, fit = member.channel, member.starting_proposal
    rows, truth = channel.integrand.find_points(member.start_momenta)
    weight_count = min(MAX_WEIGHTS, 2 * len(rows), int(MAX_HELICITY_CALLS / channel.integrand.call_counts.sum()))
    if min(len(rows), weight_count) < MIN_EVENTS:
        return {}
    compute_features = partial(_compute_features, channel, fit)

    def build_examples(classifier: Classifier) -> tuple[Examples, Examples]:
        generated = compute_features(_propose(channel, fit, 2 * len(rows), stages.seed_for("classifier")).points)
        features, weight = compute_features(truth), fit.to_tensor(member.start_weight[rows])
        classifier.standardiser.fit(features)
        sides = [(torch.arange(len(x)) % 5 == 0) for x in (features, generated)]
        training, validation = (
            create_labelled_examples(features[sides[0] == side], generated[sides[1] == side], weight[sides[0] == side])
            for side in (False, True)
        )
        return training, validation

    config = ClassifierConfig(features=channel.invariant_count + 2, hidden=member.config.hidden, layers=2)
    schedule = Schedule(steps=member.config.start_steps, batch=512, learning_rate=3e-3, rounds=10)
    classifier = stages.train("classifier", Classifier, config, build_examples, schedule)

    def work(stage: Stage) -> dict[str, dict[str, Any]]:
        rng, diagnostics = np.random.default_rng(stage.seed), {}
        for name, proposal in (("fit", fit), ("proposal", member.proposal)):
            candidates = _propose(channel, proposal, weight_count, stage.seed)
            true = candidates.summed_factor * channel.integrand.sum_terms(candidates.points)
            log_weights = {f"{name}_true": np.log((true / true.mean()).clip(1e-30))}
            if proposal is fit:
                log_weights["fit_classifier"] = classifier(compute_features(candidates.points)).cpu().numpy()
            resampled = rng.choice(len(true), len(true), p=true / true.sum())  # these follow the truth
            for variant, values in log_weights.items():
                is_truth = np.arange(2 * len(values)) < len(values)
                stages.write_table(
                    f"weights {variant}", {"log_weight": np.r_[values[resampled], values], "truth": is_truth}
                )
                log_cap = float(np.log(find_cap(np.exp(values))))
                diagnostics[variant] = weight_diagnostics(values[resampled], values, log_cap)
        return diagnostics

    return stages.run("compare the weights", work)


def _propose(channel: Channel, proposal: Proposal, count: int, seed: int) -> Candidates:
    return propose_events(channel, proposal, count, BROAD_FRACTIONS[0], np.random.default_rng(seed)).candidates


def _compute_features(channel: Channel, proposal: Proposal, points: Points) -> torch.Tensor:
    return proposal.to_tensor(np.hstack([channel.compute_invariants(points), np.log(points.fractions)]))
