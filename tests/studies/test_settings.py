from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surrogate_core.errors import SurrogateError
from surrogate_core.studies.catalog import STUDIES, get_settings_type
from surrogate_core.studies.settings import EventFiles, Settings, parse_value


class Example(Settings):
    presets = {"smoke": {"steps": 2}}  # noqa: RUF012 (a class variable of Settings)
    events: EventFiles | None = None
    steps: int = 100
    rate: float = 0.1
    refine: bool = True
    energies: tuple[float, ...] = ()


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("steps", "1e5", 100_000),
        ("steps", "1_000", 1000),
        ("steps", "None", 100),
        ("rate", "1e-3", 0.001),
        ("refine", "false", False),
        ("energies", "2", (2.0,)),
        ("energies", "1.5,3", (1.5, 3.0)),
        ("energies", "[1.5, 3]", (1.5, 3.0)),
        ("events", "2024", "2024"),
        ("events", "a,b.lhe", "a,b.lhe"),
        ("events", "[a.lhe, 'b.lhe']", ["a.lhe", "b.lhe"]),
        ("events", Path("a.lhe"), "a.lhe"),
    ],
)
def test_text_is_read_as_its_field_means_it(name, text, value):
    assert getattr(Example.resolve(**{name: text}), name) == value


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"stpes": 1}, "Did you mean 'steps'"),
        ({"steps": "1.5"}, "Invalid value '1.5' for steps"),
        ({"rate": "nan"}, "finite"),
        ({"preset": "fast"}, "'smoke', 'quick'"),
        ({"device": "gpu"}, "'cpu', 'cuda'"),
        ({"seed": -1}, "for seed"),
    ],
)
def test_a_mistake_is_named(parameters, message):
    with pytest.raises(SurrogateError, match=message):
        Example.resolve(**parameters)


def test_a_given_value_beats_the_preset_which_beats_the_default():
    assert [Example.resolve(preset="smoke", steps=steps).steps for steps in (7, None)] == [7, 2]


def test_stored_settings_hold_no_directory():
    resolved = Example.resolve(events=["/home/a/x.lhe", "../y.lhe"])
    assert resolved.stored()["events"] == ["x.lhe", "y.lhe"]
    assert resolved.files() == {"events": ["/home/a/x.lhe", "../y.lhe"]}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.one_of(st.integers(), st.floats(allow_nan=False), st.booleans(), st.none(), st.lists(st.integers())))
def test_a_printed_value_reads_back(value):
    assert parse_value(str(value)) == value


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.parametrize("preset", ["smoke", "quick", "standard", "paper"])
def test_every_preset_survives_the_record(study, preset):
    resolved = get_settings_type(study).resolve(preset=preset)
    assert type(resolved).resolve(**resolved.stored()) == resolved


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "three flows take about 3.0 hours"),
        ({"events": "a.parquet"}, "2.0 hours if the target is a nucleon, and up to 0.5 if"),
        ({"events": "a.parquet", "elastic_events": "b.parquet"}, "3.0 hours if the target is a nucleon, and up to 1.5"),
    ],
)
def test_the_hadronic_forecast_counts_the_models_that_will_train(files, expected):
    sizes = {"paper_steps": 36_000, "paper_batch": 1000, "nuclear_steps": 198_000, "nuclear_batch": 1000}
    assert expected in get_settings_type("hadronic").resolve(preset="paper", **sizes, **files).forecast()
