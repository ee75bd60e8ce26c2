"""All of a model but its weights, and the header of a saved model. Nothing here imports torch."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Metadata
from surrogate_core.metrics.verdict import Verdict

FORMAT = 5
DRESSING_STAGE = "learn flavours and colours"
FORMAT_KEY, RECORD_KEY = "surrogate_model_format", "record"


class ModelRecord(BaseModel, frozen=True):
    kind: str
    """A key of `MODEL_TYPES`."""
    variant: str
    spec: dict[str, Any]
    """What the model's class needs in order to assemble its modules."""
    metadata: Metadata | None = None
    """Of the training events. None for a toy, which samples points."""
    seed: int = 0
    """Of the training."""
    preset: str | None = None
    verdict: Verdict | None = None
    notes: list[str] = []
    """What the fit reported beside the verdict, a sentence each."""
    dressing_refusal: str | None = "no model of flavours and colours was trained"
    """Why the events cannot be completed for a shower. None if the model has a dresser."""

    def to_header(self) -> dict[str, str]:
        return {FORMAT_KEY: str(FORMAT), RECORD_KEY: self.model_dump_json()}


def read_model_record(path: Path) -> ModelRecord:
    """The record of a saved model, from its header alone."""
    try:
        path.open("rb").close()  # safetensors reports every OSError as a missing file
        with safe_open(path, "numpy") as file:
            header = file.metadata()
        if (version := int(header[FORMAT_KEY])) > FORMAT:
            raise SurrogateError(
                f"{path} has model format {version}, and this release reads up to {FORMAT}. Upgrade surrogate-core."
            )
        return ModelRecord.model_validate_json(header[RECORD_KEY])
    except OSError as error:
        raise SurrogateError(
            f"Cannot read {path}: {error.strerror or error}. Give a saved model or a run directory."
        ) from error
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise SurrogateError(
            f"{path} is not a saved model, or is damaged. Give a file written by `model.save`, or a run directory."
        ) from error
