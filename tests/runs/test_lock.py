import fcntl
import time

import pytest

from surrogate_core.errors import SurrogateError
from surrogate_core.runs import Run, lock
from surrogate_core.runs.writer import RunWriter


def test_a_live_run_on_another_node_is_running_where_locks_are_local(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    writer = RunWriter(tmp_path, "toys", {})
    with monkeypatch.context() as other_node:
        other_node.setattr("socket.gethostname", lambda: "another-node")
        assert Run(tmp_path).status == "running"
        with pytest.raises(SurrogateError, match="Another process is writing"):
            RunWriter(tmp_path, "toys", {}, wait=0)
        later = time.time() + lock.HEARTBEAT_TIMEOUT + 1
        other_node.setattr(time, "time", lambda: later)
        assert Run(tmp_path).status == "killed"
    writer.close()


def test_the_heartbeat_is_renewed_until_the_lock_is_released(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.01)
    holder, file = lock.RunLock(tmp_path, 0), tmp_path / lock.layout.LOCK
    first, deadline = file.read_bytes(), time.monotonic() + 30
    while file.read_bytes() == first:
        assert time.monotonic() < deadline
    holder.release()
    monkeypatch.setattr("socket.gethostname", lambda: "another-node")
    assert not lock.is_locked(tmp_path)
