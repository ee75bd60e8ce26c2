"""Random weight conventions through random chains of operations, against a cross-section that the test tracks."""

from itertools import count

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import surrogate_core as sc
from surrogate_core.events import iter_events
from surrogate_core.events.conversion import convert_events

SUFFIXES = ["lhe", "parquet", "hepmc", "root", "h5", "npz", "npy", "csv"]
CONVENTIONS = ["1", "2", "3", "4", "sum", "unity", "trials", "stale header", "zero weights"]
TINY_FIT = {"steps": 1, "classifier_steps": 1, "dressing_steps": 1, "hidden": 4, "scored_events": 100}

conventions = st.lists(st.sampled_from(CONVENTIONS), min_size=1, max_size=3)
steps = st.lists(
    st.tuples(
        st.sampled_from(["select", "select chunks", "convert", "limit", "split and merge"]), st.sampled_from(SUFFIXES)
    ),
    max_size=3,
)


def write_input(write_lhe, path, convention, cross_section, event_count, is_weighted, seed):
    """Returns each event's share of the cross-section in pb."""
    random = np.random.default_rng(seed)
    weights = np.ones(event_count)
    if is_weighted:
        weights = random.uniform(0.5, 1.5, event_count) * np.where(np.arange(event_count) % 16 == 7, -1, 1)
    if convention == "zero weights":
        weights[::4] = 0
    in_pb, trials = cross_section * weights / weights.mean(), random.integers(1, 9, event_count)
    stated, unknown = (cross_section, 0), (-1, -1)
    file_weights, idwtup, process, options = {
        "1": (in_pb, 1, unknown, {}),
        "2": (0.3 * weights, 2, stated, {}),
        "3": (weights, 3, stated, {}),
        "4": (in_pb, 4, stated, {}),
        "sum": (in_pb / event_count, 4, stated, {"header": "<MGRunCard>\nsum = event_norm\n</MGRunCard>"}),
        "unity": (weights, 4, stated, {"header": "<MGRunCard>\nunity = event_norm\n</MGRunCard>"}),
        "trials": (in_pb * trials.mean(), 3, (1, 1), {"trials": trials}),
        "stale header": (in_pb, 4, (3 * cross_section, 0), {}),
        "zero weights": (in_pb, 4, unknown, {}),
    }[convention]
    write_lhe(path, file_weights, -idwtup if is_weighted else idwtup, [process], seed=seed, **options)
    return in_pb / event_count


def passes_cut(events, threshold):
    return np.abs(events.particles["pz"][events.offsets[1:] - 1]) > threshold


def apply_step(step, inputs, paths, contributions, threshold):
    """The step's output files, and each remaining event's share of the cross-section in pb."""
    name, suffix = step
    output = next(paths).with_suffix(f".{suffix}")
    if name == "convert":
        convert_events(inputs, output)
        return output, contributions
    if name == "limit":
        kept = contributions[: convert_events(inputs, output, limit=len(contributions) * 4 // 5)]
        return output, kept * contributions.sum() / kept.sum()
    events = sc.read_events(inputs)
    if name == "split and merge":
        outputs, parts = (
            [output, next(paths).with_suffix(".lhe")],
            [slice(len(events) // 3), slice(len(events) // 3, None)],
        )
        for path, part in zip(outputs, parts, strict=True):
            sc.write_events(path, events[part])
        shares = [contributions[part] / contributions[part].mean() for part in parts]
        return outputs, np.concatenate(shares) * contributions.mean()
    if name == "select":
        sc.write_events(output, events[passes_cut(events, threshold)])
    else:
        sc.write_events(output, (chunk[passes_cut(chunk, threshold)] for chunk in iter_events(inputs, size=16)))
    return output, contributions[passes_cut(events, threshold)]


def check_chain(directory, write_lhe, parse_lhe, file_conventions, chain, cross_section, is_weighted, event_count):
    paths = (directory / str(index) for index in count())
    inputs, contributions = [], []
    for seed, convention in enumerate(file_conventions):
        inputs.append(next(paths).with_suffix(".lhe"))
        size = event_count + 20 * seed
        contributions.append(
            size * write_input(write_lhe, inputs[-1], convention, cross_section, size, is_weighted, seed)
        )
    contributions = np.concatenate(contributions) / sum(map(len, contributions))
    for index, step in enumerate(chain):
        if step[0] == "sample":
            model = sc.fit(inputs, preset="smoke", progress=False, **TINY_FIT)
            sc.write_events(inputs := next(paths).with_suffix(f".{step[1]}"), model.sample(100, seed=1))
            contributions = np.full(100, contributions.sum() / 100)
        else:
            inputs, contributions = apply_step(step, inputs, paths, contributions, threshold=4 * (index + 1))
    for suffix in SUFFIXES:
        convert_events(inputs, output := directory / f"final.{suffix}")
        events = sc.read_events(output)
        assert events.metadata.cross_section_pb == pytest.approx(contributions.sum(), rel=1e-6), suffix
        np.testing.assert_allclose(events.weight / events.weight.sum(), contributions / contributions.sum(), rtol=1e-5)
    idwtup, header_value, weights = parse_lhe(directory / "final.lhe")
    # What Pythia reports
    assert weights.mean() * (1 if abs(idwtup) == 4 else header_value) == pytest.approx(contributions.sum(), rel=1e-6)
    assert header_value == pytest.approx(contributions.sum(), rel=1e-6)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(conventions, steps, st.sampled_from([3e-5, 0.7, 100, 2e9]), st.booleans())
def test_chains_keep_the_cross_section_in_every_format(
    tmp_path_factory, write_lhe, parse_lhe, file_conventions, chain, cross_section, is_weighted
):
    directory = tmp_path_factory.mktemp("chain")
    check_chain(directory, write_lhe, parse_lhe, file_conventions, chain, cross_section, is_weighted, event_count=60)


@settings(max_examples=3, derandomize=True, deadline=None, phases=[Phase.explicit, Phase.generate])
@given(conventions, steps.map(lambda chain: chain[:1]), st.sampled_from(SUFFIXES), steps, st.booleans())
@example(["zero weights", "sum"], [("select", "csv")], "lhe", [("select", "hepmc")], True)
def test_chains_through_a_model_keep_the_cross_section(
    tmp_path_factory, write_lhe, parse_lhe, file_conventions, before, suffix, after, is_weighted
):
    directory, chain = tmp_path_factory.mktemp("chain"), [*before, ("sample", suffix), *after]
    check_chain(
        directory, write_lhe, parse_lhe, file_conventions, chain, 100, is_weighted, 1800 // len(file_conventions)
    )
