"""Files that appear whole or not at all."""

import fcntl
import glob
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from surrogate_core.errors import SurrogateError


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling of `path`, with the same suffixes, that replaces it if the block succeeds."""
    with _create_partial_path(path) as partial:
        yield partial
        partial.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with replace_atomically(path) as partial:
        partial.write_bytes(content)


@contextmanager
def open_output(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """As `replacing`, for a file that a user names: it has one writer, and replaces a file only if `overwrite`.

    A second writer is refused on entry. The partial files of killed writers are removed.
    """
    with _create_partial_path(path) as partial, lock_output(path):
        check_absent(path, overwrite)
        for stale in path.parent.glob(f"{glob.escape(_get_partial_prefix(path))}-*"):
            with suppress(OSError):  # another user's, in a directory with the sticky bit
                stale.unlink()
        yield partial
        if overwrite:
            partial.replace(path)
        elif not _link_exclusively(partial, path):
            # The lock does not stop other programs, nor other nodes where locks are local.
            kept = partial.replace(path.with_name(f"conflict-{secrets.token_hex(4)}-{_shorten_name(path)}"))
            raise SurrogateError(f"Another process created {path} meanwhile. This command's output is in {kept}.")


def check_absent(path: Path, overwrite: bool) -> None:
    if os.path.lexists(path) and not overwrite:
        raise SurrogateError(f"{path} exists. Choose another name, or pass --overwrite.")


@contextmanager
def _create_partial_path(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # A process id is not unique across nodes or containers.
    partial = path.with_name(f"{_get_partial_prefix(path)}-{secrets.token_hex(4)}-{_shorten_name(path)}")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def _get_partial_prefix(path: Path) -> str:
    return f".partial-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}"


def _shorten_name(path: Path) -> str:
    """The end of the name, so that a prefix keeps it within the file system's 255 bytes."""
    return path.name[-50:]


@contextmanager
def lock_output(path: Path) -> Iterator[None]:
    """The system releases the lock of a killed process."""
    lock_path = path.with_name(f"{_get_partial_prefix(path)}.lock")
    with os.fdopen(os.open(lock_path, os.O_RDWR | os.O_CREAT, 0o666), "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_acquired = os.path.samestat(os.fstat(lock.fileno()), lock_path.stat())
        except (BlockingIOError, FileNotFoundError):  # the second: its holder has removed it since it was opened
            is_acquired = False
        except OSError:  # a file system without locks, where the exclusive link alone protects the output
            is_acquired = True
        if not is_acquired:
            raise SurrogateError(f"Another process is writing {path}. Choose another name, or wait for it to finish.")
        try:
            yield
        finally:
            with suppress(OSError):
                lock_path.unlink()


def _link_exclusively(source: Path, target: Path) -> bool:
    try:
        target.hardlink_to(source)
    except OSError:  # it exists, or the file system has no hard links
        if os.path.lexists(target):
            return False
        source.replace(target)
    return True
