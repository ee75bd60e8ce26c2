"""Finding the real simulators, and installing them from conda-forge."""

import json
import os
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import user_data_path

from surrogate_core.errors import SurrogateError


class Program(NamedTuple):
    title: str
    executable: str
    packages: tuple[str, ...]


PROGRAMS = {
    "madgraph": Program("MadGraph", "mg5_aMC", ("python=3.11", "six", "numpy", "gfortran", "gxx", "make")),
    "geant4": Program("Geant4", "geant4-config", ("geant4=11.4.*=noqt*", "cxx-compiler")),
    "pythia": Program("Pythia 8", "pythia8-config", ("python=3.11", "pythia8")),
}
_CHANNEL = ("--override-channels", "--channel", "conda-forge")
_MADGRAPH_SETTINGS = "fortran_compiler = gfortran\ncpp_compiler = g++\nauto_update = 0\nnotification_center = False\n"


def get_install_prefix(name: str) -> Path:
    """Where `install_program` puts a program: SURROGATE_MADGRAPH and the like, or the user's data folder."""
    return Path(os.environ.get(f"SURROGATE_{name.upper()}") or user_data_path("surrogate-lab") / name).absolute()


def find_program(name: str) -> Path:
    """The folder whose bin/ holds the program: our own installation, or else one on the PATH."""
    program = PROGRAMS[name]
    if (get_install_prefix(name) / "bin" / program.executable).exists():
        return get_install_prefix(name)
    if executable := shutil.which(program.executable):
        return Path(executable).absolute().parent.parent
    raise SurrogateError(f"{program.title} is not installed. Install it: surrogate simulate --install {name}")


def build_environment(prefix: Path) -> dict[str, str]:
    """This process's environment with `prefix` activated, as conda would do it."""
    kept = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV")}
    kept |= {"CONDA_PREFIX": str(prefix), "PATH": os.pathsep.join([str(prefix / "bin"), kept.get("PATH", os.defpath)])}
    script = 'for f in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$f"; done >/dev/null 2>&1; env -0'
    listing = subprocess.run(["bash", "-c", script], env=kept, capture_output=True, check=True).stdout
    return dict(os.fsdecode(entry).split("=", 1) for entry in listing.split(b"\0") if b"=" in entry)


@contextmanager
def running(command: Sequence[str | Path], **options: Any) -> Iterator[subprocess.Popen]:
    """A process that ends with the block, as do all that it starts."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a finished group
                os.killpg(process.pid, signal.SIGKILL)


def install_program(name: str) -> Path:
    """Install `madgraph`, `geant4` or `pythia` with its compilers, in an environment of its own."""
    if name not in PROGRAMS:
        raise SurrogateError(f"Cannot install {name!r}. Choose from: {', '.join(PROGRAMS)}.")
    prefix = get_install_prefix(name)
    if (prefix / "bin" / PROGRAMS[name].executable).exists():
        return prefix
    if prefix.exists() and any(prefix.iterdir()):
        raise SurrogateError(f"{prefix} is in the way. Remove it, or set SURROGATE_{name.upper()} to a new folder.")
    mamba = shutil.which("micromamba")
    if mamba is None:
        raise SurrogateError("Installing needs micromamba on the PATH. Get it from https://mamba.readthedocs.io.")
    try:
        with suppress(FileNotFoundError):
            prefix.rmdir()
        subprocess.run([mamba, "create", "--yes", "--prefix", prefix, *_CHANNEL, *PROGRAMS[name].packages], check=True)
        if name == "madgraph":
            _add_madgraph(mamba, prefix)
    except BaseException as error:
        shutil.rmtree(prefix, ignore_errors=True)
        if isinstance(error, subprocess.CalledProcessError | LookupError):
            raise SurrogateError(
                f"micromamba could not install {name}. Check the network and the disk, and try again."
            ) from None
        raise
    return prefix


def _add_madgraph(mamba: str, prefix: Path) -> None:
    """The package alone, by its address: it depends on NLO and shower tools that do not always resolve."""
    search = [mamba, "search", "--json", *_CHANNEL, "mg5amcnlo=3.5.*=py311*"]
    builds = json.loads(subprocess.run(search, capture_output=True, check=True).stdout)["result"]["pkgs"]
    newest = sorted(builds, key=lambda build: build.get("timestamp", 0))[-1]
    subprocess.run([mamba, "install", "--yes", "--prefix", prefix, *_CHANNEL, newest["url"]], check=True)
    settings = prefix / "MG5_aMC" / "input" / "mg5_configuration.txt"
    settings.unlink()  # it may be a hard link into micromamba's cache
    settings.write_text(_MADGRAPH_SETTINGS)
