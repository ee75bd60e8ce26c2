"""torch generators that depend on all bits of a seed.

`manual_seed` uses only 32, so among the 50,000 chunks of 10¹⁰ events, two would often be equal.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

from surrogate_core.flows.training import fork_random_state

STATE_WORDS = 624
_use_all_bits = ContextVar("use_all_bits", default=False)


@contextmanager
def seed_sampling(seed: int, use_all_bits: bool = False) -> Iterator[None]:
    """As `seeded`. `use_all_bits` also applies to nested blocks, and to `create_generator` inside them."""
    token = _use_all_bits.set(use_all_bits or _use_all_bits.get())
    try:
        with fork_random_state(seed):
            torch.set_rng_state(create_generator(seed).get_state())
            yield
    finally:
        _use_all_bits.reset(token)


def create_generator(seed: int) -> torch.Generator:
    """A CPU generator, for a model that samples from streams of its own."""
    generator = torch.Generator().manual_seed(seed)
    if _use_all_bits.get():
        state = generator.get_state()
        words = state.view(torch.int64)[3 : 3 + STATE_WORDS]  # the Mersenne Twister's, after the seed and two counters
        words.copy_(torch.from_numpy(np.random.SeedSequence(seed).generate_state(STATE_WORDS).astype(np.int64)))
        generator.set_state(state)
    return generator
