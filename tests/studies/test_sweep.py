"""Sweeps and shards on real Dask clusters, all on loopback. The notebooks need no torch, and so start quickly."""

import asyncio
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import nullcontext

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from distributed import Client, LocalCluster, Security, comm

from surrogate_core.errors import SurrogateError
from surrogate_core.execution.clusters import SCHEDULER_OPTIONS, connect, iter_results
from surrogate_core.runs import Run, find_runs
from surrogate_core.studies import sampling
from surrogate_core.studies.shards import sample_shards
from surrogate_core.studies.sweep import run_sweep

WORK = """
import os, pathlib, signal, time
with open("attempts", "a") as file:
    file.write(f"{size} {seed} {os.environ['OMP_NUM_THREADS']}\\n")
if seed == 1 and not os.path.exists("killed"):
    pathlib.Path("killed").touch()
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)
assert seed != 2 or os.path.exists("mended")
"""


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """A scheduler with two worker processes that nothing restarts, in another working directory than the client's."""
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", n_workers=0, processes=True, scheduler_kwargs=quiet) as cluster:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--nthreads", "1"]
        directory = tmp_path_factory.mktemp("workers")
        workers = [subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            with Client(cluster, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=120)
            yield cluster.scheduler_address
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def wait_for(status):
    deadline = time.monotonic() + 120
    while [Run(path).status for path in find_runs("runs")] != [status]:
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_shards_hold_the_events_of_one_process(scheduler, smoke_run, surrogate, tmp_path, monkeypatch):
    monkeypatch.setattr("surrogate_core.models.chunks.CHUNK_EVENTS", 300)
    arguments = ["sample", smoke_run("toys"), "-n", 1000, "--out", tmp_path / "a.parquet", "--scheduler", scheduler]
    arguments += ["--seed", 3]
    assert "4 shards" in surrogate(*arguments).out
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]
    expected = sampling.sample(arguments[1], 1000, seed=3)
    np.testing.assert_array_equal(pq.read_table(tmp_path / "a.parquet")["x"], expected["x"])
    assert "--overwrite" in surrogate(*arguments).refusal()


def test_unseeded_shards_resume_with_their_seed_and_have_one_writer(
    scheduler, stored_runs, surrogate, tmp_path, monkeypatch
):
    monkeypatch.setattr("surrogate_core.models.chunks.CHUNK_EVENTS", 300)
    run, out = stored_runs / "toys", tmp_path / "a.parquet"

    def interrupt(done, total):
        with pytest.raises(SurrogateError, match="Another process is writing"):
            sample_shards(run, 600, out, scheduler)
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sample_shards(run, 600, out, scheduler, progress=interrupt)
    first, second = sorted(tmp_path.glob(".*/part-*"))
    second.unlink()
    kept = first.read_bytes()
    arguments = ["sample", run, "-n", 600, "--out", out, "--scheduler", scheduler, "--overwrite"]
    seed = int(surrogate(*arguments).out.split("seed ")[1].partition(")")[0])
    assert (out / first.name).read_bytes() == kept
    np.testing.assert_array_equal(pq.read_table(out)["x"], sampling.sample(run, 600, seed=seed)["x"])
    assert f"seed {seed})" not in surrogate(*arguments).out


def test_the_local_cluster_admits_no_client_without_its_credentials():
    with connect(None) as client:
        address = client.scheduler.address
        assert all(item.startswith("tls://") for item in [address, *client.nthreads()])

        # Unlike a Client whose start failed, this leaves no event loop or socket to the garbage collector.
        async def open_connection(target, security):
            await (await comm.connect(target, 2, **security.get_connection_args("client"))).close()

        asyncio.run(open_connection(address, client.security))
        for other, security in ((address.replace("tls", "tcp"), Security()), (address, Security.temporary())):
            with pytest.raises(OSError):
                asyncio.run(open_connection(other, security))
        assert client.submit(abs, -1).result() == 1


def test_a_lost_scheduler_is_reported_with_the_reason():
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=dict(SCHEDULER_OPTIONS)) as cluster,
        connect(cluster.scheduler_address) as client,
        pytest.raises(SurrogateError, match=r"scheduler was lost \(scheduler-restart\)"),
    ):
        list(iter_results(client, abs, [-1], watch=lambda _: client.restart()))


def test_a_batch_sweep_uses_tls_in_a_directory_with_brackets_and_spaces(write_notebook, tmp_path, monkeypatch):
    directory = tmp_path / "my scan [1]"
    directory.mkdir()
    shutil.copy(write_notebook("seed = 0"), directory)
    (directory / "scan.yaml").write_text("study: mine.ipynb\nslurm: {interface: lo}")
    script = tmp_path / "job.sh"
    for name, body in (
        ("sbatch", f"cp $1 {script}; setsid sh {script} >/dev/null 2>&1 & echo $!"),
        ("scancel", "kill -- -$1"),
    ):
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(directory)
    modes = []
    (outcome,) = run_sweep(
        "scan.yaml", report=lambda *_: modes.extend(p.stat().st_mode & 0o777 for p in directory.rglob(".credentials-*"))
    )
    assert outcome.error is None
    assert " tls://" in script.read_text()
    assert modes == [0o700]
    assert not list(directory.rglob(".credentials-*"))


def test_slurm_options_stay_text_and_paths_are_quoted(surrogate, tmp_path):
    options = f"{{interface: lo, account: 2024_123, queue: 1e3, job_cpu: 3, log_directory: {tmp_path}/my logs}}"
    (tmp_path / "scan.yaml").write_text(f"study: toys\nslurm: {options}")
    lines = surrogate("sweep", tmp_path / "scan.yaml", "--dry-run").out.splitlines()
    directives = [shlex.split(line)[1:] for line in lines if line.startswith("#SBATCH")]
    for expected in (
        ["-A", "2024_123"],
        ["-p", "1e3"],
        ["--cpus-per-task=3"],
        ["-o", f"{tmp_path}/my logs/surrogate-%J.out"],
    ):
        assert expected in directives


def test_interrupting_a_sweep_stops_its_run_on_a_scheduler_that_stays(scheduler, write_notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_notebook("seed = 0", "import time\ntime.sleep(600)")
    (tmp_path / "scan.yaml").write_text("study: mine.ipynb")

    with subprocess.Popen(
        [sys.executable, "-m", "surrogate_core", "sweep", "scan.yaml", "--scheduler", scheduler]
    ) as sweep:
        try:
            wait_for("running")
        finally:
            sweep.terminate()
    assert sweep.returncode == 130
    wait_for("interrupted")


def test_ctrl_c_in_a_terminal_ends_a_local_sweep_in_one_line(write_notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_notebook("seed = 0", "import time\ntime.sleep(600)")
    (tmp_path / "scan.yaml").write_text("study: mine.ipynb")
    with subprocess.Popen(
        [sys.executable, "-m", "surrogate_core", "sweep", "scan.yaml"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background job ignores it
    ) as sweep:
        try:
            wait_for("running")
        finally:
            os.killpg(sweep.pid, signal.SIGINT)
        assert sweep.communicate()[1] == "Interrupted. Repeat the command to resume.\n"
    assert sweep.returncode == 130
    wait_for("interrupted")


def test_a_sweep_outlives_a_killed_worker_and_a_failed_run_then_repeats_only_that(
    scheduler, surrogate, write_notebook, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_notebook("size = 1\nseed = 0", WORK)
    (tmp_path / "scan.yaml").write_text("study: mine.ipynb\ngrid: {size: [8]}\nseeds: [0, 1, 2]")

    assert "1 of 3 runs failed" in surrogate("sweep", "scan.yaml", "--scheduler", scheduler).refusal()
    runs = list(map(Run, find_runs("runs")))
    assert [(run.name, run.status) for run in runs] == [
        ("size=8,seed=0", "finished"),
        ("size=8,seed=1", "finished"),
        ("size=8,seed=2", "failed"),
    ]
    assert [(run.record.sweep, run.record.point, run.record.seed) for run in runs] == [
        ("scan", {"size": 8}, seed) for seed in range(3)
    ]
    assert sorted((tmp_path / "attempts").read_text().splitlines()) == ["8 0 1", "8 1 1", "8 1 1", "8 2 1"]

    (tmp_path / "mended").touch()
    me, hosts = psutil.Process(), set()
    others = set(me.children(recursive=True))
    sockets = {item.laddr for item in me.net_connections()}

    def look(outcome, total):  # while the local cluster is up
        for process in {me, *me.children(recursive=True)} - others:
            actual = process.net_connections() if process.status() != psutil.STATUS_ZOMBIE else []
            hosts.update(item.laddr.ip for item in actual if item.status == "LISTEN" and item.laddr not in sockets)

    outcomes = run_sweep("scan.yaml", report=look)
    assert [(outcome.earlier, outcome.error) for outcome in outcomes] == [(True, None), (True, None), (False, None)]
    assert (tmp_path / "attempts").read_text().splitlines()[4:] == ["8 2 1"]
    assert hosts == {"127.0.0.1"}


def test_a_sweep_says_that_it_waits_for_workers_and_goes_on_when_one_joins(
    surrogate, write_notebook, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    write_notebook("seed = 0")
    (tmp_path / "scan.yaml").write_text("study: mine.ipynb")
    quiet, stages = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}, []
    with LocalCluster(
        host="127.0.0.1", n_workers=0, processes=False, protocol="tcp", scheduler_kwargs=quiet
    ) as cluster:
        fallback = threading.Timer(20, cluster.scale, [1])  # a sweep that says nothing fails rather than hangs

        def progress(done, total, stage=None):
            stages.append(stage)
            cluster.scale(1)

        monkeypatch.setattr("surrogate_core.commands.sweep.progress_bar", lambda _: nullcontext(progress))
        monkeypatch.setattr("surrogate_core.execution.clusters.POLL_SECONDS", 600)  # the run ends before the next look
        fallback.start()
        result = surrogate("sweep", "scan.yaml", "--scheduler", cluster.scheduler_address)
        fallback.cancel()
    assert (result.code, stages[:2]) == (0, ["waiting for workers", "sweep on 1 worker"])
    assert "Waiting for workers" in caplog.text and "A worker has joined" in caplog.text


def test_the_slurm_script_asks_for_one_runs_share(surrogate, tmp_path):
    options = "{interface: lo, queue: short, memory: 6GiB, walltime: 2:00:00, job_script_prologue: [module load gcc]}"
    (tmp_path / "scan.yaml").write_text(f"study: toys\nseeds: [0, 1]\nthreads: 4\nslurm: {options}")
    lines = surrogate("sweep", tmp_path / "scan.yaml", "--dry-run").out.splitlines()
    directives = {"-J surrogate", "-p short", "-n 1", "--cpus-per-task=4", "--mem=6G", "-t 2:00:00"}
    assert {line.removeprefix("#SBATCH ") for line in lines if line.startswith("#SBATCH")} == directives
    (worker,) = (line for line in lines if "dask_worker" in line)
    assert lines.index("module load gcc") < lines.index(worker)
    assert worker.startswith(sys.executable)
    assert worker.rpartition("--nthreads ")[2].startswith("1 ")
    assert "--interface lo" in worker and "--dashboard-address 127.0.0.1:0" in worker


def test_a_job_that_slurm_refuses_is_one_line(surrogate, tmp_path, monkeypatch):
    (tmp_path / "sbatch").write_text("#!/bin/sh\necho 'sbatch: error: invalid partition' >&2; exit 1")
    (tmp_path / "sbatch").chmod(0o755)
    (tmp_path / "scan.yaml").write_text("study: toys\nslurm: {interface: lo, scheduler_options: {host: 127.0.0.1}}")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert "(sbatch: error: invalid partition)" in surrogate("sweep", "scan.yaml").refusal()


def test_the_htcondor_script_asks_for_one_runs_share(surrogate, tmp_path):
    (tmp_path / "scan.yaml").write_text("study: toys\nthreads: 3\nhtcondor: {interface: lo}")
    assert "MY.DaskWorkerCores = 3" in surrogate("sweep", tmp_path / "scan.yaml", "--dry-run").out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {toy: [circles, moons]}", "Invalid value 'moons' for toy"),
        ("grid: {hiden: [8]}", "Did you mean 'hidden'?"),
        ("grid: {hidden: 8}", "such as [1, 2]"),
        ("grid: {hidden: []}", "no value"),
        ("seed_s: [1]", "Did you mean 'seeds'?"),
        ("preset: smoke", "under `parameters`"),
        ("seeds: [1, 1]", "twice"),
        ("seeds: [1]\nseeds: [2]", "twice"),
        ("seeds: [1]\nparameters: {seed: 2}", "'seed' twice"),
        ("seeds: [1", "not valid YAML"),
        (f"seeds: {json.dumps([*range(200)])}\ngrid: {{batch: {json.dumps([*range(200)])}}}", "the limit is 10,000"),
        ("slurm: {queue: short}", "interface: ib0"),
        ("slurm: {interface: lo, qeue: short}", "qeue"),
    ],
    ids=lambda text: text[:30],
)
def test_every_setting_is_checked_before_anything_starts(surrogate, tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scan.yaml").write_text(f"study: toys\n{text}")
    assert message in surrogate("sweep", "scan.yaml").refusal()
    assert not (tmp_path / "runs").exists()
