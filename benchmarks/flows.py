"""Training and sampling of spline coupling flows, beside nflows, zuko and madnis at the same architecture."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
import zuko
from madnis.nn import Flow as MadnisFlow
from nflows import distributions, flows, transforms
from timing import OURS, Rate, measure_rates, report
from torch import Tensor, nn

from surrogate_core.flows.coupling import CouplingFlow, FlowConfig

PAPER, PAPER_BATCH = FlowConfig(features=10), 2000
PEER_BATCHES = PAPER_BATCH, 16_000
OTHER_SHAPES = [
    (FlowConfig(features=4, blocks=6, hidden=32), 512),
    (FlowConfig(features=7, blocks=8, hidden=128, bins=16), 1237),
    (FlowConfig(features=20, blocks=6, hidden=256, layers=3), 4096),
]


class Peer(NamedTuple):
    model: nn.Module
    log_prob: Callable[[Tensor], Tensor]
    sample: Callable[[int], Tensor]


class _PlainNetwork(nn.Sequential):
    def __init__(self, shape: FlowConfig, inputs: int, outputs: int) -> None:
        sizes = [inputs] + [shape.hidden] * shape.layers
        hidden = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
        super().__init__(*hidden, nn.Linear(shape.hidden, outputs))
        self.hidden_features = shape.hidden

    def forward(self, x: Tensor, context: Any = None) -> Tensor:
        return super().forward(x)


def create_peers(shape: FlowConfig, device: str = "cpu") -> dict[str, Peer]:
    flow, size, bins = CouplingFlow(shape), shape.features, shape.bins
    couplings = [
        transforms.PiecewiseRationalQuadraticCouplingTransform(
            (torch.arange(size) + block) % 2, partial(_PlainNetwork, shape), bins, "linear", 5.0
        )
        for block in range(shape.blocks)
    ]
    by_nflows = flows.Flow(transforms.CompositeTransform(couplings), distributions.StandardNormal([size]))
    by_zuko = zuko.flows.NICE(
        size,
        transforms=shape.blocks,
        univariate=zuko.transforms.MonotonicRQSTransform,
        shapes=[(bins,), (bins,), (bins - 1,)],
        hidden_features=[shape.hidden] * shape.layers,
    )
    options = {"blocks": shape.blocks, "layers": shape.layers + 1, "units": shape.hidden, "bins": bins}
    by_madnis = MadnisFlow(size, uniform_latent=False, permutations="exchange", **options)
    for model in (flow, by_nflows, by_zuko, by_madnis):
        model.to(device)
    return {
        OURS: Peer(flow, lambda x: -flow.loss(x), lambda count: flow.generate(torch.randn(count, size, device=device))),
        "nflows": Peer(by_nflows, by_nflows.log_prob, by_nflows.sample),
        "zuko": Peer(by_zuko, lambda x: by_zuko().log_prob(x), lambda count: by_zuko().sample((count,))),
        "madnis": Peer(by_madnis, by_madnis.log_prob, partial(by_madnis.sample, device=torch.device(device))),
    }


def benchmark_training(shape: FlowConfig, batch: int, repeats: int) -> dict[str, Rate]:
    """Forward, backward and a step of fused Adam, the same for all."""
    x, steps = torch.randn(batch, shape.features), max(2, 10_000 // batch)

    def run(peer: Peer, optimiser: torch.optim.Optimizer) -> int:
        for _ in range(steps):
            optimiser.zero_grad()
            (-peer.log_prob(x).mean()).backward()
            optimiser.step()
        return steps * batch

    candidates = create_peers(shape).items()
    work = {name: partial(run, r, torch.optim.Adam(r.model.parameters(), fused=True)) for name, r in candidates}
    return measure_rates(work, repeats, settle=True)


@torch.no_grad()
def sample_in_batches(peer: Peer, count: int, batch: int) -> int:
    return sum(len(peer.sample(min(batch, count - start))) for start in range(0, count, batch))


def benchmark_sampling(shape: FlowConfig, repeats: int, count: int = 32_000) -> dict[str, Rate]:
    """Each peer at the better of two batch sizes; ours chooses its own."""
    candidates = create_peers(shape)
    batches = {name: [count] if name == OURS else PEER_BATCHES for name in candidates}
    work = {
        (name, batch): partial(sample_in_batches, peer, count, batch)
        for name, peer in candidates.items()
        for batch in batches[name]
    }
    rates = measure_rates(work, repeats, settle=True)
    return {name: max(rates[name, batch] for batch in batches[name]) for name in candidates}


def benchmark_shape(title: str, shape: FlowConfig, batch: int, repeats: int, count: int = 32_000) -> None:
    report(f"training, {title}", benchmark_training(shape, batch, repeats))
    report(f"sampling, {title}", benchmark_sampling(shape, repeats, count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper-only", action="store_true", help="leave out the other shapes and set-ups")
    options = parser.parse_args()
    benchmark_shape("the paper's three-jet flow", PAPER, PAPER_BATCH, 5)
    if options.paper_only:
        return
    for shape, batch in OTHER_SHAPES:
        title = f"{shape.features} dimensions, {shape.blocks} × {shape.layers} × {shape.hidden}, {shape.bins} bins"
        benchmark_shape(f"{title}, batch {batch:,}", shape, batch, 3, count=21_111)
    with patch.dict(os.environ, SURROGATE_COMPILE="0"):
        benchmark_shape("the paper's flow without kernels", PAPER, PAPER_BATCH, 3, count=16_000)
    torch.set_num_threads(1)
    benchmark_shape("the paper's flow on one thread", PAPER, PAPER_BATCH, 3, count=16_000)


if __name__ == "__main__":
    main()
