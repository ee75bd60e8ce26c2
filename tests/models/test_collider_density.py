import torch

from surrogate_core.flows.elementwise import standard_normal_log_prob
from surrogate_core.models.collider.density import Step, StepDensity


def create_perturbed_density(steps):
    torch.manual_seed(0)
    density = StepDensity(steps, hidden=6, layers=2).double()
    with torch.no_grad():
        for parameter in density.parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return density


def test_the_likelihood_is_that_of_what_it_generates():
    density = create_perturbed_density([Step(name=str(index), context_size=index + 1) for index in range(3)])

    def generate(z):
        features = z.new_ones(1, 1)
        for index in range(3):
            features = torch.cat([features, density.generate(index, features, z[index, None])[None]])
        return features[:, 0]

    z = torch.randn(3, dtype=torch.float64)
    features, jacobian = generate(z), torch.autograd.functional.jacobian(generate, z)[1:]
    expected = -standard_normal_log_prob(z).sum() + jacobian.slogdet().logabsdet
    torch.testing.assert_close(density.loss(features[None, :3], features[None, 1:])[0], expected)


def test_choices_come_as_often_as_the_likelihood_says():
    density = create_perturbed_density(
        [
            Step(name="x", context_size=1),
            Step(name="few", context_size=1, options=3),
            Step(name="many", context_size=1, options=5),
        ]
    )
    z = torch.special.ndtri((torch.arange(10_000).double() + 0.5) / 10_000)
    counts = density.generate(1, torch.ones(1, 10_000).double(), z).bincount()
    values = torch.tensor([[0.0, option, 0] for option in range(3)]).double()
    torch.testing.assert_close(
        counts.double() / 10_000, (-density.loss(torch.ones(3, 1).double(), values)).softmax(0), atol=2e-4, rtol=0
    )
