"""In a checkout, `surrogate_core.dashboards` is the top-level folder. A wheel holds it as a package, which wins."""

from pathlib import Path

__path__ = [str(Path(__file__).parent.parent / "dashboards")]
