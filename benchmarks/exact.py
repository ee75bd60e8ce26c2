"""Exact events against MadGraph on the same card: `python benchmarks/exact.py [DIRECTORY [PROCESS...]]`.

It needs MadGraph and about 40 core-minutes. Times are CPU seconds. DIRECTORY keeps MadGraph's events and times,
and the runs, so that a repeated call continues. The name `tail` draws the figure of docs/exact.md.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import surrogate_core as sc
from surrogate_core.physics.observables import collider_observables
from surrogate_core.simulators.simulation import simulate_events
from surrogate_core.studies.exact.study import ExactStudy

LHC = "\nlaunch\nset ebeam 6800\nset dynamical_scale_choice 3\n"
CARDS = {
    "ttj": f"generate p p > t t~ j{LHC}",
    "ttjj": f"generate p p > t t~ j j{LHC}",
    "w3j": f"generate p p > w+ j j j{LHC}",
    "lljj": f"generate p p > e+ e- j j{LHC}set mmll 50\n",
    "ee": "generate e+ e- > mu+ mu- a\nlaunch\nset dynamical_scale_choice 4\n",
}
PRESET = os.environ.get("PRESET", "standard")
REFERENCE_EVENTS, TIMED_EVENTS, TAIL_EVENTS = 10_000, 20_000, 50_000
TAIL_START_GEV = 300


def measure_seconds(work: Callable[[], object], file: Path | None = None) -> float:
    """The CPU time of this process and its children. `file` keeps it, and `work` is skipped if it exists."""
    if file is not None and file.exists():
        return float(file.read_text())
    started = sum(os.times()[:4])
    work()
    seconds = sum(os.times()[:4]) - started
    if file is not None:
        file.write_text(str(seconds))
    return seconds


def train_model(run: Path, reference: Path) -> None:
    study = ExactStudy(run, preset=PRESET, events=reference)
    study.load()
    study.start_proposal()
    study.train_proposal()
    study.calibrate().save(run.with_suffix(".model"), overwrite=True)
    study.close()


def compare_process(directory: Path, name: str) -> None:
    card, reference, run = directory / f"{name}.card", directory / f"{name}.lhe.gz", directory / f"{name}-{PRESET}"
    card.write_text(CARDS[name])
    generate = lambda: simulate_events(card, REFERENCE_EVENTS, reference, seed=1, overwrite=True)  # noqa: E731
    madgraph_seconds = measure_seconds(generate, directory / f"{name}.seconds")
    setup_seconds = madgraph_seconds + measure_seconds(lambda: train_model(run, reference), run.with_suffix(".seconds"))
    model, truth = sc.load(run.with_suffix(".model")), sc.read_events(reference)
    model.sample(10, seed=0)  # loads the matrix element
    samples: list[sc.Events] = []
    rate = TIMED_EVENTS / measure_seconds(lambda: samples.append(model.sample(TIMED_EVENTS, seed=1)))
    output = run.with_suffix(".lhe.gz")
    writing_seconds = measure_seconds(lambda: sc.write_events(output, samples[0], overwrite=True))
    file_rate = 1 / (1 / rate + writing_seconds / TIMED_EVENTS)
    madgraph_rate, weight = len(truth) / madgraph_seconds, samples[0].weight
    cells = [
        CARDS[name].splitlines()[0].removeprefix("generate "),
        f"{truth.metadata.cross_section_pb:.5g} ± {truth.metadata.cross_section_error_pb or np.nan:.2g}",
        model.format_cross_section().removesuffix(" pb"),
        f"{model.efficiency:.1%}",
        f"{(weight - 1).sum() / weight.sum():.2%}",
        f"{madgraph_rate:,.0f}",
        *(f"{value:,.0f} ({value / madgraph_rate:.0f}×)" for value in (rate, file_rate)),
        f"{setup_seconds / 60:.1f}",
        f"{setup_seconds / (1 / madgraph_rate - 1 / file_rate):,.0f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def draw_tail_figure(directory: Path) -> None:
    """A fit of 10,000 tt̄j events, and the exact events whose proposal started from them."""
    import matplotlib.pyplot as plt

    if not (path := directory / f"ttj-{PRESET}.model").exists():
        compare_process(directory, "ttj")
    training = sc.read_events(directory / "ttj.lhe.gz")
    models = {"fit": sc.fit(training, progress=False), "exact": sc.load(path)}
    thresholds, fractions, errors = np.linspace(TAIL_START_GEV, 1500, 61), {}, {}
    where = f"pt_j1>{TAIL_START_GEV}"
    samples = {name: model.sample(TAIL_EVENTS, seed=1, dress=False, where=where) for name, model in models.items()}
    for name, events in (samples | {"MadGraph's 10,000 events": training}).items():
        weights = events.weight * (collider_observables(events).values["pt_j1"] > thresholds[:, None])
        scale = (models[name].yields(where).fraction if name in models else 1) / events.weight.sum()
        fractions[name], errors[name] = scale * weights.sum(1), scale * np.linalg.norm(weights, axis=1)
    figure, (top, bottom) = plt.subplots(2, sharex=True, height_ratios=[3, 2], figsize=(6, 4.6), layout="constrained")
    for name, values in fractions.items():
        style = {} if name in models else {"drawstyle": "steps-post", "color": "grey"}
        top.plot(thresholds, np.where(values > 0, values, np.nan), label=name, **style)
        if name in models:
            ratio, error = values / fractions["exact"], errors[name] / fractions["exact"]
            bottom.plot(thresholds, ratio)
            bottom.fill_between(thresholds, ratio - error, ratio + error, alpha=0.25)
    row = np.abs(np.log(fractions["exact"] / 1e-4)).argmin()
    for axis in (top, bottom):
        axis.axvline(thresholds[row], color="black", linestyle=":", linewidth=1)
    top.set(yscale="log", ylabel="fraction above the threshold")
    bottom.set(xlabel="threshold on pT(j) [GeV]", ylabel="ratio to exact")
    top.legend()
    figure.savefig(directory / "exact-tail.png", dpi=110)
    for name, values in fractions.items():
        print(f"{name} above {thresholds[row]:.0f} GeV: {values[row]:.2e} ± {errors[name][row]:.1e}")
    print("The fit's own error:", models["fit"].yields(f"pt_j1>{thresholds[row]}"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        output_directory = Path(sys.argv[1] if sys.argv[1:] else scratch)
        output_directory.mkdir(parents=True, exist_ok=True)
        print("| process | MadGraph σ | σ | efficiency | excess | MadGraph | exact | to file | set-up | break-even |")
        for process in sys.argv[2:] or CARDS:
            draw_tail_figure(output_directory) if process == "tail" else compare_process(output_directory, process)
