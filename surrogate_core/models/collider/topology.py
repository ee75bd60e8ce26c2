"""Decay trees over the slots of a family, and which of several identical particles goes where in one."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, permutations, product

import numpy as np
from pydantic import BaseModel

from surrogate_core.models.collider.families import Family
from surrogate_core.models.collider.peaks import Peak
from surrogate_core.physics.cuts.region import ROUNDING, Cuts
from surrogate_core.physics.kinematics import invariant_mass

Groups = dict[frozenset[int], Peak | None]
"""Sets of slots, each nested in or apart from every other: a resonance, or with None a mere cluster."""

MAX_SCORE_ELEMENTS = 5_000_000
CUT_PENALTY = 1e3
"""Subtracted from the log-odds of an assignment under which a prompt particle breaks a cut."""


class Node(BaseModel, frozen=True):
    """A particle, or a system that decays in two."""

    slots: tuple[int, ...]
    """Nodes of the same `form` list their slots in matching order."""
    form: str
    children: tuple["Node", ...] = ()
    peak: Peak | None = None

    @property
    def name(self) -> str:
        return "".join(map(str, sorted(self.slots)))

    def iter_nodes(self) -> Iterator["Node"]:
        """All nodes of the tree, children before their parent."""
        for child in self.children:
            yield from child.iter_nodes()
        yield self


def get_subgroups(whole: frozenset[int], groups: Groups) -> list[frozenset[int]]:
    """The largest groups strictly inside `whole`, and its remaining single slots."""
    inner = [group for group in groups if group < whole]
    largest = [group for group in inner if not any(group < other for other in inner)]
    return largest + [frozenset([slot]) for slot in sorted(whole.difference(*largest))]


def build_tree(slots: frozenset[int], groups: Groups, identities: tuple[str, ...]) -> Node:
    """A decay into more than two parts becomes a chain, which sheds resonances first and jets last."""
    if len(slots) == 1:
        return Node(slots=tuple(slots), form=identities[min(slots)])
    parts = [build_tree(part, groups, identities) for part in get_subgroups(slots, groups)]
    node = parts.pop()
    while parts:
        first, second = parts.pop(), node
        if first.peak and second.peak and first.form > second.form:
            first, second = second, first
        peak = None if parts else groups.get(slots)
        form = f"{peak.mass if peak else ''}({first.form} {second.form})"
        node = Node(slots=first.slots + second.slots, form=form, children=(first, second), peak=peak)
    return node


def get_groups(trees: Sequence[Node]) -> Groups:
    return {frozenset(node.slots): node.peak for tree in trees for node in tree.iter_nodes() if node.children}


def compute_group_mass(family: Family, slots: frozenset[int]) -> np.ndarray:
    return invariant_mass(sum(family.momenta[:, slot] for slot in sorted(slots)))


def assign_identical_particles(
    family: Family, groups: Groups, rng: np.random.Generator, cuts: Cuts | None = None
) -> Family:
    """Exchange identical particles at random, strongly favouring masses on each peak and light clusters.

    Always taking the best choice would put sharp edges into the density, where two choices tie. The events
    themselves are the same either way. Where possible, the particles outside the peaks pass `cuts.prompt_limits`.
    """
    orders = _list_distinct_orders(family.identities, tuple(groups.items()))
    if len(orders) == 1:
        return family
    terms = [[(frozenset(order[slot] for slot in group), peak) for group, peak in groups.items()] for order in orders]
    index = {term: term_index for term_index, term in enumerate(dict.fromkeys(chain(*terms)))}
    logs = np.empty((len(family), len(index)), np.float32)
    for (slots, peak), term_index in index.items():
        mass = compute_group_mass(family, slots)
        logs[:, term_index] = 2 * np.log(peak.shape(mass) if peak else 1 / (mass**2 + 1e-6))
    if cuts is not None and cuts.prompt_limits:
        decay_slots = [frozenset().union(*(slots for slots, peak in row if peak)) for row in terms]
        is_inside = {
            slots: cuts.passes_prompt_limits(family.kinds, family.momenta, sorted(slots), -ROUNDING)
            for slots in dict.fromkeys(decay_slots)
        }
        is_outside = ~np.stack(list(is_inside.values()), 1)
        logs = np.hstack([logs, np.float32(-CUT_PENALTY) * (is_outside & ~is_outside.all(1, keepdims=True))])
        penalty_uses = np.array([[own == slots for own in decay_slots] for slots in is_inside], np.float32)
    else:
        penalty_uses = np.zeros((0, len(orders)), np.float32)
    uses = np.vstack([np.zeros((len(index), len(orders)), np.float32), penalty_uses])
    for column, row in enumerate(terms):
        uses[[index[term] for term in row], column] = 1
    batches = np.array_split(logs, 1 + len(family) * len(orders) // MAX_SCORE_ELEMENTS)
    return family.reorder_slots(
        np.array(orders)[np.concatenate([sample_categorical(batch @ uses, rng) for batch in batches])]
    )


def sample_categorical(log_odds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One column for each row, with these relative log-probabilities."""
    cumulative = np.exp(log_odds - log_odds.max(1, keepdims=True)).cumsum(1)
    return (cumulative[:, :-1] < rng.random((len(log_odds), 1)) * cumulative[:, -1:]).sum(1)


@cache
def _list_distinct_orders(
    identities: tuple[str, ...], groups: tuple[tuple[frozenset[int], Peak | None], ...]
) -> list[tuple[int, ...]]:
    """One exchange of identical particles for each different way of filling the groups. Equal ones are adjacent."""
    blocks = [[slot for slot, own in enumerate(identities) if own == name] for name in dict.fromkeys(identities)]
    subsets: dict[frozenset, tuple[int, ...]] = {}
    for exchange in product(*map(permutations, blocks)):
        order = tuple(chain(*exchange))
        subsets.setdefault(frozenset((frozenset(order[slot] for slot in group), peak) for group, peak in groups), order)
    return list(subsets.values())
