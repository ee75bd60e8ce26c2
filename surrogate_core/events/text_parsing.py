"""The header and the numbers of a text table. CleverCSV detects its dialect, and Arrow parses its regular blocks."""

import csv
import io
import logging
import re
from contextlib import suppress
from itertools import takewhile, zip_longest

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from surrogate_core.errors import SurrogateError
from surrogate_core.events.parquet import to_numpy_array
from surrogate_core.events.provenance import SEED_COLUMN
from surrogate_core.events.spelling import Layout, has_momenta, interpret_name, is_known, name_columns

log = logging.getLogger(__name__)
# A spreadsheet's #N/A, #VALUE! or ##### in the first cell is an invalid row, not a comment.
_COMMENT = re.compile(r'(?m)^[ \t]*(#(?!N/A|[A-Z/0]+[!?]|#+[,;\t])|%|```|\x1a|"?Total"?[,;\t]).*')
_WORD = re.compile(r'[^,;|\s"#]+')
_STATED_UNIT = re.compile(r"(?i)\b(?:moment\w+|units?|values|p[xyzt])\b[^\d\n]*?\b([kmt]ev)\b")
_GROUPED = {m: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{g}'’\s]\d{{3}})+([{m}]\d*)?") for m, g in (".,", ",.")}
_MISSING = ("", "NA", "N/A", "#N/A", "n/a", "NULL", "null", "None")
_TRANSLATION = str.maketrans("−–dD_", "--ee?")


class TableParser:
    def __init__(self, lines: list[str], layout: Layout) -> None:
        """`lines` are the start of the file. The first `line_count` of them precede its rows."""
        preamble = list(takewhile(lambda line: not _is_numeric_row(line), lines))
        candidates = preamble + [line for line in lines[len(preamble) :][:10] if "#" not in line]  # a title of numbers
        headers = [] if layout.columns else [line for line in candidates if has_momenta(_WORD.findall(line))]
        # Prose may name the momenta too, so prefer a line that is no comment, then the one with most known names.
        headers.sort(key=lambda line: (bool(_COMMENT.match(line)), -sum(map(is_known, _WORD.findall(line)))))
        self.line_count = lines.index(headers[0]) + 1 if headers else len(preamble)
        header = re.sub(r"^\s*[#%]+\s*(\w+:\s)?", "", "".join(headers[:1]))
        sample = [line for line in lines[self.line_count :][:200] if re.search(r"\d", _COMMENT.sub("", line))]
        if not sample or not (header or layout.columns):
            raise SurrogateError(
                "it lacks momenta: a header with px, py and pz (or pt, eta and phi), and rows below it. "
                "Add them, or name the columns as in `surrogate convert FILE events.parquet --layout E,px,py,pz`."
            )
        dialect = clevercsv.Sniffer().sniff("\n".join([header, *sample[:10]]).replace("\0", ""), list(",;\t| "))
        self.delimiter = getattr(dialect, "delimiter", None) or ","
        rows = [self._split_line(line.rstrip(f"{self.delimiter} ")) for line in sample]
        names = self._split_line(header) if header else name_columns(max(map(len, rows)), layout)
        self.names = names if not header or has_momenta(names) else _WORD.findall(header)  # as `np.savetxt` writes
        if sample[0].startswith('"1"') and len(rows[0]) == len(self.names) + 1:  # R's row names have no header
            self.names.insert(0, "")
        units = re.sub(r"(?<=c)\^?2", "", lines[self.line_count].lstrip("# "))
        if re.fullmatch(r"\D*eV\D*|\W*", units):
            self.names = list(map(_attach_unit, self.names, self._split_line(units) + [""] * len(self.names)))
            self.line_count += 1
        notes = "\n".join(line for line in preamble if line not in (*headers[:1], units))
        self.unit = next(iter(_STATED_UNIT.findall(notes)), layout.unit)
        self.metadata = dict(re.findall(r"(?m)^#\s*(\w+)\s*[:=]\s*(.*\S)", notes))
        self._select_columns(dict(zip(self.names, zip_longest(*rows, fillvalue=""), strict=False)))

    def _select_columns(self, sample: dict[str, tuple[str, ...]]) -> None:
        """Find the decimal mark, which occurs where it cannot group thousands, and leave out the columns of text."""
        if repeated := next((name for name in self.names if name and self.names.count(name) > 1), None):
            raise SurrogateError(f"it has two columns named {repeated!r}. Rename one, or give --layout.")
        cells = [cell.strip("−-()") for name in filter(is_known, sample) for cell in sample[name]]
        marks = [m for m, g in (".,", ",.") if any(m in cell and not _GROUPED[g].fullmatch(cell) for cell in cells)]
        self.mark = marks[0] if len(marks) == 1 else None
        if not marks and self.delimiter == ";" and (cell := next((cell for cell in cells if "." in cell), None)):
            raise SurrogateError(f"the point in {cell} may be decimal or group thousands. Write 4 decimals or more.")
        parsed = {name: {_parse_number(cell, self.mark) for cell in column if cell} for name, column in sample.items()}
        if text := [name for name in sample if name and parsed[name] == {None} and _may_hold_text(name)]:
            log.info("Not read, since they hold text: %s.", ", ".join(text))
        self.indices = {name: index for index, name in enumerate(self.names) if name and name not in text}

    def _split_line(self, line: str) -> list[str]:
        reader = csv.reader([self._clean_block(line)], delimiter=self.delimiter, skipinitialspace=True)
        return [cell.strip() for cell in next(reader, [])]

    def _clean_block(self, block: str) -> str:
        block = _COMMENT.sub("", block) if any(character in block for character in "#%`\x1aT") else block
        return "\n".join(" ".join(line.split()) for line in block.split("\n")) if self.delimiter == " " else block

    def parse_block(self, block: str) -> dict[str, np.ndarray]:
        """The columns of the next whole lines."""
        block, first_line = self._clean_block(block), self.line_count
        self.line_count += block.count("\n")
        types = {str(i): "int64" if _is_integer_column(k) else "float64" for k, i in self.indices.items()}
        with suppress(pa.ArrowInvalid):
            keys = list(map(str, range(len(self.names))))
            table = arrow_csv.read_csv(
                pa.BufferReader(block.encode()),
                arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=1 << 30),
                arrow_csv.ParseOptions(delimiter=self.delimiter),
                arrow_csv.ConvertOptions(
                    column_types=types, include_columns=types, null_values=[], decimal_point=self.mark or "."
                ),
            )
            return {name: to_numpy_array(table[str(i)].combine_chunks()) for name, i in self.indices.items()}
        reader = csv.reader(io.StringIO(block), delimiter=self.delimiter, skipinitialspace=True)
        rows = [(first_line + reader.line_num, row) for row in reader if "".join(row).strip()]
        width = max(index + 1 for index, name in enumerate(self.names) if name)
        for line, row in rows:
            if len(row) < width or "".join(row[len(self.names) :]).strip():
                raise SurrogateError(
                    f"line {line:,} has {len(row)} cells, and the header {width}. "
                    "Correct or remove that line. If it is the last one, the file may be truncated."
                )
        return {name: self._parse_column(name, {k: v[i] for k, v in rows}) for name, i in self.indices.items()}

    def _parse_column(self, name: str, cells: dict[int, str]) -> np.ndarray:
        if _is_integer_column(name):
            with suppress(ValueError, OverflowError):
                return np.array([int(cell) % 2**64 for cell in cells.values()], np.uint64).view(np.int64)
        numbers = [_parse_number(cell, self.mark) for cell in cells.values()]
        if None in numbers and is_known(name):
            line = list(cells)[numbers.index(None)]
            raise SurrogateError(
                f"invalid number {cells[line][:30]!r} in column {name!r} at line {line:,}. "
                "Write plain numbers, with one decimal mark throughout and no thousands separator."
            )
        return np.array(numbers, np.float64)


def _is_integer_column(name: str) -> bool:
    """float64 would round event numbers and seeds above 2⁵³."""
    return name == SEED_COLUMN or interpret_name(name).quantity == "event"


def _may_hold_text(name: str) -> bool:
    """`sample_id` is spelled like the id of a particle, but may hold a name."""
    return not is_known(name) or (interpret_name(name).quantity == "pdg_id" and interpret_name(name).owner != "")


def _attach_unit(name: str, unit: str) -> str:
    labelled = interpret_name(f"{name} [{unit}]")
    return f"{name} [{unit}]" if labelled.unit and labelled[:2] == interpret_name(name)[:2] else name


def _is_numeric_row(line: str) -> bool:
    """A row is mostly numbers, even if one of them is invalid. pandas heads unnamed columns with 0,1,2,…"""
    words = _WORD.findall(_COMMENT.sub("", line))
    count = sum(_parse_number(word, ".") is not None for word in words)
    return count > max(len(words) / 2, 2) and words != list(map(str, range(len(words))))


def _parse_number(cell: str, mark: str | None) -> float | None:
    """NaN for a missing value, and None for text. `(1.5)` is negative, and `1D3` has Fortran's exponent."""
    if (cell := cell.strip()) in _MISSING:
        return np.nan
    cell = (f"-{cell[1:-1]}" if cell[0] + cell[-1] == "()" else cell).translate(_TRANSLATION)
    if mark and _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^-\d{mark}]", "", cell)
    try:
        return float(cell.replace(".", "?").replace(",", ".") if mark == "," else cell)
    except ValueError:
        return None
