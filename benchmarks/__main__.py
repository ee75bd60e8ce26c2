"""`python benchmarks` runs every benchmark, each in a process of its own. Name some to run only those."""

import subprocess
import sys
from pathlib import Path

import surrogate_core  # noqa: F401  # sets how long idle threads spin, for ours and the peers alike

NAMES = (
    "flows",
    "maf",
    "commands",
    "hadronic",
    "nuclear",
    "reconstructed",
    "mahambo",
    "hmc",
    "formats",
    "dashboard",
    "gpu",
)

print("| work | ours | peers | ratio to the fastest |\n|---|---|---|---|", flush=True)
scripts = [Path(__file__).with_name(f"{name}.py") for name in sys.argv[1:] or NAMES]
sys.exit(max(subprocess.run([sys.executable, script]).returncode != 0 for script in scripts))
