"""One writer at a time. The system drops the lock when its holders die, which is how a killed run is known.

On some file systems a lock is local to its node, so the holder also writes a heartbeat for the other nodes.
"""

import fcntl
import os
import socket
import struct
import threading
import time
from contextlib import suppress
from pathlib import Path

from surrogate_core.errors import SurrogateError
from surrogate_core.runs import layout

RESERVE_BYTES = 256 * 1024
HEARTBEAT_SECONDS, HEARTBEAT_TIMEOUT = 5.0, 60.0
_HEARTBEAT = struct.Struct("<d256p")
"""The start of the lock file: the time, and the holder's host name."""


class RunLock:
    """A child process that inherits `descriptor` shares the lock, which then lasts until both are gone."""

    def __init__(self, run: Path, wait: float) -> None:
        self.descriptor = os.open(run / layout.LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        deadline = time.monotonic() + wait
        while _is_held_by_other_host(self.descriptor) or not _try_lock(self.descriptor, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                os.close(self.descriptor)
                raise SurrogateError(
                    f"Another process is writing {run}. Wait for it to end, stop it, or choose another --out."
                )
            time.sleep(0.05)
        with suppress(OSError):  # room that `free_reserve` gives back; a disk already full shows at the next write
            os.pwrite(self.descriptor, os.urandom(RESERVE_BYTES), _HEARTBEAT.size)
        self._write_heartbeat()
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._repeat_heartbeat, daemon=True)
        self._thread.start()

    def release(self) -> None:
        self._released.set()
        self._thread.join()
        with suppress(OSError):
            os.truncate(self.descriptor, 0)
        os.close(self.descriptor)

    def _repeat_heartbeat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            self._write_heartbeat()

    def _write_heartbeat(self) -> None:
        with suppress(OSError):
            os.pwrite(self.descriptor, _HEARTBEAT.pack(time.time(), socket.gethostname().encode()), 0)


def free_reserve(run: Path) -> None:
    """Make room on a full disk for recording that it is full."""
    with suppress(OSError):
        os.truncate(run / layout.LOCK, _HEARTBEAT.size)


def is_locked(run: Path) -> bool:
    try:
        with (run / layout.LOCK).open("rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH) or _is_held_by_other_host(file.fileno())
    except FileNotFoundError:
        return False


def _is_held_by_other_host(descriptor: int) -> bool:
    seconds, host = _HEARTBEAT.unpack(os.pread(descriptor, _HEARTBEAT.size, 0).ljust(_HEARTBEAT.size, b"\0"))
    return host != socket.gethostname().encode() and abs(time.time() - seconds) < HEARTBEAT_TIMEOUT


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise SurrogateError(
            f"The file system of this run cannot lock files ({error.strerror}). Keep runs on one that can."
        ) from None
    return True
