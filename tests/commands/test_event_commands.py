import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from surrogate_core.commands.convert import convert
from surrogate_core.commands.inspect import inspect
from surrogate_core.errors import SurrogateError
from surrogate_core.events import bundled_sample, read_events, write_events

QUIRKS = Path(__file__).parents[1] / "events" / "data" / "quirks.lhe"


def surrogate(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "surrogate_core", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_inspect_finds_the_cuts_without_heavy_imports():
    result = surrogate("inspect", bundled_sample("w2j"))
    for fact in ("120,000", "8795 pb", "100.00%  W⁺ j j", "pT(j) > 20 GeV", "ΔR(j, j) > 0.4"):
        assert fact in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"torch", "pandas", "scipy", "numpy.testing"}


def test_inspect_counts_final_states_as_a_plain_loop_does(capsys):
    inspect([str(bundled_sample("pion_proton"))], as_json=True)
    summary = json.loads(capsys.readouterr().out)
    outgoing = read_events(bundled_sample("pion_proton")).outgoing()
    states = [tuple(sorted(ids.tolist())) for ids in np.split(outgoing.particles["pdg_id"], outgoing.offsets[1:-1])]
    assert len(summary["final_states"]) == len(set(states)) and summary["cuts"] is None
    commonest = summary["final_states"][0]
    assert commonest["events"] == states.count(tuple(commonest["pdg_ids"]))


def test_inspect_finds_a_fixed_targets_beam_in_its_events(capsys, tmp_path):
    events = read_events(bundled_sample("pion_proton"))
    first, scale = events[:500], np.repeat(np.linspace(1, 2, 500), events[:500].counts)
    scaled = replace(first, particles=first.particles | {"pz": first.particles["pz"] * scale})
    texts = {"39 kinetic energies from 0.1 to 30": events[::3], "a kinetic energy of 0.1": first}
    for text, part in (texts | {"over 100 kinetic energies from 0.1 to 0.2741": scaled}).items():
        write_events(tmp_path / "a.parquet", part, overwrite=True)
        inspect([str(tmp_path / "a.parquet")])
        assert f"π⁻ on p at rest, with {text} GeV" in capsys.readouterr().out


def test_inspect_shows_weights_that_cancel(capsys):
    inspect([str(QUIRKS)])
    text = capsys.readouterr().out
    assert "1 negative (50.0%)" in text and "2 further: weight_up, weight_down" in text and "20 ± 0.5 pb" in text


def test_convert_says_what_is_lost_and_goes_on(tmp_path):
    result = surrogate("convert", QUIRKS, tmp_path / "a.csv")
    assert "Wrote 2 events" in result.stdout
    assert "CSV cannot hold" in result.stderr and "comments and generator-specific blocks" in result.stderr


def test_convert_completes_an_array(tmp_path):
    np.save(tmp_path / "a.npy", np.tile([[5e3, 3e3, 4e3, 0], [5e3, -3e3, -4e3, 0]], (9, 1, 1)))
    options = {"layout": "E, px, py, pz", "pdg_ids": "13,-13", "unit": "MeV", "sqrt_s": 10, "beams": "11,-11"}
    convert([str(tmp_path / "a.npy")], tmp_path / "a.parquet", limit=4, **options)
    events = read_events(tmp_path / "a.parquet")
    assert events.particles["px"].tolist() == [3, -3] * 4 and events.metadata.beams() == ((11, -11), (5, 5))
    with pytest.raises(SurrogateError, match="also an input"):
        convert([str(tmp_path / "a.parquet")], tmp_path / "a.parquet", limit=1, overwrite=True)
