"""Where things lie in a run directory."""

import hashlib
import re
from pathlib import Path

RECORD, PROGRESS, NOTEBOOK = "run.json", "progress.jsonl", "notebook.ipynb"
LOCK, CODE, TABLES = ".lock", "code.json", "tables"
COMPARISON_RECORD = "comparison.json"


def slugify(name: str) -> str:
    """A file name for any text: unchanged where that is safe, and otherwise made unique by a hash."""
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:60]
    return (
        plain
        if plain and plain == name.replace(" ", "-") and "-" not in name
        else f"{plain}.{hash_name(name)}".lstrip(".")
    )


def hash_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def get_comparison_directory(run: Path, name: str) -> Path:
    return run / "comparisons" / slugify(name)


def get_histograms_path(comparison: Path, variant: str) -> Path:
    return comparison / f"{slugify(variant)}.safetensors"


def sample_file(comparison: Path, variant: str) -> Path:
    return comparison / f"{slugify(variant)}.parquet"


def get_table_path(run: Path, name: str) -> Path:
    return run / TABLES / f"{slugify(name)}.parquet"


def get_model_path(run: Path, name: str) -> Path:
    return run / "models" / f"{slugify(name)}.safetensors"


def get_stage_path(run: Path, name: str) -> Path:
    return run / "stages" / f"{slugify(name)}.json"


def get_checkpoint_path(run: Path, name: str) -> Path:
    return run / "checkpoints" / f"{slugify(name)}.safetensors"
