"""Events after the shower beside Pythia's shower, hadronisation and clustering, in processor time on one core.

python benchmarks/reconstructed.py [CARD MODEL]...

It needs Pythia: `surrogate simulate --install pythia`. Without arguments, each bundled card gets a model with the
sizes of the preset `standard` and a short training. The rate depends on the sizes and on the multiplicities.
"""

import argparse
import resource
import time
from itertools import batched
from pathlib import Path

import torch
from timing import OURS, report, summarise_rates

import surrogate_core as sc
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.simulators.installation import find_program
from surrogate_core.simulators.pythia_jets import find_pythia_card, generate_pythia_events

HIDDEN_UNITS = {"z-jets": 60, "ttbar": 72}
"""Those that a fit of a large file from each card chooses."""
PYTHIA_EVENTS, SAMPLED_EVENTS, REPEATS = 2000, 200_000, 3


def run_pythia(card: str, event_count: int, seed: int) -> tuple[Events, float]:
    """The events, and the processor time that Pythia took."""
    started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    arguments = find_program("pythia"), find_pythia_card(card), event_count, seed, 1, lambda *_: None
    (events,) = generate_pythia_events(*arguments)
    return events, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - started


def compare_rates(card: str, model_path: str | None) -> None:
    """Each variant takes turns with Pythia, so that a drift of the processor's speed hits both alike."""
    start_up = run_pythia(card, 1, 0)[1]  # not held against Pythia
    if model_path is None:
        events = run_pythia(card, REPEATS * PYTHIA_EVENTS, REPEATS)[0]
        models = [sc.fit(events, preset="quick", hidden=HIDDEN_UNITS[card], scored_events=1000, progress=False)]
    else:
        models = [sc.load(model_path)]
        if Path(model_path).is_dir() and models[0].record.variant != "flow":
            models.append(sc.load(model_path, variant="flow"))
    pythia_rates, rates = [], {model.record.variant: list[float]() for model in models}
    for seed in range(REPEATS):
        pythia_rates.append(PYTHIA_EVENTS / (run_pythia(card, PYTHIA_EVENTS, seed)[1] - start_up))
        for model in models:
            model.sample(1000, seed=seed)
            started = time.process_time()
            model.sample(SAMPLED_EVENTS, seed=seed)
            rates[model.record.variant].append(SAMPLED_EVENTS / (time.process_time() - started))
    for variant, own in rates.items():
        work = f"{card} after the shower, variant {variant}, one core"
        report(work, {OURS: summarise_rates(own), "Pythia": summarise_rates(pythia_rates)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", metavar="CARD MODEL")
    if len(pairs := parser.parse_args().pairs) % 2:
        parser.error("Each card needs a model.")
    torch.set_num_threads(1)
    try:
        for card, model_path in list(batched(pairs, 2)) or [(card, None) for card in HIDDEN_UNITS]:
            compare_rates(card, model_path)
    except SurrogateError as error:
        print(f"| events after the shower | not run: {error} | | |")


if __name__ == "__main__":
    main()
