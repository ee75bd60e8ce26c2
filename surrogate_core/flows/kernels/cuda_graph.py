"""Record a function's work on a GPU once, and replay it as one CUDA graph.

A training step is hundreds of tiny operations, and launching each from Python takes longer than running it.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor


class CudaGraph:
    """`function` must run the same operations on the same shapes in each call, and move nothing to or from the CPU.

    The gradients that it sets are the same tensors after every call.
    """

    def __init__(self, function: Callable[..., tuple[Tensor, ...]]) -> None:
        self._function = function
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        with torch.cuda.device(arguments[0].device):
            self._graph = self._graph or self._capture(*arguments)
            for recorded, argument in zip(self._arguments, arguments, strict=True):
                recorded.copy_(argument)
            self._graph.replay()
        return tuple(result.clone() for result in self._results)

    def _capture(self, *arguments: Tensor) -> torch.cuda.CUDAGraph:
        with torch.inference_mode(False):  # a later call may be outside that mode
            self._arguments = [argument.clone() for argument in arguments]
        graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(arguments[0].device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            self._function(*self._arguments)  # libraries and kernels set themselves up at first use
        with _disable_garbage_collection(), torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._results = self._function(*self._arguments)
        return graph


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Freeing an earlier graph invalidates a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all graphs, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)
