"""Opening a saved model, or a variant of a run as a model. torch is imported only once the request is checked."""

import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Metadata
from surrogate_core.metrics.comparison import FLOOR, MAIN_COMPARISON, TRUTH
from surrogate_core.models.catalog import MODEL_TYPES, get_model_type
from surrogate_core.models.record import DRESSING_STAGE, ModelRecord, read_model_record
from surrogate_core.models.training_events import TRAINING_TABLE, measure_table
from surrogate_core.physics.observables import Sample
from surrogate_core.runs import Run, layout
from surrogate_core.studies.catalog import get_model_kind, get_source_opener
from surrogate_core.studies.settings import Settings

if TYPE_CHECKING:
    from surrogate_core.models.base import Model


def load_model(path: Run | str | Path, variant: str | None = None, device: str = "cpu") -> "Model":
    """Open a file that `model.save` wrote, or a run's `variant`, by default its best."""
    Settings.resolve(device=device)
    source = open_model_source(path)
    record = get_model_record(source, variant)
    from surrogate_core.models.base import SourceModel
    from surrogate_core.models.modules import ModuleStore

    def locate(name: str) -> tuple[Path, str]:
        return (layout.get_model_path(source.path, name), "") if isinstance(source, Run) else (source, f"{name}/")

    modules = ModuleStore(device, locate)
    try:
        if isinstance(source, Run) and record.kind not in MODEL_TYPES:
            return SourceModel(record, modules, get_source_opener(source.record.study)(source, record.variant, device))
        model = get_model_type(record.kind)(record, modules)
    except (LookupError, ValueError, TypeError) as error:
        raise SurrogateError(
            f"The record of '{record.variant}' in {getattr(source, 'path', source)} is damaged. "
            "Restore it from a copy, or train the model again."
        ) from error
    if isinstance(source, Run):
        model.load_training_sample = partial(_load_training_sample, source, model.metadata)
    return model


def _load_training_sample(run: Run, metadata: Metadata) -> Sample | None:
    """The events that a fit keeps for its yields. Other runs have only the simulator events of their figures."""
    if run.has_table(TRAINING_TABLE):
        return measure_table(run.table(TRAINING_TABLE), metadata)
    if (comparison := run.comparisons.get(MAIN_COMPARISON)) is None:
        return None
    samples = [comparison.sample(name) for name in (TRUTH, FLOOR) if name in comparison.record.variants]
    values = {name: np.concatenate([sample.values[name] for sample in samples]) for name in samples[0].values}
    return Sample(values, samples[0].axes, np.concatenate([sample.weight for sample in samples]))


def open_model_source(path: Run | str | Path) -> Run | Path:
    """The path of a saved model, and otherwise the opened run."""
    if isinstance(path, Run):
        return path
    path = Path(path).expanduser()
    if not path.exists():
        raise SurrogateError(f"{path} does not exist. Give a run directory or a saved model.")
    return Run(path) if path.is_dir() else path


def get_model_record(source: Run | Path, variant: str | None) -> ModelRecord:
    if isinstance(source, Run):
        return _create_model_record(source, choose_variant(source, variant))
    record = read_model_record(source)
    if variant not in (None, record.variant):
        raise SurrogateError(f"{source} holds only the variant '{record.variant}', not '{variant}'. Leave it out.")
    return record


def _create_model_record(run: Run, variant: str) -> ModelRecord:
    data, dressing_file = run.record.data, layout.get_stage_path(run.path, DRESSING_STAGE)
    spec = run.record.variants[variant].recipe or {}
    try:
        return ModelRecord(
            kind=spec.get("model_kind") or get_model_kind(run.record.study),
            variant=variant,
            spec=spec,
            metadata=(data.get("events") or next(iter(data.values()))).metadata if data else None,
            seed=run.record.seed,
            preset=run.record.settings.get("preset"),
            verdict=run.get_verdict(variant),
            **({"dressing_refusal": json.loads(dressing_file.read_bytes())} if dressing_file.exists() else {}),
        )
    except ValueError as error:
        raise SurrogateError(f"{run.path} is damaged. Restore it from a copy, or run the study again.") from error


def choose_variant(run: Run, variant: str | None) -> str:
    """The named variant, or the run's best."""
    available = [key for key, item in run.record.variants.items() if item.recipe is not None]
    name = variant or run.record.best
    if name is None and run.status == "running":
        raise SurrogateError(f"{run.path} is still running. Wait for it to finish.")
    if name is None and run.status != "finished":
        raise SurrogateError(f"{run.path} has not finished ({run.status}). Repeat its `surrogate run` to resume it.")
    if not available:
        raise SurrogateError(f"{run.path} holds no generator. Give a run made by `surrogate run`.")
    if name is None or name not in available:
        problem = "names no best variant" if name is None else f"has no variant '{name}' to sample"
        raise SurrogateError(f"{run.name} {problem}. Choose --variant from: {', '.join(available)}.")
    return name
