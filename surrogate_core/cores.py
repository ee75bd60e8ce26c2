"""How many cores this process may use, and the thread limit that numerical libraries read."""

import os

MAX_THREADS = 4096
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def count_cores() -> int:
    """Within the process's affinity, its container's quota and its Slurm allocation."""
    from joblib import cpu_count

    return min(cpu_count(), _read_count("SLURM_CPUS_PER_TASK") or MAX_THREADS)


def count_threads() -> int:
    """One a core, unless `--threads` or a batch system has set OMP_NUM_THREADS."""
    return _read_count("OMP_NUM_THREADS") or count_cores()


def get_thread_environment(thread_count: int | None) -> dict[str, str]:
    """The variables that limit torch, Arrow and BLAS. They take effect when each library is first imported."""
    return dict.fromkeys(_THREAD_VARIABLES, str(thread_count)) if thread_count else {}


def _read_count(variable: str) -> int | None:
    value = os.environ.get(variable, "")
    return int(value) if value.isdecimal() else None
