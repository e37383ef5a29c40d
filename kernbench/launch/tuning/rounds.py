"""The order of a tuning's trials. Each round is planned from the stored results of those before it."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from statistics import fmean, geometric_mean
from typing import NamedTuple

from kernbench.analysis.groups import group
from kernbench.analysis.statistics import deviation, mean
from kernbench.errors import RunError
from kernbench.launch.grid import NOT_DOWNLOADED
from kernbench.launch.tuning import subjects
from kernbench.launch.tuning.scales import own_scales
from kernbench.launch.tuning.search import Outcome, Search, Trial, around_one, opening_count, rounded, spanning
from kernbench.launch.variants import method_of
from kernbench.runs import store
from kernbench.runs.job import Job
from kernbench.suite.expansion import Suite, Variant

_STEPS = {"lr": math.sqrt(10), "weight_decay": 10}
_OPTION_STEP = 2.5


class _Subject(NamedTuple):
    """`variant` has the setting at scale 1."""

    variant: Variant
    setting: str
    search: Search

    def at(self, scale: float) -> Variant:
        return subjects.scaled(self.variant, self.setting, scale)


class Tuning:
    """The caller trains each round's jobs before it asks for the next. If it does not, it gets a forecast.

    Afterwards `tuned` has the suite's rows with the chosen values, but for those in `lost`, which always diverged.
    """

    def __init__(self, suite: Suite, trials: int, validation: float, plan: Callable[[Suite], list[Job]]) -> None:
        self.suite, self.trials, self.validation, self._plan_suite = suite, trials, validation, plan
        self.plain = subjects.plain_variant(suite)
        subjects.check_tunable(suite, self.plain)
        suite.check_size((len(suite.variants) + len(subjects.SHARED)) * trials)
        self._plan(suite.variants)  # finds whatever else is wrong with the suite
        self.tuned = list(subjects.distinct_rows(suite, self.plain))
        self.lost: list[str] = []
        self._subjects: list[_Subject] = []

    def rounds(self, span: tuple[float, float], keep_recipe: bool) -> Iterator[list[Job]]:
        count, plain = opening_count(self.trials), self.plain
        searched = [name for name in subjects.SHARED if subjects.peak(plain, name) > 0 and not keep_recipe]
        if not searched:  # the methods' trials still need something to be compared with
            yield self._plan([plain])
        for name in searched:
            subject = _Subject(plain, name, Search(around_one(_STEPS[name], count)))
            yield from self._search([subject])
            if subject.search.best is None:
                raise RunError(f"{plain.label} diverged at every {name}. Lower it in the suite.")
            plain = subject.at(subject.search.best)
        rows = {variant.label: subjects.with_recipe(variant, plain) for variant in self.tuned}
        penalised = [variant for variant in rows.values() if method_of(self.suite, variant).penalty]
        centred = {each.label: each for each in self._centred([v for v in penalised if not v.settings["strength"]])}
        methods = []
        for each in penalised:
            setting = "coefficient" if each.label in centred else "strength"
            methods.append(_Subject(centred.get(each.label, each), setting, Search(spanning(*span, count))))
        for each in rows.values():
            if (option := method_of(self.suite, each).tuned) is not None:
                search = Search(around_one(_OPTION_STEP, count))
                methods.append(_Subject(subjects.with_option(self.suite, each, option), option, search))
        yield from self._search(methods)
        self.lost = [subject.variant.label for subject in methods if subject.search.best is None]
        rows |= {subject.variant.label: subject.at(subject.search.best) for subject in methods if subject.search.best}
        self.tuned = [variant for label, variant in rows.items() if label not in self.lost]

    def rows(self) -> list[Trial]:
        return [
            Trial(
                method=subject.variant.label,
                setting=subject.setting,
                scale=scale,
                value=subjects.peak(subject.at(scale), subject.setting),
                runs=outcome.runs,
                diverged=outcome.diverged,
                validation_top1=mean(outcome.scores),
                validation_top1_std=deviation(outcome.scores),
                best=scale == subject.search.best,
                on_edge=scale == subject.search.best and subject.search.on_edge,
            )
            for subject in self._subjects
            for scale, outcome in sorted(subject.search.outcomes.items())
        ]

    def _search(self, together: Sequence[_Subject]) -> Iterator[list[Job]]:
        self._subjects += together
        for _ in range(1 + self.trials - opening_count(self.trials) if together else 0):
            trials = [(subject, scale) for subject in together for scale in subject.search.next_scales()]
            planned = [self._plan([subject.at(scale)]) for subject, scale in trials]
            yield list({job.folder: job for jobs in planned for job in jobs}.values())
            for (subject, scale), jobs in zip(trials, planned, strict=True):
                subject.search.outcomes[scale] = _outcome(jobs)

    def _centred(self, variants: Sequence[Variant]) -> Iterator[Variant]:
        """With each coefficient's peak at the penalty's own scale, over the datasets and models."""
        if not variants:
            return
        jobs, found = self._plan(variants), []
        for plain in self._plan([self.plain]):
            if plain.settings.seed == self.suite.seeds[0] and NOT_DOWNLOADED not in plain.settings.data:
                alike = [job.settings for job in jobs if job.settings.model == plain.settings.model]
                found.append(own_scales(plain, alike[: len(variants)]))
        for place, variant in enumerate(variants):
            if subjects.peak(variant, "coefficient") == 0:
                variant = subjects.with_schedule(variant, "coefficient", {Fraction(0): 1.0})
            own = [scale for each in found if (scale := each[place])]
            middle = rounded(geometric_mean(own), 1) if own else subjects.peak(variant, "coefficient")
            yield subjects.scaled(variant, "coefficient", middle / subjects.peak(variant, "coefficient"))

    def _plan(self, variants: Sequence[Variant]) -> list[Job]:
        """Trials keep their row's label, so `compare` pairs each method with the plain run of its own recipe."""
        held_out = []
        for variant in variants:
            held_out.append(dataclasses.replace(variant, settings=variant.settings | {"validation": self.validation}))
        jobs = self._plan_suite(dataclasses.replace(self.suite, variants=held_out, overriding=frozenset()))
        places = {variant.label: place for place, variant in enumerate(self.suite.variants, 1)} | {self.plain.label: 0}
        return [dataclasses.replace(job, order=places[job.label]) for job in jobs]


def _outcome(jobs: Sequence[Job]) -> Outcome:
    """A seed's score is its mean over the datasets and models."""
    records, by_seed = store.records_of(jobs).values(), defaultdict(list)
    for cell in group(records):
        for seed, top1 in cell.accuracy("top1").items():
            by_seed[seed].append(top1)
    finished, diverged = (sum(record.state == state for record in records) for state in ("finished", "diverged"))
    return Outcome(list(map(fmean, by_seed.values())) if finished == len(jobs) else [], finished, diverged)
