"""A record as a series of choices, each among the options that the training events show after the earlier ones.

The choices are: the resonances, each leg's flavour, the tags, each attribute, and each leg's colour partner. They are
a path through a graph, so every path conserves charge, flavour and colour because the simulator's events do.
"""

from typing import NamedTuple

import numpy as np

from surrogate_core.dressing.records import Records
from surrogate_core.physics.species import find_distinct_rows

COMMON_CHANNEL_EVENTS = 50
"""Rarer flavour channels have shown too few of their colour flows, and pool them with like channels."""


class Step(NamedTuple):
    options: np.ndarray
    """(options, numbers): the part of a record that each option stands for."""
    following: np.ndarray
    """(nodes, options): the node of the next step."""
    counts: np.ndarray
    """(nodes, options): how often training events went this way."""


def split_record(records: Records) -> list[np.ndarray]:
    """The numbers that each choice settles, with shape (events, numbers)."""
    count = len(records.flavours)
    resonances = records.resonances.reshape(count, 2 * records.resonances.shape[1])
    flavours, attributes, partners = (
        field.T[..., None] for field in (records.flavours, records.attributes, records.partners)
    )
    return [resonances, *flavours, records.tags, *attributes, *partners]


def join_record(parts: list[np.ndarray], legs: int) -> Records:
    resonances = parts[0].reshape(len(parts[0]), parts[0].shape[1] // 2, 2)
    tags = parts[legs + 1]
    attributes = np.hstack([tags[:, :0], *parts[legs + 2 : -legs]])
    return Records(resonances, np.hstack(parts[1 : legs + 1]), tags, attributes, np.hstack(parts[-legs:]))


def build_graph(records: Records, weight: np.ndarray) -> tuple[list[Step], np.ndarray, np.ndarray]:
    """The steps, and each event's node and choice at every step, both with shape (events, steps)."""
    parts, legs = split_record(records), records.flavours.shape[1]
    node = np.zeros(len(weight), np.int64)
    steps, nodes, choices = [], [], []
    for index, part in enumerate(parts):
        options, choice = find_distinct_rows(part)
        nodes.append(node)
        choices.append(choice)
        after = np.unique(node * len(options) + choice, return_inverse=True)[1]
        if index == legs + 1:
            channel = after
        if index == len(parts) - legs - 1:  # the colour flows that are allowed do not depend on the attributes
            after = _pool_rare_channels(channel, choices[0], records.partners)
        shape = (node.max() + 1, len(options))
        following = np.zeros(shape, np.int32)
        following[node, choice] = after
        counts = np.bincount(node * len(options) + choice, weight, following.size).reshape(shape)
        steps.append(Step(options, following, counts))
        node = after
    return steps, np.stack(nodes, 1), np.stack(choices, 1)


def _pool_rare_channels(channel: np.ndarray, resonances: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """A colour flow fits any event with the same resonances and the same colour charge on each leg."""
    ends = np.zeros((len(partners), partners.shape[1] + 1), np.int64)
    np.put_along_axis(ends, partners, 1, 1)
    own = np.where(np.bincount(channel)[channel] >= COMMON_CHANNEL_EVENTS, channel, -1)
    return find_distinct_rows(np.column_stack([own, resonances, partners > 0, ends[:, 1:]]))[1]
