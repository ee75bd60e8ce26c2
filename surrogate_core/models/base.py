"""What every trained generator offers, and the one sampler."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import BaseModel
from torch import nn

from surrogate_core.atomic import open_output
from surrogate_core.dressing.dresser import Dresser, DresserConfig
from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, Normalisation
from surrogate_core.events.metadata import GENERATOR
from surrogate_core.flows.storage import serialize_modules
from surrogate_core.metrics.bias import Calibration
from surrogate_core.metrics.verdict import Verdict
from surrogate_core.metrics.yields import Yield, estimate_yield
from surrogate_core.models import dressing
from surrogate_core.models.catalog import MODEL_TYPES
from surrogate_core.models.chunks import Chunk, Points, plan_chunks
from surrogate_core.models.modules import ModuleStore
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.regions import FilteredRegion, Region, parse_selection
from surrogate_core.models.seeding import seed_sampling
from surrogate_core.physics.cuts import Cuts
from surrogate_core.physics.observables import Sample
from surrogate_core.physics.selection import Selection
from surrogate_core.progress import progress_bar
from surrogate_core.seeds import derive_seed, resolve_seed

log = logging.getLogger(__name__)

PROBE_EVENTS = 100

type Where = str | Iterable[str]


class Model:
    """A subclass reads `record.spec`, gets its networks from `load_module` in its constructor, and defines `draw`."""

    takes_energy: ClassVar[bool] = False
    dressing_advice: ClassVar[str] = "Write .parquet instead, or train on the simulator's own LHE file."
    """Follows `dressing_refusal` in the error message."""
    is_exact: ClassVar[bool] = False
    """Whether the events follow the simulator whatever the training, so that a yield has no error from it."""
    integration_event_count: ClassVar[int] = 200_000
    """The inclusive events from which a region's fraction is estimated. A small region takes up to ten times more."""

    def __init__(self, record: ModelRecord, modules: ModuleStore) -> None:
        self.record, self._store = record, modules
        self._saved_modules: dict[str, tuple[nn.Module, BaseModel]] = {}
        has_dresser = record.dressing_refusal is None
        self.dresser = self.load_module(dressing.MODULE_NAME, Dresser, DresserConfig) if has_dresser else None
        self.load_training_sample: Callable[[], Sample | None] | None = None
        """Gives simulator events to compare a yield with. A fit or a run sets it, and `save` leaves it out."""
        self._last_region: tuple[Selection, Region, Yield] | None = None

    def load_module[Config: BaseModel, Module: nn.Module](
        self, name: str, build: Callable[[Config], Module], config_type: type[Config]
    ) -> Module:
        """A network of this model, which `save` will write."""
        module = self._store.get(name, build, config_type)
        self._saved_modules[name] = self._store.entries[name]
        return module

    def draw(self, count: int, seed: int, energy: float | None = None) -> Events | Points:
        """One chunk: exactly `count` events inside the cuts, with `self.metadata`. torch is seeded with `seed`."""
        raise NotImplementedError

    def add_weights(self, events: Events, is_dressed: bool) -> Events:
        """Add the further weights that the model has learned. It follows dressing, so they may depend on flavours."""
        return events

    def draw_probe_events(self, seed: int) -> Events:
        """A few events that have every final state between them, and so every observable."""
        return self._draw_inclusive(PROBE_EVENTS, seed)

    def create_region(self, selection: Selection, seed: int) -> Region:
        """Override it to do better than cutting inclusive events. torch is seeded with `seed`."""
        return FilteredRegion(selection, self._draw_inclusive, seed, self.integration_event_count)

    @property
    def calibration(self) -> Calibration | None:
        """The size of the training sample and the typical bias, if they were measured."""
        return None

    @cached_property
    def metadata(self) -> Metadata:
        """That of the sampled events: process, beams, cards and cross-section."""
        return (self.record.metadata or Metadata()).for_generated(GENERATOR)

    @cached_property
    def cuts(self) -> Cuts:
        """The cuts that every sampled event passes."""
        return Cuts()

    @property
    def cross_section_pb(self) -> float | None:
        """The cross-section of the sampled events, or None if the training events state none."""
        return self.metadata.cross_section_pb

    @property
    def verdict(self) -> Verdict | None:
        return self.record.verdict

    @property
    def dressing_refusal(self) -> str | None:
        """Why the events cannot be completed for a shower, or None if they can."""
        return self.record.dressing_refusal if self.dresser is None else self.dresser.refusal

    def sample(
        self,
        event_count: float,
        *,
        seed: int | None = None,
        energy: float | Sequence[float] | None = None,
        dress: bool | None = None,
        where: Where = (),
    ) -> Any:
        """`event_count` events, at each `energy` in GeV for a hadronic model. A toy gives a dict of columns.

        Without `seed`, a fresh one is drawn, printed and recorded in the events' provenance. By default the events are
        completed for a shower if the model can do so. `dress=False` gives the same outgoing momenta alone, sooner.
        With conditions such as `where="m_j1_j2>1000"`, the events and their cross-section are that region's.
        """
        energies = [] if energy is None else np.ravel(energy).tolist()
        chunks = plan_chunks(event_count, resolve_seed(seed), self.record.seed, energies)
        dress = self.dressing_refusal is None if dress is None else dress
        with progress_bar("sampling") if len(chunks) > 1 else nullcontext() as progress:
            parts: list[Any] = list(self.sample_chunks(chunks, dress, progress, where))
        if isinstance(parts[0], Events):
            return Events.concatenate(parts)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def yields(self, where: Where = ()) -> Yield:
        """The cross-section where all conditions hold, such as `["m_j1_j2>1000", "deta_j1_j2>3.5"]`, with its error."""
        return self._get_region(where)[1]

    def sample_chunks(
        self, chunks: Sequence[Chunk], dress: bool, progress: Callable[..., None] | None = None, where: Where = ()
    ) -> Iterator[Events | Points]:
        """The events of each chunk, which depend on that chunk alone."""
        if dress and self.dressing_refusal:
            raise SurrogateError(
                f"These events cannot be completed for a shower: {self.dressing_refusal}. {self.dressing_advice}"
            )
        energies = list(dict.fromkeys(chunk.energy for chunk in chunks))
        if energies != [None] and not self.takes_energy:
            raise SurrogateError("Only a hadronic model has a beam energy to choose. Leave out `energy` (--energy).")
        for energy in energies[1:]:  # refuse an invalid one now, not after the others
            self._draw_checked(Chunk(1, 0, energy, 0))
        region, result = self._get_region(where) if where else (None, None)
        if result is not None:
            for note in result.notes:
                log.warning(note)
        done, total = 0, sum(chunk.events for chunk in chunks)
        for chunk in chunks:
            events = self._draw_checked(chunk, region)
            if isinstance(events, Events):
                metadata = self._create_sample_metadata(events.metadata, chunk.request_seed, result)
                events = replace(events, metadata=metadata)
                if dress and self.dresser is not None:
                    events = self.dresser.dress(events, derive_seed(chunk.seed, "dress"))
                events = self.add_weights(events, dress).record_weights()
            yield events
            if progress is not None:
                progress(done := done + chunk.events, total)

    def get_provenance(self, seed: int) -> str:
        grade = "none" if self.verdict is None else self.verdict.grade
        return f"Sampled with seed {seed} from the {self._describe_origin()}. Verdict: {grade}."

    def format_cross_section(self) -> str:
        size, error = self.cross_section_pb, self.metadata.cross_section_error_pb
        return "unknown" if size is None else f"{size:.5g}{f' ± {error:.3g}' if error else ''} pb"

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write one safetensors file, which `surrogate_core.load` opens. It holds no training event."""
        path = Path(path).expanduser()
        if self.record.kind not in MODEL_TYPES:
            raise SurrogateError(f"The study '{self.record.kind}' has no model class to save. Copy its run instead.")
        if path.is_dir():
            raise SurrogateError(f"{path} is a directory, and a saved model is one file. Choose another path.")
        if path.exists() and not overwrite:
            raise SurrogateError(f"{path} exists. Choose another path, or pass overwrite=True.")
        modules = {f"{name}/": entry for name, entry in self._saved_modules.items()}
        try:
            with open_output(path, overwrite) as partial:
                partial.write_bytes(serialize_modules(modules, self.record.to_header()))
        except OSError as error:
            raise SurrogateError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from error

    def __repr__(self) -> str:
        return f"<{self._describe_origin()}>"

    def _repr_html_(self) -> str:
        fields = {
            "Process": self.metadata.process,
            "Cross-section": self.cross_section_pb and self.format_cross_section(),
            "Cuts": "; ".join(self.cuts.describe(origins=False)),
        }
        items = "".join(f"<li>{name}: {escape(value)}</li>" for name, value in fields.items() if value)
        verdict = "" if self.verdict is None else self.verdict._repr_html_()
        return f"<p><b>The {escape(self._describe_origin())}</b></p><ul>{items}</ul>{verdict}"

    def _describe_origin(self) -> str:
        record = self.record
        return f"{record.kind} model (variant '{record.variant}', preset {record.preset}, training seed {record.seed})"

    def _get_region(self, where: Where) -> tuple[Region, Yield]:
        """Both depend on the model and the conditions alone, so all samples of a region share one cross-section."""
        if self.takes_energy or self.record.metadata is None:
            raise SurrogateError(
                "Regions (--where) need a model of collider events, not a hadronic model, a toy or a source. "
                "Sample all of its events, and select them yourself."
            )
        with seed_sampling(seed := derive_seed(self.record.seed, "region")):
            selection = parse_selection(where, self.draw_probe_events(seed))
            if self._last_region is None or self._last_region[0] != selection:
                region = self.create_region(selection, seed)
                training = self.load_training_sample() if self.load_training_sample and not self.is_exact else None
                arguments = self.metadata.normalisation, self.calibration, training, self.is_exact
                self._last_region = selection, region, estimate_yield(selection, region.fraction, *arguments)
        return self._last_region[1:]

    def _create_sample_metadata(self, metadata: Metadata, seed: int, result: Yield | None) -> Metadata:
        provenance = self.get_provenance(seed)
        if result is not None and result.selection:
            provenance += f" Region: {result.selection}." + " The model extrapolates there." * result.extrapolates
            metadata = metadata.with_normalisation(Normalisation(result.cross_section_pb, result.error_pb))
        return replace(metadata, provenance=provenance)

    def _draw_inclusive(self, count: int, seed: int) -> Events:
        events = self._draw_checked(Chunk(count, seed, None, seed))
        assert isinstance(events, Events)
        return events

    def _draw_checked(self, chunk: Chunk, region: Region | None = None) -> Events | Points:
        # The first chunk of a 32-bit seed keeps the random stream of 0.3.0.
        with seed_sampling(chunk.seed, use_all_bits=chunk.start > 0 or chunk.request_seed >= 2**32):
            if region is None:
                events = self.draw(chunk.events, chunk.seed, chunk.energy)
            else:  # without the lineage, by which chunks would count as parts of one selection
                selected = region.draw(chunk.events, chunk.seed)
                events = Events(selected.offsets, selected.particles, selected.columns, self.metadata)
        if isinstance(events, Events):
            features = events.metadata.object_features or ()  # a feature may be NaN
            columns = [values for name, values in events.particles.items() if name not in features]
            columns += [events.columns["weight"]] if "weight" in events.columns else []
        else:
            columns = list(events.values())
        if not all(np.isfinite(values).all() for values in columns if values.dtype.kind == "f"):
            raise SurrogateError("The model produced a non-finite value. Choose another variant, or train it again.")
        return events


class SourceModel(Model):
    """The model of a study that registers only a source, an object with the method `draw`."""

    takes_energy = True

    def __init__(self, record: ModelRecord, modules: ModuleStore, source: Any) -> None:
        super().__init__(record, modules)
        self.source = source

    def draw(self, count: int, seed: int, energy: float | None = None) -> Events | Points:
        return self.source.draw(count, seed, energy)
