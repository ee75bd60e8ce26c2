"""The configuration of a collision generator, and the tables that follow from it."""

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from surrogate_core.physics.hadron_collisions import Beam

MAX_PARTICLES = 60
"""Outgoing particles in one event: each is a bit of a 64-bit mask while resonances are tagged."""


class Resonance(BaseModel, frozen=True):
    """One decay mode. Its products are of different kinds, and their mass lies between `low` and `high`."""

    products: tuple[int, ...]
    mass: float
    width: float
    low: float
    high: float


class Regime(BaseModel, frozen=True):
    """The networks for the events of one of the simulator's models, and the energies at which it has events."""

    energies: tuple[float, ...]
    hidden: int = Field(ge=4)
    layers: int = Field(ge=1)


class CollisionConfig(BaseModel, frozen=True):
    beam: Beam
    kinds: tuple[int, ...]
    masses: tuple[float, ...]
    resonances: tuple[Resonance, ...]
    energies: tuple[float, ...]
    """Where the channel probabilities are tabulated. The ends are the trained range."""
    channels: int
    regimes: tuple[Regime, ...]
    uses_helicity_frame: bool = False
    """Whether the last split of a three-body event is measured from the pair's flight direction, or from the beam."""
    has_bounded_support: bool = False
    """For two-body events: whether generated ones are restricted to the range of the training events."""


class PartTable(nn.Module):
    """What a system can split off: first each kind of particle, then each resonance. `null_index` labels neither."""

    content: Tensor
    """(kinds, parts): the particles in each part."""
    member_kinds: Tensor
    decrements: Tensor
    """The same as (3, parts) rows of kinds, and −1 for each that is in the part."""
    size: Tensor
    min_mass: Tensor
    """The sum of the masses of those particles."""
    line: Tensor
    """(4, parts): mass, width, and the low and high end of the window."""

    def __init__(self, config: CollisionConfig) -> None:
        super().__init__()
        self.kinds = len(config.kinds)
        products = [(kind,) for kind in config.kinds] + [mode.products for mode in config.resonances]
        self.null_index = len(products)
        content = torch.tensor([[float(kind in part) for part in products] for kind in config.kinds])
        lines = [(mass, 0.0, mass, mass) for mass in config.masses]
        lines += [(mode.mass, mode.width, mode.low, mode.high) for mode in config.resonances]
        decrements, member_kinds = (-content).sort(dim=0, stable=True)
        max_product_count = max(map(len, products))
        tables = {
            "member_kinds": member_kinds[:max_product_count].contiguous(),
            "decrements": decrements[:max_product_count].contiguous(),
            "content": content,
            "size": content.sum(0),
            "min_mass": torch.tensor(config.masses) @ content,
            "line": torch.tensor(lines).T.contiguous(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def sum_masses(self, counts: Tensor) -> Tensor:
        """The minimum mass of systems with (kinds, systems) `counts`."""
        return self.min_mass[: self.kinds] @ counts

    def remove_part(self, counts: Tensor, part: Tensor) -> Tensor:
        """(kinds, systems) `counts` less the particles of each system's `part`."""
        return counts.scatter_add(0, gather_columns(self.member_kinds, part), gather_columns(self.decrements, part))

    @torch.no_grad()
    def mask_allowed(self, counts: Tensor, excess_mass: Tensor, max_size: Tensor) -> Tensor:
        """(parts, systems): 1 where a part can be split off, and 0 elsewhere.

        A resonance needs its products, enough `excess_mass` to reach its window, and at most `max_size` particles.
        """
        modes, mask = slice(self.kinds, None), counts.new_empty(self.null_index, counts.shape[1])
        present = torch.clamp(counts, max=1, out=mask[: self.kinds])
        product_count = torch.mm(self.content[:, modes].T, present, out=mask[modes]).clamp_(max=max_size)
        window_margin = excess_mass - (self.line[2] - self.min_mass)[modes, None]
        product_count.ge_(self.size[modes, None]).mul_(window_margin.gt_(0))
        return mask


def gather_columns(table: Tensor, index: Tensor) -> Tensor:
    """`table[..., index]`, several times faster."""
    return table.gather(-1, index.expand(*table.shape[:-1], -1))
