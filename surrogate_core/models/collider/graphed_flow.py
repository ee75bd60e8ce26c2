"""Sampling a trained flow on a GPU, where launching its operations takes longer than running them."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from surrogate_core.flows.kernels.cuda_graph import CudaGraph
from surrogate_core.models.collider.arrangements import Kinds, expand_kinds
from surrogate_core.models.collider.construction import construct
from surrogate_core.models.collider.flow import EventFlow, Sampler

MIN_GRAPH_EVENTS = 2**12
GRAPH_SIZE_STEP = 2**15
"""Batches are padded to a multiple of this, since each size needs a graph of its own."""


class GraphedFlow:
    """The CUDA graphs hold the flow's limits as constants, so the flow must not be prepared again."""

    def __init__(self, flow: EventFlow) -> None:
        self._flow = flow
        # A bound method would make a reference cycle, which would delay freeing the graphs' memory.
        self._construct = partial(_construct_events, flow, flow.marginals.limits.tolist())
        self._graphs: dict[int, CudaGraph] = {}

    @torch.no_grad()
    def generate(self, z: Tensor, kinds: Kinds) -> tuple[Tensor, Tensor, Tensor]:
        """The momenta, masses and mask of `EventFlow.generate`."""
        count, padding = len(z), -len(z) % GRAPH_SIZE_STEP
        graph = self._graphs.setdefault(count + padding, CudaGraph(self._construct))
        results = graph(pad(z.T, (0, padding)), pad(expand_kinds(kinds, count, z.device).T, (0, padding)))
        momenta, masses, is_physical = (result[:count] for result in results)
        return momenta, masses, is_physical & self._flow.mask_inside_cuts(kinds, momenta)


def _construct_events(flow: EventFlow, limits: list[list[float]], latent: Tensor, kinds: Tensor) -> tuple[Tensor, ...]:
    return construct(flow.layout, kinds.T, Sampler(flow, latent, limits))
