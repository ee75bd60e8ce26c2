"""How long to train and calibrate an exact model. Nothing here imports torch."""

from pydantic import BaseModel, ConfigDict, Field


class ExactConfig(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    start_steps: int = Field(400, ge=1, le=10**7)
    """Training steps on the starting events."""
    steps: int = Field(3000, ge=1, le=10**7)
    """Training steps on the true weights of the proposal's own events. More raise the efficiency."""
    hidden: int = Field(48, ge=4, le=1024)
    """Units in each hidden layer of the flow. The estimator of the matrix element has twice as many."""
    calibration_events: int = Field(200_000, ge=2000, le=10**8)
    """The least number of weighted events from which the cross-section and the maximum weight come."""
    precision: float = Field(0.001, gt=0, lt=1)
    """The relative error of the cross-section at which calibration stops, if ten times those events reach it."""
