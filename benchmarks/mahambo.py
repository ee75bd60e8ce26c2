"""Mahambo from random numbers to W + 3 jets' momenta, beside madspace's RAMBO on the same numbers.

python benchmarks/mahambo.py
"""

import madspace
import torch
from timing import OURS, measure_rates, report

from surrogate_core.parametrizations.base import Process
from surrogate_core.parametrizations.mahambo import Mahambo

W_MASS, SQRT_S, EVENTS = 80.419, 14_000.0, 500_000


def main() -> None:
    for jets in (3, 2, 5):
        masses = (W_MASS, *[0.0] * jets)
        mahambo = Mahambo(Process((24, *[21] * jets), masses, (0.0, *[20.0] * jets), SQRT_S))
        peer = madspace.PhaseSpaceMapping([0.0, 0.0, *masses], SQRT_S)
        numbers = torch.rand(EVENTS, peer.random_dim(), dtype=torch.float64)
        work = {
            OURS: lambda mahambo=mahambo, numbers=numbers: len(mahambo.to_momenta(numbers)),
            "madspace, which also gives the weight": lambda peer=peer, numbers=numbers: len(
                peer.map_forward([numbers.numpy()])[0]
            ),
        }
        report(f"Mahambo, numbers to momenta, W + {jets} jets", measure_rates(work))


if __name__ == "__main__":
    main()
