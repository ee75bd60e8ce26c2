"""The generator of a stored hadronic model."""

from pathlib import Path

from surrogate_core.errors import SurrogateError
from surrogate_core.models.hadronic.mixture import MixedGenerator, WholeGenerator
from surrogate_core.models.hadronic.model import HadronicModel
from surrogate_core.runs import Run
from surrogate_core.studies.loading import load_model


def load_collision_model(
    run: Run | str | Path, variant: str = "whole", device: str = "cpu"
) -> WholeGenerator | MixedGenerator:
    """The generator of a variant of whole events, whose `sample` takes an energy and a direction for each event."""
    model = load_model(run, variant, device)
    if not isinstance(model, HadronicModel):
        raise SurrogateError(f"The variant '{variant}' is not a hadronic model. Open it with surrogate_core.load.")
    return model.generator
