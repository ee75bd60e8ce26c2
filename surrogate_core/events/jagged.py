"""The numeric fields of an awkward array as the columns of a table, and the reverse."""

from collections.abc import Iterator

import awkward as ak
import numpy as np

from surrogate_core.events.collection_writing import NamedTable
from surrogate_core.events.columns import Lists, Table
from surrogate_core.events.spelling import has_momenta, interpret_name, is_known


def convert_to_table(array: ak.Array) -> Table:
    """One column for each field with a number or a list of numbers an event. A missing number becomes NaN."""
    table: Table = {}
    for name, field in _iter_fields(array, ""):
        if field.ndim > 2:
            continue
        values = ak.flatten(field) if field.ndim == 2 else field
        content = ak.type(values).content
        is_optional = isinstance(content, ak.types.OptionType)
        if not isinstance(content.content if is_optional else content, ak.types.NumpyType | ak.types.UnknownType):
            continue
        numbers = ak.to_numpy(values)
        if np.ma.is_masked(numbers):
            numbers = np.ma.filled(numbers.astype(np.result_type(numbers, np.float32)), np.nan)
        if numbers.dtype.kind in "biuf":
            numbers = np.ascontiguousarray(numbers)
            table[name] = Lists(ak.to_numpy(ak.fill_none(ak.num(field), 0)), numbers) if field.ndim == 2 else numbers
    return table


def _iter_fields(array: ak.Array, parent: str) -> Iterator[tuple[str, ak.Array]]:
    """The leaves of nested records, named as in `Jet.pt`. An event's `weight` or `scale` keeps its plain name."""
    for name in array.fields:
        field = array[name]
        if field.fields:
            yield from _iter_fields(field, f"{parent}{name}.")
        else:
            is_plain = array.ndim == 1 and is_known(name) and interpret_name(name).owner is None
            yield (name if is_plain and not has_momenta(array.fields) else parent + name), field


def convert_to_records(table: NamedTable, is_nested: bool) -> ak.Array:
    """One record an event. With `is_nested`, the column `Jet.pt` is the field `pt` of `Jet`."""
    columns = {column.name: (values, group.counts) for group in table.groups for column, values in group.columns}
    scalars = {name: (values, None) for name, values in (table.get_counters() | table.columns).items()}
    records: dict[str, dict[str, np.ndarray]] = {}
    counts = {}
    for name, (values, column_counts) in (columns | scalars).items():
        parent, _, field = name.partition(".") if is_nested else (name, "", "")
        records.setdefault(parent, {})[field] = values
        counts[parent] = column_counts
    fields = {name: record[""] if "" in record else ak.zip(record) for name, record in records.items()}
    return ak.zip({k: v if counts[k] is None else ak.unflatten(v, counts[k]) for k, v in fields.items()}, depth_limit=1)
