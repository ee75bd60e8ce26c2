"""A hadronic variant as a model, which is sampled at a given beam energy."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata
from surrogate_core.events.metadata import GENERATOR
from surrogate_core.flows.autoregressive import AutoregressiveConfig, AutoregressiveFlow
from surrogate_core.models.base import Model
from surrogate_core.models.hadronic.config import CollisionConfig
from surrogate_core.models.hadronic.generator import CollisionGenerator
from surrogate_core.models.hadronic.mixture import MixedGenerator, WholeGenerator
from surrogate_core.models.hadronic.paper_flow import LeadingParticleGenerator
from surrogate_core.models.modules import ModuleStore
from surrogate_core.models.nuclear.config import NuclearConfig
from surrogate_core.models.nuclear.generator import NuclearGenerator
from surrogate_core.models.nuclear.refiner import Refiner, RefinerSpec
from surrogate_core.models.record import ModelRecord
from surrogate_core.physics.hadron_cross_sections import CrossSections, CrossSectionTable
from surrogate_core.refine.classifier import Classifier, ClassifierConfig


class HadronicModel(Model):
    """The spec names the modules: a `CollisionGenerator` as `model`, a `NuclearGenerator` as `nuclear`, or the paper's
    `flows`, one for each energy range.

    A `refiner` corrects a nuclear generator. With `elastic`, that generator's events are mixed in. `process` and
    `cross_section_table` replace the metadata items of the training events.
    """

    takes_energy = True
    dressing_advice = "Hadronic collisions have no partons, so write .hepmc or .parquet instead of Les Houches."

    def __init__(self, record: ModelRecord, modules: ModuleStore) -> None:
        super().__init__(record, modules)
        self._flows = [
            LeadingParticleGenerator(self.load_module(name, AutoregressiveFlow, AutoregressiveConfig))
            for name in record.spec.get("flows", ())
        ]
        self._whole: WholeGenerator | None = None
        if "nuclear" in record.spec:
            self._whole = generator = self.load_module(record.spec["nuclear"], NuclearGenerator, NuclearConfig)
            if "refiner" in record.spec:
                spec = RefinerSpec.model_validate(record.spec["refiner"])
                classifier = self.load_module(spec.classifier, Classifier, ClassifierConfig)
                generator.refiner = Refiner(generator.config, spec, classifier)
        elif not self._flows:
            self._whole = self.load_module(record.spec["model"], CollisionGenerator, CollisionConfig)
        self._mixed: MixedGenerator | None = None
        if self._whole is not None and "elastic" in record.spec:
            elastic = self.load_module(record.spec["elastic"], CollisionGenerator, CollisionConfig)
            self._mixed = MixedGenerator(self._whole, elastic, self._table)

    @property
    def generator(self) -> WholeGenerator | MixedGenerator:
        """Its `sample` takes an energy and a direction for each event. A `CollisionGenerator` carries gradients."""
        if self._whole is None:
            raise SurrogateError("The paper's flow generates no whole collisions. Choose the variant 'whole'.")
        return self._mixed or self._whole

    @cached_property
    def metadata(self) -> Metadata:
        """Without beam energies or a single cross-section, which differ between the energies of one file."""
        training, spec = self.record.metadata or Metadata(), self.record.spec
        return Metadata(
            GENERATOR,
            spec.get("process", training.process),
            beam_ids=None if self._whole is None else self._whole.config.beam[:2],
            cross_section_table=spec.get("cross_section_table", training.cross_section_table),
        )

    def get_cross_sections(self, energy: ArrayLike) -> CrossSections:
        """The simulator's elastic, inelastic and total cross-section in millibarns, at kinetic energies in GeV."""
        return self._table.interpolate(energy)

    def draw(self, count: int, seed: int, energy: float | None = None) -> Events:
        generators: list[LeadingParticleGenerator | WholeGenerator | MixedGenerator] = [*self._flows] or [
            self.generator
        ]
        if energy is None:
            energy, high = generators[0].energy_range
            if energy < high:
                raise SurrogateError(f"Give the beam's kinetic `energy` (--energy), from {energy:g} to {high:g} GeV.")
        nearest = min(generators, key=lambda item: abs(np.clip(energy, *item.energy_range) - energy))
        return replace(nearest.sample(np.full(count, energy), seed=seed), metadata=self.metadata)

    @cached_property
    def _table(self) -> CrossSectionTable:
        if (table := CrossSectionTable.from_metadata(self.metadata)) is None:
            raise SurrogateError(
                "This model has no cross-sections, because its training events record none. Train on a file from "
                "`surrogate simulate`, or add the metadata item 'cross_section_table' to yours."
            )
        return table
