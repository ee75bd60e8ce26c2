"""The scripts that drive MadGraph and the checks of its output, against a mock that follows its launch questions."""

import json
import re
import sys

import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, read_events
from surrogate_core.simulators import simulation
from surrogate_core.simulators.madgraph_card import build_launch_script, build_output_script, read_card
from surrogate_core.simulators.simulation import simulate_events

MOCK_MADGRAPH = """
import gzip, os, pathlib, sys
lines, fault = open(sys.argv[1]).read().splitlines(), os.environ.get("MOCK_FAULT")
cards = pathlib.Path("process/Cards")
if any(line.startswith("output") for line in lines):
    cards.mkdir(parents=True)
    leading_order = not any("[QCD]" in line for line in lines)
    (cards / "run_card.dat").write_text("500 = ebeam1\\n21 = iseed\\n9 = nevents\\n" + "T = use_syst\\n-2 = python_seed\\n" * leading_order)
if "launch process" not in lines:
    sys.exit()
print("launch process")
values = dict(reversed(line.split(" = ")) for line in (cards / "run_card.dat").read_text().splitlines())
answers = lines[lines.index("launch process") + 1 :]
while "=" in answers[0]:  # the question about switches
    if answers.pop(0) == "madspin=ON":
        (cards / "madspin_card.dat").touch()
for line in answers[answers[0] == "done" :]:  # the question about cards
    if not line.startswith("set "):
        break
    print(line)
    _, name, value = line.split()
    if name not in values:
        print("WARNING: invalid set command", name, value)
        continue
    print(f"INFO: modify parameter {name} of the run_card.dat to {value}")
    values[name] = str(int(value) + 1) if name == fault else value
if fault == "abort":
    print('Command "generate_events" interrupted with error:\\nInvalidCmd : reweighting failed')
print("     Cross-section :   2 +- 5e-02 pb")
event = "<event>\\n1 1 1 91 0 0\\n23 1 0 0 0 0 0 0 0 91 91 0 9\\n</event>\\n"
pathlib.Path("process/Events/run_01").mkdir(parents=True)
with gzip.open("process/Events/run_01/unweighted_events.lhe.gz", "wt") as file:
    run_card = "\\n".join(f"{value} = {name}" for name, value in values.items())
    file.write(f"<LesHouchesEvents>\\n<MGRunCard>\\n{run_card}\\n</MGRunCard>\\n<init>\\n11 -11 50 50 0 0 0 0 3 1\\n2 0 1 1\\n</init>\\n")
    file.write(event * int(values["nevents"]) + "</LesHouchesEvents>\\n")
"""  # noqa: E501


@pytest.fixture
def write_card(tmp_path, monkeypatch):
    """Installs the mock. Its events are invented."""
    executable = tmp_path / "mock" / "bin" / "mg5_aMC"
    executable.parent.mkdir(parents=True)
    executable.write_text(f"#!{sys.executable}\n{MOCK_MADGRAPH}")
    executable.chmod(0o755)
    monkeypatch.setenv("SURROGATE_MADGRAPH", str(tmp_path / "mock"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))

    def write(*answers, process="e+ e- > z"):
        (tmp_path / "card").write_text("\n".join([f"generate {process}", "launch", *answers]))
        return tmp_path / "card"

    return write


def test_a_card_as_a_user_saves_it(tmp_path):
    (tmp_path / "my_model").mkdir()
    (tmp_path / "run card.dat").touch()
    text = "\ufeffset gauge Feynman\nimport model my_model-massless\ngenerate p p \\\n> t t~ # tops\noutput mine\n"
    text += "launch mine -M\nrun card.dat\nshower = OFF; analysis=OFF\n0\nset nevents 5\nset ptj 30\ndone"
    (tmp_path / "card").write_bytes(text.replace("\n", "\r\n").encode())
    card = read_card(tmp_path / "card")
    assert build_output_script(card).splitlines()[1:] == [
        f"import model {tmp_path}/my_model-massless",
        "generate p p > t t~",
        "output process -nojpeg",
    ]
    options, _, answers = build_launch_script(card, 100, 7, 2, leading_order=True).partition("launch process\n")
    assert "set gauge Feynman\n" in options
    assert answers.splitlines() == [
        *("madspin=ON", "shower=OFF", "analysis=OFF", "done"),
        *("set use_syst False", f"{tmp_path}/run card.dat", "set ptj 30"),
        *("set python_seed 7", "set nevents 100", "set iseed 7", "done"),
    ]


@pytest.mark.parametrize("name", ["output.parquet", "output.lhe"])
def test_an_error_that_the_event_file_omits_comes_from_the_log(write_card, tmp_path, name):
    simulate_events(write_card(), 5, tmp_path / name, seed=7)
    assert read_events(tmp_path / name).metadata.cross_section_error_pb == pytest.approx(0.05)


@pytest.mark.parametrize("process", ["e+ e- > z", "p p > z [QCD]"])
@pytest.mark.parametrize("answers", [("madspin=OFF", "0", "set ebeam1 100"), ("set ebeam1 100", "madspin=OFF")])
def test_settings_and_seed_take_effect_beside_a_switch(write_card, tmp_path, process, answers):
    simulate_events(write_card(*answers, process=process), 5, tmp_path / "output.parquet", seed=7)
    events = read_events(tmp_path / "output.parquet")
    provenance = json.loads(events.metadata.provenance)
    assert len(events) == 5 and provenance["seed"] == 7
    assert f"100 = ebeam1\n{provenance['iseed'][0]} = iseed" in events.metadata.run_card


@pytest.mark.parametrize(
    ("answer", "problem", "message"),
    [
        ("set ebeam1 100", "iseed", "iseed = .* not the requested"),
        ("set ebeam1 100", "ebeam1", "ebeam1 = 101 .* not the requested 100"),
        ("set ebeam1 100", "abort", "reweighting failed"),
        ("set ptjet 30", "", "did not apply `set ptjet 30`"),
        ("set use_syst True", "", "LHAPDF"),
        ("madspin=ON", "", "no decayed events"),
        ("4", "", "name the switch"),
        ("set mh scan:[120,125]", "", "scans a parameter"),
    ],
)
def test_events_that_differ_from_the_request_are_refused(write_card, tmp_path, monkeypatch, answer, problem, message):
    monkeypatch.setenv("MOCK_FAULT", problem)
    with pytest.raises(SurrogateError, match=message):
        simulate_events(write_card(answer), 5, tmp_path / "output.parquet", seed=7)
    assert not (tmp_path / "output.parquet").exists()


def test_the_command_draws_a_fresh_seed_that_reproduces_the_run(write_card, surrogate, tmp_path):
    def simulate(name, *options):
        result = surrogate("simulate", write_card(), "-n", 5, "--out", tmp_path / name, *options)
        provenance = json.loads(read_events(tmp_path / name).metadata.provenance)
        assert f"seed {provenance['seed']}" in result.out
        return provenance

    first, second = simulate("first.parquet"), simulate("second.parquet")
    assert first["iseed"] != second["iseed"] and simulate("repeat.parquet", "--seed", first["seed"]) == first


def test_python_draws_and_prints_a_fresh_seed_for_both_simulators(write_card, tmp_path, monkeypatch, capsys):
    simulate_events(write_card(), 5, tmp_path / "madgraph.parquet")
    events = read_events(tmp_path / "madgraph.parquet")
    seeds = [json.loads(events.metadata.provenance)["seed"]]

    def record_seed(prefix, count, energies, seed, *_):
        seeds.append(seed)
        yield Events(events.offsets, events.particles, metadata=Metadata())

    monkeypatch.setattr(simulation, "find_program", lambda name: tmp_path)
    monkeypatch.setattr(simulation, "simulate_collisions", record_seed)
    simulate_events("pion-proton", 5, tmp_path / "geant4.parquet")
    assert list(map(int, re.findall(r"seed (\d+)", capsys.readouterr().err))) == seeds and seeds[0] != seeds[1]
