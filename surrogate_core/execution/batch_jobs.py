"""Dask workers as jobs of SLURM or HTCondor, through dask-jobqueue."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from surrogate_core.errors import SurrogateError
from surrogate_core.execution.clusters import LOOPBACK, SCHEDULER_OPTIONS, import_dask

BATCH_SYSTEMS = {"slurm": "SLURMCluster", "htcondor": "HTCondorCluster"}
_CLUSTER_OPTIONS = ("scheduler_options", "security", "shared_temp_directory")


@dataclass(frozen=True)
class BatchJobs:
    """One worker a job, which does one run at a time on `threads` cores. `options` are dask-jobqueue's."""

    system: str
    threads: int
    options: dict[str, Any]

    def make_job_script(self) -> str:
        """What is submitted for each worker, but for the credentials. Making it checks the options."""
        if "interface" not in self.options:
            raise SurrogateError(
                f"Batch jobs cannot reach a scheduler on loopback. Under `{self.system}`, name the network to listen "
                "on, such as `interface: ib0`."
            )
        if reserved := sorted(self.options.keys() & {"cores", "processes", "n_workers"}):
            raise SurrogateError(f"Remove `{reserved[0]}` from `{self.system}`: `threads` and `workers` set it.")
        options = {key: value for key, value in self._get_options().items() if key not in _CLUSTER_OPTIONS}
        try:
            return self._make_job_class([])("SCHEDULER", name="worker", **options).job_script()
        except (TypeError, ValueError) as error:
            cause = " ".join(str(error).split()).removesuffix(".")
            raise SurrogateError(f"dask-jobqueue refuses the `{self.system}` options: {cause}. Correct them.") from None

    @contextmanager
    def start_cluster(self, shared_directory: Path) -> Iterator[Any]:
        """The cluster, with a list `submission_errors`. Its credentials lie in `shared_directory` until it ends."""
        options, errors = self._get_options(), list[str]()
        options["scheduler_options"] = SCHEDULER_OPTIONS | options.get("scheduler_options", {})
        options["security"] = options.get("security", True) or None
        with TemporaryDirectory(prefix=".credentials-", dir=shared_directory.absolute()) as private_directory:
            options.setdefault("shared_temp_directory", private_directory)
            with self._get_cluster_class()(job_cls=self._make_job_class(errors), **options) as cluster:
                cluster.submission_errors = errors
                yield cluster

    def _get_cluster_class(self) -> Any:
        return getattr(import_dask("dask_jobqueue"), BATCH_SYSTEMS[self.system])

    def _make_job_class(self, submission_errors: list[str]) -> Any:
        status = import_dask("distributed").Status

        class Job(self._get_cluster_class().job_cls):  # type: ignore[misc]
            def __init__(self, *arguments: Any, security: Any = None, **options: Any) -> None:
                """dask-jobqueue writes paths into the script unquoted."""
                files = security.get_tls_config_for_role("worker") if security else {}
                for name in ("ca_file", "cert", "key") if files else ():
                    flag = [f"--tls-{name.replace('_', '-')}", _quote(files[name])]
                    options["worker_extra_args"] = options["worker_extra_args"] + flag
                options |= {name: _quote(options[name]) for name in ("python", "local_directory") if options.get(name)}
                super().__init__(*arguments, **options)

            def job_script(self) -> str:
                return re.sub(r"(?m)(?<=^#SBATCH -[Jeo] ).*", lambda match: _quote(match[0]), super().job_script())

            async def start(self) -> None:
                try:
                    await super().start()
                except (OSError, RuntimeError, ValueError) as error:
                    submission_errors.append(" ".join(str(error).rpartition("stderr:")[2].split()))
                    self.status = status.running  # Dask asserts this after a start, and `closed` at the end

            async def close(self) -> None:
                await super().close()
                self.status = status.closed

        return Job

    def _get_options(self) -> dict[str, Any]:
        # Even without its dashboard a worker serves HTTP, on every interface unless it is told where.
        extra = ["--nthreads", "1", "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
        extra += self.options.get("worker_extra_args", [])
        defaults = {"job_name": "surrogate", "memory": "8GB", "python": sys.executable}
        defaults |= {"disk": "4GB"} if self.system == "htcondor" else {}
        return defaults | self.options | {"cores": self.threads, "processes": 1, "worker_extra_args": extra}


def _quote(path: str) -> str:
    """For a shell or an #SBATCH line. Double quotes leave a variable such as $TMPDIR to be expanded on the node."""
    if re.fullmatch(r"""[\w@%+=:,./~${}-]+|".*"|'.*'""", path):
        return path
    return '"' + re.sub(r'(["`\\])', r"\\\1", path) + '"'
