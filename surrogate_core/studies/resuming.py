"""Whether a run on disk is the one now asked for: the same study, settings, data and notebook code."""

import ast
import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, NoReturn

from pydantic import BaseModel

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Paths, resolve_event_paths
from surrogate_core.runs import layout
from surrogate_core.runs.record import FORMAT, Data, Record

ANCHOR_FORMAT, KINEMATICS_STAGE = 6, "train kinematics"
"""The run format that last changed the training of reconstructed events, and their first stage."""


def hash_contents(paths: Paths) -> str:
    digest = hashlib.sha256()
    for file in resolve_event_paths(paths):
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def describe_data(paths: Paths, events: Events) -> Data:
    name = ", ".join(file.name for file in resolve_event_paths(paths))
    return Data(name=name, sha256=hash_contents(paths), events=len(events), metadata=events.metadata)


def check_same_request(
    run: Path, record: Record, study: str, settings: dict[str, Any], files: Mapping[str, Paths]
) -> None:
    """Refuse another study, other settings or other data. A file that was only moved or renamed is the same."""
    if record.study != study:
        _refuse(run, "another study", f"it is {record.study}, not {study}")
    if record.format < ANCHOR_FORMAT and record.status != "finished" and _has_trained_kinematics(run, record):
        _refuse_release(run, record, "model of reconstructed events has other layers")
    hashed = files.keys() & record.data.keys()
    changed = [
        name
        for name in record.settings | settings
        if name not in hashed and record.settings.get(name) != settings.get(name)
    ]
    if record.format < FORMAT and (added := [name for name in changed if name not in record.settings]):
        if record.status != "finished":
            _refuse_release(run, record, f"study lacks the setting {added[0]}")
        changed = [name for name in changed if name not in added]
    if changed:
        shown = ["preset"] if "preset" in changed else changed  # the rest mostly follows from it
        lines = (f"{name} was {record.settings.get(name)!r}, now {settings.get(name)!r}" for name in shown)
        _refuse(run, "other settings", "; ".join(lines))
    for name in hashed:
        check_same_data(run, name, record.data[name], hash_contents(files[name]))


def check_same_data(run: Path, setting: str, stored: Data, sha256: str) -> None:
    if stored.sha256 != sha256:
        was = f"{setting} was {stored.name} ({stored.events:,} events, SHA-256 {stored.sha256[:10]})"
        _refuse(run, "other data", f"{was}, now a file with SHA-256 {sha256[:10]}")


class Code(BaseModel):
    """The notebook code behind a run's stages. What follows the latest stage may be edited before resuming."""

    statements: list[str] = []
    """Everything up to the latest stage. Empty if cells were run by hand, in any order."""
    stages: dict[str, list[str]] = {}
    """The cell that started each stage."""

    @classmethod
    def of(cls, run: Path) -> "Code":
        file = run / layout.CODE
        try:
            return cls.model_validate(json.loads(file.read_bytes())) if file.exists() else cls()
        except ValueError:
            raise SurrogateError(f"{file} is damaged. Restore it from a copy, or choose another --out.") from None


def extract_statements(cells: Iterable[str], settings: Collection[str]) -> list[str]:
    """The cells' statements without comments or layout, and without the settings, which are compared by value."""
    statements = []
    for cell in cells:
        try:
            body = ast.parse(cell).body
        except SyntaxError:  # IPython's magics
            statements.append(cell.strip())
        else:
            statements += [
                ast.unparse(node) for node in body if not (parse_literal_assignment(node).keys() & {"out", *settings})
            ]
    return statements


def parse_literal_assignment(node: ast.stmt) -> dict[str, Any]:
    """`{name: value}` if the statement gives one name a literal value, and otherwise nothing."""
    match node:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            try:
                return {name: ast.literal_eval(value)}
            except (ValueError, TypeError):
                pass
    return {}


def find_assigned_names(cell: str) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(cell)))
    except SyntaxError:
        return set()
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def check_same_code(run: Path, stored: list[str], now: list[str]) -> None:
    for before, after in zip_longest(stored, now, fillvalue=""):
        if before != after:
            same = next((i for i, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), 0)
            start = max(same - 50, 0)
            was, became = (" ".join(text[start : start + 100].split()) for text in (before, after))
            _refuse(run, "other notebook code", f"`{was}` is now `{became}`")


def _has_trained_kinematics(run: Path, record: Record) -> bool:
    return KINEMATICS_STAGE in record.stages or layout.get_checkpoint_path(run, KINEMATICS_STAGE).exists()


def _refuse_release(run: Path, record: Record, difference: str) -> NoReturn:
    raise SurrogateError(
        f"{run} was begun by surrogate-core {record.versions.get('surrogate-core')}, whose {difference}. "
        "Finish it with that release, or choose another --out."
    )


def _refuse(run: Path, what: str, difference: str) -> NoReturn:
    raise SurrogateError(f"{run} was made with {what}: {difference}. Revert the change, or choose another --out.")
