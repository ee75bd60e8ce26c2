"""The hadronic study's settings and presets."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events
from surrogate_core.models.hadronic.hyperparameters import NUCLEAR_PREFIX, HadronicConfig
from surrogate_core.models.hadronic.split import check_elastic, requires_nuclear_model
from surrogate_core.models.nuclear.hyperparameters import PRESETS as NUCLEAR_PRESETS
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_measurements import read_measurements
from surrogate_core.studies.settings import EventFiles, Settings

PAPER_EVENTS_PER_SECOND = 10_000
"""Roughly how fast the paper's flow trains on two cores."""
NUCLEAR_PARTICLES_PER_SECOND = 110_000
"""The same for the nuclear model, measured on one core."""
_SHARED_NAMES = "steps", "batch", "hidden", "layers"
"""The settings of the chain of splits that the nuclear model has too, under `NUCLEAR_PREFIX`."""


def _get_nuclear_preset(preset: str) -> dict[str, Any]:
    return {NUCLEAR_PREFIX + name: value for name, value in NUCLEAR_PRESETS.get(preset, {}).items()}


class HadronicSettings(HadronicConfig, Settings):
    """The defaults are the preset `standard`."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {
            "most_events": 15_000,
            "steps": 30,
            "batch": 256,
            "hidden": 16,
            "high_energy_hidden": 8,
            "layers": 1,
            "two_body_steps": 20,
            "paper_steps": 10,
            "paper_batch": 64,
            "paper_blocks": 2,
            "paper_hidden": 8,
            "paper_rate": 1e-2,
            "test_share": 0.3,
            "scored_energies": 3,
            "bootstraps": 3,
            **_get_nuclear_preset("smoke"),
        },
        "quick": {
            "most_events": 200_000,
            "steps": 1000,
            "batch": 1000,
            "hidden": 64,
            "high_energy_hidden": 48,
            "layers": 2,
            "two_body_steps": 400,
            "paper_steps": 200,
            "paper_batch": 128,
            "paper_rate": 1e-3,
            "test_share": 0.3,
            "scored_energies": 8,
            "bootstraps": 20,
            **_get_nuclear_preset("quick"),
        },
        # The paper trains for 2,000 epochs of 290,000 events. It gives no batch size.
        "paper": {
            "paper_steps": 2000 * 290_000 // 512,
            "paper_batch": 512,
            "random_directions": True,
            "steps": 60_000,
            "two_body_steps": 10_000,
            **_get_nuclear_preset("paper"),
        },
    }

    events: EventFiles | None = None
    """Whole events at several beam energies. By default the bundled π⁻p sample."""
    test: EventFiles | None = None
    """Whole events to score on, at other energies."""
    two_body_events: EventFiles | None = None
    """Two-body events to train on. By default those of `events`, up to `handover_start`."""
    two_body_test: EventFiles | None = None
    """Two-body events to score on."""
    elastic_events: EventFiles | None = None
    """Elastic events to train on. By default the bundled ones if `events` is the bundled sample, and otherwise none."""
    elastic_test: EventFiles | None = None
    """Elastic events to score on, at other energies."""
    total_measurements: str | None = None
    """A file of measured total cross-sections in the Particle Data Group's format, for Fig. 1."""
    elastic_measurements: str | None = None
    """A file of measured elastic cross-sections in that format."""
    bootstraps: int = Field(100, ge=1, le=10_000)
    """Pairs of bootstrap samples for each Wasserstein floor."""

    @field_validator("total_measurements", "elastic_measurements", mode="before")
    @classmethod
    def _convert_path(cls, path: Any) -> Any:
        return str(path) if isinstance(path, Path) else path

    @model_validator(mode="after")
    def _check_elastic_test(self) -> Self:
        if self.elastic_test and self.events and not self.elastic_events:
            raise ValueError("elastic_test requires elastic_events")
        return self

    def get_measurement_files(self) -> dict[str, str]:
        """By quantity, `total` or `elastic`."""
        paths = {"total": self.total_measurements, "elastic": self.elastic_measurements}
        return {quantity: path for quantity, path in paths.items() if path}

    def stored(self) -> dict[str, Any]:
        names = {f"{quantity}_measurements": Path(path).name for quantity, path in self.get_measurement_files().items()}
        return super().stored() | names

    def forecast(self) -> str | None:
        if self.preset != "paper":
            return None
        flow_hours = self.paper_steps * self.paper_batch / PAPER_EVENTS_PER_SECOND / 3600
        if self.events is None:
            return (
                f"The paper's three flows take about {3 * flow_hours:.1f} hours on two cores. The run can be resumed."
            )
        # The target is unknown until the files are read.
        nuclear_hours = self.nuclear_steps * self.nuclear_batch / NUCLEAR_PARTICLES_PER_SECOND / 3600
        nucleon_flows, nucleus_flows = (count + bool(self.elastic_events) for count in (2, bool(self.two_body_events)))
        return (
            f"On two cores, training takes about {nucleon_flows * flow_hours:.1f} hours if the target is a nucleon, "
            f"and up to {nuclear_hours + nucleus_flows * flow_hours:.1f} if it is a nucleus. The run can be resumed."
        )

    def check_programs(self) -> None:
        """No simulator is needed. This hook validates the measurement files, which are not event files."""
        for path in self.get_measurement_files().values():
            read_measurements(path)

    def check_input(self, setting: str, head: Events) -> None:
        collisions = Collisions.from_events(head)
        if setting.startswith("elastic"):
            check_elastic(collisions, setting, expected=True)
        elif setting == "events":
            self._check_model_settings(requires_nuclear_model(head))

    def _check_model_settings(self, is_nuclear: bool) -> None:
        """Reject a changed setting of the model that these events do not use, since it would have no effect."""
        defaults = self.resolve(preset=self.preset)
        for name in _SHARED_NAMES:
            unused, used = (name, NUCLEAR_PREFIX + name) if is_nuclear else (NUCLEAR_PREFIX + name, name)
            if getattr(self, unused) != getattr(defaults, unused):
                target = "a nucleus" if is_nuclear else "a nucleon"
                raise SurrogateError(f"`{unused}` has no effect on collisions with {target}. Set `{used}` instead.")
