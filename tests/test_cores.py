import os
import subprocess
import sys

from surrogate_core.cores import count_cores, count_threads


def test_a_slurm_allocation_limits_the_cores(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert count_cores() == 1
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1000")
    assert 1 <= count_cores() <= os.cpu_count()


def test_an_explicit_thread_count_overrides_the_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert count_threads() == 3


def test_torch_follows_the_allocation():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    program = "import surrogate_core.parallel.threads, torch; print(torch.get_num_threads())"
    output = subprocess.check_output([sys.executable, "-c", program], env=environment | {"SLURM_CPUS_PER_TASK": "1"})
    assert int(output) == 1
