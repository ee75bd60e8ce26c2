"""A sweep's YAML file, and the checked runs that it stands for."""

import math
import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import BaseModel, Field, ValidationError

from surrogate_core.errors import SurrogateError, check_known_name
from surrogate_core.execution.batch_jobs import BATCH_SYSTEMS, BatchJobs
from surrogate_core.runs import layout
from surrogate_core.studies.request import Request, make_request
from surrogate_core.studies.settings import parse_value

MAX_RUNS, MAX_BYTES = 10_000, 1_000_000
TYPED_OPTIONS = ("job_cpu", "nanny", "security", "port", "dashboard", "allowed_failures")


@dataclass(frozen=True)
class Point:
    """One run of a sweep."""

    directory: Path
    request: Request
    varied: dict[str, Any]


class Sweep(BaseModel, extra="forbid"):
    study: str
    out: Path
    parameters: dict[str, Any] = {}
    grid: dict[str, list[Any]] = {}
    seeds: list[int] = []
    threads: int = Field(1, ge=1, le=4096)
    workers: int | None = Field(None, ge=1, le=MAX_RUNS)
    slurm: dict[str, Any] | None = None
    htcondor: dict[str, Any] | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        stored = _read_yaml(path)
        for key in stored.keys() - cls.model_fields.keys():
            if key in ("preset", "seed", "device", "events"):
                raise SurrogateError(f"'{key}' is a parameter. In {path}, put it under `parameters` or `grid`.")
            check_known_name("sweep key", key, cls.model_fields)
        try:
            return cls.model_validate({"out": Path("runs") / path.stem} | stored)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            example = ", such as [1, 2]" if problem["type"] == "list_type" else ""
            raise SurrogateError(f"In {path}, correct `{where}`: {problem['msg']}{example}.") from None

    def batch(self) -> BatchJobs | None:
        named = [system for system in BATCH_SYSTEMS if getattr(self, system) is not None]
        if len(named) > 1:
            raise SurrogateError("The sweep names both `slurm` and `htcondor`. Keep one.")
        if not named:
            return None
        options = getattr(self, named[0])
        return BatchJobs(named[0], self.threads, {key: _parse_option(key, value) for key, value in options.items()})

    def points(self) -> list[Point]:
        """Every combination of the grid with every seed, each checked as `surrogate run` would check it."""
        axes = self.grid | ({"seed": self.seeds} if self.seeds else {})
        for name, values in axes.items():
            if name in self.parameters or (name == "seed" and self.seeds and name in self.grid):
                raise SurrogateError(f"The sweep sets '{name}' twice. Keep one.")
            if not values:
                raise SurrogateError(f"The grid has no value for '{name}'. List at least one.")
        if (size := math.prod(map(len, axes.values()))) > MAX_RUNS:
            raise SurrogateError(f"The sweep has {size:,} runs, and the limit is {MAX_RUNS:,}. Use fewer values.")
        points: dict[str, Point] = {}
        for choice in product(*axes.values()):
            request = make_request(self.study, self.parameters | dict(zip(axes, choice, strict=True)))
            name = _format_directory_name(
                {key: request.parameters[key] for key in sorted(axes, key=lambda k: (k == "seed", k))}
            )
            if name in points:
                raise SurrogateError(f"The sweep has the run {name} twice. Remove the repeated value.")
            shown = request.parameters | request.stored()
            varied = {key: shown[key] for key in axes if key != "seed"}
            points[name] = Point(self.out.expanduser() / name, request, varied)
        for request in {repr(point.request.files()): point.request for point in points.values()}.values():
            request.check_inputs()
        return list(points.values())


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, for the settings to read: YAML would make 2:00:00 the number 7200."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping, keys = super().construct_mapping(node, deep), [key.value for key, _ in node.value]
        if len(mapping) < len(keys):
            raise SurrogateError(f"The sweep file has `{max(keys, key=keys.count)}` twice. Keep one.")
        return mapping


def _read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise SurrogateError(f"There is no sweep file {path}. Check the path.")
    try:
        stored = yaml.load(path.read_bytes(), _Loader) if path.stat().st_size <= MAX_BYTES else None
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SurrogateError(f"{path} is not valid YAML{line}: {error.problem}. Correct it.") from None
    except yaml.YAMLError:
        raise SurrogateError(f"{path} is not text in UTF-8. Save it as that.") from None
    if not isinstance(stored, dict):
        raise SurrogateError(f"{path} is not a sweep file. It needs lines such as `study: toys` and `seeds: [0, 1]`.")
    return stored


def _parse_option(name: str, value: Any) -> Any:
    """Only the options that dask-jobqueue needs as numbers or booleans are parsed: an account 2024_123 is text."""
    if name == "scheduler_options" and isinstance(value, dict):
        return {key: _parse_option(key, item) for key, item in value.items()}
    return parse_value(value) if isinstance(value, str) and (name in TYPED_OPTIONS or value == "null") else value


def _format_directory_name(values: dict[str, Any]) -> str:
    name = ",".join(f"{key}={value}" for key, value in values.items()) or "run"
    if re.fullmatch(r"[\w=,.+-]{1,120}", name):
        return name
    readable = re.sub(r"[^\w=,.+-]+", "-", re.sub(r"=[^=,]*/", "=", name))[:100]
    return f"{readable}.{layout.hash_name(name)}"
