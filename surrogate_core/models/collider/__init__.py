"""The model of parton-level collider events. `fitting` trains it, and `model` samples it."""
