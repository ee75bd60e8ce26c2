"""The HoloViews data interface of `elements.lines`."""

from typing import Any

import numpy as np
from holoviews.core.data import Dataset, MultiInterface
from holoviews.core.data.interface import Interface


class LineInterface(MultiInterface):
    """Open lines, each a dictionary. `MultiInterface` builds two Datasets at each access, a tenth of a rendering."""

    datatype = "surrogate_lines"

    @classmethod
    def geom_type(cls, dataset: Any) -> str:
        return "Line"

    @classmethod
    def values(cls, dataset: Dataset, dimension: Any, expanded: bool = True, *args: Any, **kwargs: Any) -> Any:
        if not expanded and dataset.data and all(isinstance(path, dict) for path in dataset.data):
            resolved = dataset.get_dimension(dimension, strict=True)
            items = [path[resolved.name] for path in dataset.data]
            if all(isinstance(item, str) for item in items):
                return np.array(items)
            if resolved in dataset.kdims and all(np.ndim(item) and len(item) for item in items):
                return np.fromiter(items, object)
        return super().values(dataset, dimension, expanded, *args, **kwargs)


Interface.register(LineInterface)
