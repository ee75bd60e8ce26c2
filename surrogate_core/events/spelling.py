"""The usual spellings of column names, and the option that stands in for names where a file has none."""

import math
import re
import string
import unicodedata
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from types import EllipsisType
from typing import NamedTuple, Self
from urllib.parse import quote

from surrogate_core.errors import SurrogateError

_PARTICLE_SPELLINGS = {
    "pdg_id": "pdg_id pdgid pdg pid id pdg_code pdgcode particle_id",
    "status": "status",
    "px": "px p_x",
    "py": "py p_y",
    "pz": "pz p_z",
    "incoming_pz": "incomingpz",
    "energy": "energy e",
    "mass": "mass m",
    "pt": "pt p_t",
    "eta": "eta η",
    "phi": "phi φ",
    "color": "color color1 color_1 colour colour1 colorline1",
    "anticolor": "anticolor color2 color_2 anticolour colour2 anti_color colorline2",
    "mother1": "mother1 mother_1 firstmotheridx",
    "mother2": "mother2 mother_2 lastmotheridx",
    "spin": "spin helicity",
    "lifetime": "lifetime",
    "collection": "collection",
}
_EVENT_SPELLINGS = {
    "event": "event event_id eventid evt evt_id event_number eventnumber event_no event_index ievent iev entry",
    "weight": "weight weights w wgt event_weight eventweight evt_weight genweight mc_weight nominal xwgtup "
    "weight_pb weight_mc mcweight mceventweight gen_weight nominal_weight weight_nominal",
    "n_particles": "n_particles nparticles counts multiplicity nup",
    "scale": "scale scalup",
    "alpha_s": "alpha_s alphas aqcd alpha_qcd alphaqcd",
    "alpha_qed": "alpha_qed alphaqed aqed alpha_em",
    "process_id": "process_id processid idprup",
}
_PARTICLE = {word: name for name, words in _PARTICLE_SPELLINGS.items() for word in words.split()}
_EVENT = {word: name for name, words in _EVENT_SPELLINGS.items() for word in words.split()}
_WORDS = "|".join(sorted(_PARTICLE, key=len, reverse=True))
# `px_mu_m` and `m_e`, whose ends are no mass or energy; `jet1_px` and `Particle.Px`; then `E_jet1` and `px1`
_OWNED = [
    re.compile(r"(?P<word>p[xyzt])_(?P<owner>.+)"),
    re.compile(rf"(?P<word>{_WORDS})_(?P<owner>e)"),
    re.compile(rf"(?P<owner>.+?)(?:_|(?<=\d))(?P<word>{_WORDS})"),
    re.compile(rf"(?P<word>{_WORDS})(?:_|(?=\d))(?P<owner>.+)"),
]
_UNIT = re.compile(r"_(?:in_)?([kmgt]?ev|rad|deg)(?:ians?|rees?|_c2?|_c_2)?$")
GEV_PER_UNIT = {"ev": 1e-9, "kev": 1e-6, "mev": 1e-3, "gev": 1.0, "tev": 1e3}
ENERGIES = ("px", "py", "pz", "pt", "energy", "mass", "incoming_pz")
WEIGHT_PREFIX = "weight_"


@dataclass(frozen=True)
class Layout:
    """What a flat table or an array does not say about itself."""

    columns: tuple[str, ...] = ()
    """The meaning of each particle's numbers, such as ("E", "px", "py", "pz"), or of every column of a row."""
    pdg_ids: tuple[int | EllipsisType, ...] = ()
    """The outgoing particles of every event in the file's order, or the id of each collection.

    A single id applies to all particles, and one that is followed by `...` to all the remaining ones.
    """
    unit: str = "GeV"
    collection: str | None = None
    """Which tree, dataset or family of columns holds the particles. Collections are separated by commas."""
    weight: str | None = None
    """The column of the nominal weight, if its name is none of the usual ones. "none" gives each event the weight 1."""
    features: str | tuple[str, ...] = ()
    """Further columns that must be read, even from a wide tree."""

    def __post_init__(self) -> None:
        if self.unit.lower() not in GEV_PER_UNIT:
            raise SurrogateError(f"{self.unit!r} is not a unit of energy. Choose keV, MeV, GeV or TeV.")
        if self.collection is not None and not isinstance(self.collection, str):
            object.__setattr__(self, "collection", ",".join(self.collection) or None)

    @property
    def collection_names(self) -> tuple[str, ...]:
        return split_names(self.collection or "")

    @property
    def feature_names(self) -> tuple[str, ...]:
        return split_names(self.features)

    def expand_ids(self, count: int) -> tuple[int, ...]:
        """`pdg_ids`, with a repeating id repeated up to `count` particles."""
        ids = tuple(pdg_id for pdg_id in self.pdg_ids if pdg_id is not ...)
        is_repeating = len(ids) == 1 or len(ids) < len(self.pdg_ids)
        return (ids + ids[-1:] * count)[:count] if is_repeating else ids

    def without_collection(self, name: str) -> Self:
        """For the contents of the tree or group `name`."""
        return replace(self, collection=",".join(item for item in self.collection_names if item != name) or None)


class Meaning(NamedTuple):
    quantity: str
    """The name that `Events` uses, or the column's own where it is none of the usual ones."""
    owner: str | None = None
    """The particle or collection that a particle's column belongs to: `jet1` in `jet1_px`. None for an event's."""
    unit: str | None = None


@lru_cache(maxsize=8192)
def normalise_name(name: str) -> str:
    return re.sub(r"(?:[^\w+~-]|_)+", "_", unicodedata.normalize("NFKC", name).lower()).strip("_")


def split_unit(name: str) -> tuple[str, str | None]:
    """The plain name without its unit, and the unit."""
    plain = normalise_name(name)
    unit = _UNIT.search(plain)
    if not unit or (unit[1] == "ev" and "eV" not in name):  # as in `id_ev`, it abbreviates "event"
        return plain, None
    return plain[: unit.start()], unit[1]


def get_unit_factor(quantity: str, name: str, default_unit: str) -> float:
    """The factor that converts the column `name` to GeV or radians."""
    unit = split_unit(name)[1]
    if quantity in ENERGIES:
        return GEV_PER_UNIT.get(unit or default_unit.lower(), 1)
    return math.pi / 180 if (quantity, unit) == ("phi", "deg") else 1


@lru_cache(maxsize=4096)
def interpret_name(name: str) -> Meaning:
    plain, unit = split_unit(name)
    if plain in _EVENT:
        return Meaning(_EVENT[plain])
    if plain in _PARTICLE:
        return Meaning(_PARTICLE[plain], "", unit)
    if not plain.startswith(("weight", "event_", "scales_")):
        for pattern in _OWNED:
            if match := pattern.fullmatch(plain):
                return Meaning(_PARTICLE[match["word"]], match["owner"], unit)
    return Meaning(plain if plain.startswith(WEIGHT_PREFIX) and not name.startswith(WEIGHT_PREFIX) else name)


def is_known(name: str) -> bool:
    quantity, owner, _ = interpret_name(name)
    return owner is not None or quantity in _EVENT_SPELLINGS or "weight" in name.lower()


def determines_momenta(quantities: Iterable[str]) -> bool:
    return any(needed <= set(quantities) for needed in ({"px", "py", "pz"}, {"pt", "eta", "phi"}))


def has_momenta(names: Iterable[str]) -> bool:
    return determines_momenta({interpret_name(name).quantity for name in names})


def escape_name(name: str, reserved: str, reserved_names: Container[str] = ()) -> str:
    """`name` with the `reserved` characters percent-encoded, so that `a/b` stays distinct. `unquote` inverts it."""
    if name in reserved_names:
        return f"%{ord(name[0]):X}{name[1:]}"
    return quote(name, safe="".join(set(string.punctuation + " ") - set(reserved + "%")))


def list_extra_weights(names: Iterable[str]) -> list[str]:
    return [name for name in names if name != "weight" and "weight" in name.lower()]


def name_columns(width: int, layout: Layout) -> list[str]:
    """Names for `width` unnamed columns: those of the layout, repeated for each particle if it is shorter."""
    size = len(layout.columns)
    if not size:
        raise SurrogateError(
            "its columns have no names, so their order is unknown. Convert it first, for instance with "
            "`surrogate convert FILE events.parquet --layout E,px,py,pz --pdg-ids 24,21,21`."
        )
    if width == size:
        return list(layout.columns)
    meanings = [interpret_name(name) for name in layout.columns]
    repeated = [index for index, meaning in enumerate(meanings) if meaning.owner == ""]
    if repeated:
        start, stop = repeated[0], repeated[-1] + 1
        before, each, after = layout.columns[:start], layout.columns[start:stop], layout.columns[stop:]
        particles, left = divmod(width - len(before) - len(after), len(each))
        if particles > 0 and not left:
            return [*before, *(f"p{number}_{name}" for number in range(particles) for name in each), *after]
    raise SurrogateError(f"it has {width} columns, which the {size} names of --layout do not fill. Correct --layout.")


def split_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """The distinct names in text such as `btag, met`, or in a list of such texts."""
    parts = (part.strip() for text in ([names] if isinstance(names, str) else names) for part in str(text).split(","))
    return tuple(dict.fromkeys(filter(None, parts)))
