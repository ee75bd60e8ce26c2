"""Training and calibrating all channels of an exact model."""

from collections.abc import Sequence

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.models.exact.channel import Channel
from surrogate_core.models.exact.config import ExactConfig
from surrogate_core.models.exact.member import Member
from surrogate_core.models.exact.spec import ChannelSpec
from surrogate_core.models.stages import Stages


class ExactFit:
    """Call `start`, `train` and `calibrate` in turn. The `events` only start the proposal, and cannot bias it."""

    def __init__(self, channels: Sequence[Channel], events: Events, config: ExactConfig, stages: Stages) -> None:
        self.members = [Member(index, channel, events, config, stages) for index, channel in enumerate(channels)]
        self.closed = [member for member in self.members if not member.is_open]
        """Those in which no event that was tried has a positive weight."""
        self.members = [member for member in self.members if member.is_open]
        if not self.members:
            raise SurrogateError("No point of phase space passes the run card's cuts. Loosen them.")

    def start(self) -> None:
        for member in self.members:
            member.start()

    def train(self) -> None:
        for member in self.members:
            member.train()

    def calibrate(self) -> list[ChannelSpec]:
        pilots = [member.run_pilot() for member in self.members]
        total, specs = sum(size for size, _ in pilots), []
        if not total:
            raise SurrogateError("No proposed event has a positive weight. Check the card's couplings and cuts.")
        for member, (size, broad_fraction) in zip(self.members, pilots, strict=True):
            if size:
                specs.append(member.calibrate(size / total, len(pilots), broad_fraction))
            elif member not in self.closed:
                self.closed.append(member)
        return specs

    def get_largest_member(self) -> Member:
        return max(self.members, key=lambda member: member.start_weight.sum())
