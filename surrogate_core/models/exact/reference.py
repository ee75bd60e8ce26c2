"""Reference events of the analytic process, by plain rejection sampling without a trained proposal."""

from dataclasses import replace

import numpy as np

from surrogate_core.events import Events
from surrogate_core.models.exact.channel import create_channels
from surrogate_core.models.exact.model import ExactModel, load_theory
from surrogate_core.models.exact.proposal import Proposal, ProposalConfig
from surrogate_core.models.exact.spec import ChannelSpec, ExactSpec, compute_checksum
from surrogate_core.models.exact.unweighting import MAX_EXCESS, calibrate_caps, draw_weights
from surrogate_core.models.modules import ModuleStore
from surrogate_core.models.record import ModelRecord
from surrogate_core.simulators.leading_order.analytic import METADATA

CALIBRATION_EVENTS = 8000


def draw_analytic_events(count: int, seed: int) -> Events:
    (channel,), modules = create_channels(load_theory("analytic", METADATA)), ModuleStore()
    config = ProposalConfig.for_channel(channel, hidden=1)
    modules.put("untrained", proposal := Proposal(config), config)
    weights = draw_weights(channel, proposal, CALIBRATION_EVENTS, 1, np.random.default_rng([seed, 1]))
    calibration = calibrate_caps(channel, weights, CALIBRATION_EVENTS, 1, MAX_EXCESS)
    item = ChannelSpec(index=0, module="untrained", calibration=calibration, checksum=compute_checksum(channel))
    spec = ExactSpec(source="analytic", metadata=METADATA, channels=[item])
    events = ExactModel(ModelRecord(kind="exact", variant="exact", spec=spec.model_dump()), modules).draw(count, seed)
    return replace(events, metadata=replace(events.metadata, generator=METADATA.generator))
