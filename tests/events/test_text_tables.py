"""CSV files as programs, people and spreadsheets save them. Each holds the same two events."""

import gzip
import tracemalloc

import numpy as np
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Layout, iter_events, read_events

MOMENTA = [[1300, 300, 400, 0], [5, -3, -4, 0], [12.5, 0, 3.5, 0], [1250.5, 0, -1200.25, 12]]
ROWS = """event,pdg_id,E,px,py,pz,weight
1,23,1300,300,400,0,0.5
1,21,5,-3,-4,0,0.5
2,23,12.5,0,3.5,0,-2
2,21,1250.5,0,-1200.25,12,-2
"""
WIDE = """Z_id,Z_E,Z_px,Z_py,Z_pz,j1_id,j1_E,j1_px,j1_py,j1_pz,w
23,1300,300,400,0,21,5,-3,-4,0,.5
23,12.5,0,3.5,0,21,1250.5,0,-1200.25,12,-2
"""
LAYOUT = Layout(("E", "px", "py", "pz", "weight"), (23, 21))
HEADERLESS = "1300,300,400,0,5,-3,-4,0,0.5\n12.5,0,3.5,0,1250.5,0,-1200.25,12,-2\n"


def localise(text, delimiter=";"):
    return text.replace(",", delimiter).replace(".", ",")


def quote_cells(text):
    return "\n".join(",".join(f'"{cell}"' for cell in line.split(";")) for line in text.splitlines())


def append_column(text, name, cell):
    header, *rows = text.splitlines()
    return "\n".join([f"{header},{name}", *(f"{row},{cell}" for row in rows)])


FORMS = {
    "clean": lambda text: text,
    "utf-8 with a byte order mark": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's Unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a byte order mark": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: ("Données à 13 TeV\n" + localise(text).replace("1250", "1\xa0250")).encode("cp1252"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "end-of-file character": lambda text: text + "\x1a",
    "decimal commas": localise,
    "decimal commas between spaces": lambda text: localise(text, " "),
    "thousands points": lambda text: localise(text).replace("1250", "1.250").replace("1300", "1.300"),
    "thousands commas": lambda text: text.replace("1250.5", '"1,250.5"').replace("1300", '"1,300"'),
    "quoted decimal commas": lambda text: quote_cells(localise(text)),
    "Excel's separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "aligned columns": lambda text: "".join(f"  {line}\n" for line in text.replace(",", "   ").splitlines()),
    "typographic minus": lambda text: text.replace(",", " , ").replace("-", "−"),
    "negatives in parentheses": lambda text: text.replace("-1200.25", "(1200.25)"),
    "Fortran exponents": lambda text: text.replace("12.5", "0.125D+02"),
    "title and empty cells": lambda text: "Run 7, 2 events\n,,,\n" + text.replace("\n", ",,\n") + ",,,,,,,,\n\n",
    "blank lines": lambda text: text.replace("0.5\n", "0.5\n\n  \n"),
    "code fence": lambda text: f"```csv\n{text}```\n",
    "comment that names the momenta": lambda text: "# momenta px, py, pz are in GeV\n" + text + "# end\n",
}
HEADER_FORMS = {
    "commented header": lambda text: "# momenta px, py, pz are in GeV\n# " + text.replace(",", " "),
    "np.savetxt header": lambda text: "# " + text.replace(",", " ", text.split()[0].count(",")),
    "comment below the header": lambda text: text.replace("\n", "\n# px, py, pz in GeV\n", 1),
    "text column": lambda text: append_column(text, "sample_id", '"Z; one jet,\nmerged"'),
    "trailing delimiter in the header": lambda text: text.replace("\n", ",\n", 1),
    "MATLAB's comments": lambda text: "% two events\n% " + text,
    "title of numbers": lambda text: "2024 1 7\n" + text,
    "R's row names": lambda text: text.replace(",", " ").replace("\n", '\n"1" ', text.count("\n") - 1),
    "Markdown": lambda text: "".join(f"| {line.replace(',', ' | ')} |\n" for line in text.splitlines()),
}


def read_text(directory, text, layout=None):
    (directory / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_events(directory / "a.csv", layout)


def assert_expected(events, factor=1):
    np.testing.assert_allclose(events.four_momenta(), factor * np.array(MOMENTA), atol=1e-9)
    assert events.particles["pdg_id"].tolist() == [23, 21, 23, 21] and events.weight.tolist() == [0.5, -2]


@pytest.mark.parametrize("form", FORMS)
def test_every_layout_is_read_in_every_form(form, tmp_path):
    for text, layout in ((ROWS, None), (WIDE, None), (HEADERLESS, LAYOUT)):
        if (form, layout) != ("decimal commas between spaces", LAYOUT):
            assert_expected(read_text(tmp_path, FORMS[form](text), layout))


@pytest.mark.parametrize("form", HEADER_FORMS)
def test_every_form_of_header_is_read(form, tmp_path):
    for text in (ROWS, WIDE):
        assert_expected(read_text(tmp_path, HEADER_FORMS[form](text)))


@pytest.mark.parametrize(
    ("text", "factor"),
    [
        (ROWS.replace(ROWS.split()[0], "Event ID,PDG,Energy (GeV),P_x [GeV/c],Py,PZ,W"), 1),
        (ROWS.replace("E,px,py,pz", "E [eV],px [eV],py [eV],pz [eV]"), 1e-9),
        (ROWS.replace("weight\n", "weight\n,-,MeV,MeV/c,[MeV],(MeV),pb\n"), 1e-3),
        ("# momenta are in MeV\n" + ROWS, 1e-3),
        ("# collisions at 13 TeV, pT > 1 TeV\n" + ROWS, 1),
    ],
)
def test_a_stated_unit_is_applied(text, factor, tmp_path):
    assert_expected(read_text(tmp_path, text), factor)


def test_an_azimuth_may_be_in_degrees(tmp_path):
    events = read_text(tmp_path, "event,id,pt (GeV),eta,phi (deg),m\n1,21,5,0,90,0\n")
    np.testing.assert_allclose(events.four_momenta(), [[5, 0, 5, 0]], atol=1e-12)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS.replace("3.5", "#VALUE!"), "invalid number '#VALUE!' in column 'py' at line 4"),
        (ROWS.replace("3.5", "(3.5"), r"invalid number '\(3.5'"),
        (ROWS.replace("3.5", ""), "event 2 has a missing"),
        (ROWS.replace("3.5", "3,5"), "line 4 has 8 cells"),
        (ROWS.replace("\n1,21", "\n3,21").replace("\n2,21", "\n1,21"), "event 1 lie apart"),
        (ROWS.replace("\n2,", "\n9.0072E+15,"), "no exact integer"),
        (ROWS.replace("-4,0,0.5", "-4,0,0.7"), "weight changes"),
        (ROWS.replace("event", "run"), "no column `event`"),
        (ROWS.replace("pdg_id", "kind"), "--pdg-ids"),
        (ROWS.replace(",23,", ",23.5,"), "whole numbers"),
        (ROWS.partition("\n")[2], "--layout"),
        ("event;id;px;py;pz;m\n1;21;1,234;2;3;0\n", "1,234"),
        ("event;id;px;py;pz;m\n1;21;1,234;2.5;3,5;0\n", "one decimal mark"),
        ("event;id;px;py;pz;m\n1;21;1.234;2;3;0\n", "1.234 may be decimal"),
        ("x,y,z\n1,2,3\n", "lacks momenta"),
    ],
)
def test_an_ambiguous_or_invalid_file_is_refused(text, message, tmp_path):
    with pytest.raises(SurrogateError, match=message):
        read_text(tmp_path, text)


@pytest.mark.parametrize("first", [2**53, 2**64 - 2])
@pytest.mark.parametrize("minus", ["-", "−"])
def test_large_event_numbers_stay_distinct(first, minus, tmp_path):
    text = ROWS.replace("\n1,", f"\n{first},").replace("\n2,", f"\n{first + 1},").replace("-", minus)
    assert_expected(read_text(tmp_path, text))


def test_masses_come_from_the_ids_if_no_column_has_them(tmp_path, caplog):
    np.savetxt(tmp_path / "a.txt", [[30, 1.5, 0.2, 40, -1, 2]] * 6)
    events = read_events(tmp_path / "a.txt", Layout(("pt", "eta", "phi"), (13, -13)))
    assert len(events) == 6 and "mass of its PDG id" in caplog.text
    np.testing.assert_allclose(events.particles["mass"], 0.105658, rtol=1e-5)


def test_a_further_particle_column_stays_one(tmp_path):
    rows = [f"{line},{tag}" for line, tag in zip(ROWS.split(), ["tag", 0, 1, 1, 1], strict=True)]
    assert read_text(tmp_path, "\n".join(rows)).particles["tag"].tolist() == [0, 1, 1, 1]


def test_a_file_is_streamed_and_may_become_irregular_late(tmp_path):
    clean = "event,pdg_id,px,py,pz,m\n" + "".join(f"{number},21,1.5,2,3,0\n" for number in range(9000))
    (tmp_path / "a.csv").write_text(clean + "\n9000,21,−7,2,3,0\n", "utf-8")
    chunks = list(iter_events(tmp_path / "a.csv", size=100))
    assert len(chunks) > 3 and [px for chunk in chunks for px in chunk.particles["px"]] == [1.5] * 9000 + [-7]
    (tmp_path / "a.csv").write_text(clean + "\n9000,21,x,2,3,0\n")
    with pytest.raises(SurrogateError, match="'x' in column 'px' at line 9,003"):
        list(iter_events(tmp_path / "a.csv", size=100))


@pytest.mark.parametrize("repeated", [b"1,21,1,2,3,0\n", b"1,"])
def test_an_endless_event_or_line_is_refused_in_bounded_memory(repeated, tmp_path):
    member = gzip.compress(repeated * 100_000, 1)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"event,pdg_id,px,py,pz,m\n") + member * 500)
    tracemalloc.start()
    with pytest.raises(SurrogateError, match="which is the limit"):
        read_events(tmp_path / "a.csv.gz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6


def test_numbered_particles_are_ordered_by_number(tmp_path):
    text = "px10,py10,pz10,E10,px2,py2,pz2,E2\n3,4,0,5,-3,-4,0,5\n"
    assert read_text(tmp_path, text, Layout(pdg_ids=(11, -11))).particles["px"].tolist() == [-3, 3]


def test_a_spreadsheet_s_total_is_no_event(tmp_path):
    header, *rows = WIDE.split()
    text = "\n".join(
        [f"name,{header}", *(f"Zj,{row}" for row in rows), "Total,46,1312.5,300,403.5,0,42,1255,-3,-4,12,1"]
    )
    assert_expected(read_text(tmp_path, text))
