"""A Gaussian mixture over the latent space, which concentrates on a region and still covers every point."""

import math
from typing import Self

import torch
from torch import Tensor

MAX_COMPONENTS, POINTS_PER_PARAMETER = 16, 2
EM_ITERATIONS, MAX_FITTED_POINTS = 20, 30_000
PRIOR_SHARE, NARROW_SHARE = 0.03, 0.2
"""Of the standard normal, and of the components with fitted variances. The others have unit variance, so that the
weight does not grow towards the tails of a region."""
VARIANCE_FACTOR, BATCH_SIZE = 2.0, 4096


class GaussianMixture:
    """`means` and `variances` have shape (components, dimension)."""

    def __init__(self, shares: Tensor, means: Tensor, variances: Tensor) -> None:
        self._shares, self._means, self._variances = shares, means, variances
        self.dimension = means.shape[1]
        self._matrix = torch.cat([means / variances, (1 - 1 / variances) / 2], 1)
        self._offset = (shares.log() - (means.square() / variances + variances.log()).sum(1) / 2)[:, None]

    @classmethod
    def create_standard_normal(cls, dimension: int) -> Self:
        return cls(torch.ones(1).double(), torch.zeros(1, dimension).double(), torch.ones(1, dimension).double())

    @classmethod
    def fit(cls, points: Tensor, weight: Tensor) -> Self:
        """To weighted (points, dimension) `points`."""
        rows = torch.randperm(len(points))[:MAX_FITTED_POINTS]
        points, weight = points[rows].double(), weight[rows].double()
        weight = weight.clamp(max=weight.mean() * math.sqrt(len(weight)))
        weight *= weight.sum() / weight.square().sum()  # so that it sums to the effective count
        prior = cls.create_standard_normal(points.shape[1])
        narrow, wide = cls._run_em(points, weight, fit_variances=True), cls._run_em(points, weight, fit_variances=False)
        shares = (
            PRIOR_SHARE * prior._shares,
            NARROW_SHARE * narrow._shares,
            (1 - PRIOR_SHARE - NARROW_SHARE) * wide._shares,
        )
        variances = prior._variances, (VARIANCE_FACTOR * narrow._variances).clamp(max=1), wide._variances
        return cls(torch.cat(shares), torch.cat([prior._means, narrow._means, wide._means]), torch.cat(variances))

    @classmethod
    def _run_em(cls, points: Tensor, weight: Tensor, fit_variances: bool) -> Self:
        """Expectation–maximisation. One more point with the overall mean and variance regularises each component."""
        count = min(max(int(weight.sum() / (POINTS_PER_PARAMETER * points.shape[1])), 1), MAX_COMPONENTS)
        powers = torch.cat([points, points.square()], 1)
        overall = (weight @ powers + torch.arange(2).repeat_interleave(points.shape[1])) / (weight.sum() + 1)
        means = points[torch.multinomial(weight + 1e-30, count)]
        mixture = cls(torch.ones(count).double() / count, means, torch.ones_like(means))
        for _ in range(EM_ITERATIONS):
            membership = mixture._compute_log_terms(points).softmax(0) * weight
            counts = membership.sum(1) + 1
            means, squares = ((membership @ powers + overall) / counts[:, None]).chunk(2, 1)
            mixture = cls(
                counts / counts.sum(), means, squares - means.square() if fit_variances else mixture._variances
            )
        return mixture

    def sample(self, count: int) -> Tensor:
        """Independent points, grouped by component."""
        counts = torch.multinomial(self._shares, count, replacement=True).bincount(minlength=len(self._shares))
        points = torch.randn(count, self.dimension)
        for block, mean, std in zip(points.split(counts.tolist()), self._means, self._variances.sqrt(), strict=True):
            block.mul_(std.float()).add_(mean.float())
        return points

    def compute_weight(self, points: Tensor) -> Tensor:
        """The standard normal density over this one."""
        return (
            torch.cat([self._compute_log_terms(batch).logsumexp(0) for batch in points.split(BATCH_SIZE)]).neg().exp()
        )

    def _compute_log_terms(self, points: Tensor) -> Tensor:
        """Each component's log-density over the standard normal's, with shape (components, points)."""
        terms = torch.addmm(self._offset, self._matrix, torch.cat([points, points.double().square()], 1).T)
        return terms.clamp_min_(terms.amax(0) - 60)  # exponentials that underflow are slow
