"""A thread pool that runs one job on each core.

Torch spreads single operations over the cores, which gains little on products as small as a conditioner's and
nothing on short vectors. Whole jobs share no data, so they scale almost perfectly.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from threading import Barrier
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.func import debug_unwrap

from surrogate_core.cores import count_threads

# torch's default ignores a container's quota and a batch allocation.
# Any such call also stops MKL from choosing its own thread counts. Made only with the first pool, it would come at
# another stage of a resumed run than of an unbroken one.
torch.set_num_threads(min(torch.get_num_threads(), count_threads()))


@contextmanager
def use_one_thread() -> Iterator[None]:
    """For results that must equal those of a shard, since other thread counts round differently."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def is_transformed(*tensors: Tensor) -> bool:
    """Whether torch.func or forward-mode differentiation follows a tensor. Both are local to the calling thread."""
    return any(debug_unwrap(tensor) is not tensor or unpack_dual(tensor).tangent is not None for tensor in tensors)


def run_on_threads[Result](function: Callable[..., Result], jobs: Sequence[Sequence[Any]]) -> list[Result]:
    """`function(*job)` for each job, on up to `torch.get_num_threads()` threads. No tensor may be transformed."""
    thread_count = torch.get_num_threads()
    if thread_count == 1 or len(jobs) == 1:
        return [function(*job) for job in jobs]
    inference, gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

    def run_in_callers_mode(*job: Any) -> Result:
        with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
            return function(*job)

    pool = _get_pool(thread_count, os.getpid())
    futures = [pool.submit(copy_context().run, run_in_callers_mode, *job) for job in jobs]
    try:
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


@cache
def _get_pool(thread_count: int, pid: int) -> ThreadPoolExecutor:
    """Workers on which torch uses one thread. The cache key includes `pid`, because threads do not survive a fork."""
    pool, all_started = ThreadPoolExecutor(thread_count), Barrier(thread_count)

    def limit_to_one_thread(_: int) -> None:
        torch.get_num_threads()  # or torch would apply its default to this thread later
        torch.set_num_threads(1)
        all_started.wait()

    list(pool.map(limit_to_one_thread, range(thread_count)))
    torch.set_num_threads(thread_count)  # the workers also changed the default for new threads
    return pool
