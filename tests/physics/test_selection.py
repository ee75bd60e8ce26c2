import numpy as np
import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.physics.observables import Sample
from surrogate_core.physics.selection import Selection

VALUES = {"m_j1_j2": [500, 1000, 1500, np.nan], "pt_e+_e-": [10, 20, 300, 400], "eta_e-": [-3, -1, 1, 3]}
SAMPLE = Sample({name: np.array(values, np.float32) for name, values in VALUES.items()}, {}, np.ones(4))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", [0, 1, 2, 3]),
        ("m_j1_j2>1000", [2]),
        ("m_j1_j2 ≥ 1e3", [1, 2]),
        ("m_j1_j2!=1000", [0, 2]),
        ("m_j1_j2=500", [0]),
        ("pt_e+_e->300", [3]),
        ("eta_e->-2", [1, 2, 3]),
        ("-1<eta_e-<=3", [2, 3]),
        ("1000 >= m_j1_j2", [0, 1]),
        ("m_j1_j2>600 and eta_e-<0", [1]),
        (["m_j1_j2>600", "pt_e+_e-<1e300, eta_e->0"], [2]),
    ],
)
def test_selection_keeps_the_expected_events_and_round_trips(text, expected):
    selection = Selection.parse(text, VALUES)
    assert np.flatnonzero(selection.contains(SAMPLE)).tolist() == expected
    assert Selection.parse(str(selection), VALUES) == selection


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("m_j2_j1>1000", "Did you mean 'm_j1_j2'"),
        ("m_j1_j2", "Invalid condition"),
        ("m_j1_j2>1 TeV", "without a unit"),
        ("m_j1_j2>1,000", "Invalid condition '000'"),
        ("m_j1_j2>nan", "Invalid condition"),
        ("m_j1_j2>eta_e-", "Invalid condition"),
        ("m_j1_j2>1 or eta_e->0", "Invalid condition"),
        ("len('a')>0", "Unknown observable"),
        ("m_j1_j2>1," * 300, "limit"),
    ],
)
def test_invalid_selection_is_refused(text, message):
    with pytest.raises(SurrogateError, match=message):
        Selection.parse(text, VALUES)
