"""The beams, scales and cuts of a MadGraph run card, and a refusal for each setting that cannot be reproduced."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Metadata
from surrogate_core.events.cards import is_equal_setting, parse_run_card
from surrogate_core.physics import kinematics
from surrogate_core.physics.cuts import Cuts
from surrogate_core.physics.cuts.settings import find_required_limits, parse_card_cuts, split_settings
from surrogate_core.simulators.leading_order.partons import PDF_SETS
from surrogate_core.simulators.leading_order.process import parse_process, parse_process_card, raise_unsupported
from surrogate_core.simulators.madgraph_card import Card

MIN_HADRON_ENERGY_GEV = 20
"""Beams are taken as massless. Below this energy, the proton's mass changes MadGraph's s by over 0.1%."""
MIN_SCALE_GEV = 1e-3
_HEAVY_IONS = {"nb_proton": "1", "nb_neutron": "0", "mass_ion": "-1"}
_SUPPORTED_VALUES: dict[str, tuple[str, Sequence[str]]] = {
    "ickkw": ("jet matching", ["0"]),
    "xqcut": ("jet matching", ["0"]),
    "bias_module": ("biased generation", ["none"]),
    "custom_fcts": ("user-defined Fortran functions", ["[]", ""]),
    "boost_event": ("boosted events", ["false"]),
    "me_frame": ("polarisations in another frame", ["1,2", "[1,2]"]),
    "maxjetflavor": ("cuts that treat light quarks as b quarks", ["4", "5"]),
    "time_of_flight": ("lifetimes in the event record", ["-1"]),
    "xmtcentral": ("the cut xmtcentral", ["0"]),
    **{f"lpp{beam}": ("photon beams and radiating lepton beams", ["0", "1", "-1"]) for beam in "12"},
    **{f"pdlabel{beam}": ("these parton densities", [*PDF_SETS, "none"]) for beam in ("", "1", "2")},
    **{name + beam: ("heavy-ion beams", [value]) for name, value in _HEAVY_IONS.items() for beam in "12"},
}
_PROMPT_CUT = re.compile(r"(pt|e|eta)[abjl](min|max)?|(dr|mm)[abjl]{2}(max)?|\w+_pdg:\d+")
"""The cuts from which `cut_decays = False` exempts decay products, as in MadGraph's setcuts.f."""
_DECAY_REMEDY = "Write the decays in the process line, as in `p p > z, z > e+ e-`"
_SCALE_REMEDY = "Add `set dynamical_scale_choice 3` (HT/2) or 1, 2 or 4 after `launch`"


class RunSettings:
    def __init__(self, run_card: str) -> None:
        texts, self._values = parse_run_card(run_card), parse_card_cuts(run_card)
        if "ebeam1" not in self._values or "ebeam2" not in self._values:
            raise SurrogateError("The events have no MadGraph run card. Give a MadGraph card: -p card FILE.")
        self.beam_types = int(self._get("lpp1", 1)), int(self._get("lpp2", 1))
        self.has_partons = any(self.beam_types)
        _check_values({name: text for name, text in texts.items() if self.has_partons or "pdlabel" not in name})
        if self.has_partons and not all(self.beam_types):
            raise_unsupported("lepton-hadron collisions", "set lpp1 0, set lpp2 1", "Give both beams one type")
        self.energies = np.array([self._values["ebeam1"], self._values["ebeam2"]])
        if self.has_partons and self.energies.min() < MIN_HADRON_ENERGY_GEV:
            line = f"set ebeam{self.energies.argmin() + 1} {self.energies.min():g}"
            remedy = f"Use the centre-of-mass frame, with at least {MIN_HADRON_ENERGY_GEV} GeV a beam"
            raise_unsupported("fixed targets and low-energy hadron beams", line, remedy)
        self.sqrt_s = 2 * float(self.energies.prod()) ** 0.5
        self.polarisations = np.array([self._get(f"polbeam{beam}", 0) / 100 for beam in "12"])
        if self.has_partons and self.polarisations.any():
            raise_unsupported("polarised hadron beams", "set polbeam1", "Remove that line")
        self.pdf_name = texts.get("pdlabel") or texts.get("pdlabel1", "nn23lo1")
        if self.has_partons and {texts.get(f"pdlabel{beam}", self.pdf_name) for beam in "12"} - PDF_SETS.keys():
            raise_unsupported("hadron beams without parton densities", "set pdlabel none", "Remove that line")
        self.width_cutoff = self._get("bwcutoff", 15)
        self.scale_choice = int(self._get("dynamical_scale_choice", -1))
        self._fixed_scales = [self._get("scale", 91.188) if self._get("fixed_ren_scale", 0) else None] + [
            self._get(f"dsqrt_q2fact{beam}", 91.188)
            if self._get(f"fixed_fac_scale{beam}", self._get("fixed_fac_scale", 0))
            else None
            for beam in "12"
        ]
        if None in self._fixed_scales and self.scale_choice not in (1, 2, 3, 4):
            feature = "MadGraph's default clustering scale" if self.scale_choice == -1 else "this scale"
            raise_unsupported(feature, f"set dynamical_scale_choice {self.scale_choice}", _SCALE_REMEDY)

    def create_cuts(self, decay_slots: Sequence[int] = ()) -> Cuts:
        """The card's cuts on a final state whose `decay_slots` come from a decay chain."""
        limits, parameters = split_settings(self._values)
        limits = find_required_limits(limits) | limits
        has_exempt = bool(decay_slots) and not self._get("cut_decays", 0)
        prompt_limits = {name: limits.pop(name) for name in list(limits) if has_exempt and _PROMPT_CUT.fullmatch(name)}
        return Cuts(
            limits=limits,
            origins=dict.fromkeys(limits, "run card"),
            parameters=parameters | {"lepton_beams": not self.has_partons},
            prompt_limits=prompt_limits,
            decay_slots=tuple(decay_slots) if has_exempt else None,
        )

    def create_event_cuts(self, process: str | None) -> Cuts:
        """For `Cuts.contains`, which exempts the products of decay chains by their mothers, since their slots vary."""
        has_decay_chain = "," in (process or "")
        return self.create_cuts([0] if has_decay_chain else []).model_copy(update={"decay_slots": None})

    def compute_scales(self, legs: np.ndarray) -> np.ndarray:
        """(3, events): μR and each beam's μF in GeV, from (events, legs, 4) momenta in their centre-of-mass frame."""
        energy, pz = legs[:, 2:, 0], legs[:, 2:, 3]
        if self.scale_choice == 1:
            pt = kinematics.transverse_momentum(legs[:, 2:])
            scale = (energy * pt / np.hypot(pt, pz).clip(1e-300)).sum(1)
        elif self.scale_choice in (2, 3):
            scale = np.sqrt(((energy + pz) * (energy - pz)).clip(0)).sum(1) / (self.scale_choice - 1)
        else:
            scale = 2 * legs[:, 0, 0]
        scale = (scale * self._get("scalefact", 1)).clip(MIN_SCALE_GEV)
        return np.stack([scale if fixed is None else np.full_like(scale, fixed) for fixed in self._fixed_scales])

    def _get(self, name: str, default: float) -> float:
        return self._values.get(name, default)


def check_card(card: Card) -> None:
    """Refuse what the card's text already rules out, before MadGraph runs. `RunSettings` checks the rest."""
    parse_process(card.process)
    for line in card.switches + card.settings:
        if re.match(r"(?i)madspin=(?!off)|decay\s", line):
            raise_unsupported("MadSpin", line, _DECAY_REMEDY)
        if re.match(r"(?i)reweight=(?!off)", line):
            raise_unsupported("MadGraph's reweighting", line, "Remove that line")
    matches = [re.match(r"set\s+(?:run_card\s+)?(\w+)[\s=]+(\S+)$", line.lower()) for line in card.settings]
    texts = {match[1]: match[2].strip("'\"") for match in matches if match}
    _check_values(texts)
    if all(matches) and not any("scale" in name and name != "scalefact" for name in texts):
        raise_unsupported("MadGraph's default clustering scale", "set dynamical_scale_choice -1", _SCALE_REMEDY)


def check_metadata(metadata: Metadata) -> None:
    """Refuse events whose header does not define a supported integrand."""
    if not (metadata.process_card and metadata.run_card and metadata.param_card):
        raise SurrogateError("The events lack MadGraph's process, run or parameter card. Add the card: -p card FILE.")
    if metadata.madspin_card:
        raise_unsupported("MadSpin", "madspin=ON", _DECAY_REMEDY)
    parse_process_card(metadata.process_card)
    RunSettings(metadata.run_card)


def _check_values(texts: Mapping[str, str]) -> None:
    for name, (feature, supported) in _SUPPORTED_VALUES.items():
        if name in texts and not any(is_equal_setting(texts[name], value) for value in supported):
            choices = ", ".join(filter(None, supported))
            raise_unsupported(feature, f"set {name} {texts[name]}", f"Set {name} to one of: {choices}")
