"""The kernel of `surrogate run`: IPython's, which ends with all its children the moment that its launcher is gone."""

import gc
import os
import shutil
import signal
import sys
import threading


def _exit_with_parent(pipe_fd: int, temporary_directory: str) -> None:
    os.read(pipe_fd, 1)  # returns when the launcher's end of the pipe closes, even by SIGKILL
    shutil.rmtree(temporary_directory, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, args=(int(sys.argv.pop(1)), sys.argv.pop(1)), daemon=True).start()
    # A study imports a million objects that live to the end. Searching them for cycles, again and again and once more
    # at the exit, would take seconds.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    # No front end can attach to this kernel, so it starts without the debugger, which is a third of its imports.
    sys.modules["debugpy"] = None  # type: ignore[assignment]
    import ipykernel.debugger  # noqa: F401

    del sys.modules["debugpy"]
    from ipykernel.kernelapp import launch_new_instance

    launch_new_instance()
    gc.freeze()
