"""What a study can be told. Settings import no torch, so that a mistake is caught at once."""

import json
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from surrogate_core.errors import SurrogateError, check_known_name
from surrogate_core.events import Events, Layout

Preset = Literal["smoke", "quick", "standard", "paper"]


def _as_text(paths: Any) -> Any:
    if isinstance(paths, list | tuple):
        return [_as_text(path) for path in paths]
    return str(paths) if isinstance(paths, Path) else paths


_FILES = BeforeValidator(_as_text)
EventFiles = Annotated[str | list[str], _FILES]
"""A setting of this type is checked before a run starts, compared by content, and stored without its directory."""


class Settings(BaseModel):
    """A study's subclass adds its own fields, and lists under `presets` the values that each preset gives them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)
    presets: ClassVar[dict[str, dict[str, Any]]] = {}

    preset: Preset = "standard"
    """The defaults of the other settings: smoke, quick, standard or paper."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The same seed and settings give the same result."""
    device: str = Field("cpu", pattern=r"^(cpu|cuda(:\d+)?)$")
    """Where to train: cpu, cuda or cuda:N."""

    @classmethod
    def resolve(cls, **parameters: Any) -> Self:
        """Lay `parameters` over their preset. None means the preset's value, as in a notebook's first cell."""
        for name in parameters:
            check_known_name("parameter", name, cls.model_fields)
        typed = {name: cls._convert_text(name, value) for name, value in parameters.items()}
        given = {name: value for name, value in typed.items() if value is not None}
        try:
            return cls(**cls.presets.get(str(given.get("preset", "standard")), {}) | given)
        except ValidationError as error:
            problem = min(error.errors(), key=lambda item: item["loc"][:1] != ("preset",))
            reason = problem["msg"].removeprefix("Value error, ").removesuffix(".")
            if not problem["loc"]:
                raise SurrogateError(f"The parameters are inconsistent: {reason}.") from None
            name, value = str(problem["loc"][0]), problem["input"]
            if problem["type"] == "missing":
                raise SurrogateError(f"The parameter {name} is required. Give it as `-p {name} VALUE`.") from None
            reason = "Input should be 'cpu', 'cuda' or 'cuda:N'" if name == "device" else reason
            raise SurrogateError(f"Invalid value {value!r} for {name}: {reason}.") from None

    @classmethod
    def _convert_text(cls, name: str, value: Any) -> Any:
        """Text from a command line as the field means it: `1e5`, `None`, `[1, 2]` or `minrep,elfs`."""
        if not isinstance(value, str):
            return value
        parsed = parse_value(value)
        if parsed is None or isinstance(parsed, list):
            return parsed
        annotation: Any = cls.model_fields[name].annotation
        adapter = TypeAdapter(annotation)
        for candidate in (value, parsed, parse_value(f"[{value}]")):
            try:
                adapter.validate_python(candidate)
                return candidate
            except ValidationError:
                continue
        return value

    def files(self) -> dict[str, str | list[str]]:
        """The settings that name event files, where they are given."""
        return {
            name: getattr(self, name)
            for name, field in type(self).model_fields.items()
            if (_FILES in field.metadata or EventFiles in get_args(field.annotation)) and getattr(self, name)
        }

    def stored(self) -> dict[str, Any]:
        """As run.json holds them: a run may be moved and shared, so files go by their bare names."""
        names = {
            name: Path(paths).name if isinstance(paths, str) else [Path(path).name for path in paths]
            for name, paths in self.files().items()
        }
        return self.model_dump(mode="json") | names

    def get_layout(self) -> Layout | None:
        """Override this to say which collections and columns of the event files are read."""
        return None

    def forecast(self) -> str | None:
        """Override this to say something before the run starts, such as how long a large preset takes."""
        return None

    def check_programs(self) -> None:
        """Override this to refuse before the run starts if a simulator that it needs is not installed."""

    def check_input(self, setting: str, head: Events) -> None:
        """Override this to refuse a file of the wrong kind, from its first events, before the run starts."""


def parse_value(text: str) -> Any:
    """A number, a truth value, None or a list in brackets; anything else stays text."""
    words = {"none": None, "null": None, "true": True, "false": False}
    bare = text.strip()
    if bare.lower() in words:
        return words[bare.lower()]
    if bare.startswith("[") and bare.endswith("]"):
        try:
            return json.loads(bare)
        except ValueError:
            return [parse_value(item.strip().strip("'\"")) for item in bare[1:-1].split(",") if item.strip()]
    for number in (int, float):
        try:
            return number(bare)
        except ValueError:
            continue
    return text
