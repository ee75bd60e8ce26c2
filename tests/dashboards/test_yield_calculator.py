import threading
from types import SimpleNamespace

from surrogate_core.dashboards.yield_calculator import YieldCalculator, YieldRequest


class MissingRun(SimpleNamespace):
    __hash__ = object.__hash__


def test_a_tab_cancels_only_its_own_request(tmp_path):
    finished = threading.Semaphore(0)
    calculator, tab, other_tab = YieldCalculator(finished.release), object(), object()
    first, second, third = (YieldRequest(MissingRun(path=tmp_path / name), "ht>1") for name in "abc")
    assert calculator.request_yield(first, tab) is None
    assert calculator.request_yield(second, tab) is None
    assert calculator.request_yield(third, other_tab) is None
    assert finished.acquire(timeout=120) and finished.acquire(timeout=120)
    assert str(calculator.request_yield(second, other_tab)).startswith(f"{tmp_path / 'b'} does not exist")
    assert "at most 2,000" in str(calculator.request_yield(first._replace(selection="x" * 10**6), tab))
    assert calculator.request_yield(first, tab) is None
    calculator.stop_process()
