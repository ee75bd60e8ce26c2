"""OmniFold's second step: turn weights that data points carry into a function of the latent point alone."""

from torch import Tensor

from surrogate_core.flows.training import Examples


def create_pullback_examples(z: Tensor, log_weight: Tensor) -> Examples:
    """Examples on which a `Classifier` of z learns log E[w | z], up to a constant. Points of no weight are left out.

    The step tells each point with its weight w from the same point with weight 1. Those two terms of the cross
    entropy are one term with the label w/(1 + w) and the weight 1 + w, which halves the work and the noise.
    """
    kept = log_weight.isfinite()
    weight = (log_weight[kept] - log_weight.max()).exp()
    weight = weight / weight.mean()
    return Examples(z[kept], weight / (1 + weight), weight=1 + weight)
