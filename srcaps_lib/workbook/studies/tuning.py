"""Choosing one setting for each arm, with the same number of trials for all, on validation images."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

from srcaps_lib.errors import SettingsError
from srcaps_lib.metrics import METRICS
from srcaps_lib.metrics.scoring import MetricKey
from srcaps_lib.upscale.scoring import fits, metric_versions, missing_reason
from srcaps_lib.workbook.data.cache import refuse
from srcaps_lib.workbook.data.duplicate_images import shared_pictures
from srcaps_lib.workbook.runs import TUNING_SEED
from srcaps_lib.workbook.runs.scores import Metrics
from srcaps_lib.workbook.settings import Settings
from srcaps_lib.workbook.settings.settings import FIELDS, optimizer_option
from srcaps_lib.workbook.studies.designs import Study, choose_setting, setting_label
from srcaps_lib.workbook.studies.planning import Plan, is_fresh
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.rates import for_more_steps
from srcaps_lib.workbook.workers.completion import Outcome

LEAST_TRIALS, MOST_TRIALS = 4, 10
_DECAYS = ("beta2", "ema", "momentum")  # What counts in these is how far they are below 1.


# Gives the outcomes of some jobs by their labels. In a dry run it gives None, unless they all exist.
Complete = Callable[[dict[str, Job]], dict[str, Outcome] | None]


def check_validation(job: Job, metric: MetricKey) -> None:
    """Settings are chosen on these pictures, so they must be no others'."""
    images = job.data.validation
    small = [entry.name for entry in images.entries if not fits(images.shorter_side(entry), images.scale, *metric)]
    shared = [same for other in (job.data.train, *job.data.tests) for same in images.shared_with(other)]
    for _, index in shared_pictures(job.start.description.train_pictures if job.start else (), images.signatures):
        shared.append(f"its start was trained on {images.name}/{images.entries[index].name}.")
    refuse(
        [f"{metric[1]} cannot be computed on {name}: {missing_reason(metric[1])}." for name in small]
        + [f"Choosing settings needs validation pictures of its own: {same}" for same in shared]
    )


@dataclass(eq=False)
class Tuning:
    """One arm's trials. A trial's place is the number of doublings from the arm's own value."""

    plan: Plan
    settings: Settings
    name: str
    centre: float
    scores: dict[float, float] = field(default_factory=dict)  # By place. NaN for a trial that diverged or blew up.
    failure: str | None = None
    most_trials: int = MOST_TRIALS

    def value(self, place: float) -> float:
        if isinstance(self.centre, int):
            unit = self.settings.scale if self.name == "patch_size" else 1
            return round(self.centre * 2**place / unit) * unit
        if not place:
            return self.centre
        if self.name.endswith(_DECAYS) and self.centre < 1:
            return round(1 - float(f"{(1 - self.centre) / 2**place:.3g}"), 12)
        return float(f"{self.centre * 2**place:.3g}")

    def job(self, place: float) -> Job:
        job = self.plan.job(
            self.settings.changed(**{self.name: self.value(place)}, validations=1, keep_every=None), TUNING_SEED
        )
        return replace(job, data=replace(job.data, tests=(job.data.validation,)), metrics=self.metrics)

    @cached_property
    def metrics(self) -> Metrics:
        return metric_versions([self.settings.primary])

    def _merit(self, place: float) -> float:
        score = self.scores[place]
        if math.isnan(score):
            return -math.inf
        return score if METRICS[self.settings.primary[1]].higher_is_better else -score

    @property
    def best(self) -> float:
        """The place of the best trial. While all have diverged, it is the lowest."""
        if all(map(math.isnan, self.scores.values())):
            return min(self.scores)
        return max(self.scores, key=lambda place: (self._merit(place), -abs(place)))

    @property
    def curve(self) -> dict[float, float]:
        return {self.value(place): self.scores[place] for place in sorted(self.scores)}

    def _new(self, *places: float) -> list[float]:
        """Those whose values are allowed, and not tried yet."""
        found: dict[float, float] = {}
        for place in places:
            value = self.value(place)
            if value > 0 and value not in self.curve:
                with suppress(SettingsError):
                    self.job(place)  # Raises for a value that is not allowed.
                    found.setdefault(value, place)
        return list(found.values())

    @property
    def wider(self) -> list[float]:
        """The next place outward, while the best lies at an edge."""
        outward = []
        if self.best == min(self.scores):
            outward.append(self.best - 1)
        if self.best == max(self.scores):
            outward.append(self.best + 1)
        return self._new(*outward)

    @property
    def finer(self) -> list[float]:
        """Halfway to the best's neighbours, the wider gap and then the better neighbour first."""
        places, best = sorted(self.scores), self.best
        near = places[max(places.index(best) - 1, 0) : places.index(best) + 2]
        near.sort(key=lambda place: (abs(place - best), self._merit(place)), reverse=True)
        return self._new(*((place + best) / 2 for place in near), min(places) - 1, max(places) + 1)

    @property
    def is_settled(self) -> bool:
        if self.failure or len(self.scores) >= self.most_trials:
            return True
        if not self.scores or self.wider:
            return False
        has_tried_halfway = any(place % 1 for place in self.scores)
        return has_tried_halfway or not self.finer

    def next_places(self) -> list[float]:
        if self.failure:
            return []
        if not self.scores:
            return self._new(0, -1, 1)[: self.most_trials]
        return (self.wider or self.finer)[:1]

    def record(self, place: float, outcome: Outcome) -> None:
        run = self.job(place).run
        self.scores[place] = math.nan if isinstance(outcome, str) or run.blow_up else float(outcome.value.mean())
        if isinstance(outcome, str) and not run.divergence:
            self.failure = f"Its trial with {setting_label(self.name, self.value(place))} failed: {outcome}"

    @property
    def problem(self) -> str | None:
        """Why no value can be chosen."""
        diverged = math.isnan(self.scores[self.best])
        return self.failure or (f"It diverged at every {self.name} that was tried." if diverged else None)


def tunings_of(study: Study, plan: Plan) -> dict[str, Tuning]:
    """For each arm that has the setting."""
    if study.settings.tune is None:
        return {}
    name = choose_setting("setting to tune:", study.settings.tune)
    if name in study.request.lists or name == study.condition.setting:
        raise SettingsError(f"{name} cannot be tuned while it makes arms or conditions.")
    if TUNING_SEED in study.seeds:
        raise SettingsError(f"Seed {TUNING_SEED} is the one that tunes. Choose another.")
    found = {}
    for arm, settings in study.arms.items():
        job = plan.job(settings, TUNING_SEED)
        centre = settings.value_of(name) if optimizer_option(name) else job.recipe.value_of(name)
        if name == "learning_rate" and not settings.learning_rate and is_fresh(settings, plan):
            centre = for_more_steps(centre, FIELDS["steps"].default, settings.steps)
        if isinstance(centre, int | float) and not isinstance(centre, bool) and centre > 0:
            check_validation(job, settings.primary)
            found[arm] = Tuning(plan, settings, name, centre)
            found[arm].job(0)  # Later trials are just left out if they cannot run.
    if not found:
        raise SettingsError(f"tune needs a positive number to start from, and no arm has one for {name}. Set it.")
    return found


def run_trials(families: list[dict[str, Tuning]], complete: Complete) -> bool:
    """Round by round, and returns whether all are settled. Tunings are by the labels that progress shows.

    While any tuning of a family needs another trial, every one of it gets one.
    """
    while unsettled := [family for family in families if not all(tuning.is_settled for tuning in family.values())]:
        trials = {
            f"{label}, trial of {setting_label(tuning.name, tuning.value(place))}": (tuning, place)
            for family in unsettled
            for label, tuning in family.items()
            for place in tuning.next_places()
        }
        if not trials:
            break
        outcomes = complete({label: tuning.job(place) for label, (tuning, place) in trials.items()})
        if outcomes is None:
            return False
        for label, (tuning, place) in trials.items():
            tuning.record(place, outcomes[label])
    return True
