from dataclasses import asdict, replace

import numpy as np
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, iter_events, read_events, split_events, write_events
from surrogate_core.events.conversion import convert_events
from surrogate_core.events.normalisation import WeightSums
from surrogate_core.physics.summary import describe, summarise
from surrogate_core.simulators.pythia import shower


def format_card(event_norm):
    return {"header": f"<MGRunCard>\n {event_norm} = event_norm ! the weights' norm\n</MGRunCard>"}


SIGNS = np.tile([1, 1, -1, 1], 10)
TWO_PROCESSES = {"process_ids": [1, 1, 1, 2] * 10}
# weights, IDWTUP, process lines, further arguments of write_lhe, cross-section
CONVENTIONS = {
    "average": ([100] * 40, -4, [(100, 1)], format_card("average"), 100),
    "sum": ([2.5] * 40, 3, [(100, 1)], {}, 100),
    "sum under -4": ([2.5] * 40, -4, [(100, 1)], format_card("sum"), 100),
    "sum under -4, cut short": ([2.5] * 20, -4, [(100, 1)], format_card("sum"), 100),
    "sum without a header value": ([2.5] * 40, -4, [(-1, -1)], format_card("sum"), 100),
    "unity under -4": (SIGNS, -4, [(100, 1)], format_card("unity"), 100),
    "bias": ([20, 180] * 20, -4, [(100, 1)], format_card("bias"), 100),
    "unit weights": ([1] * 40, 3, [(100, 1)], {}, 100),
    "signs": (SIGNS, -3, [(100, 1)], {}, 100),
    "signs in pb": (200 * SIGNS, -4, [(-1, -1)], {}, 100),
    "zero weights": ([100] * 9 + [0] * 16, 4, [(100, 1)], {}, 36),
    "trials": ([400] * 40, 3, [(1, 1)], {"trials": [1, 7] * 20}, 100),
    "trials under 4": ([400] * 40, 4, [(100, 1)], {"trials": [4] * 40}, 100),
    "IDWTUP 1": ([100] * 40, 1, [(0, 0)], {}, 100),
    "IDWTUP -1": (200 * SIGNS, -1, [(70, 1)], {}, 100),
    "IDWTUP 1, two processes": ([75, 75, 75, 25] * 10, 1, [(0, 0), (0, 0)], TWO_PROCESSES, 100),
    "IDWTUP 2": ([0.2, 0.6] * 20, 2, [(100, 1)], {}, 100),
    "IDWTUP 2, two processes": ([1] * 40, 2, [(40, 1), (60, 1)], TWO_PROCESSES, 100),
    "event groups": ([1100, -1000] * 10, -4, [(-1, -1)], {"group_size": 2}, 100),
}


@pytest.fixture
def write_convention(write_lhe, tmp_path):
    def write(name):
        weights, idwtup, processes, options, expected = CONVENTIONS[name]
        return write_lhe(tmp_path / "input.lhe", weights, idwtup, processes, **options), expected

    return write


@pytest.fixture
def weighted(write_lhe, tmp_path):
    """60 events of 100 pb, whose weights are 10, 100 and 190 in turn."""
    return read_events(write_lhe(tmp_path / "weighted.lhe", [10, 100, 190] * 20, 4, [(100, 1)]))


@pytest.mark.parametrize("name", CONVENTIONS)
def test_every_convention_gives_its_cross_section(name, write_convention, parse_lhe, tmp_path):
    path, expected = write_convention(name)
    assert read_events(path).metadata.cross_section_pb == pytest.approx(expected)
    assert next(iter_events(path, size=3)).metadata.cross_section_pb == pytest.approx(expected)
    for suffix in ("lhe", "hepmc", "csv"):
        convert_events(path, tmp_path / f"output.{suffix}")
        assert read_events(tmp_path / f"output.{suffix}").metadata.cross_section_pb == pytest.approx(expected)
    convert_events(tmp_path / "output.csv", tmp_path / "from_csv.lhe")
    for output in ("output.lhe", "from_csv.lhe"):
        idwtup, header_value, weights = parse_lhe(tmp_path / output)
        text = (tmp_path / output).read_text()
        assert header_value == pytest.approx(expected) and (idwtup < 0 or weights.min() >= 0)
        mean_weight = weights.sum() / (text.count("<eventgroup>") or len(weights))
        assert mean_weight == pytest.approx(expected if abs(idwtup) == 4 else 1)
        assert "trials" not in text and ("event_norm" not in text or "average = " in text or "bias = " in text)
        back = read_events(tmp_path / output)
        np.testing.assert_allclose(back.columns["weight_up"], 2 * back.weight)


@pytest.mark.simulator
@pytest.mark.parametrize("name", [name for name in CONVENTIONS if name != "event groups"])
@pytest.mark.parametrize("suffix", ["lhe", "csv"])
def test_pythia_reports_the_cross_section(name, suffix, write_convention, tmp_path):
    path, expected = write_convention(name)
    if suffix == "csv":
        convert_events(path, path := tmp_path / "between.csv")
    convert_events(path, tmp_path / "output.lhe")
    result = shower(tmp_path / "output.lhe", settings=["PartonLevel:all = off"])
    assert result.cross_section_pb == pytest.approx(expected, rel=1e-6)


@pytest.mark.simulator
def test_pythia_reports_the_cross_section_after_merging_selecting_and_rescaling(write_lhe, tmp_path):
    files = [
        write_lhe(tmp_path / "average.lhe", [100] * 20, -4, [(100, 1)], seed=1),
        write_lhe(tmp_path / "sum.lhe", [2.5] * 40, 3, [(100, 1)], seed=2),
    ]
    convert_events(files, tmp_path / "100.lhe")
    convert_events(files, tmp_path / "150.lhe", known={"cross_section_pb": 150})
    write_events(tmp_path / "25.lhe", read_events(files)[np.arange(60) % 4 == 0])
    for expected in (100, 150, 25):
        result = shower(tmp_path / f"{expected}.lhe", settings=["PartonLevel:all = off"])
        assert result.cross_section_pb == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(("name", "fraction"), [("IDWTUP 1, two processes", 0.25), ("IDWTUP 2, two processes", 0.6)])
def test_processes_get_their_fraction_of_the_weight(name, fraction, write_convention):
    events = read_events(write_convention(name)[0])
    assert events.weight[events.columns["process_id"] == 2].sum() / events.weight.sum() == pytest.approx(fraction)


@pytest.mark.parametrize(("idwtup", "expected", "binding"), [(4, 36, "the weights"), (3, 100, "the header")])
def test_a_disagreement_is_reported_once(idwtup, expected, binding, write_lhe, tmp_path, caplog):
    summary = summarise(write_lhe(tmp_path / "a.lhe", [100] * 9 + [0] * 16, idwtup, [(100, 1)]))
    assert summary["cross_section_pb"] == expected
    assert caplog.text.count("states 100 pb, but the weights give 36 pb") == 1 and f"from {binding}" in caplog.text


def test_a_fluctuation_keeps_the_header_and_the_weights(write_lhe, parse_lhe, tmp_path, caplog):
    convert_events(write_lhe(tmp_path / "a.lhe", 200 * SIGNS, -4, [(101, 1)]), tmp_path / "b.lhe")
    _, header_value, weights = parse_lhe(tmp_path / "b.lhe")
    assert header_value == 101 and weights.tolist() == (200 * SIGNS).tolist() and not caplog.text


def test_event_groups_are_counted_and_kept_whole(write_lhe, tmp_path):
    path = write_lhe(tmp_path / "a.lhe", [1100, -600, -400] * 200, -4, [(-1, -1)], group_size=3)
    summary = summarise(path)
    assert (summary["event_groups"], summary["cross_section_pb"]) == (200, 100)
    assert "600 in 200 groups" in describe(summary) and "counter-events" in summary["not_showerable_because"]
    chunks = list(iter_events(path, size=1))
    assert len(chunks) > 1 and Events.concatenate(chunks).columns["event_group"].tolist() == [*np.arange(600) // 3 * 3]
    assert convert_events(path, tmp_path / "b.hepmc", limit=4) == 6
    numbers = [line.split()[1] for line in (tmp_path / "b.hepmc").read_text().splitlines() if line.startswith("E ")]
    assert numbers == list("000111")


@pytest.mark.parametrize("suffix", ["lhe", "parquet"])
def test_a_given_cross_section_scales_header_and_weights(suffix, write_convention, surrogate, tmp_path):
    output = tmp_path / f"output.{suffix}"
    assert surrogate("convert", write_convention("signs in pb")[0], output, "--cross-section", 150).code == 0
    events = read_events(output)
    assert (events.metadata.cross_section_pb, events.weight.mean()) == pytest.approx((150, 150))


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf"])
def test_an_invalid_cross_section_is_refused(value, write_convention, surrogate, tmp_path):
    result = surrogate("convert", write_convention("sum")[0], tmp_path / "a.parquet", "--cross-section", value)
    assert "Invalid cross-section" in result.refusal()


def test_a_limit_keeps_the_cross_section_of_weights_that_sum_to_it(write_lhe, parse_lhe, tmp_path, monkeypatch):
    monkeypatch.setattr("surrogate_core.events.files.CHUNK_EVENTS", 10)
    path = write_lhe(tmp_path / "a.lhe", [100 / 3000] * 3000, -4, [(100, 1)])
    convert_events(path, tmp_path / "b.lhe", limit=5)
    assert parse_lhe(tmp_path / "b.lhe")[2] == pytest.approx([100] * 5)


def test_an_unknown_cross_section_is_not_invented(weighted, tmp_path, caplog):
    write_events(tmp_path / "a.lhe", replace(weighted, metadata=Metadata(sqrt_s_gev=13000)))
    assert "cross-section is unknown" in caplog.text
    assert read_events(tmp_path / "a.lhe").metadata.cross_section_pb is None


def test_a_mask_takes_its_fraction_and_a_slice_keeps_all(weighted):
    mask = weighted.weight > 50
    for selected in (weighted[mask], weighted[np.flatnonzero(mask)], weighted[::-1][mask[::-1]]):
        assert selected.metadata.cross_section_pb == pytest.approx(100 * 290 / 300)
        assert set(selected.weight) == {100, 190}
    for part in (weighted[:2], weighted[::3], weighted[np.arange(9)], weighted[[5, 5, 1]], *split_events(weighted, 0)):
        assert part.metadata.cross_section_pb == 100
    assert weighted[mask][weighted[mask].weight < 150].metadata.cross_section_pb == pytest.approx(100 / 3)
    assert weighted[~mask & mask].metadata.cross_section_pb is None


def test_a_fluctuation_of_a_subsample_does_not_reach_the_shower(weighted, parse_lhe, tmp_path):
    write_events(tmp_path / "a.lhe", weighted[:59])
    write_events(tmp_path / "b.parquet", weighted[:59])
    convert_events(tmp_path / "weighted.lhe", tmp_path / "c.parquet", limit=59)
    for name in "bc":
        convert_events(tmp_path / f"{name}.parquet", tmp_path / f"{name}.lhe")
    assert [parse_lhe(tmp_path / f"{name}.lhe")[2].mean() for name in "abc"] == pytest.approx([100] * 3)


def test_dropping_zero_weights_keeps_the_cross_section(write_lhe, parse_lhe, tmp_path):
    events = read_events(write_lhe(tmp_path / "a.lhe", [10, 190] * 20 + [0], 4, [(-1, -1)]))
    write_events(tmp_path / "b.lhe", events[events.weight != 0])
    assert parse_lhe(tmp_path / "b.lhe")[2].mean() == pytest.approx(4000 / 41)


def test_a_selection_has_a_binomial_error(write_lhe, tmp_path):
    events = read_events(write_lhe(tmp_path / "a.lhe", [1] * 100, 3, [(100, 0)]))
    assert events[np.arange(100) < 20].metadata.cross_section_error_pb == pytest.approx(np.sqrt(100 * 0.2 * 0.8))


def test_concatenation_undoes_selecting_and_slicing(weighted):
    mask = weighted.weight > 50
    for parts in ([weighted[mask], weighted[~mask]], [weighted[:7], weighted[7:]], [weighted, weighted]):
        assert Events.concatenate(parts).metadata.cross_section_pb == pytest.approx(100)
    selected_chunks = [chunk[chunk.weight > 150] for chunk in (weighted[:2], weighted[2:9], weighted[9:])]
    assert Events.concatenate(selected_chunks).metadata.cross_section_pb == pytest.approx(100 * 190 / 300)


@pytest.mark.parametrize("weights", [[100] * 60, [10, 100, 190] * 20])
def test_slices_of_different_cuts_add_up_with_the_weights_of_their_cuts(weights, write_lhe, tmp_path):
    events = read_events(write_lhe(tmp_path / "a.lhe", weights, 4, [(100, 0)]))
    mask = np.arange(60) < 21
    first, second = events[mask], events[~mask]
    head, is_early = second[:30], np.arange(30) < 10
    for parts in (
        [first[:7], second[:31]],
        [first[:7], second],
        [first[:3], events[mask][3:7], second[5:], events[np.zeros(60, bool)]],
        [Events.concatenate([first[:3], first[3:7]]), Events.concatenate([head[is_early][:4], head[~is_early]])],
    ):
        write_events(tmp_path / "b.lhe", iter(parts), overwrite=True)
        for union in (Events.concatenate(parts), read_events(tmp_path / "b.lhe")):
            assert union.metadata.cross_section_pb == pytest.approx(100)
            assert union.weight[:7].sum() / union.weight.sum() == pytest.approx(0.35)
    chunks = [(events[:10], mask[:10]), (events[10:], mask[10:])]
    unions = [Events.concatenate([chunk[own == side] for chunk, own in chunks]) for side in (True, False)]
    assert Events.concatenate(unions).metadata.cross_section_pb == pytest.approx(100)


@pytest.mark.parametrize("suffix", ["lhe", "parquet", "hepmc", "csv"])
def test_a_stream_of_selected_chunks_gets_the_cross_section_of_the_whole(suffix, weighted, tmp_path):
    chunks = (weighted[start : start + 2] for start in range(0, 60, 2))
    assert write_events(tmp_path / f"a.{suffix}", (chunk[chunk.weight > 150] for chunk in chunks)) == 20
    assert read_events(tmp_path / f"a.{suffix}").metadata.cross_section_pb == pytest.approx(100 * 190 / 300)


def test_a_stream_whose_normalisation_changes_is_refused(weighted, tmp_path):
    with pytest.raises(SurrogateError, match="differ in normalisation"):
        write_events(tmp_path / "a.parquet", iter([weighted, weighted[weighted.weight > 50]]))


def test_concatenation_keeps_the_weights_of_later_parts(jets):
    part = replace(jets[2:4], columns={"weight": np.r_[2.0, 3.0], "luminosity": np.r_[4, 5]})
    events = Events.concatenate([replace(jets[:2], columns={}), part])
    assert events.weight.tolist() == [1, 1, 2, 3]
    np.testing.assert_array_equal(events.columns["luminosity"], [np.nan, np.nan, 4, 5])


def test_the_union_of_different_processes_has_no_cross_section(weighted):
    assert Events.concatenate([weighted, weighted.with_cross_section(7)]).metadata.cross_section_pb is None


def test_leaving_out_negative_weight_does_not_raise_a_model_s_cross_section(weighted):
    assert weighted.metadata.for_generated("model", 1.15).cross_section_pb == 100
    assert weighted.metadata.for_generated("model", 0.5).cross_section_pb == 50


def test_events_are_not_an_array(jets):
    with pytest.raises(TypeError, match="four_momenta"):
        np.asarray(jets)


@pytest.mark.parametrize(
    ("weights", "idwtup", "processes", "options", "expected"),
    [
        ([120, 120, 120, 280], 1, [(-1, -1)] * 2, {"process_ids": [1, 1, 1, 2], "trials": [4] * 4}, 100),
        ([25] * 4, 1, [(75, 2), (25, 2)], {"process_ids": [1, 1, 1, 2], "event_norm": "sum"}, 100),
        ([100] * 4, 3, [(99, 2), (1, 1)], {}, 100),  # the second line looks like Sherpa's placeholder
        ([-1, -1, -1, 1], -3, [(-5, 0.1)], {}, -5),
        ([-2.5, -2.5, -2.5, 2.5], -4, [(-5, 0.1)], {"event_norm": "sum"}, -5),
        ([-10, -10, -10, 10], -4, [(-5, 0.1)], {}, -5),
    ],
)
@pytest.mark.parametrize("suffix", ["lhe", "parquet", "csv"])
def test_several_processes_and_interference_terms(
    weights, idwtup, processes, options, expected, suffix, write_lhe, parse_lhe, tmp_path
):
    options = dict(options)
    header = f"<MGRunCard>\n{options.pop('event_norm')} = event_norm\n</MGRunCard>" if "event_norm" in options else ""
    convert_events(
        write_lhe(tmp_path / "a.lhe", weights, idwtup, processes, header=header, **options), tmp_path / f"b.{suffix}"
    )
    convert_events(tmp_path / f"b.{suffix}", tmp_path / "c.lhe")
    written_idwtup, _, written = parse_lhe(tmp_path / "c.lhe")
    assert abs(written_idwtup) == 4 and written.mean() == pytest.approx(expected)


def test_unit_weights_with_trials_give_no_cross_section(write_lhe, tmp_path):
    path = write_lhe(tmp_path / "a.lhe", [1] * 4, 3, [(1, 1)], trials=[4] * 4)
    assert read_events(path).metadata.cross_section_pb is None


@pytest.mark.parametrize(("weight", "idwtup"), [(100, 4), (1, 3)])
def test_a_reweighting_is_not_undone_on_output(weight, idwtup, write_lhe, parse_lhe, tmp_path, caplog):
    events = read_events(write_lhe(tmp_path / "a.lhe", [weight] * 40, idwtup, [(100, 2)]))
    reweighted = replace(events, columns=events.columns | {"weight": 1.3 * events.weight})
    for part in (reweighted, reweighted[:9], reweighted[events.columns["scale"] > 30], iter([reweighted])):
        with pytest.raises(SurrogateError, match=r"changed by a factor of 1\.3,"):
            write_events(tmp_path / "b.lhe", part)
    write_events(tmp_path / "b.parquet", reweighted)
    assert "with_cross_section(130)" in caplog.text
    for cross_section in (100, 130):
        write_events(tmp_path / "b.lhe", reweighted.with_cross_section(cross_section), overwrite=True)
        assert parse_lhe(tmp_path / "b.lhe")[2].mean() == pytest.approx(cross_section)
    assert reweighted.with_cross_section(130).weight.mean() == pytest.approx(1.3 * weight)
    write_events(tmp_path / "c.lhe", replace(events, columns={"weight": np.full(40, 100 / 40)}))  # a change of unit
    assert parse_lhe(tmp_path / "c.lhe")[2].mean() == pytest.approx(100)


@pytest.mark.parametrize("event_count", [1, 7])
def test_absent_weights_sum_like_weights_of_one(event_count):
    first = {"weight": np.array([2.0, -3.0])}
    actual, expected = (
        asdict(WeightSums().add(first, 2).add(columns, event_count))
        for columns in ({}, {"weight": np.ones(event_count)})
    )
    np.testing.assert_equal(actual, expected)


def test_concatenation_on_threads_gives_the_same_columns(weighted, monkeypatch):
    monkeypatch.setattr("surrogate_core.events.table.MIN_THREADED_VALUES", 0)
    np.testing.assert_equal(Events.concatenate([weighted[:5], weighted[5:]]).particles, weighted.particles)
