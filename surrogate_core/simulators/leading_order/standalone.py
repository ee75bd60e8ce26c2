"""MadGraph's compiled matrix elements, at the parameters of a card."""

import ctypes
import json
import shutil
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.cards import parse_param_card
from surrogate_core.simulators.leading_order.compilation import DESCRIPTION, LIBRARY, build_library
from surrogate_core.simulators.leading_order.process import ProcessDefinition
from surrogate_core.simulators.leading_order.subprocess_info import Amplitudes, Species, Subprocess


class StandaloneMatrixElements:
    def __init__(self, prefix: Path, process: ProcessDefinition, param_card: str) -> None:
        self._directory = build_library(prefix, process)
        description, entries = json.loads((self._directory / DESCRIPTION).read_text()), parse_param_card(param_card)
        self.subprocesses = [Subprocess.model_validate(item) for item in description["subprocesses"]]
        self._helicities = [np.array(item.helicities, np.int32) for item in self.subprocesses]
        values = {name: _read_parameter(entries, key) for name, key in description["parameters"].items()}
        self._parameter_count, self._outputs = len(values), np.zeros(len(description["outputs"]))
        self._names = "".join(name.lower().ljust(20)[:20] for name in values).encode()
        self._values = "".join(f"{value:20.12e}" for value in values.values()).encode()
        self._prepare_library()
        outputs = dict(zip(description["outputs"], np.abs(self._outputs).tolist(), strict=True)) | {"ZERO": 0.0}
        self.species = {
            int(pdg_id): Species(**item | {key: outputs[item[key]] for key in ("mass", "width")})
            for pdg_id, item in description["species"].items()
        }

    def evaluate(self, index: int, momenta: np.ndarray, alpha_s: np.ndarray, helicities: np.ndarray) -> Amplitudes:
        subprocess = self.subprocesses[index]
        flow_count = len(subprocess.flows)
        squared, parts = np.empty(helicities.shape), np.empty((len(momenta), flow_count + subprocess.amplitude_count))
        integers = [np.array(index), np.array([*momenta.shape[:2], helicities.shape[1], parts.shape[1]])]
        arrays = [np.ascontiguousarray(array, np.int32) for array in integers]
        arrays += [np.ascontiguousarray(array, np.float64) for array in (momenta, alpha_s)]
        arrays += [self._helicities[index], np.ascontiguousarray(helicities, np.int32), squared, parts]
        self._prepare_library().evaluate_(*(array.ctypes for array in arrays))
        return Amplitudes(squared, parts[:, :flow_count], parts[:, flow_count:])

    def _prepare_library(self) -> ctypes.CDLL:
        """This thread's library, set to these parameters. Another model of the process may have set others."""
        library, state = _load_private_library(self._directory, threading.get_ident())
        if state.get("owner") is not self._outputs:
            count, length = ctypes.byref(ctypes.c_int(self._parameter_count)), ctypes.c_size_t(20)
            names, values = ctypes.create_string_buffer(self._names), ctypes.create_string_buffer(self._values)
            library.set_parameters_(count, names, values, self._outputs.ctypes, length, length)
            state["owner"] = self._outputs
        return library


@cache
def _load_private_library(directory: Path, _thread: int) -> tuple[ctypes.CDLL, dict[str, np.ndarray]]:
    """The couplings are global variables of the library, so each thread loads a copy of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        return ctypes.CDLL(shutil.copy(directory / LIBRARY, scratch)), {}


def _read_parameter(entries: dict[str, str], key: str) -> float:
    try:
        return float(entries[key].replace("D", "E"))
    except (KeyError, ValueError):
        raise SurrogateError(
            f"The parameter card has no number for {key}, which the installed model needs. "
            "Install the model that made the events."
        ) from None
