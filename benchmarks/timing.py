"""Timing rivals side by side, and printing the result as rows of a Markdown table."""

import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

OURS = "ours"


class Rate(NamedTuple):
    """Events a second: the median over repeats, and half their range."""

    median: float
    spread: float

    def __str__(self) -> str:
        return f"{self.median:,.0f} ± {self.spread:,.0f}"


def summarise_rates(rates: list[float]) -> Rate:
    return Rate(statistics.median(rates), (max(rates) - min(rates)) / 2)


def measure_rates(work: Mapping[str, Callable[[], float]], repeats: int = 5, settle: bool = False) -> dict[str, Rate]:
    """Each of `work` returns how many events it handled. After a warm-up they take turns, so drift hits all alike.

    With `settle`, every turn has its own warm-up, or one rival would pay for releasing the memory of the last.
    """
    rates: dict[str, list[float]] = {name: [] for name in work}
    if not settle:
        for run in work.values():
            run()
    for _ in range(repeats):
        for name, run in work.items():
            if settle:
                run()
            started = time.perf_counter()
            events = run()
            rates[name].append(events / (time.perf_counter() - started))
    return {name: summarise_rates(values) for name, values in rates.items()}


def report(work: str, rates: Mapping[str, Rate]) -> float:
    """Print `OURS` beside its peers, and return its ratio to the fastest of them."""
    peers = {name: rate for name, rate in rates.items() if name != OURS}
    ratio = rates[OURS].median / max(rate.median for rate in peers.values())
    listed = "; ".join(f"{name} {rate}" for name, rate in peers.items())
    print(f"| {work} | {rates[OURS]} | {listed} | {ratio:.1f}× |", flush=True)
    return ratio
