"""What exact events cannot reproduce is refused by name, and no stored line but a process's is ever run."""

from dataclasses import replace

import numpy as np
import pytest

import surrogate_core as sc
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Metadata, bundled_sample
from surrogate_core.models.exact.consistency import check_reference_events, compare_cross_sections, compare_flavors
from surrogate_core.models.exact.model import load_theory
from surrogate_core.models.exact.reference import draw_analytic_events
from surrogate_core.simulators.leading_order.analytic import METADATA
from surrogate_core.simulators.leading_order.process import parse_process_card
from surrogate_core.simulators.leading_order.run_settings import RunSettings, check_metadata
from surrogate_core.studies.exact.settings import ExactSettings

CARD = "generate p p > t t~\nlaunch\nset dynamical_scale_choice 3\n"


@pytest.fixture
def without_madgraph(tmp_path, monkeypatch):
    monkeypatch.setenv("SURROGATE_MADGRAPH", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        ("generate p p > t t~\n", "set dynamical_scale_choice 3"),
        (CARD.replace("t~", "t~ [QCD]"), "NLO"),
        (CARD.replace("t~", "t~ QCD^2==2"), "squared coupling orders"),
        (CARD.replace("t~", "t~ $ z"), "on-shell vetoes"),
        (CARD + "set ickkw 1\n", "jet matching (`set ickkw 1`)"),
        (CARD + "madspin=ON\n", "MadSpin"),
        (CARD + "set pdlabel lhapdf\n", "nn23lo1"),
        (CARD + "set lpp1 3\n", "radiating lepton beams"),
        ("set complex_mass_scheme True\n" + CARD, "set complex_mass_scheme False"),
        ("import model /models/mine\n" + CARD, "imported from a path"),
        (CARD, "surrogate simulate --install madgraph"),
    ],
)
def test_a_card_is_refused_before_a_run_starts(card, expected, surrogate, tmp_path, without_madgraph):
    (tmp_path / "card").write_text(card)
    assert expected in surrogate("run", "exact", "-p", "card", tmp_path / "card", "--out", tmp_path / "run").refusal()
    assert not (tmp_path / "run").exists()


def test_events_without_cards_are_refused():
    with pytest.raises(SurrogateError, match="-p card FILE"):
        check_metadata(replace(sc.read_events(bundled_sample("w2j")).metadata, process_card=None))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-1 = dynamical_scale_choice", "clustering scale"),
        ("1 = lpp2", "lepton-hadron"),
        ("1 = lpp1\n1 = lpp2\n0.938 = ebeam2", "fixed targets"),
        ("0 = time_of_flight", "lifetimes"),
        ("ptj_bias = bias_module", "biased"),
    ],
)
def test_a_run_card_is_refused_by_name(line, expected):
    with pytest.raises(SurrogateError, match=expected):
        RunSettings(f"{METADATA.run_card}{line}\n")


@pytest.mark.parametrize(
    ("line", "expected"),
    [("0.5 = scalefact", "column 'scale'"), ("T = fixed_ren_scale", "column 'alpha_s'"), ("40 = ptj", "pT.j. > 40")],
)
def test_reference_events_that_their_cards_do_not_reproduce_are_refused(line, expected):
    events = draw_analytic_events(100, 0)
    events = replace(events, metadata=replace(METADATA, generator="MadGraph mock"))
    check_reference_events(load_theory("analytic", events.metadata), events)
    theory = load_theory("analytic", replace(METADATA, run_card=f"{METADATA.run_card}{line}\n"))
    with pytest.raises(SurrogateError, match=expected):
        check_reference_events(theory, events)


@pytest.mark.parametrize(
    ("cross_section", "error", "is_failure", "has_note"),
    [(99.8, 0.2, False, False), (97.6, 0.2, False, True), (102, 0.2, True, False), (90, None, True, False)],
)
def test_a_reference_may_be_slightly_low_but_not_high(cross_section, error, is_failure, has_note):
    exact = Metadata(cross_section_pb=100, cross_section_error_pb=0.1)
    reference = Metadata(cross_section_pb=cross_section, cross_section_error_pb=error)
    text, failure = compare_cross_sections(exact, reference)
    assert (failure is not None, "short MadGraph run" in text) == (is_failure, has_note)


def test_a_reference_with_other_flavour_fractions_is_a_failure():
    exact, reference = draw_analytic_events(2000, 0), draw_analytic_events(1000, 1)
    text, failure = compare_flavors(exact, reference)
    assert ("enough events for a test: 4 of 4." in text, failure) == (True, None)
    has_charm = (reference.particles["pdg_id"].reshape(-1, 5) == 4).any(1)
    _, failure = compare_flavors(exact, reference.subsample(np.flatnonzero(~has_charm)))
    assert "[-4, 4, 21]" in failure
    assert "0.00% of the reference" in failure


def test_a_five_flavour_card_keeps_its_beams_and_drops_the_cuts_on_b_quarks():
    settings = RunSettings(f"{METADATA.run_card}5 = maxjetflavor\n9 = eb\n3 = drbjmax\n")
    assert (settings.sqrt_s, settings.create_cuts().limits.keys()) == (200, {"ptj", "mmjj"})


def test_only_the_process_lines_of_a_stored_card_are_kept():
    card = (
        "!touch file\nshell ls\nset gauge unitary\nimport model sm-no_b_mass\ndefine p = 21 5 -5 # five flavours\n"
        "generate p p > t \\\nt~, t > w+ b\nadd process p p > z $$ a @2\noutput /somewhere\nlaunch\n"
    )
    process = parse_process_card(card)
    assert process.model == "sm-no_b_mass"
    assert process.commands == ("define p = 21 5 -5", "generate p p > t t~, t > w+ b", "add process p p > z $$ a @2")


@pytest.mark.parametrize(
    "line",
    ["generate p p > z; output there", "generate p p > z --diagram_filter", "import model ../mine", "import banner b"],
)
def test_a_stored_line_that_would_run_more_than_a_process_is_refused(line):
    with pytest.raises(SurrogateError, match="do not support"):
        parse_process_card(f"{line}\ngenerate p p > z\n")


def test_a_label_that_is_defined_before_the_implicit_import_is_kept():
    card = "define j = g\ndefine p = g u c d s u~ c~ d~ s~\ndefine j = g u c d s u~ c~ d~ s~\ngenerate p p > z j\n"
    assert parse_process_card(card).commands == ("define j = g", "generate p p > z j")


def test_an_edited_card_is_another_setting(tmp_path):
    stored = []
    for text in (CARD, CARD + "# a comment\n", CARD + "set ebeam 4000\n"):
        (tmp_path / "card").write_text(text)
        stored.append(ExactSettings.resolve(card=tmp_path / "card").stored()["card"])
    assert stored[0] == stored[1] != stored[2]
    assert str(tmp_path) not in stored[0]


def test_the_demo_leaves_the_study_out_without_madgraph(surrogate, tmp_path, without_madgraph, monkeypatch):
    started = []
    monkeypatch.setattr(
        "surrogate_core.commands.demo.run_in_terminal", lambda request, _: started.append(request.study)
    )
    result = surrogate("demo", "--no-dashboard", "--runs", tmp_path)
    assert (result.code, "fit" in started, "exact" in started) == (0, True, False)
    assert "surrogate simulate --install madgraph" in result.out
