"""Fitting the collider model, step by step."""

import json

import numpy as np

from surrogate_core.events import Events, Split
from surrogate_core.models.collider.config import ColliderConfig
from surrogate_core.models.collider.coverage import compute_coverage, is_in_final_states
from surrogate_core.models.collider.inputs import check_event_count
from surrogate_core.models.collider.member import Member
from surrogate_core.models.collider.model import ColliderModel, ColliderSpec, ComponentSpec
from surrogate_core.models.collider.parts import Part, compute_shares, find_parts
from surrogate_core.models.collider.signs import compute_positive_weights
from surrogate_core.models.dressing import describe_dressing, learn_dressing
from surrogate_core.models.event_fit import EventFit
from surrogate_core.models.stages import Stage, Stages
from surrogate_core.physics.cuts import find_cuts, parse_cuts


class ColliderFit(EventFit[ColliderModel]):
    """The constructor holds events out, and finds the cuts in the others. The public methods follow in order."""

    kind, model_type = "collider", ColliderModel
    parts: list[Part]
    distils = True
    """False to continue a run whose flows an earlier version has already refined."""

    def __init__(self, events: Events, config: ColliderConfig, stages: Stages, preset: str) -> None:
        super().__init__(events, config, stages, preset)
        self.cuts = find_cuts(Events.concatenate(self.split[:2]), parse_cuts(config.cuts))
        self._user_cuts = self.cuts.only("user")
        if self._user_cuts.limits:
            self.split = Split(*(side[self._user_cuts.contains(side)] for side in self.split))
            check_event_count(Events.concatenate(self.split), "Your cuts leave")
        stages.write_table("cuts", {"cut": self.cuts.describe() or ["none found"]})

    def find_structure(self) -> list[Part]:
        """Group the final states, and find each group's resonances, conservation laws and symmetries."""
        events = Events.concatenate(self.split[:2])
        is_validation = np.arange(len(events)) >= len(self.split.training)
        self.parts, exclusions = find_parts(
            events, is_validation, self.cuts, self.stages.seed_for("structure"), self.split.test
        )
        self._learned = {kinds for kinds, reason in exclusions.items() if reason is None}
        self._coverage = compute_coverage(self._input, self._user_cuts, exclusions)
        self._excluded_fraction = self._coverage.excluded_fraction
        self.stages.write_rows("final states", (entry.describe() for entry in self._coverage.final_states))
        self.stages.write_rows(
            "structure",
            (
                {"events": len(part.family), **part.layout.describe(), "tree": json.dumps(part.layout.export_tree())}
                for part in self.parts
            ),
        )
        return self.parts

    def train_flows(self) -> None:
        """Train a flow for every part, and in an ensemble for every bootstrap replica of it."""
        weights, lost = compute_positive_weights(self.parts, self.stages.seed_for("signs"))
        if any((part.family.weight < 0).any() for part in self.parts):
            effect = " Unweighted events cannot follow it there, and the scores may show that." if lost > 0.01 else ""
            self._notes["negative"] = f"Where the summed density is negative, {lost:.2%} of the weight is lost.{effect}"
        members = self._create_members(self.parts, weights)
        for member in members:
            member.train_flow(len(member.part.family) / sum(len(part.family) for part in self.parts))
        self._members = [member.distil() if self.distils else member for member in members]
        self.specs.clear()
        self._add_variant("flow", [member.flow_spec for member in self._members])

    def _create_members(self, parts: list[Part], weights: list[np.ndarray]) -> list[Member]:
        """Events that are appended to `self.parts` leave the bootstrap weights of the others unchanged."""
        members, replica_count = [], self.config.ensemble
        for replica in range(replica_count):
            rng = np.random.default_rng(self.stages.seed_for("bootstrap", replica))
            # Rubin's Bayesian bootstrap: with exponential weights, no small part can lose all of its events.
            draw = rng.standard_exponential if replica_count > 1 else np.ones
            heads = [draw(len(part.family)) for part in self.parts]
            bootstrap = [np.r_[head, draw(len(w) - len(head))] for head, w in zip(heads, weights, strict=True)]
            for index, shares in enumerate(compute_shares(parts, weights, bootstrap)):
                suffix = f" {index + 1}" * (len(parts) > 1) + f" of replica {replica + 1}" * (replica_count > 1)
                if shares:
                    arguments = parts[index], weights[index], bootstrap[index], shares, replica
                    members.append(Member(self.stages, self.config, suffix, *arguments))
        return members

    def refine(self) -> None:
        """Correct each flow with a classifier and rejection, where that helps on validation events."""
        results = [member.refine(store_weights=member is self._members[0]) for member in self._members]
        columns = ("kept", "significance", "efficiency", "cap_bias")
        rows = ({"model": spec.flow} | {name: diagnostics[name] for name in columns} for spec, diagnostics in results)
        self.stages.write_rows("refinement", rows)
        if kept := [diagnostics for _, diagnostics in results if diagnostics["kept"]]:
            self.diagnostics["refined"] = kept[0]
            self._add_variant("refined", [spec for spec, _ in results])

    def train_on_all_events(self) -> None:
        """Continue the training of the best variant's distilled flows with the validation and test events."""
        if not any(member.student_name for member in self._members):
            return
        rng, scored = np.random.default_rng(self.stages.seed_for("test events")), self._get_scored_spec(self.best)
        parts = [part.add_test_events(rng) for part in self.parts]
        weights = compute_positive_weights(parts, self.stages.seed_for("signs"))[0]
        complete = {member.suffix: member for member in self._create_members(parts, weights)}
        components = []
        for previous, spec in zip(self._members, scored.components, strict=True):
            if (member := complete.get(previous.suffix)) is None:  # its weights now sum to less than zero
                continue
            if previous.student_name is not None:
                member = member.train_on_all_events(previous)
                spec = member.refine(store_weights=False)[0] if spec.classifier else member.flow_spec
            components.append(spec.model_copy(update={"shares": member.flow_spec.shares}))
        is_smooth = all(member.student_name for member in self._members)
        self._replace_best(scored.model_copy(update={"components": components}), is_smooth)

    def learn_dressing(self) -> str:
        """Learn flavours, colours and scales for Les Houches output."""
        split, config = self._get_learned_split(), self.config
        refusal = learn_dressing(self.stages, split, config.dressing_steps, test_events=config.scored_events // 4)
        self._dressing, self._notes["dressing"] = {"dressing_refusal": refusal}, describe_dressing(refusal)
        return self._notes["dressing"]

    def get_notes(self) -> list[str]:
        """What a user should know beside the verdict, a sentence each."""
        cross_section = self.create_model(self.best).format_cross_section()
        notes = [f"Cross-section: {cross_section}.", f"Cuts: {self.cuts}.", *self._coverage.describe()]
        if self._input.metadata.beams()[1] is None:
            notes.append("The file does not give the beam energies.")
        return [*notes, *self._notes.values()]

    def _get_learned_split(self) -> Split:
        """Final states that are left out have been reported as such, and are no fault of the flows."""
        return Split(*(side[is_in_final_states(side, self._learned)] for side in self.split))

    def _add_variant(self, variant: str, components: list[ComponentSpec]) -> None:
        fraction, error = self._coverage.kept_fraction, self._coverage.kept_fraction_error
        self.specs[variant] = ColliderSpec(components=components, kept_fraction=fraction, kept_fraction_error=error)
        self._scored_specs.pop(variant, None)
        self.best = variant

    def _draw(self, variant: str, count: int, stage: Stage) -> Events:
        return self._create_scored_model(variant).draw(count, stage.seed, mark_replicas=self.config.ensemble > 1)
