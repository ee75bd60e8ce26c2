import gzip
import lzma
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import read_events, write_events

LHE_OPENING = b'<LesHouchesEvents version="3.0">\n<init>\n2212 2212 1 1 0 0 0 0 3 1\n1 0 1 1\n</init>\n'
HEPMC_OPENING = b"HepMC::Version 3.02.05\nHepMC::Asciiv3-START_EVENT_LISTING\n"


@pytest.mark.parametrize(
    ("suffix", "opening", "line", "closing"),
    [
        ("lhe", LHE_OPENING + b"<event>\n2000000 1 1 1 1 1\n", b"1 1 0 0 0 0 0 0 0 0 0 0 9\n", b"</event>\n"),
        ("lhe", LHE_OPENING + b"<event>\n", b"<a>" * 8, b"</event>\n"),
        ("hepmc", HEPMC_OPENING + b"E 0 0 1\n", b"P 1 0 22 0 0 1 1 0 1\n", b"HepMC::Asciiv3-END_EVENT_LISTING\n"),
        ("hepmc", HEPMC_OPENING + b"E 0 0 2000000000\n", b"", b"HepMC::Asciiv3-END_EVENT_LISTING\n"),
    ],
    ids=["particles", "tags", "hepmc particles", "hepmc announcement"],
)
def test_a_huge_event_is_refused_before_it_is_in_memory(suffix, opening, line, closing, tmp_path):
    path = tmp_path / f"a.{suffix}.gz"
    path.write_bytes(gzip.compress(opening) + gzip.compress(line * 20_000) * 100 + gzip.compress(closing))
    with pytest.raises(SurrogateError):  # imports the format's libraries
        read_events(path)
    tracemalloc.start()
    try:
        with pytest.raises(SurrogateError, match=r"event 1 has over .* which is the limit"):
            read_events(path)
        assert tracemalloc.get_traced_memory()[1] < 40e6
    finally:
        tracemalloc.stop()


def test_a_huge_parquet_event_among_small_ones_is_refused_from_the_footer(tmp_path, monkeypatch):
    column = pa.ListArray.from_arrays(np.r_[:100, 1_200_000], np.ones(1_200_000, np.float32))
    pq.write_table(pa.table(dict.fromkeys(("pdg_id", "px", "py", "pz", "mass"), column)), tmp_path / "a.parquet")
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    with pytest.raises(SurrogateError, match="1,200,000 particles, and the limit"):
        read_events(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("source", "transform", "name", "cause"),
    [
        ("lhe", bytes, "b.lhe.gz", "not gzip-compressed"),
        ("hepmc", bytes, "b.hepmc.gz", "not gzip-compressed"),
        ("lhe", gzip.compress, "b.lhe", "is gzip-compressed"),
        ("lhe", lzma.compress, "b.lhe.gz", "compressed with xz"),
        ("lhe", bytes, "b.hepmc", "content is Les Houches"),
        ("parquet", bytes, "b.root", "content is Parquet"),
    ],
)
def test_an_intact_file_with_a_wrong_suffix_is_not_called_corrupt(source, transform, name, cause, jets, tmp_path):
    write_events(tmp_path / f"a.{source}", jets[:3])
    (tmp_path / name).write_bytes(transform((tmp_path / f"a.{source}").read_bytes()))
    with pytest.raises(SurrogateError, match=cause) as refusal:
        read_events(tmp_path / name)
    assert "corrupt" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ('<generator version="3.1.6">WHIZARD</generator>', "WHIZARD 3.1.6"),
        ("<generator name='Made' version='2'>please cite</generator>", "Made 2"),
        ("<MGVersion>\n#3.4.2\n</MGVersion>", "MadGraph5_aMC@NLO 3.4.2"),
    ],
)
def test_the_generator_is_named(header, expected, write_lhe, tmp_path):
    assert read_events(write_lhe(tmp_path / "a.lhe", [1], 3, [(1, 0)], header=header)).metadata.generator == expected
