"""The kinds of model by name. A saved model or a run names its kind, and never a module to import."""

from importlib import import_module
from typing import Any

from surrogate_core.errors import SurrogateError

MODEL_TYPES = {
    "collider": "collider.model.ColliderModel",
    "elsa": "elsa.model.ElsaModel",
    "exact": "exact.model.ExactModel",
    "hadronic": "hadronic.model.HadronicModel",
    "reconstructed": "reconstructed.model.ReconstructedModel",
}


def get_model_type(kind: str) -> Any:
    if kind not in MODEL_TYPES:
        raise SurrogateError(f"This release has no model of kind {kind!r}. Upgrade surrogate-core.")
    module, _, name = MODEL_TYPES[kind].rpartition(".")
    return getattr(import_module(f"surrogate_core.models.{module}"), name)
