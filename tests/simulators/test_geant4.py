"""Requests for Geant4 collisions. The tests marked `simulator` run the real program."""

import numpy as np
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import read_events
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_cross_sections import CrossSectionTable
from surrogate_core.simulators.geant4_reaction import Reaction
from surrogate_core.simulators.simulation import simulate_events


@pytest.mark.parametrize(
    ("projectile", "target"), [("pi-", "Fe56"), ("π⁻", "fe-56"), ("PI-", "56Fe"), (" pi− ", "FE 56")]
)
def test_spellings_of_a_reaction_are_equivalent(projectile, target):
    assert Reaction.parse(projectile, target) == Reaction("pi-", "Fe", 56)


@pytest.mark.parametrize(
    ("process", "options", "message"),
    [
        ("hadron-nucleus", {"projectile": "pi-"}, "requires --projectile and --target"),
        ("hadron-nucleus", {"projectile": "pi0", "target": "Fe56"}, "Unknown projectile 'pi0'"),
        ("hadron-nucleus", {"projectile": "p", "target": "iron"}, "Invalid target 'iron'"),
        ("hadron-nucleus", {"projectile": "p", "target": "Fe56", "two_body": True}, "requires the target H1"),
        ("pion-proton", {"target": "Fe56"}, "Use the process hadron-nucleus"),
        ("pion-proton", {"elastic": True, "two_body": True}, "either --two-body or --elastic"),
        ("w2j", {"elastic": True}, "are for pion-proton and hadron-nucleus"),
    ],
)
def test_invalid_requests_are_rejected(process, options, message, tmp_path):
    with pytest.raises(SurrogateError, match=message):
        simulate_events(process, 10, tmp_path / "a.parquet", **options)


@pytest.mark.simulator
@pytest.mark.parametrize(("projectile", "pdg_id"), [("n", 2112), ("K+", 321)])
def test_collisions_on_iron_conserve_charge_baryon_number_and_momentum(projectile, pdg_id, tmp_path):
    options = {"projectile": projectile, "target": "Fe56", "energies": [1, 15], "seed": 0, "cores": 1}
    simulate_events("hadron-nucleus", 50, tmp_path / "a.parquet", **options)
    collisions = Collisions.from_events(read_events(tmp_path / "a.parquet"))
    assert collisions.beam[:2] == (pdg_id, 1000260560) and collisions.nominal_energy.tolist() == [1] * 50 + [15] * 50
    violations = collisions.violations(tolerance=5e-3)
    assert not any(violations[law].any() for law in ("energy", "momentum", "charge", "baryon number"))


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("target", "message"), [("Fe55", "Choose from: Fe54, Fe56, Fe57, Fe58"), ("Fe", "no mass number"), ("Xx1", "'Xx'")]
)
def test_a_target_must_be_a_natural_isotope(target, message, tmp_path):
    with pytest.raises(SurrogateError, match=message):
        simulate_events("hadron-nucleus", 1, tmp_path / "a.parquet", projectile="p", target=target)
    assert not (tmp_path / "a.parquet").exists()


@pytest.mark.simulator
@pytest.mark.parametrize("suffix", ["parquet", "lhe", "hepmc"])
def test_elastic_events_record_the_cross_sections(suffix, tmp_path):
    simulate_events("pion-proton", 200, tmp_path / f"a.{suffix}", elastic=True, energies=[0.2, 20], seed=0, cores=1)
    events = read_events(tmp_path / f"a.{suffix}")
    collisions = Collisions.from_events(events)
    assert collisions.pdg_id.tolist() == [-211, 2212] * 400 and not np.any(list(collisions.violations().values()))
    # At the Δ(1232), isospin makes one third of about 70 mb elastic.
    peak = CrossSectionTable.from_metadata(events.metadata).interpolate(0.19)
    assert peak.total == pytest.approx(70, rel=0.05) and peak.elastic / peak.total == pytest.approx(1 / 3, rel=0.1)
