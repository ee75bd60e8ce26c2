"""LASER's refiner network: a second flow, trained on weighted latent points, that makes unweighted ones."""

from torch import Tensor

from surrogate_core.flows.training import Examples


def create_refiner_examples(z: Tensor, log_weight: Tensor) -> Examples:
    """Examples on which a flow learns N(z) w(z) by weighted maximum likelihood."""
    kept = log_weight.isfinite()
    return Examples(z[kept], weight=(log_weight[kept] - log_weight.max()).exp())


def compute_refined_sample_size(count: int, training_size: float) -> float:
    """What `count` points of a refiner are worth: they share the noise of its `training_size` effective points."""
    return 1 / (1 / count + 1 / training_size)
