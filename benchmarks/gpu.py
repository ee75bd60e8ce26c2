"""Every check on a GPU: the CUDA tests, the paper's three-jet flow beside nflows, zuko and madnis, and a fit's rate.

python benchmarks/gpu.py [RUN] [--device cpu] [--no-tests]

RUN is a fit of W + 3 jets. Without one, the bundled sample is fitted first, at the preset `quick`.
`--device cpu` tries the script itself on a machine without a GPU.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
from flows import PAPER, PAPER_BATCH, Peer, create_peers
from timing import OURS, Rate, measure_rates, report

import surrogate_core as sc
from surrogate_core.events import bundled_sample
from surrogate_core.flows.schedule import Schedule
from surrogate_core.flows.training import Examples, train

SAMPLED_EVENTS = {"cuda": 2**18, "cpu": 2**10}


def benchmark_training(device: str, repeats: int = 3) -> dict[str, Rate]:
    """The peers take bare steps of fused Adam. Ours is a whole round of `train`, validation included."""
    x, candidates = torch.randn(20 * PAPER_BATCH, PAPER.features, device=device), create_peers(PAPER, device)

    def steps(peer: Peer, optimiser: torch.optim.Optimizer) -> int:
        for batch in x.split(PAPER_BATCH):
            optimiser.zero_grad()
            (-peer.log_prob(batch).mean()).backward()
            optimiser.step()
        torch.get_device_module(device).synchronize()
        return len(x)

    def one_round() -> int:
        schedule = Schedule(steps=100, batch=PAPER_BATCH, learning_rate=1e-3, optimiser="adam", rounds=1)
        train(candidates[OURS].model, Examples(x), Examples(x[:PAPER_BATCH]), schedule)
        return schedule.steps * schedule.batch

    work = {
        name: partial(steps, r, torch.optim.Adam(r.model.parameters(), fused=True)) for name, r in candidates.items()
    }
    return measure_rates(work | {OURS: one_round}, repeats)


def benchmark_sampling(device: str, repeats: int = 5) -> dict[str, Rate]:
    @torch.no_grad()
    def run(peer: Peer) -> int:
        count = sum(len(peer.sample(SAMPLED_EVENTS[device])) for _ in range(4))
        torch.get_device_module(device).synchronize()
        return count

    return measure_rates({name: partial(run, peer) for name, peer in create_peers(PAPER, device).items()}, repeats)


def benchmark_fit(device: str, run: str | None, repeats: int = 3) -> Rate:
    """Outgoing momenta in the host's memory."""
    if run is None:
        model = sc.fit(bundled_sample("w3j"), preset="quick", device=device, progress=False)
    else:
        model = sc.load(run, device=device)
    count = 8 * SAMPLED_EVENTS[device]
    return measure_rates({OURS: lambda: len(model.sample(count, seed=0, dress=False))}, repeats)[OURS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?")
    parser.add_argument("--device", choices=SAMPLED_EVENTS, default="cuda")
    parser.add_argument("--no-tests", action="store_true", help="only the timings")
    options = parser.parse_args()
    device = options.device
    if not torch.get_device_module(device).is_available():
        print("torch finds no GPU, so none is timed.", file=sys.stderr)
        return
    name = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    report(f"training the paper's three-jet flow, {name}", benchmark_training(device))
    report("sampling it", benchmark_sampling(device))
    print(f"| sampling a W + 3 jet fit | {benchmark_fit(device, options.run)} | | |", flush=True)
    if not options.no_tests:
        command = [sys.executable, "-m", "pytest", "--quiet", "-m", "gpu"]
        sys.exit(subprocess.run(command, cwd=Path(__file__).parents[1], stdout=sys.stderr).returncode)


if __name__ == "__main__":
    main()
