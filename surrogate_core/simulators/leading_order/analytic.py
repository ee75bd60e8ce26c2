"""e⁺e⁻ → γ* → q q̄ g in closed form, so that the whole chain runs without MadGraph.

A helicity configuration has |M|² = 4·e⁴·Q²·g²·(pᵢ·pⱼ)² / ((p₊·p₋)(p_q·p_g)(p_q̄·p_g)), with i a lepton and j a quark.
"""

import math
from itertools import product

import numpy as np

from surrogate_core.events import Metadata
from surrogate_core.simulators.leading_order.subprocess_info import Amplitudes, Diagram, Species, Subprocess

ALPHA_QED = 1 / 132.507
METADATA = Metadata(
    generator="Surrogate Lab (analytic matrix element)",
    process="e+ e- > a > q q~ g",
    sqrt_s_gev=200.0,
    beam_ids=(-11, 11),
    beam_energies_gev=(100.0, 100.0),
    run_card="0 = lpp1\n0 = lpp2\n100 = ebeam1\n100 = ebeam2\n4 = dynamical_scale_choice\n20 = ptj\n40 = mmjj\n",
    param_card=f"BLOCK SMINPUTS\n1 {1 / ALPHA_QED}\n3 0.118\n",
)
_HELICITIES = np.array(
    [(-electron, electron, quark, -quark, gluon) for electron, quark, gluon in product((-1, 1), repeat=3)]
)


class AnalyticMatrixElements:
    def __init__(self) -> None:
        charges = {1: -1 / 3, 2: 2 / 3, 3: -1 / 3, 4: 2 / 3, 11: -1}
        self.species = {21: Species(color=8)} | {
            sign * pdg_id: Species(charge=sign * charge, color=3 * sign if pdg_id < 11 else 1)
            for (pdg_id, charge), sign in product(charges.items(), (1, -1))
        }
        self.subprocesses = [
            Subprocess(
                flavors=tuple((-11, 11, quark, -quark, 21) for quark in quarks),
                process_ids=(1, 1),
                has_mirror=False,
                helicities=_HELICITIES.tolist(),
                flows=(((0, 0), (0, 0), (501, 0), (0, 502), (502, 501)),),
                diagrams=(Diagram(propagators=(), amplitudes=(0,), flows=(0,)),),
                amplitude_count=1,
                cost=1,
            )
            for quarks in ((1, 3), (2, 4))
        ]

    def evaluate(self, index: int, momenta: np.ndarray, alpha_s: np.ndarray, helicities: np.ndarray) -> Amplitudes:
        dot = momenta @ (momenta * [1, -1, -1, -1]).swapaxes(1, 2)
        _, electron, quark, _, gluon = np.moveaxis(_HELICITIES[helicities], -1, 0)
        quark_leg = np.where(quark == gluon, 2, 3)
        lepton_leg = np.where(electron == gluon, 0, 1)
        numerator = dot[np.arange(len(dot))[:, None], lepton_leg, quark_leg] ** 2
        charge = self.species[self.subprocesses[index].flavors[0][2]].charge
        couplings = (4 * math.pi) ** 3 * (ALPHA_QED * charge) ** 2 * alpha_s
        squared = numerator * (4 * couplings / (dot[:, 0, 1] * dot[:, 2, 4] * dot[:, 3, 4]))[:, None]
        total = squared.sum(1, keepdims=True)
        return Amplitudes(squared, total, total)
