import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from surrogate_core.figures.style import label
from surrogate_core.figures.tables import Table, Text

names = st.text(st.sampled_from("<>&\"'=+-@$\\{}%_#^~[] \tab1,χ²"), min_size=1, max_size=12)
seeded = settings(derandomize=True, max_examples=150, deadline=None)


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.texts.append(data)


@seeded
@given(names)
def test_a_name_stays_text_in_html(name):
    page = Parsed(Table(name, {name: [name]}, name)._repr_html_() + Text([name]).html())
    assert page.texts == [name] * 5
    assert page.tags == Parsed(Table("a", {"a": ["a"]}, "a")._repr_html_() + Text(["a"]).html()).tags


@seeded
@given(names)
def test_no_csv_cell_is_a_formula_and_numbers_stay_whole(name):
    content = Table("", {name: [name], "value": [-1 / 3]}).csv().decode("utf-8-sig")
    (head, _), (cell, number) = csv.reader(io.StringIO(content))
    assert head == cell and cell in (name, f"'{name}") and not cell.lstrip().startswith(tuple("=+-@"))
    assert float(number) == -1 / 3


@seeded
@given(names)
def test_a_name_brings_no_command_into_latex(name):
    row = Table("", {"name": [name]}).latex().splitlines()[4].removesuffix(r" \\")
    harmless = r"\\[#$%&_{}]|\\text(backslash|asciitilde|asciicircum|less|greater)\{\}|\{[][]\}|\$\\chi\$|\$\^\{2\}\$"
    harmless += r"|\$-\$|\\texttt\{\\char34\}"
    assert not set(re.sub(harmless, "", row)) & set("\\$%&#_^~{}[]<>") and row.isascii()


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs LaTeX and Poppler")
def test_a_table_of_any_characters_compiles_and_prints_them(tmp_path):
    typed = [r"\input{x} $a$ & 100% #1", "[2cm] =1+1 <b>", "*", "!`"]
    odd = ["ν̄ ŝ R̂ ℓ⁺ η′ Jürgen …", "中文 🙂", *map(chr, range(0x400)), *(f"{base}\u0302" for base in "\\$^ [²π中")]
    table = Table("", {"χ²/ndf": typed + odd}).latex()
    page = rf"\documentclass{{article}}\pdfpageheight=500cm\textheight=490cm\begin{{document}}{table}\end{{document}}"
    (tmp_path / "table.tex").write_text(page, encoding="ascii")
    done = subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout[-1500:]
    text = subprocess.run(["pdftotext", "-raw", tmp_path / "table.pdf", "-"], capture_output=True, text=True).stdout
    assert all(part in text for part in (r"\input{x}", "& 100% #1", "[2cm] =1+1 <b>", "[U+4E2D]"))


def test_numbers_are_shown_to_suit_their_column():
    table = Table(
        "", {"auc": [0.50123, None], "chi2": [0.96151, 143.2], "events": [24000, 7], "p": [1e-5, float("nan")]}
    )
    assert table.texts == [("0.5012", "0.962", "24,000", "1.00e-05"), ("–", "143", "7", "–")]


def test_a_known_variant_with_an_underscore_in_its_name_has_its_label():
    assert [label(name) for name in ("fit_true", "mahambo_dctr", "fit_mine")] == [
        "Fit, true weights",
        "Mahambo + DCTR",
        "fit_mine",
    ]
