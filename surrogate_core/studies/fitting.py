"""`surrogate_core.fit`: a study's settings and model, in memory. torch is imported only once the request is checked."""

from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout, Paths
from surrogate_core.events.inputs import load_events
from surrogate_core.events.spelling import split_names
from surrogate_core.metrics.measuring import is_fixed_target
from surrogate_core.models.collider.inputs import is_mostly_hadrons
from surrogate_core.physics.hadrons import get_quantum_numbers
from surrogate_core.progress import print_status, progress_bar
from surrogate_core.studies.catalog import get_settings_type
from surrogate_core.studies.request import HEAD_EVENTS
from surrogate_core.studies.settings import Settings

if TYPE_CHECKING:
    from surrogate_core.models.base import Model


def fit(
    events: Events | Paths,
    *,
    preset: str = "standard",
    seed: int = 0,
    device: str = "cpu",
    layout: Layout | None = None,
    progress: bool = True,
    **settings: Any,
) -> "Model":
    """Train a generator of `events`, which are in memory or in files, and return it with its verdict.

    Collisions on a fixed target give the hadronic model, events after the shower the reconstructed model, and other
    events the collider model. `settings` are those of the studies `hadronic` and `fit`. `layout` describes a table's
    columns. Nothing is written to disk.
    """
    Settings.resolve(preset=preset, seed=seed, device=device)  # before the files are read
    layout = _complete_layout(layout, settings, isinstance(events, Events))
    with progress_bar("reading", log_stages=True) if progress else nullcontext() as report:
        events = load_events(events, layout)
        study = "hadronic" if _is_hadronic(events) else "fit"
        config = get_settings_type(study).resolve(preset=preset, seed=seed, device=device, **settings)
        measurements = config.get_measurement_files() if study == "hadronic" else {}
        if names := [*config.files(), *(f"{quantity}_measurements" for quantity in measurements)]:
            raise SurrogateError(f"`{names[0]}` is a setting of `surrogate run {study}` only. Leave it out.")
        from surrogate_core.models.stages import Stages

        stages = Stages(config.seed, config.device, progress=report)
        model: Model
        if study == "hadronic":
            from surrogate_core.models.hadronic.fitting import fit_hadronic_model

            config.check_input("events", events[:HEAD_EVENTS])
            model = fit_hadronic_model(events, config, stages, config.preset)
        else:
            from surrogate_core.studies.fit.choice import create_fit

            model = create_fit(events, config, stages).run_steps()
    if progress:
        print_status("\n".join([*model.record.notes, *(model.verdict.lines[:1] if model.verdict else ())]))
    return model


def _complete_layout(layout: Layout | None, settings: dict[str, Any], is_in_memory: bool) -> Layout | None:
    """The reader needs the settings `collections` and `features` before the study is known."""
    names = {name: settings[name] for name in ("collections", "features") if settings.get(name)}
    if not names:
        return layout
    if is_in_memory and "collections" in names:
        raise SurrogateError("`collections` selects what is read from files. For Events in memory, leave it out.")
    requested, layout = get_settings_type("fit").resolve(**names).get_layout(), layout or Layout()
    features = (*split_names(layout.features), *requested.features)
    return replace(layout, collection=requested.collection or layout.collection, features=features)


def _is_hadronic(events: Events) -> bool:
    """A hard process on a fixed target, at one energy and without hadrons, suits the collider model."""
    if not is_fixed_target(events):
        return False
    incoming = events.incoming()
    baryon_numbers = get_quantum_numbers(first_ids := incoming[:1].particles["pdg_id"])[1]
    if baryon_numbers.max() > 1 and np.abs(first_ids).min() > 100:  # a hadron on a nucleus: mostly ions and photons
        return True
    energy = np.bincount(incoming.event_index, incoming.four_momenta()[:, 0], len(events))
    return is_mostly_hadrons(events) or bool(np.ptp(energy) > 1e-4 * energy.mean())
