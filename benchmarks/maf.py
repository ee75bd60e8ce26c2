"""Training and sampling of the hadronic paper's conditional MAF, beside nflows at the same architecture."""

from collections.abc import Callable
from functools import partial

import torch
from nflows import distributions, flows, transforms
from timing import OURS, measure_rates, report
from torch import Tensor, nn

from surrogate_core.flows.autoregressive import AutoregressiveConfig, AutoregressiveFlow

BATCH, STEPS, SAMPLED = 2000, 2, 24_000


def build_nflows_flow(shape: AutoregressiveConfig) -> flows.Flow:
    layers = []
    for _ in range(shape.blocks):
        # nflows puts one hidden layer in front of its blocks.
        options = {"num_blocks": shape.layers - 1, "use_residual_blocks": False}
        layers.append(transforms.RandomPermutation(shape.features))
        layers.append(
            transforms.MaskedAffineAutoregressiveTransform(shape.features, shape.hidden, shape.context, **options)
        )
    return flows.Flow(transforms.CompositeTransform(layers), distributions.StandardNormal([shape.features]))


def benchmark_training(model: nn.Module, loss: Callable[[Tensor, Tensor], Tensor]) -> Callable[[], int]:
    optimiser = torch.optim.Adam(model.parameters(), 1e-5, fused=True)
    x, context = torch.rand(BATCH, 4) - 0.5, torch.rand(BATCH, 1)

    def steps() -> int:
        for _ in range(STEPS):
            optimiser.zero_grad()
            loss(x, context).mean().backward()
            optimiser.step()
        return STEPS * BATCH

    return steps


@torch.inference_mode()
def benchmark_sampling(draw: Callable[[Tensor], Tensor], batch: int) -> int:
    return sum(len(draw(context)) for context in torch.rand(SAMPLED, 1).split(batch))


def main() -> None:
    shape = AutoregressiveConfig()
    flow, peer = AutoregressiveFlow(shape), build_nflows_flow(shape)
    trainers = {
        OURS: benchmark_training(flow, flow.loss),
        "nflows": benchmark_training(peer, lambda *batch: -peer.log_prob(*batch)),
    }
    report("the paper's conditional MAF, training", measure_rates(trainers))
    samplers = {
        OURS: partial(
            benchmark_sampling, lambda context: flow.generate(torch.randn(len(context), 4), context), SAMPLED
        ),
        "nflows on batches of 4,000": partial(benchmark_sampling, partial(peer.sample, 1), 4000),
        "on one batch": partial(benchmark_sampling, partial(peer.sample, 1), SAMPLED),
    }
    report("the paper's conditional MAF, sampling", measure_rates(samplers, 3, settle=True))
    torch.set_num_threads(1)
    report("the paper's conditional MAF, sampling on one thread", measure_rates(samplers, 3))


if __name__ == "__main__":
    main()
