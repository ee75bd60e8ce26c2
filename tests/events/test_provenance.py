from dataclasses import replace

import pandas as pd
import pytest

from surrogate_core.events import Metadata, read_events, write_events
from surrogate_core.events.conversion import convert_events


@pytest.mark.parametrize("seed", [0, 2**63 - 1])
def test_csv_and_npy_keep_the_seed_preset_and_verdict(seed, jets, tmp_path):
    origin = "collider model (variant 'flow', preset smoke, training seed 3)"
    metadata = Metadata(provenance=f"Sampled with seed {seed} from the {origin}. Verdict: good.")
    write_events(tmp_path / "a.csv", replace(jets[:5], columns={}, metadata=metadata))
    convert_events(tmp_path / "a.csv", tmp_path / "b.npy")
    table = pd.read_csv(tmp_path / "a.csv")[["sampling_seed", "preset_smoke", "verdict_good"]]
    assert table.drop_duplicates().to_numpy().tolist() == [[seed, 1, 1]]
    for events in map(read_events, (tmp_path / "a.csv", tmp_path / "b.npy")):
        assert events.metadata.provenance == f"Sampled with seed {seed} from a model (preset smoke). Verdict: good."
        assert not events.columns
