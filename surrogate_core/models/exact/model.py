"""The exact model: unweighted events that follow a leading-order matrix element, however imperfect the proposal."""

import math
from dataclasses import replace
from functools import cached_property

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Metadata, Normalisation
from surrogate_core.events.cards import parse_param_card
from surrogate_core.events.metadata import GENERATOR
from surrogate_core.models.base import Model
from surrogate_core.models.exact.channel import Channel, create_channels
from surrogate_core.models.exact.integrand import Theory
from surrogate_core.models.exact.proposal import Proposal, ProposalConfig
from surrogate_core.models.exact.records import VARIATIONS
from surrogate_core.models.exact.regions import can_restrict, train_region
from surrogate_core.models.exact.sampling import ChannelSampler, draw_events, sum_cross_sections
from surrogate_core.models.exact.spec import ExactSpec, Source, compute_checksum
from surrogate_core.models.modules import ModuleStore
from surrogate_core.models.record import ModelRecord
from surrogate_core.models.regions import Region
from surrogate_core.physics.cuts import Cuts
from surrogate_core.physics.observables import collider_observables
from surrogate_core.physics.selection import Selection
from surrogate_core.simulators.installation import find_program
from surrogate_core.simulators.leading_order.analytic import AnalyticMatrixElements
from surrogate_core.simulators.leading_order.compilation import find_madgraph_directory
from surrogate_core.simulators.leading_order.partons import PDF_SETS, GridDensities
from surrogate_core.simulators.leading_order.process import parse_process_card
from surrogate_core.simulators.leading_order.run_settings import RunSettings
from surrogate_core.simulators.leading_order.standalone import StandaloneMatrixElements

REGION_PROBE_EVENTS, MIN_FILTERED_FRACTION = 1000, 0.05
"""A larger region is sampled by cutting inclusive events, and a smaller one trains a proposal of its own."""


def load_theory(source: Source, metadata: Metadata, has_t_channel_widths: bool = False) -> Theory:
    """The matrix element is compiled on first use, from the process's validated lines alone."""
    settings, parameters = RunSettings(metadata.run_card or ""), parse_param_card(metadata.param_card or "")
    inverse_alpha, alpha_s = (float(parameters.get(f"SMINPUTS {i}", x)) for i, x in ((1, 132.507), (3, 0.118)))
    if source == "analytic":
        return Theory(AnalyticMatrixElements(), settings, None, alpha_s, 1 / inverse_alpha)
    process, prefix, densities = parse_process_card(metadata.process_card or ""), find_program("madgraph"), None
    process = process.model_copy(update={"has_t_channel_widths": has_t_channel_widths})
    elements = StandaloneMatrixElements(prefix, process, metadata.param_card or "")
    if settings.has_partons:
        name, alpha_s = PDF_SETS[settings.pdf_name]
        densities = GridDensities(find_madgraph_directory(prefix) / "Template" / "LO" / "lib" / "Pdfdata" / name)
    return Theory(elements, settings, densities, alpha_s, 1 / inverse_alpha)


class ExactModel(Model):
    is_exact = True
    integration_event_count = 50_000

    def __init__(self, record: ModelRecord, modules: ModuleStore) -> None:
        super().__init__(record, modules)
        self.spec = ExactSpec.model_validate(record.spec)
        self.proposals = [self.load_module(item.module, Proposal, ProposalConfig) for item in self.spec.channels]

    @cached_property
    def channels(self) -> list[Channel]:
        """One for each of `spec.channels`. This needs MadGraph, which opening the model does not."""
        channels = create_channels(load_theory(self.spec.source, self.spec.metadata, self.spec.has_t_channel_widths))
        for item in self.spec.channels:
            if item.index >= len(channels) or not math.isclose(
                compute_checksum(channels[item.index]), item.checksum, rel_tol=1e-7
            ):
                raise SurrogateError(
                    "The installed MadGraph gives another matrix element than the one that this model was trained on. "
                    "Install the same version of MadGraph and of its model, or run the study again."
                )
        return [channels[item.index] for item in self.spec.channels]

    @cached_property
    def metadata(self) -> Metadata:
        size, error = sum_cross_sections([item.calibration for item in self.spec.channels])
        metadata = self.spec.metadata.for_generated(GENERATOR).with_normalisation(Normalisation(size, error))
        return replace(metadata, weight_labels={name: f"MUR={r} MUF={f}" for name, (r, f) in VARIATIONS.items()})

    @cached_property
    def cuts(self) -> Cuts:
        return RunSettings(self.spec.metadata.run_card or "").create_event_cuts(self.metadata.process)

    @property
    def efficiency(self) -> float:
        """The mean weight over the cap that leaves 0.1% of the cross-section above it, with one term an event."""
        calibrations = [item.calibration for item in self.spec.channels]
        caps = [item.cross_section_pb / item.efficiency for item in calibrations]
        return sum(item.cross_section_pb for item in calibrations) / sum(caps)

    @property
    def dressing_refusal(self) -> None:
        return None

    def draw(self, count: int, seed: int, energy: float | None = None) -> Events:
        events = draw_events(self._get_samplers(), count, seed)
        return Events(events.offsets, events.particles, events.columns, self.metadata)

    def create_region(self, selection: Selection, seed: int) -> Region:
        sample = collider_observables(self.draw(REGION_PROBE_EVENTS, seed), selection.observables)
        is_small = selection.contains(sample).mean() <= MIN_FILTERED_FRACTION
        can_train = is_small and can_restrict(self.channels, selection)
        region = train_region(self._get_samplers(), selection, seed) if can_train else None
        return region or super().create_region(selection, seed)

    def _get_samplers(self) -> list[ChannelSampler]:
        calibrations = [item.calibration for item in self.spec.channels]
        return list(map(ChannelSampler, self.channels, self.proposals, calibrations))
