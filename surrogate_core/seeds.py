"""Independent random streams from one seed."""

import hashlib
import secrets
from numbers import Integral

from surrogate_core.errors import SurrogateError
from surrogate_core.progress import print_status

SEED_LIMIT = 2**63


def derive_seed(seed: int, *names: str | int | float) -> int:
    """A 63-bit seed that depends only on `seed` and `names`, so no stream shifts when another is added."""
    digest = hashlib.sha256("\0".join(map(str, (seed, *names))).encode()).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def draw_fresh_seed() -> int:
    """A seed from the operating system's entropy. It has 53 bits, so that it survives a conversion to float64."""
    return secrets.randbits(53)


def resolve_seed(seed: int | None) -> int:
    """`seed` after validation. For None it is a fresh one, which is printed."""
    if seed is None:
        seed = draw_fresh_seed()
        print_status(f"Using seed {seed}.")
    if not isinstance(seed, Integral) or not 0 <= int(seed) < SEED_LIMIT:
        raise SurrogateError(f"Invalid seed {seed!r}. Give an integer from 0 to {SEED_LIMIT - 1}.")
    return int(seed)
