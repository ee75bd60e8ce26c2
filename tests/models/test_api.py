"""The top-level calls, and the saved model."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import surrogate_core as sc
from surrogate_core.events import bundled_sample
from surrogate_core.events.completeness import why_not_showerable
from surrogate_core.models.chunks import Chunk
from surrogate_core.studies.sampling import sample

EXAMPLE = """
import json, sys
import surrogate_core as sc

assert not {"numpy", "torch", "pydantic"} & sys.modules.keys()
model = sc.fit(sys.argv[1], preset="smoke", seed=0)
print(model.verdict, model.cross_section_pb, model.cuts, file=sys.stderr)
events = model.sample(3e2, seed=1)
sc.write_events("new.lhe.gz", events)
model.save("model")
assert len(sc.load("model").sample(5)) == 5
print(json.dumps(sorted({name.partition(".")[0] for name in sys.modules})))
"""


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    directory = tmp_path_factory.mktemp("example")
    command = [sys.executable, "-c", EXAMPLE, bundled_sample("w2j")]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return directory, result


@pytest.fixture(scope="module")
def model(stored_runs):
    return sc.load(stored_runs / "fit")


def get_outgoing_momenta(events):
    """Sorted within each event, since dressing orders jets by pT."""
    outgoing = events.outgoing()
    return np.sort(outgoing.dense(outgoing.four_momenta()), 1)


def test_a_script_fits_with_progress_and_writes_only_what_it_is_asked_to(example):
    directory, result = example
    assert sorted(path.name for path in directory.iterdir()) == ["model", "new.lhe.gz"]
    assert "train flow" in result.stderr
    heavy = {
        "IPython",
        "ipykernel",
        "jupyter_client",
        "papermill",
        "panel",
        "holoviews",
        "bokeh",
        "dask",
        "distributed",
    }
    assert not heavy & set(json.loads(result.stdout))


def test_the_script_and_the_study_give_the_same_shower_ready_events(example, smoke_run, surrogate, tmp_path):
    assert surrogate("sample", smoke_run("fit"), "-n", 300, "--seed", 1, "--out", tmp_path / "run.lhe.gz").code == 0
    from_script, from_run = sc.read_events(example[0] / "new.lhe.gz"), sc.read_events(tmp_path / "run.lhe.gz")
    assert why_not_showerable(from_script) is None
    np.testing.assert_equal(from_script.particles, from_run.particles)
    assert from_script.metadata == from_run.metadata
    assert sc.load(example[0] / "model").verdict == sc.Run(smoke_run("fit")).get_verdict()


@pytest.mark.parametrize("suffix", ["lhe", "parquet", "hepmc", "csv", "npy"])
def test_every_format_gets_the_same_momenta_cross_section_preset_and_verdict(
    model, stored_runs, surrogate, tmp_path, suffix
):
    events = model.sample(50, seed=7)
    sc.write_events(python_file := tmp_path / f"python.{suffix}", events)
    command_file = tmp_path / f"command.{suffix}"
    assert surrogate("sample", stored_runs / "fit", "-n", 50, "--seed", 7, "--out", command_file).code == 0
    for written in map(sc.read_events, (python_file, command_file)):
        np.testing.assert_allclose(get_outgoing_momenta(written), get_outgoing_momenta(events), rtol=1e-6)
        assert written.metadata.cross_section_pb == pytest.approx(model.cross_section_pb)
        assert re.search("seed 7 .*preset smoke.*Verdict: inconclusive", written.metadata.provenance)


def test_without_a_seed_each_call_draws_prints_and_records_its_own(model, stored_runs, capsys):
    samples = [model.sample(20, dress=False), model.sample(20, dress=False), sample(stored_runs / "fit", 20)]
    seeds = re.findall(r"seed (\d+)", capsys.readouterr().err)
    assert len(np.unique(np.concatenate([events.particles["pz"] for events in samples]))) == 3 * 20 * 3
    for seed, events in zip(seeds, samples, strict=True):
        assert f"seed {seed} " in events.metadata.provenance
        np.testing.assert_equal(model.sample(20, seed=int(seed), dress=False).particles, events.particles)


def test_chunk_seeds_that_agree_in_their_low_32_bits_give_independent_events(model):
    chunks = [Chunk(200, seed, None, request_seed=0, start=1) for seed in (5, 5 + 2**32)]
    first, second = (np.sort(events.particles["pz"]) for events in model.sample_chunks(chunks, dress=False))
    assert not np.isin(first, second).any()
    assert np.std(first) == pytest.approx(np.std(second), rel=0.4)


@pytest.mark.parametrize(
    ("study", "variant", "energy"), [("two_jet", None, None), ("hadronic", "whole", 5), ("hadronic", "paper", 5)]
)
def test_a_models_own_generators_use_all_bits_of_their_seeds(stored_runs, monkeypatch, study, variant, energy):
    for module in ("elsa.model", "hadronic.generator"):  # the derived seeds keep the collision of their low bits
        monkeypatch.setattr(f"surrogate_core.models.{module}.derive_seed", lambda seed, *_: seed)
    model = sc.load(stored_runs / study, variant)

    def get_shared_fraction(start):
        chunks = [Chunk(50, seed, energy, request_seed=0, start=start) for seed in (5, 5 + 2**32)]
        first, second = (events.outgoing().particles["pz"] for events in model.sample_chunks(chunks, dress=False))
        return np.isin(first, second).mean()

    assert get_shared_fraction(start=0) == 1
    assert get_shared_fraction(start=1) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event_count": 1.5}, "not a whole number"),
        ({"event_count": float("inf")}, "not a whole number"),
        ({"event_count": "10"}, "not a whole number"),
        ({"event_count": 0}, "Ask for 1 to"),
        ({"seed": -1}, "Invalid seed"),
        ({"energy": 5}, "Only a hadronic model"),
    ],
)
def test_an_invalid_request_is_refused(model, options, message):
    with pytest.raises(sc.SurrogateError, match=message):
        model.sample(**{"event_count": 10, "seed": 0} | options)


def test_an_unknown_setting_is_refused_with_the_nearest(synthetic):
    with pytest.raises(sc.SurrogateError, match="Did you mean 'steps'"):
        sc.fit(synthetic.z_and_jets(10), step=5, progress=False)


@pytest.mark.parametrize(
    "convert", [sc.Events.to_awkward, sc.Events.to_pandas, lambda events: [events], lambda _: None]
)
def test_an_input_that_is_neither_events_nor_paths_is_refused_with_the_conversions(synthetic, convert):
    events = synthetic.z_and_jets(200)
    for call in (sc.fit, lambda source: sc.compare(source, events, progress=True)):
        with pytest.raises(sc.SurrogateError, match=r"Events\.from_awkward"):
            call(convert(events))


def test_events_in_memory_are_checked_as_files_are(synthetic):
    truth, events = synthetic.z_and_jets(200), synthetic.z_and_jets(200, seed=1)
    events.particles["px"][0] = np.nan
    with pytest.raises(sc.SurrogateError, match="event 1 has a missing or non-finite px"):
        sc.compare(truth, events)


def test_an_invalid_preset_is_refused_before_the_files_are_read():
    with pytest.raises(sc.SurrogateError, match="for preset"):
        sc.fit("missing.lhe", preset="fast")


def test_a_toys_points_are_not_written_as_events(stored_runs, tmp_path):
    with pytest.raises(sc.SurrogateError, match="not events"):
        sc.write_events(tmp_path / "points.csv", sc.load(stored_runs / "toys").sample(5, seed=0))


def test_a_run_opens_under_the_home_directory_and_names_an_unknown_table(stored_runs, monkeypatch):
    monkeypatch.setenv("HOME", str(stored_runs))
    with pytest.raises(sc.SurrogateError, match="fit has no table 'cutz'"):
        sc.Run("~/fit").table("cutz")


def test_a_table_opens_by_its_file_name_which_a_refusal_lists(stored_runs):
    run = sc.Run(stored_runs / "fit")
    np.testing.assert_equal(run.table("final-states"), run.table("final states"))
    with pytest.raises(sc.SurrogateError, match=r"Choose from: .*final-states"):
        run.table("states")


@pytest.mark.parametrize("convert", [sc.Events.to_pandas, sc.Events.four_momenta, len])
def test_writing_another_type_than_events_is_refused_and_leaves_no_file(model, tmp_path, convert):
    with pytest.raises(sc.SurrogateError, match=r"Events\.from_pandas"):
        sc.write_events(tmp_path / "events.parquet", convert(model.sample(5, seed=0)))
    assert not any(tmp_path.iterdir())


def test_writing_with_exchanged_arguments_is_refused_with_their_order(model):
    with pytest.raises(sc.SurrogateError, match=r"write_events\(path, events\)"):
        sc.write_events(model.sample(5, seed=0), "events.parquet")


def test_log_prob_takes_paths_and_refuses_other_types(model, tmp_path):
    sc.write_events(path := tmp_path / "events.parquet", events := model.sample(5, seed=0))
    np.testing.assert_array_equal(model.log_prob(path), model.log_prob(events))
    with pytest.raises(sc.SurrogateError, match=r"Events\.from_momenta"):
        model.log_prob(events.four_momenta())


def test_a_saved_model_is_replaced_only_on_request(model, tmp_path):
    (path := tmp_path / "model").write_text("precious")
    with pytest.raises(sc.SurrogateError, match="overwrite=True"):
        model.save(path)
    with pytest.raises(sc.SurrogateError, match="not a saved model"):
        sc.load(path)
    model.save(path, overwrite=True)
    assert sc.load(path).cuts == model.cuts


def test_a_saved_model_holds_no_value_of_a_training_event(example):
    events = sc.read_events(bundled_sample("w2j")).outgoing()
    px, py, pz = (events.particles[name].astype(np.float64) for name in ("px", "py", "pz"))
    values = np.concatenate([px, py, pz, np.hypot(px, py)]).astype(np.float32)
    stored = torch.cat([tensor.flatten().float() for tensor in load_file(example[0] / "model").values()]).numpy()
    # Among a million float32 values, some agree by chance. One value of each training event would be 3,850.
    assert np.isin(np.unique(stored), values).sum() < 200


def save_with_edited_header(model, path, key, edit):
    model.save(path)
    with safe_open(path, "pt") as file:
        header = file.metadata()
    weights = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(weights, path, header | {key: edit(header[key])})


def test_a_newer_format_is_refused_with_its_number(model, tmp_path):
    save_with_edited_header(model, tmp_path / "model", "surrogate_model_format", lambda _: "99")
    with pytest.raises(sc.SurrogateError, match="model format 99"):
        sc.load(tmp_path / "model")


@pytest.mark.parametrize("sizes", [{"hidden": 6000}, {"hidden": 10**9}, {"layers": 10**9}, {"layers": 15_000}])
def test_a_header_with_huge_sizes_is_refused_before_the_memory_is_taken(model, tmp_path, sizes):
    save_with_edited_header(model, tmp_path / "model", "flow/shape", lambda text: json.dumps(json.loads(text) | sizes))
    with pytest.raises(sc.SurrogateError, match="damaged") as refusal:
        sc.load(tmp_path / "model")
    # Had the module been built, the cause would be load_state_dict's size mismatch, or a failed allocation.
    assert re.search("exceeds the|larger module", str(refusal.value.__cause__))


def test_the_notebook_display_keeps_a_files_text_as_text(model):
    hostile = type(model)(model.record.model_copy(update={"variant": "<script>"}), model._store)
    html = hostile._repr_html_()
    assert "<script>" not in html
    assert all(text in html for text in ("Verdict: inconclusive", "pT(j) &gt; 20 GeV", " pb"))


def test_a_seed_gives_one_sample_whatever_other_threads_sample(model):
    def sample_pz(seed):
        return model.sample(3000, seed=seed).particles["pz"]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(sample_pz, range(8))), [sample_pz(seed) for seed in range(8)])
