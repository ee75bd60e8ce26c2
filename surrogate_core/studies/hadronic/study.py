"""The steps of the hadronic study, in the order in which its notebook calls them."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from surrogate_core.errors import SurrogateError
from surrogate_core.events import Events, bundled_sample
from surrogate_core.metrics.memorization import MemorizationCheck
from surrogate_core.metrics.verdict import Verdict
from surrogate_core.models.hadronic import diagnostics, fitting, paper_flow
from surrogate_core.models.hadronic import split as splitting
from surrogate_core.models.hadronic.fitting import ELASTIC, KINEMATIC, MIXED, WHOLE
from surrogate_core.models.hadronic.generator import CollisionGenerator
from surrogate_core.models.hadronic.mixture import WholeGenerator
from surrogate_core.models.hadronic.split import EnergySplit, get_beam_energies, split_in_halves
from surrogate_core.models.scoring import StagedComparison
from surrogate_core.models.stages import Stage
from surrogate_core.physics import hadron_observables as observables
from surrogate_core.physics.hadron_calorimetry import is_nuclear
from surrogate_core.physics.hadron_collisions import Collisions
from surrogate_core.physics.hadron_cross_sections import CrossSectionTable
from surrogate_core.physics.observables import Sample
from surrogate_core.runs import MAIN_COMPARISON, Headline, Run, Variant
from surrogate_core.studies.hadronic import cross_sections, elastic, leading
from surrogate_core.studies.hadronic.settings import HadronicSettings
from surrogate_core.studies.hadronic.summary import summarise_run
from surrogate_core.studies.request import HEAD_EVENTS
from surrogate_core.studies.study import Study

FIGURE_4_ENERGIES, FIGURE_4_SEEDS = (0.2, 1.4, 2.2, 6.5), 10
STORED_EVENTS = 2000


class HadronicStudy(Study[HadronicSettings]):
    """`whole`, `two_body`, `elastic` and `high` say which events train and score each part, or are None."""

    name = "hadronic"

    def __init__(self, out: str | Path | None = None, **parameters: Any) -> None:
        super().__init__(out, **parameters)
        settings = self.settings
        self._beam: tuple[int, int] | None = None
        self._paper_flows: dict[str, dict[str, None]] = {}
        self._memorization: MemorizationCheck | None = None
        events, test = self._read_input("events", bundled_sample("pion_proton")), self._read_input("test")
        assert events is not None
        beam = Collisions.from_events(events[:1]).beam
        self.is_nuclear = is_nuclear(beam)
        self.whole = splitting.split_whole_events(events, test, settings, settings.seed)
        high = splitting.select_high_energies
        self.high = None if self.is_nuclear else high(self.whole, settings.handover_start, unseen=test is None)
        self.two_body = self._split_two_body(events, test)
        self.elastic = self._split_elastic(events)

        sources = [events] if self.elastic is None else [events, self.elastic.training]
        self.cross_sections = next(filter(None, (CrossSectionTable.from_metadata(e.metadata) for e in sources)), None)
        if self.cross_sections is not None:
            cross_sections.write_cross_sections(self.stages, self.cross_sections)
        if files := settings.get_measurement_files():
            cross_sections.write_measurements(self.stages, beam, files)

    def observables(self, events: Events) -> Sample:
        return fitting.measure_events(events)

    def train_paper_flow(self, name: str, division: EnergySplit, variant: str = "paper") -> leading.LeadingSampler:
        generator = paper_flow.train_paper_flow(self.stages, self.settings, name, division.training)
        self._paper_flows.setdefault(variant, {})[name] = None
        description = "The paper's masked autoregressive flow, which makes only the leading particle's four-momentum"
        recipe = {"flows": list(self._paper_flows[variant]), "process": division.training.metadata.process}
        steps = {"training steps": self.settings.paper_steps}
        self.describe(variant, Variant(description=description, recipe=recipe, diagnostics=steps))
        return generator

    def train_kinematic_model(self, division: EnergySplit) -> CollisionGenerator:
        description = "Two-body events from a channel, a scattering angle and a uniform azimuth"
        return self._train_generator(KINEMATIC, division, description)

    def train_elastic_model(self, division: EnergySplit) -> CollisionGenerator:
        return self._train_generator(ELASTIC, division, "Elastic collisions, from the kinematic model")

    def train_whole_model(self) -> WholeGenerator:
        """The nuclear model if the target is a nucleus, and otherwise the chain of splits."""
        generator = fitting.train_whole_generator(self.stages, self.settings, self.whole.training)
        spec = fitting.get_whole_spec(generator)
        method = "a sequence of emissions" if "nuclear" in spec else "a channel and a chain of two-body splits"
        self._describe_generator(WHOLE, generator, spec, f"Whole final states from {method}")
        return generator

    def score_momentum_transfer(self, model: CollisionGenerator, division: EnergySplit) -> None:
        """Histograms of −t at each held-out energy, and the verdict on the variant `elastic` from all of them."""
        verdict = elastic.score_momentum_transfer(self._compare, model, division, self.settings.preset)
        self._set_verdict(ELASTIC, verdict)

    def score_leading(self, group: str, division: EnergySplit, samplers: dict[str, leading.LeadingSampler]) -> None:
        """Histograms at each held-out energy, and the table `<group> distances` of the paper's Figs. 3 and 5."""
        rows: diagnostics.Rows = []
        candidates = np.array([key for key in division.held_out if key not in division.trained] or [*division.held_out])
        ensembles = {candidates[np.abs(candidates - energy).argmin()] for energy in FIGURE_4_ENERGIES}
        is_random = self.settings.random_directions
        samplers = {variant: leading.set_directions(sampler, is_random) for variant, sampler in samplers.items()}
        for energy, events in division.held_out.items():
            collisions, trained = Collisions.from_events(events), energy in division.trained
            direction_seed = self.seed_for("beam directions", group, energy) if is_random else None
            momenta, beam = observables.get_leading_momenta(collisions, direction_seed), collisions.nominal_energy
            truth, floor = split_in_halves(observables.compute_leading_observables(momenta))
            comparing = self._compare(truth, floor, group, energy=energy, trained=trained, auc=False)
            seed_count = FIGURE_4_SEEDS if group == "two-body" and energy in ensembles else 1
            for variant, sampler in samplers.items():
                comparing.score(variant, partial(leading.sample_ensemble, sampler, beam[: len(truth)], seed_count))

            work = partial(leading.compute_variant_distances, momenta, beam, samplers, self.settings.bootstraps)
            for variant, row in self.stage(f"distances: {comparing.name}", work).items():
                rows.append({"energy": energy, "trained": trained, "events": len(events), "variant": variant} | row)
        self.stages.write_rows(f"{group} distances", rows)

    def score_whole_events(self, model: WholeGenerator) -> None:
        """Events and spectra by kind at each held-out energy, then all events at once, then masses or spectra."""

        def sample_lazily(energies: np.ndarray, name: str | float) -> Callable[[Stage], Events]:
            sample = cache(partial(model.sample, energies, seed=self.seed_for("generate", name)))
            return lambda _: sample()

        for energy, events in self.whole.held_out.items():
            truth, floor = split_in_halves(events)
            options = {"energy": energy, "trained": energy in self.whole.trained}
            sample = sample_lazily(get_beam_energies(truth), energy)
            self._compare(truth, floor, MAIN_COMPARISON, auc=True, **options).score(WHOLE, sample)
            self._score_entries("spectra", observables.compute_particle_spectra, truth, floor, sample, **options)

        fitting.score_pooled_events(self.stages, self.compare, model, self.whole)
        halves, start = self.whole.pool_halves(), self.settings.handover_start
        if self.is_nuclear:
            sample = sample_lazily(get_beam_energies(halves[0]), "spectra")
            self._score_entries("spectra", observables.compute_particle_spectra, *halves, sample)
            return
        for side, is_selected in (("low", np.less_equal), ("high", np.greater)):
            truth, floor = (events[is_selected(get_beam_energies(events), start)] for events in halves)
            if len(truth) and len(floor):
                sample = sample_lazily(np.tile(get_beam_energies(truth), 4), side)
                self._score_entries(f"masses at {side} energy", observables.compute_mass_spectra, truth, floor, sample)

    def check_whole_model(self, model: WholeGenerator) -> None:
        """The tables `yields`, `closeness` and `conservation`, and `gradient` or `residual nuclei`."""

        def count_yields(stage: Stage) -> None:
            rows = diagnostics.scan_yields(model, self.whole, self.settings.scored_energies, stage)
            self.stages.write_rows("yields", rows)

        def count_residual_nuclei(stage: Stage) -> None:
            if rows := diagnostics.scan_residual_nuclei(model, self.whole, stage):
                self.stages.write_rows("residual nuclei", rows)

        def check_gradient(generator: CollisionGenerator, stage: Stage) -> None:
            energies = splitting.select_evenly([*self.whole.held_out], 4)
            self.stages.write_rows("gradient", diagnostics.check_gradient(generator, energies, 64, stage.seed))

        self.stage("count yields", count_yields)
        self._memorization = fitting.check_generated_events(self.stages, model, self.whole)
        if self.is_nuclear:
            self.stage("count residual nuclei", count_residual_nuclei)
        if isinstance(model, CollisionGenerator):
            self.stage("check the gradient", partial(check_gradient, model))

    def finish(self) -> Run:
        pooled = self.run.comparison().record
        verdict = fitting.judge_whole_model(pooled, self.whole, self._memorization, self.settings.preset)
        self._set_verdict(WHOLE, verdict)
        variants, lines = self.writer.record.variants, verdict.lines + summarise_run(self.run)
        if ELASTIC in variants:
            mixed, line = elastic.describe_mixture(variants[WHOLE], variants[ELASTIC], self.whole.training)
            if mixed is not None:
                self.describe(MIXED, mixed)
            lines.append(line)
        return self.conclude(WHOLE, Headline.from_comparison(pooled, WHOLE), lines)

    def _split_two_body(self, events: Events, test: Events | None) -> EnergySplit | None:
        pairs, test_pairs = self._read_input("two_body_events"), self._read_input("two_body_test")
        if pairs is None and self.is_nuclear:
            return None
        select = splitting.select_two_body
        pairs = select(events, self.settings.handover_start) if pairs is None else select(pairs)
        if len(pairs) < 2 * splitting.MIN_TRAINING_EVENTS:
            return None
        if test_pairs is not None:
            test_pairs = select(test_pairs)
        elif test is not None:
            test_pairs = select(test, get_beam_energies(pairs).max())
        seed = self.seed_for("divide", "two-body")
        split = splitting.split_by_energy(pairs, test_pairs, self.settings, seed, unseen=True)
        return split if split.held_out else None

    def _split_elastic(self, inelastic: Events) -> EnergySplit | None:
        predates_elastic = self.writer.frozen and "elastic_events" not in self.writer.record.data
        default = None if self.settings.events or predates_elastic else bundled_sample("pion_proton_elastic")
        events = self._read_input("elastic_events", default)
        if events is None:
            return None
        splitting.check_elastic(Collisions.from_events(inelastic), "events", expected=False)
        seed = self.seed_for("divide", ELASTIC)
        return splitting.split_whole_events(events, self._read_input("elastic_test"), self.settings, seed)

    def _read_input(self, setting: str, default: Path | None = None) -> Events | None:
        paths = getattr(self.settings, setting) or default
        if paths is None:
            return None
        events, data = self.read(paths, setting), self.writer.record.data
        test_hashes = {item.sha256 for name, item in data.items() if name.endswith("test")}
        if any(item.sha256 in test_hashes for name, item in data.items() if name.endswith("events")):
            raise SurrogateError(
                f"`{setting}` repeats another input, so training events would be scored. "
                "Give test files of their own, or leave them out."
            )
        self.settings.check_input(setting, events if setting.startswith(ELASTIC) else events[:HEAD_EVENTS])
        events = splitting.select_usable(events, setting, self.settings.most_events, self.settings.seed)
        beam = Collisions.from_events(events[:1]).beam[:2]
        if beam != (self._beam or beam):
            raise SurrogateError(f"`{setting}` has the projectile and target {beam}, but `events` has {self._beam}.")
        self._beam = beam
        return events

    def _train_generator(self, name: str, split: EnergySplit, description: str) -> CollisionGenerator:
        generator = fitting.train_generator(self.stages, self.settings, name, split.training)
        spec = {"model": name, "process": split.training.metadata.process}
        self._describe_generator(name, generator, spec, description)
        return generator

    def _describe_generator(self, name: str, generator: WholeGenerator, spec: dict[str, Any], description: str) -> None:
        if self.cross_sections is not None:
            spec = spec | {"cross_section_table": self.cross_sections.model_dump_json()}
        energies = dict(zip(elastic.RANGE_KEYS, generator.energy_range, strict=True))
        self.describe(name, Variant(description=description, recipe=spec, diagnostics=energies))

    def _set_verdict(self, name: str, verdict: Verdict) -> None:
        self.describe(name, self.writer.record.variants[name].model_copy(update={"verdict": verdict}))

    def _compare(self, truth: Any, floor: Any, group: str, *, auc: bool, **options: Any) -> StagedComparison:
        return self.compare(truth, floor, group, classifier_events=20_000 * auc, kept_events=STORED_EVENTS, **options)

    def _score_entries(
        self,
        group: str,
        measure: Callable[[Collisions], Sample],
        truth: Events,
        floor: Events,
        sample: Callable[[Stage], Events],
        **options: Any,
    ) -> None:
        """A comparison whose entries are particles or groups of them, which a classifier must not take for events."""
        entries = [measure(Collisions.from_events(events)) for events in (truth, floor)]
        if len(entries[0]) and len(entries[1]):
            comparing = self._compare(entries[0], entries[1], group, auc=False, **options)
            comparing.score(WHOLE, lambda stage: measure(Collisions.from_events(sample(stage))))
