"""Kinds of hadron: their symbols and conserved quantum numbers."""

from functools import cache

import numpy as np

from surrogate_core.physics.species import get_symbol

NEUTRAL_KAON_MIXTURES = (130, 310)
"""K⁰L and K⁰S, each of which counts as strangeness of either sign."""
KAONS = (321, -321, 311, -311, *NEUTRAL_KAON_MIXTURES)

_SYMBOLS = {
    111: "π⁰", 211: "π⁺", -211: "π⁻", 221: "η", 331: "η′", 130: "K⁰L", 310: "K⁰S", 321: "K⁺", -321: "K⁻",
    2112: "n", 2212: "p", 3122: "Λ", 3112: "Σ⁻", 3212: "Σ⁰", 3222: "Σ⁺", 3312: "Ξ⁻", 3322: "Ξ⁰", 3334: "Ω⁻",
}  # fmt: skip


def get_hadron_symbol(kind: int) -> str:
    if kind in _SYMBOLS:
        return _SYMBOLS[kind]
    return f"anti-{_SYMBOLS[-kind]}" if -kind in _SYMBOLS else get_symbol(kind)


def get_quantum_numbers(pdg_id: np.ndarray) -> np.ndarray:
    """Charge, baryon number and strangeness, with shape (3, particles). K⁰S and K⁰L have strangeness 0 here."""
    kinds, which = np.unique(pdg_id, return_inverse=True)
    return np.array([_look_up_quantum_numbers(kind) for kind in kinds.tolist()], int).reshape(-1, 3).T[:, which]


@cache
def _look_up_quantum_numbers(kind: int) -> tuple[int, int, int]:
    from particle import PDGID  # its table takes a second to load

    code, sign = PDGID(kind), 1 if kind > 0 else -1
    charge = round(code.charge or 0)
    quarks = [abs(kind) // 10**exponent % 10 for exponent in (3, 2, 1)]
    if code.is_baryon:
        return charge, sign, -sign * quarks.count(3)
    if code.is_nucleus:
        return charge, sign * code.A, -sign * (abs(kind) // 10**7 % 10)
    if not code.is_meson or kind in NEUTRAL_KAON_MIXTURES:
        return charge, 0, 0
    # A meson with a positive id holds its heavier quark if that is up-type, and the antiquark if it is down-type.
    heavier = sign if quarks[1] % 2 == 0 else -sign
    return charge, 0, heavier * ((quarks[2] == 3) - (quarks[1] == 3))
