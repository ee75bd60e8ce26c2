"""Tables of what runs are: their results at a glance, settings and provenance."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.figures.style import colour, label
from surrogate_core.figures.tables import Table, format_cross_section
from surrogate_core.progress import format_duration
from surrogate_core.runs import MAIN_COMPARISON, Run


def build_runs_table(runs: Mapping[str, Run]) -> Table:
    records = [run.record for run in runs.values()]
    headlines = [record.headline for record in records]
    verdicts, cross_sections = zip(*map(_get_outcome, runs.values()), strict=True) if runs else ((), ())
    outcomes = {"verdict": verdicts, "cross-section": cross_sections}
    return Table(
        "Runs",
        {
            "run": list(runs),
            "study": [record.study for record in records],
            "status": [run.status for run in runs.values()],
            "time": [format_duration(record.seconds) for record in records],
            "best variant": [record.best and label(record.best) for record in records],
            **{name: values for name, values in outcomes.items() if any(values)},
            "score": [headline and headline.name for headline in headlines],
            "value": [headline and headline.value for headline in headlines],
            "floor": [headline and headline.floor for headline in headlines],
        },
    )


def _get_outcome(run: Run) -> tuple[str | None, str | None]:
    """The verdict's grade and the cross-section. A damaged run has neither, and keeps its row."""
    try:
        verdict, cross_section = run.get_verdict(), run.get_cross_section()
    except SurrogateError:
        return None, None
    return verdict.grade if verdict else None, format_cross_section(cross_section) if cross_section else None


def build_settings_table(runs: Mapping[str, Run]) -> Table:
    """All settings of one run, or those in which several differ."""
    settings = [
        _flatten_settings({"study": run.record.study} | run.record.settings) | _describe_inputs(run)
        for run in runs.values()
    ]
    names = list(dict.fromkeys(name for own in settings for name in own))
    if len(runs) == 1:
        return Table("Settings", {"setting": names, "value": list(settings[0].values())})
    names = [name for name in names if len({own.get(name) for own in settings}) > 1]
    columns = {f"{run} ": [own.get(name) for name in names] for run, own in zip(runs, settings, strict=True)}
    return Table(
        "Settings that differ", {"setting": names} | columns, "" if names else "These runs differ in no setting."
    )


def sweep_of(name: str, run: Run) -> str:
    """Empty for a run of no sweep. It goes by the folder where `name` has one, since two sweeps may share a name."""
    return (name.rpartition("/")[0] or run.record.sweep) if run.record.sweep else ""


def sweeps(runs: Mapping[str, Run]) -> dict[str, list[Run]]:
    groups: dict[str, list[Run]] = {}
    for name, run in runs.items():
        groups.setdefault(sweep_of(name, run), []).append(run)
    return {sweep: members for sweep, members in groups.items() if sweep}


def sweep_table(runs: Sequence[Run]) -> Table:
    """For each point of a sweep, the mean and standard deviation over seeds of the best variant's scores."""
    points: dict[tuple[tuple[str, str], ...], list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.record.started):
        points.setdefault(tuple(_flatten_settings(run.record.point).items()), []).append(run)
    rows = []
    for point, members in points.items():
        scores = [_get_best_scores(run) for run in members if run.status == "finished"]
        row: dict[str, Any] = {**dict(point), "seeds done": f"{len(scores)} of {len(members)}"}
        for name in dict.fromkeys(name for own in scores for name in own):
            values = [own[name] for own in scores if name in own]
            row |= {name: float(np.mean(values)), f"± {name}": float(np.std(values, ddof=1)) if values[1:] else None}
        rows.append(row)
    note = "Each run's best variant: the mean over finished seeds, and ± their standard deviation."
    return Table("Sweep", _to_columns(rows), note)


def build_best_scores_table(runs: Mapping[str, Run]) -> Table:
    rows = [
        {"run": name, "best variant": run.record.best and label(run.record.best)} | _get_best_scores(run)
        for name, run in runs.items()
    ]
    return Table("Scores", _to_columns(rows), "Each run's best variant, against its own held-out truth.")


def _to_columns(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)}


def _get_best_scores(run: Run) -> dict[str, float]:
    headline, main = run.record.headline, run.comparisons.get(MAIN_COMPARISON)
    groups: dict[str, float | None] = {headline.name: headline.value, "floor": headline.floor} if headline else {}
    if main and (scores := main.record.variants.get(run.record.best or "")):
        groups |= {"AUC": scores.auc, "mean χ²/ndf": scores.mean_chi2, **scores.extra} | groups
    return {name: value for name, value in groups.items() if value is not None} | {"seconds": run.record.seconds}


def build_variants_table(run: Run) -> Table:
    variants = run.record.variants
    return Table(
        "Variants",
        {"variant": [label(name) for name in variants], "how it is made": [v.description for v in variants.values()]},
        colours=[colour(name, variants) for name in variants],
    )


def build_provenance_table(run: Run) -> Table:
    record = run.record
    details: dict[str, Any] = {"started": f"{record.started:%Y-%m-%d %H:%M %Z}", "seed": record.seed}
    details |= {"threads": record.threads, "notebook": record.notebook, "sweep": record.sweep}
    for setting, data in record.data.items():
        details[setting] = f"{data.name}, {data.events:,} events"
        details[f"{setting}: SHA-256"] = data.sha256
        details[f"{setting}: generator"], details[f"{setting}: process"] = (
            data.metadata.generator,
            data.metadata.process,
        )
    details = {name: str(value) for name, value in (details | record.versions).items() if value is not None}
    return Table("Provenance", {"item": list(details), "value": list(details.values())})


def _describe_inputs(run: Run) -> dict[str, str]:
    return {setting: f"{data.name} ({data.sha256[:8]})" for setting, data in run.record.data.items()}


def _flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= _flatten_settings(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat
