"""Effective events a second of the default HMC and of the paper's, on one W + 3 jet model, burn-in included.

python benchmarks/hmc.py [RUN] [--effective 100000]

Without RUN, a finished three_jet run, it trains the `quick` preset's Mahambo flow and Elfs classifier first. The
paper's settings would take over an hour, so their cost is extrapolated from a few states, each counted as independent.
"""

import argparse
import math
import os
import tempfile
import time
from unittest.mock import patch

import torch
from timing import OURS, Rate, measure_rates, report

from surrogate_core.refine.chains import sample_chains
from surrogate_core.refine.hmc import compute_state, run_hmc_step
from surrogate_core.refine.hmc_settings import PAPER_HMC, HmcSettings
from surrogate_core.refine.latent import WeightedLatent
from surrogate_core.runs import Run
from surrogate_core.studies.jets.study import ThreeJetStudy
from surrogate_core.studies.loading import load_model

VARIANT = "mahambo_dctr"


def create_quick_run(directory: str) -> Run:
    study = ThreeJetStudy(directory, preset="quick", auc_events=100, dressing_steps=1)
    study.flow("mahambo", "mahambo")
    study.dctr(VARIANT, "mahambo", "elfs")
    return study.finish()


def measure_default_rate(target: WeightedLatent, target_count: int) -> Rate:
    """Draws until the chains are worth `target_count` events; every draw pays for its own starts and burn-in."""
    started, effective_count, correlation_time = time.perf_counter(), 0.0, 1.0
    random = torch.Generator().manual_seed(0)
    while effective_count < target_count:
        chains = sample_chains(
            target, math.ceil(1.1 * (target_count - effective_count) * correlation_time), HmcSettings(), random
        )
        if chains.failure:
            raise SystemExit(chains.failure)
        effective_count += chains.diagnostics["effective_events"]
        correlation_time = chains.diagnostics["autocorrelation_time"]
    return Rate(effective_count / (time.perf_counter() - started), 0)


def measure_paper_rate(target: WeightedLatent, target_count: int) -> Rate:
    random = torch.Generator().manual_seed(0)
    state = compute_state(target.normal(PAPER_HMC.chains, random), target.log_weight)
    transitions = PAPER_HMC.burn_in + target_count / PAPER_HMC.chains

    def transition() -> float:
        run_hmc_step(state, target.log_weight, PAPER_HMC.step_size, PAPER_HMC.steps, random)
        return target_count / transitions

    with patch.dict(os.environ, SURROGATE_COMPILE="0"):
        return measure_rates({"paper": transition})["paper"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?")
    parser.add_argument("--effective", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        target = load_model(Run(options.run) if options.run else create_quick_run(directory), VARIANT, "cpu").latent
        rates = {
            "the paper's settings, uncompiled, at most": measure_paper_rate(target, options.effective),
            OURS: measure_default_rate(target, options.effective),
        }
    report(f"HMC on three jets, {options.effective:,} effective events", rates)


if __name__ == "__main__":
    main()
