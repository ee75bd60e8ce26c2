"""A table's columns with one value an event, and the choice of its nominal weight."""

import logging
import re

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.columns import Lists, Table
from surrogate_core.events.rows import Columns
from surrogate_core.events.spelling import Layout, interpret_name, list_extra_weights

log = logging.getLogger(__name__)
_VARIATION = re.compile(r"(?i)\d|(?<!xwgt)up|down|dn|scale|pdf|mu_?[rf]|[if]sr|var|sys|sum|err")


def set_nominal_weight(columns: Columns, event_count: int, layout: Layout, is_first: bool) -> Columns:
    """A table with weights must not be read as unweighted because of the name of their column."""
    name = layout.weight
    if name is None:
        candidates = list_extra_weights(columns)
        if "weight" in columns or not candidates:
            return columns
        if len(candidates) > 1 or _VARIATION.search(candidates[0]):
            raise SurrogateError(
                f"none of its columns {', '.join(candidates[:5])} is named as the nominal weight. Rename that one to "
                "`weight`, or convert the file with `--weight COLUMN`, or with `--weight none` if it is unweighted."
            )
        name = candidates[0]
        if is_first:
            log.warning("The column %s is read as the events' weight. `--weight none` leaves them unweighted.", name)
    if name.lower() == "none":
        return columns | {"weight": np.ones(event_count)}
    key = next((key for key in (name, interpret_name(name).quantity) if key in columns), None)
    if key is None:
        raise SurrogateError(f"it has no event column {name!r} for --weight. It has: {', '.join(columns) or 'none'}.")
    return {other: values for other, values in columns.items() if other != key} | {"weight": columns[key]}


def get_event_columns(rest: Table, unread: set[str]) -> Columns:
    """The columns with one value an event. A list of weights becomes one column for each entry."""
    columns = {}
    for name, column in rest.items():
        if not isinstance(column, Lists):
            columns[name] = column
            continue
        is_matrix = len(column.counts) > 0 and np.ptp(column.counts) == 0 and column.counts[0] > 0
        if name == "weight" and not is_matrix:
            raise SurrogateError("its lists of weights differ in length. Give every event the same weights.")
        if is_matrix and (name == "weight" or list_extra_weights([name])):  # such as NanoAOD's LHEScaleWeight
            for index, values in enumerate(column.values.reshape(len(column.counts), -1).T):
                columns["weight" if (name, index) == ("weight", 0) else f"{name}_{index}"] = values
        else:
            unread.add(name)
    return columns
