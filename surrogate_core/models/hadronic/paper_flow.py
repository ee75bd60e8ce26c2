"""The paper's model: a conditional flow for the four-momentum of the leading particle."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from surrogate_core.events import Events
from surrogate_core.flows.autoregressive import MARGIN, AutoregressiveConfig, AutoregressiveFlow
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, compute_example_losses
from surrogate_core.models.hadronic.generator import check_energies
from surrogate_core.models.hadronic.hyperparameters import HadronicConfig
from surrogate_core.models.hadronic.split import split_validation
from surrogate_core.models.seeding import create_generator
from surrogate_core.models.stages import Stages
from surrogate_core.physics.hadron_collisions import ENERGY_DIGITS, Collisions
from surrogate_core.physics.hadron_observables import get_leading_momenta

MAX_VALIDATION_EVENTS, VALIDATION_QUANTILE = 4000, 0.995
PSEUDOPARTICLE = 81
"""The flow generates no particle kind. The PDG reserves the codes 81 to 100 for a generator's own use."""


@dataclass(frozen=True)
class LeadingParticleGenerator:
    flow: AutoregressiveFlow

    @property
    def energy_range(self) -> tuple[float, float]:
        centre, half_width = self.flow.centre[-1].item(), self.flow.reach[-1].item() * (1 - MARGIN)
        return round(centre - half_width, ENERGY_DIGITS), round(centre + half_width, ENERGY_DIGITS)

    @torch.no_grad()
    def __call__(self, energy: np.ndarray, seed: int) -> np.ndarray:
        """(events, 4) four-momenta, one for each beam energy."""
        z = torch.randn(len(energy), 4, generator=create_generator(seed)).to(self.flow.centre)
        return self.flow.generate(z, torch.from_numpy(energy[:, None]).to(z)).double().cpu().numpy()

    def sample(self, energy: np.ndarray, seed: int) -> Events:
        check_energies(torch.from_numpy(energy), *self.energy_range)
        return Events.from_momenta(PSEUDOPARTICLE, self(energy, seed)[:, None], columns={"beam_energy": energy})


def train_paper_flow(stages: Stages, config: HadronicConfig, name: str, events: Events) -> LeadingParticleGenerator:
    flow_config = AutoregressiveConfig(blocks=config.paper_blocks, hidden=config.paper_hidden)
    schedule = Schedule(
        steps=config.paper_steps,
        batch=config.paper_batch,
        learning_rate=config.paper_rate,
        final_learning_rate=config.paper_rate / 100,
        shape="polynomial",
        optimiser="adam",
        rounds=int(np.clip(config.paper_steps // 200, 4, 200)),
    )
    direction_seed = stages.seed_for("beam directions", name) if config.random_directions else None

    def prepare_examples(flow: AutoregressiveFlow) -> tuple[Examples, Callable[[], float]]:
        training, validation = build_paper_examples(flow, events, direction_seed)
        return training, partial(compute_validation_loss, flow, validation.to(torch.device(stages.device)))

    return LeadingParticleGenerator(stages.train(name, AutoregressiveFlow, flow_config, prepare_examples, schedule))


def compute_validation_loss(flow: AutoregressiveFlow, validation: Examples) -> float:
    """The winsorised mean. Thirty affine maps can give one event a loss of 10⁸, which would select an early round."""
    losses = compute_example_losses(flow, validation).cpu()
    return losses.clamp(max=losses.quantile(VALIDATION_QUANTILE, interpolation="lower")).mean().item()


def build_paper_examples(
    flow: AutoregressiveFlow, events: Events, direction_seed: int | None = None
) -> tuple[Examples, Examples]:
    """Training and validation examples. Sets the flow's ranges. `direction_seed` is that of `get_leading_momenta`."""
    collisions = Collisions.from_events(events)
    momenta = torch.from_numpy(get_leading_momenta(collisions, direction_seed)).float()
    energy = torch.from_numpy(collisions.energy[:, None]).float()
    flow.set_ranges(momenta, energy)
    rows = split_validation(collisions, torch.randperm(len(events)).numpy(), MAX_VALIDATION_EVENTS)
    return Examples(momenta[rows[1]], energy[rows[1]]), Examples(momenta[rows[0]], energy[rows[0]])
