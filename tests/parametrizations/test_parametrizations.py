import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from surrogate_core.errors import SurrogateError
from surrogate_core.parametrizations import PARAMETRIZATIONS, parametrization
from surrogate_core.parametrizations.base import Process
from surrogate_core.parametrizations.elfs import Elfs
from surrogate_core.parametrizations.mahambo import Mahambo
from surrogate_core.parametrizations.precisesiast import Precisesiast
from surrogate_core.parametrizations.rambo import beta_quantile
from surrogate_core.physics.kinematics import mass_squared, on_shell

CASES = [(name, n) for name in PARAMETRIZATIONS for n in range(3 if name in ("precisesiast", "elfs") else 2, 7)]


def process(masses, cut=0.0, **more):
    kinds = tuple(24 if mass else 21 for mass in masses)
    return Process(kinds, tuple(masses), tuple(0.0 if mass else cut for mass in masses), 14_000.0, **more)


def mixed_process(n):
    return process([80.419, 0.0, 0.0, 173.0, 0.0, 4.7][:n], cut=0.01)


def balanced_events(masses, count):
    generator = torch.Generator().manual_seed(len(masses))
    px, py, pz = 60 * torch.randn(3, count, len(masses), dtype=torch.float64, generator=generator)
    px, py = px - px.mean(1, keepdim=True), py - py.mean(1, keepdim=True)
    return on_shell(px, py, 4 * pz, torch.tensor(masses, dtype=torch.float64))


@pytest.mark.parametrize(("name", "n"), CASES)
def test_decoding_gives_the_event_back(name, n):
    coordinates = parametrization(name, mixed_process(n))
    momenta = balanced_events(coordinates.process.masses, 2000)
    features = coordinates.encode(momenta)
    assert features.shape[1] == len(set(coordinates.labels))
    error = (coordinates.decode(features) - momenta).abs().amax((1, 2))
    assert (error / momenta[..., 0].sum(1)).max() < 1e-8


@pytest.mark.parametrize(("name", "n"), CASES)
def test_gradients_agree_with_finite_differences(name, n):
    coordinates = parametrization(name, mixed_process(n))
    momenta = balanced_events(coordinates.process.masses, 2)
    assert torch.autograd.gradcheck(coordinates.decode, coordinates.encode(momenta).clone().requires_grad_())
    assert torch.autograd.gradcheck(coordinates.encode, momenta.requires_grad_())


@pytest.mark.parametrize(
    ("name", "two_jets", "three_jets"),
    [("4mom", 12, 16), ("minrep", 7, 10), ("precisesiast", 9, 12), ("mahambo", 7, 10), ("elfs", 12, 21)],
)
def test_dimensions_are_the_papers(name, two_jets, three_jets):
    sizes = [len(parametrization(name, process([80.419] + [0.0] * jets)).labels) for jets in (2, 3)]
    assert sizes == [two_jets, three_jets]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    name=st.sampled_from(["minrep", "mahambo"]),
    masses=st.lists(st.sampled_from([0.0, 0.1, 80.419, 173.0]), min_size=2, max_size=6),
    spread=st.sampled_from([1.0, 10.0, 1e4]),
)
def test_any_features_give_on_shell_balanced_events(name, masses, spread):
    coordinates = parametrization(name, process(masses, cut=20.0))
    generator = torch.Generator().manual_seed(0)
    features = spread * torch.randn(200, len(coordinates.labels), dtype=torch.float64, generator=generator)
    momenta = coordinates.decode(features)
    energy = momenta[..., 0].sum(1, keepdim=True)
    assert ((mass_squared(momenta) - features.new_tensor(masses) ** 2).abs() < 1e-12 * energy**2).all()
    assert (momenta[..., 1:3].sum(1).abs() < 1e-12 * energy).all()


@pytest.mark.parametrize("name", ["4mom", "precisesiast", "elfs"])
def test_redundant_coordinates_are_not_repaired(name):
    coordinates = parametrization(name, mixed_process(3))
    momenta = coordinates.decode(coordinates.encode(balanced_events(coordinates.process.masses, 50)) + 0.3)
    assert not coordinates.balanced
    assert momenta[..., 1:3].sum(1).norm(dim=1).median() > 0.5


@pytest.mark.parametrize("n", [3, 4, 6])
def test_uniform_numbers_give_flat_phase_space(n):
    """In massless n-body phase space 2E/√ŝ follows Beta(2, n − 2), and all pairs share ŝ equally."""
    numbers = torch.rand(20_000, 3 * n - 2, dtype=torch.float64, generator=torch.Generator().manual_seed(n))
    numbers[:, -2], numbers[:, -1] = 1.0, 0.5
    momenta = Mahambo(process([0.0] * n, s_hat_min=500.0**2)).to_momenta(numbers).numpy()
    np.testing.assert_allclose(momenta.sum(1), np.broadcast_to([500.0, 0, 0, 0], (20_000, 4)), atol=1e-7)
    for p in momenta.transpose(1, 0, 2):
        assert stats.kstest(p[:, 0] / 250, stats.beta(2, n - 2).cdf).pvalue > 1e-3
        assert stats.kstest(p[:, 3] / p[:, 0], stats.uniform(-1, 2).cdf).pvalue > 1e-3
    pair = mass_squared(momenta[:, 0] + momenta[:, -1]) / 500**2
    assert abs(pair.mean() - 1 / math.comb(n, 2)) < 4 * stats.sem(pair)


def test_momentum_fractions_follow_the_paper():
    mahambo = Mahambo(process([80.419, 0.0, 0.0], cut=20.0))
    numbers = torch.rand(100, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    total = mahambo.to_momenta(numbers).sum(1)
    tau = (120.419 / 14_000) ** (2 * numbers[:, -2])
    torch.testing.assert_close((total[:, 0] + total[:, 3]) / 14_000, tau ** numbers[:, -1], rtol=1e-8, atol=0)
    torch.testing.assert_close((total[:, 0] - total[:, 3]) / 14_000, tau ** (1 - numbers[:, -1]), rtol=1e-8, atol=0)


@pytest.mark.parametrize("a", [1, 2, 4, 10])
def test_beta_quantile_agrees_with_scipy(a):
    tail = np.geomspace(1e-12, 0.5, 200)
    r = np.concatenate([tail, 1 - tail])
    np.testing.assert_allclose(beta_quantile(torch.from_numpy(r), a), stats.beta(a, 2).ppf(r), rtol=1e-11)


def test_elfs_holds_the_separations_of_the_jets():
    pt, phi, eta = torch.tensor([[[50, 30, 40]], [[0, 3, -3]], [[0, 1, -1]]], dtype=torch.float64)
    momenta = on_shell(pt * phi.cos(), pt * phi.sin(), pt * eta.sinh(), 0.0)
    gap = 2 * math.pi - 6
    expected = [math.atanh(2 * gap / math.pi - 1), math.log(2), math.log(math.hypot(gap, 2))]
    np.testing.assert_allclose(Elfs(process([80.0, 0.0, 0.0], cut=20.0)).encode(momenta)[0, 9:], expected)


def test_precisesiast_stays_above_the_cuts_and_shows_a_classifier_plain_log_pt():
    coordinates = Precisesiast(process([80.0, 0.0, 0.0], cut=20.0))
    momenta = coordinates.decode(torch.full((1, 9), -3.0, dtype=torch.float64))
    np.testing.assert_allclose(coordinates.for_classifier().encode(momenta)[0, 3].exp(), 20 + math.exp(-3))


def test_impossible_settings_are_refused():
    with pytest.raises(SurrogateError, match="s_hat_min"):
        Mahambo(process([0.0, 0.0]))
    with pytest.raises(SurrogateError, match="three or more"):
        Elfs(process([0.0, 0.0]))


@pytest.mark.parametrize("n", [2, 3, 5])
def test_mahambo_weights_equal_the_jacobian_of_decode(n):
    mahambo = Mahambo(mixed_process(n))
    numbers = 0.05 + 0.9 * torch.rand(50, 3 * n - 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    log_volume = mahambo.compute_log_jacobian(numbers.logit()) - (numbers * (1 - numbers)).log().sum(1)
    expected = log_volume + math.log(2 / 14_000**2 * (2 * math.pi) ** (4 - 3 * n))
    torch.testing.assert_close(mahambo.to_weighted_momenta(numbers)[1].log(), expected, atol=1e-5, rtol=0)


def test_log_jacobians_match_closed_forms():
    masses = [80.419, 0.0, 0.0]
    momenta = balanced_events(masses, 20)
    pt, energy = momenta[..., 1:3].norm(dim=2), momenta[..., 0]
    phi = Precisesiast(process(masses)).encode(momenta)[:, 1::3]
    polar = (pt**2 * math.pi / phi.cosh() ** 2 * momenta[..., 1:].norm(dim=2) / (2 * energy)).log().sum(1)
    expected = {"4mom": 0 * polar, "minrep": -(2 * energy).log().sum(1), "precisesiast": polar, "elfs": polar}
    for name, log_jacobian in expected.items():
        coordinates = parametrization(name, process(masses))
        torch.testing.assert_close(coordinates.compute_log_jacobian(coordinates.encode(momenta)), log_jacobian)
