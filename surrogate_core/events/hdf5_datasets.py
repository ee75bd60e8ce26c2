"""Finding the datasets of an HDF5 file, checking that they can be read, and naming their columns."""

import json
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events.arrays import check_row_length

_MAX_CHUNK_BYTES = 1 << 31
_MAX_COMPRESSION_RATIO = 10_000


def find_datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    """The datasets by path, without PyTables' indexes. One that is beyond the limits is refused, unread."""
    datasets: dict[str, h5py.Dataset] = {}
    group.visititems(lambda path, item: datasets.update({path: item}) if isinstance(item, h5py.Dataset) else None)
    datasets = {path: item for path, item in datasets.items() if "/_i_" not in f"/{path}" and item.shape is not None}
    file_size = Path(group.file.filename).stat().st_size
    for path, dataset in datasets.items():
        if dataset.is_virtual or dataset.external:
            raise SurrogateError("its data lie in other files. Give those, or merge them with h5repack.")
        check_row_length(path, dataset)
        chunk_bytes = np.prod(dataset.chunks or 0, dtype=float) * dataset.dtype.itemsize
        if dataset.nbytes > max(_MAX_COMPRESSION_RATIO * file_size, 1 << 28) or chunk_bytes > _MAX_CHUNK_BYTES:
            raise SurrogateError(
                f"its dataset {path} has the shape {dataset.shape} and chunks of {dataset.chunks}, in a file of only "
                f"{file_size:,} bytes. Check that the job that wrote it finished."
            )
        _load_filters(path, dataset)
    return datasets


def get_column_names(dataset: h5py.Dataset) -> list[str]:
    """The names along a dataset's last axis, from an attribute with one string a column."""
    for key in dataset.attrs:
        attribute = dataset.attrs.get_id(key)
        is_text = attribute.get_type().get_class() == h5py.h5t.STRING
        if is_text and attribute.shape == dataset.shape[-1:] and "unit" not in key.lower():
            return [decode_text(name) for name in dataset.attrs[key]]
    return []


def holds_numbers(dataset: h5py.Dataset, field: str | None = None) -> bool:
    """False for text, and for PyTables' booleans, which are bit fields that h5py cannot convert."""
    kind, dtype = dataset.id.get_type(), dataset.dtype
    if field is not None:
        kind, dtype = kind.get_member_type(dtype.names.index(field)), dtype[field]
    if kind.get_class() in (h5py.h5t.ARRAY, h5py.h5t.VLEN):
        kind, dtype = kind.get_super(), np.dtype(h5py.check_vlen_dtype(dtype) or dtype.base)
    return kind.get_class() != h5py.h5t.BITFIELD and dtype.kind in "biuf"


def decode_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str) else json.dumps(np.asarray(value).tolist(), default=str)


def _load_filters(path: str, dataset: h5py.Dataset) -> None:
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            import hdf5plugin  # noqa: F401  # registers Blosc, bzip2, LZ4, Zstandard and more

            if not h5py.h5z.filter_avail(code):
                raise SurrogateError(
                    f"its dataset {path} is compressed with the filter {decode_text(name) or code!r}, which is not "
                    "available. Write it again with gzip or Blosc compression."
                )
