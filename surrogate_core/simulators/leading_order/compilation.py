"""Compiling a process's standalone matrix elements into one shared library, which is kept in a cache."""

import hashlib
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from platformdirs import user_cache_path

from surrogate_core.errors import SurrogateError
from surrogate_core.simulators.installation import build_environment, running
from surrogate_core.simulators.leading_order.process import ProcessDefinition, raise_unsupported

LIBRARY, DESCRIPTION = "matrix_elements.so", "subprocesses.json"
_SCRIPT, _DRIVER = Path(__file__).with_name("export_script.py"), Path(__file__).with_name("driver.f")
_FLAGS = ("-O3", "-ffast-math", "-fPIC", "-w", "-ffixed-line-length-132", "-ISource/MODEL", "-ISource")
_SHARED_AMPLITUDES = """\
      COMPLEX*16 SHARED(NCOLOR+NGRAPHS)
      COMMON/{prefix}SHARED/SHARED
      EQUIVALENCE (SHARED(1),JAMP(1)),(SHARED(NCOLOR+1),AMP(1))
"""
_CASE = """\
      CASE ({index})
        CALL EVALUATE_ONE({prefix}MATRIX,{prefix}VALUES,{denominator}D0,SIZES,P,ALPHA,TABLE,ROWS,SQUARED,PARTS)
"""
_DECLARATION = """\
      REAL*8, EXTERNAL :: {prefix}MATRIX
      COMPLEX*16 {prefix}VALUES({size})
      COMMON/{prefix}SHARED/{prefix}VALUES
"""


def find_madgraph_directory(prefix: Path) -> Path:
    return (prefix / "bin" / "mg5_aMC").resolve().parents[1]


def build_library(prefix: Path, process: ProcessDefinition) -> Path:
    """The cache directory with the process's `LIBRARY` and `DESCRIPTION`, which are built on first use."""
    madgraph = find_madgraph_directory(prefix)
    name = process.model.split()[0].partition("-")[0]
    if not (model := madgraph / "models" / name).is_dir():
        raise SurrogateError(f"MadGraph has no model '{name}'. Copy the model's directory into {model.parent}.")
    digest = hashlib.sha256(f"{process.model_dump_json()} {prefix} {os.uname().machine}".encode())
    sources = [Path(__file__), _SCRIPT, _DRIVER, madgraph / "VERSION", *model.glob("*.py"), *model.glob("*.dat")]
    for path in sorted(sources):
        digest.update(path.read_bytes())
    cache = Path(os.environ.get("SURROGATE_CACHE") or user_cache_path("surrogate-lab")) / "matrix-elements"
    directory = cache / digest.hexdigest()[:24]
    if not directory.is_dir():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{directory}.lock"), tempfile.TemporaryDirectory(dir=cache) as scratch:
                if not directory.is_dir():
                    _build(prefix, process, Path(scratch)).rename(directory)
        except OSError as error:
            raise SurrogateError(
                f"Cannot build the matrix element in {cache}: {error}. Set SURROGATE_CACHE to a writable directory."
            ) from error
    return directory


def _build(prefix: Path, process: ProcessDefinition, scratch: Path) -> Path:
    environment, code, result = build_environment(prefix), scratch / "code", scratch / "result"
    (scratch / "process.json").write_text(process.model_dump_json())
    _run_checked(["python3", "-I", _SCRIPT, find_madgraph_directory(prefix)], scratch, environment)
    description = json.loads((scratch / DESCRIPTION).read_text())
    parameters = re.findall(r"(?m)^(\w+) ([\d ]+) (\w+)\s*$", (code / "Cards" / "ident_card.dat").read_text())
    description["parameters"] = {name: " ".join([block.upper(), *keys.split()]) for block, keys, name in parameters}

    sources = _write_sources(code, description)
    sources += [path for path in code.glob("Source/MODEL/*.f") if path.with_suffix(".o").exists()]
    sources += code.glob("Source/DHELAS/*.f")
    commands = [["gfortran", *_FLAGS, "-c", str(path), "-o", f"{index}.o"] for index, path in enumerate(sources)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        list(pool.map(lambda command: _run_checked(command, code, environment), commands))
    result.mkdir()
    # Linking without -ffast-math, which would change the floating-point mode of the whole process.
    link = ["gfortran", "-shared", *(command[-1] for command in commands), f"-Wl,-rpath,{prefix / 'lib'}"]
    _run_checked([*link, "-o", result / LIBRARY], code, environment)
    (result / DESCRIPTION).write_text(json.dumps(description))
    return result


def _write_sources(code: Path, description: dict[str, Any]) -> list[Path]:
    """Expose each matrix element's amplitudes, and write the driver that calls them. Returns the files."""
    sources, cases, declarations = [], [], []
    for index, item in enumerate(description["subprocesses"]):
        path = code / "SubProcesses" / item.pop("directory") / "matrix.f"
        match = re.search(r"(?ms)^ +REAL\*8 FUNCTION (M\d+_)MATRIX\(.*?^ +END$", path.read_text())
        if match is None:
            raise_unsupported("amplitudes that are split by coupling order", "generate", "Change the process line")
        fields = item | {"index": index, "prefix": match[1], "size": len(item["flows"]) + item["amplitude_count"]}
        anchor = "      COMPLEX*16 DUM0,DUM1\n"
        path.write_text(match[0].replace(anchor, _SHARED_AMPLITUDES.format(**fields) + anchor) + "\n")
        sources.append(path)
        cases.append(_CASE.format(**fields))
        declarations.append(_DECLARATION.format(**fields))
    names = sorted({item[key] for item in description["species"].values() for key in ("mass", "width")} - {"ZERO"})
    description["outputs"] = names
    outputs = [f"      OUTPUTS({index})={name}\n" for index, name in enumerate(names, 1)]
    for name, lines in {"cases": cases, "declarations": declarations, "outputs": outputs}.items():
        (code / "Source" / f"{name}.inc").write_text("".join(lines))
    return [*sources, _DRIVER]


def _run_checked(command: Sequence[str | Path], directory: Path, environment: dict[str, str]) -> None:
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with running(command, cwd=directory, env=environment, text=True, errors="replace", **pipes) as process:
        log = process.communicate()[0]
    if process.returncode:
        cause = " ".join(log.strip().splitlines()[-3:])[-400:].rstrip(".")
        raise SurrogateError(f"Building the matrix element failed: {cause}. Check the card's process lines.")
