"""`surrogate compare`: the comparison of event files, stored as a run. It needs no torch."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, Layout, Paths, iter_events, read_events, resolve_event_paths
from surrogate_core.metrics.compare import Progress, compare_lazily
from surrogate_core.metrics.measuring import check_comparable
from surrogate_core.runs import Headline, Run, Variant
from surrogate_core.runs.scoring import store_comparison
from surrogate_core.runs.writer import RunWriter, create_run_directory
from surrogate_core.studies.resuming import check_same_request, describe_data

STUDY = "compare"
MAX_SAMPLES = 50


def compare_files(
    truth: Paths,
    others: Sequence[Paths],
    out: str | Path | None = None,
    *,
    seed: int = 0,
    table_layout: Layout | None = None,
    progress: Progress | None = None,
) -> Run:
    """Score each of `others` against one half of `truth`. The other half, scored alike, is the floor."""
    if not 1 <= len(others) <= MAX_SAMPLES:
        raise SurrogateError(f"Give 1 to {MAX_SAMPLES} samples to compare. Quote a pattern to join files into one.")
    files = {"events": truth} | {f"sample {number}": paths for number, paths in enumerate(others, 1)}
    heads = {key: next(iter_events(paths, table_layout, size=1000, limit=1000)) for key, paths in files.items()}
    for key, head in heads.items():
        check_comparable(heads["events"], head, _name(files[key]))
    settings = {"seed": seed} | {key: _name(paths) for key, paths in files.items()}
    if table_layout not in (None, Layout()):
        settings["layout"] = repr(table_layout)
    path = Path(out).expanduser() if out else create_run_directory(STUDY)
    writer = RunWriter(path, STUDY, settings, lambda record: check_same_request(path, record, STUDY, settings, files))
    with closing(writer):
        try:
            if not writer.frozen:
                _score_files(writer, files, table_layout, progress)
        except BaseException as error:
            writer.fail(error)
            raise
    return Run(path)


def _score_files(
    writer: RunWriter, files: dict[str, Paths], table_layout: Layout | None, progress: Progress | None
) -> None:
    record = writer.record

    def load_events(key: str) -> Events:
        events = read_events(files[key], table_layout)
        record.data[key] = describe_data(files[key], events)
        return events

    def report_progress(done: float, total: float, text: str) -> None:
        writer.report("score", done, total)
        if progress:
            progress(done, total, text)

    keys = dict(zip(_derive_variant_names(list(files.values())[1:]), list(files)[1:], strict=True))
    loaders = {name: partial(load_events, key) for name, key in keys.items()}
    comparison = compare_lazily(partial(load_events, "events"), loaders, record.seed, report_progress)
    store_comparison(writer.path, comparison)
    writer.report("score", len(files), len(files))

    scores = comparison.scores
    record.variants = {
        name: Variant(description=f"The events of {record.data[key].name}") for name, key in keys.items()
    }
    record.best = min(keys, key=lambda name: abs((scores[name].auc or 1) - 0.5))
    record.headline = Headline.from_comparison(comparison.record, record.best)
    record.summary, record.status = comparison.describe(), "finished"
    writer.save()


def _name(paths: Paths) -> str:
    first, *rest = resolve_event_paths(paths)
    return first.name + (f" and {len(rest)} more" if rest else "")


def _derive_variant_names(others: Sequence[Paths]) -> list[str]:
    """Files' names, with their directory's where two are alike, as MadGraph's always are."""
    names = list(map(_name, others))
    directories = [resolve_event_paths(paths)[0].absolute().parent.name for paths in others]
    names = [
        f"{directory}/{name}" if names.count(name) > 1 else name
        for directory, name in zip(directories, names, strict=True)
    ]
    return [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
