"""What a study found under one condition: every score, and the paired estimates that follow from them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from srcaps_lib.errors import WorkbookError
from srcaps_lib.metrics import METRICS, Metric
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale.scoring import Method, missing_reason, network_method
from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.runs.scores import no_scores
from srcaps_lib.workbook.studies import stats
from srcaps_lib.workbook.studies.cost_meter import Cost, CostMeter
from srcaps_lib.workbook.studies.crop_choice import Crop
from srcaps_lib.workbook.studies.designs import BICUBIC, LINEAR_FILTER, Condition
from srcaps_lib.workbook.studies.linear_filter import has_passed
from srcaps_lib.workbook.studies.shortfalls import Shortfall, gap_to_reference, likely_cause
from srcaps_lib.workbook.studies.tuning import Tuning
from srcaps_lib.workbook.training.job import Job

SCORE_COLUMNS = ["arm", "seed", "dataset", "image", "protocol", "metric", "value"]
VERDICT_NUMBERS = (
    "adjusted_p_value",
    "equivalence_p_value",
    "seeds_needed",
    "verdict_low",
    "verdict_high",
    "verdict_confidence",
    "verdict_p_value",
)
MEASURE = ["dataset", "protocol", "metric"]
Measure = tuple[str, str, str]
VerdictCells = dict[str, str | float]  # An arm's verdict and its numbers, by the summary's columns.
_NO_SEED = -1  # pandas would drop a column that is named by a missing value.


@dataclass(frozen=True, eq=False)
class Replicate:
    """One network, or one folder of images, with its scores. An arm has one for each seed."""

    arm: str
    seed: int | None  # Bicubic, a lone network and a folder of images have none.
    scores: pd.DataFrame = field(default_factory=no_scores)
    run: Run | None = None
    network: nn.Module | None = None  # For pictures and costs. One of an arm's replicates is enough.
    failure: str | None = None  # Why it has no scores.
    origin: str | None = None  # The one trained network that all seeds of its arm go back to, if there is one.
    read_output: Method | None = None  # Of a folder of images.
    passes: int = 1  # Of its network, for each picture.
    shape: str | None = None  # Of a start, so that it has the costs of a run that is built like it.
    scored_run: Run | None = None  # In place of `run` in an evaluation, whose report is not about how it was trained.


def _registered_metrics() -> dict[str, Metric]:
    return {name: replace(metric, label=metric.label or name) for name, metric in METRICS.items()}


@dataclass(frozen=True, eq=False)
class Results:
    """A study, an analysis and an evaluation each gather their replicates, and all the rest follows from those."""

    replicates: list[Replicate]
    controls: dict[str, str]  # What each arm is compared with.
    primary: Measure  # The one that verdicts are about.
    tests: tuple[ImageSet, ...]
    margin: float | None  # Differences under it count as equivalent.
    condition: Condition = field(default_factory=Condition)
    has_verdicts: bool = True  # Of several conditions, only the last has.
    look: int = 1  # It is higher if fewer seeds were inconclusive before.
    recorded_verdicts: dict[str, VerdictCells] = field(default_factory=dict)  # In the analysis, the studies' own.
    starts: dict[str, str] = field(default_factory=dict)  # For each fine-tuned arm, the arm that is its start.
    budget: str = ""
    jobs: dict[str, Job] = field(default_factory=dict)  # Each arm's recipe and data.
    tunings: dict[str, Tuning] = field(default_factory=dict)
    rate_trials: dict[str, Tuning] = field(default_factory=dict)  # Arms of one network share theirs.
    arms_at_our_rates: set[str] = field(default_factory=set)
    tuned_settings: set[str] = field(default_factory=set)
    reused: set[Run] = field(default_factory=set)
    abandoned: set[Run] = field(default_factory=set)  # At a rate that the study then halved.
    bicubic_score: float = math.nan  # Of the primary measure, for methods that were only scored.
    linear_score: float = math.nan  # Likewise, of the linear filter for their control's training pictures.
    labels: dict[str, str] = field(default_factory=dict)  # The user's own names, for arms and settings.
    crop: Crop | None = None
    meter: CostMeter = field(default_factory=CostMeter)
    notes: list[str] = field(default_factory=list)
    metrics: dict[str, Metric] = field(default_factory=_registered_metrics)  # As they were at the time.
    _differences: dict[tuple[str, str, Measure], pd.Series] = field(init=False, default_factory=dict)

    @property
    def is_smoke_test(self) -> bool:
        """Its scores then mean nothing."""
        if self.jobs:
            return all(job.recipe.budget.is_smoke_test for job in self.jobs.values())
        methods = {each.arm for each in self.replicates if not isinstance(each.network, Bicubic)}
        return bool(self.smoke_tests) and methods == self.smoke_tests

    @cached_property
    def smoke_tests(self) -> set[str]:
        """The arms whose stored runs are that short."""
        runs = ((each.arm, each.run or each.scored_run) for each in self.replicates)
        return {arm for arm, run in runs if run and run.config.recipe.budget.is_smoke_test}

    @cached_property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(replicate.arm for replicate in self.replicates))

    def name(self, arm: str) -> str:
        """What a reader sees. An ensemble is named after its network."""
        if arm not in self.labels and arm.endswith("+") and arm[:-1] in self.arms:
            return f"{self.name(arm[:-1])}+"
        return self.labels.get(arm, arm)

    @cached_property
    def scores(self) -> pd.DataFrame:
        table = _stacked([(replicate.arm, replicate.seed, replicate.scores) for replicate in self.replicates])[
            SCORE_COLUMNS
        ]
        return table.astype({"seed": "Int64", "value": float}).infer_objects()

    @cached_property
    def runs(self) -> dict[str, list[Run]]:
        """By arm. An arm that was to be trained is there although none of its runs is."""
        runs: dict[str, list[Run]] = {arm: [] for arm in self.jobs}
        for replicate in self.replicates:
            if replicate.run:
                runs.setdefault(replicate.arm, []).append(replicate.run)
        return runs

    @cached_property
    def judged_runs(self) -> dict[str, list[Run]]:
        """Those that must have trained well for a verdict: also the folders of seeds in an evaluation."""
        seeds: dict[str, list[Run]] = {}
        for replicate in self.replicates:
            if replicate.scored_run and replicate.seed is not None:
                seeds.setdefault(replicate.arm, []).append(replicate.scored_run)
        return self.runs | seeds

    @property
    def can_tune_the_rate(self) -> bool:
        """Not if it was tuned already, or if it makes conditions or arms."""
        is_varied = self.condition.setting == "learning_rate" or self.is_set_by_arm("learning_rate")
        return bool(self.jobs) and not self.tunings and not is_varied

    def is_set_by_arm(self, name: str) -> bool:
        """Whether the user gave the arms different values of it."""
        ours = self.arms_at_our_rates if name == "learning_rate" else ()
        return len({repr(None if arm in ours else job.settings.value_of(name)) for arm, job in self.jobs.items()}) > 1

    def how_to_set(self, name: str, value: str) -> str:
        """As advice: what a study's command needs for this value to be the one that is judged."""
        if self.condition.setting == name and self.jobs:
            return f"-p across {self.condition},{value}"
        if name in self.tuned_settings:
            return f"-p {name} {value} without tune"
        if self.is_set_by_arm(name):
            return f"{name} {value} for that arm"
        return f"-p {name} {value}" if self.jobs else f"-p {name} {value} in its study"

    def network_of(self, arm: str) -> nn.Module | None:
        """That of its first seed. The analysis opens one only when it is needed, and its code may not be at hand."""
        for replicate in self.replicates:
            if replicate.arm == arm and replicate.network is not None:
                return replicate.network
        for run in self.runs.get(arm, []):
            with suppress(WorkbookError):
                return run.load_as_trained().to(self.meter.device)
        return None

    @cached_property
    def methods(self) -> dict[str, Method]:
        methods = {replicate.arm: replicate.read_output for replicate in self.replicates if replicate.read_output}
        for arm in self.arms:
            if arm not in methods and (network := self.network_of(arm)) is not None:
                methods[arm] = network_method(network)
        return {arm: methods[arm] for arm in self.arms if arm in methods}

    @cached_property
    def costs(self) -> pd.DataFrame:
        """By arm: parameters, multiply_adds, milliseconds, and the operations that are uncounted."""
        costs: list[Cost] = []
        shapes = {replicate.arm: replicate.shape for replicate in self.replicates}
        for arm in self.arms:
            finished = [run for run in self.runs.get(arm, []) if run.is_done]
            key = finished[0].config.recipe.network_key if finished else shapes[arm] or self.network_of(arm)
            costs.append(self.meter.cost_of(key, partial(self.network_of, arm)))
        table = pd.DataFrame(costs, index=self.arms)
        passes = pd.Series({replicate.arm: replicate.passes for replicate in self.replicates})
        return table.assign(multiply_adds=table.multiply_adds * passes, milliseconds=table.milliseconds * passes)

    @cached_property
    def failures(self) -> list[Replicate]:
        return [replicate for replicate in self.replicates if replicate.failure]

    @property
    def metric(self) -> Metric:
        return self.metrics[self.primary[2]]

    @cached_property
    def _by_seed(self) -> dict[tuple[str, ...], pd.DataFrame]:
        """Per arm and measure, a table of images by seeds."""
        scores = self.scores.assign(seed=self.scores.seed.astype(float).fillna(_NO_SEED))
        wide = scores.pivot(index=["arm", *MEASURE, "image"], columns="seed", values="value")
        seeds = scores.groupby("arm").seed.unique()
        groups = wide.groupby(level=["arm", *MEASURE])
        return {key: table.droplevel(["arm", *MEASURE])[sorted(seeds[key[0]])] for key, table in groups}

    def image_scores(self, arm: str, measure: Measure | None = None) -> pd.DataFrame:
        key = arm, *(measure or self.primary)
        return self._by_seed[key] if key in self._by_seed else pd.DataFrame()

    def differences(self, arm: str, measure: Measure | None = None) -> pd.Series:
        """Per seed that both have, the mean over images of the arm's score less its control's."""
        key = arm, self.controls[arm], measure or self.primary
        if key not in self._differences:
            self._differences[key] = self._subtract(*key)
        return self._differences[key]

    def _subtract(self, arm: str, control: str, measure: Measure) -> pd.Series:
        ours, theirs = self.image_scores(arm, measure), self.image_scores(control, measure)
        if _NO_SEED in theirs.columns:  # It is the same for every seed.
            return ours.sub(theirs[_NO_SEED], axis=0).mean()
        if _NO_SEED in ours.columns:
            return theirs.rsub(ours[_NO_SEED], axis=0).mean()
        if self.has_other_origin(arm):
            return pd.Series([(ours.mean(axis=1) - theirs.mean(axis=1)).mean()])
        return (ours - theirs)[ours.columns.intersection(theirs.columns)].mean()

    @cached_property
    def _origins(self) -> dict[str, str | None]:
        return {
            replicate.arm: replicate.origin
            for replicate in self.replicates
            if replicate.seed is not None and not replicate.failure
        }

    def has_other_origin(self, arm: str) -> bool:
        """Than its control. Seeds that share a trained start repeat its luck, and cannot measure it."""
        origins, control = self._origins, self.controls[arm]
        if control == self.starts.get(arm) or not {arm, control} <= origins.keys():
            return False
        return origins[arm] != origins[control]

    def agreeing_images(self, arm: str) -> tuple[int, int]:
        """How many have a difference of the same sign as the mean, and how many were scored."""
        gaps = (self.image_scores(arm).mean(axis=1) - self.image_scores(self.controls[arm]).mean(axis=1)).dropna()
        return int((gaps * gaps.mean() > 0).sum()), len(gaps)

    def effect(self, arm: str, measure: Measure | None = None) -> stats.Estimate:
        """Averaging only the seeds that survived would flatter an unstable arm, so a failed one has none."""
        is_known = arm in self.controls and not (self.failed(arm) or self.failed(self.controls[arm]))
        return stats.estimate(self.differences(arm, measure).tolist() if is_known else [])

    def failed(self, arm: str) -> bool:
        return any(failure.arm == arm for failure in self.failures)

    @cached_property
    def shortfalls(self) -> dict[str, Shortfall]:
        """Of each arm that did not train, by its worst run."""
        worst: dict[str, tuple[Run, str, float]] = {}
        for arm, runs in self.judged_runs.items():
            for run in [] if self.failed(arm) else runs:
                names = arm, BICUBIC, self.starts.get(arm, "")
                score, bicubic, start = (self.mean(name, run.config.seed) for name in names)
                found = gap_to_reference(score, bicubic, start, self.metric, self.is_smoke_test)
                if found and (arm not in worst or found[1] > worst[arm][2]):
                    worst[arm] = run, *found

        tested_degradation = self.tests[0].degradation if self.tests else None
        shortfalls = {}
        for arm, (run, reference, gap) in worst.items():
            control = self.controls.get(arm, "")
            has_healthy_control = control in self.judged_runs and control not in worst and not self.failed(control)
            start, bicubic = (self.mean(name, run.config.seed) for name in (self.starts.get(arm, ""), BICUBIC))
            began_below = gap_to_reference(start, bicubic, math.nan, self.metric, is_smoke_test=False) is not None
            remedy = f"try {self.how_to_set('learning_rate', f'{run.config.recipe.budget.learning_rate / 5:.1g}')}"
            if self.can_tune_the_rate:
                remedy += ", or -p tune learning_rate"
            cause = likely_cause(run, tested_degradation, has_healthy_control, began_below, remedy)
            shortfalls[arm] = Shortfall(reference, gap, cause)
        return shortfalls

    @cached_property
    def _means_by_seed(self) -> dict[str, dict[Any, float]]:
        unlisted = {BICUBIC: {_NO_SEED: self.bicubic_score}, LINEAR_FILTER: {_NO_SEED: self.linear_score}}
        return unlisted | {arm: self.image_scores(arm).mean().to_dict() for arm in self.arms}

    def mean(self, arm: str, seed: int | None = None) -> float:
        """Of the primary measure. An arm without seeds has one score for all."""
        means = self._means_by_seed.get(arm, {})
        return float(means.get(seed, means.get(_NO_SEED, math.nan)))

    def obstacle(self, arm: str) -> str | None:
        """What stands in place of its verdict."""
        for name, prefix in ((arm, ""), (self.controls.get(arm, ""), "control ")):
            if self.failed(name):
                return f"{prefix}failed"
            if name in self.shortfalls:
                return f"{prefix}did not train"
            if name in self.blown_up:
                return f"{prefix}blew up"
        return "control still linear" if self.controls.get(arm) in self.still_linear else None

    @cached_property
    def blown_up(self) -> dict[str, Run]:
        """The first such run of each arm."""
        return {arm: run for arm, runs in self.judged_runs.items() for run in runs[::-1] if run.is_done and run.blow_up}

    @cached_property
    def still_linear(self) -> list[str]:
        """The trained arms that have not clearly passed the best linear filter."""
        linear, bicubic = self.mean(LINEAR_FILTER), self.mean(BICUBIC)
        means = {arm: self.image_scores(arm).mean().mean() for arm in self.judged_runs if not self.failed(arm)}
        is_known = not math.isnan(linear + bicubic)
        return [arm for arm, mean in means.items() if is_known and not has_passed(mean, linear, bicubic, self.metric)]

    @cached_property
    def measures(self) -> list[Measure]:
        found = self.scores[MEASURE].drop_duplicates().itertuples(index=False, name=None)
        return list(dict.fromkeys([self.primary, *found]))

    def scored(self, dataset: str, protocol: str) -> list[str]:
        measures = self.measures
        return [name for name in self.metrics if (dataset, protocol, name) in measures]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per arm and measure. Only the primary measure has adjusted p-values and verdicts."""
        table = pd.DataFrame([self._summarise(arm, measure) for measure in self.measures for arm in self.arms])
        table = table.assign(verdict="", **dict.fromkeys(VERDICT_NUMBERS, math.nan))
        if self.has_verdicts:
            for arm, cells in self._verdicts().items():
                table.loc[self.arms.index(arm), list(cells)] = list(cells.values())
        return table

    def _verdicts(self) -> dict[str, VerdictCells]:
        cells: dict[str, VerdictCells] = {
            arm: {"verdict": obstacle} for arm in self.arms if (obstacle := self.obstacle(arm))
        }
        cells |= self.recorded_verdicts
        return cells | self._verdicts_of([arm for arm in self.arms if arm not in cells and self._is_judged(arm)])

    def _verdicts_of(self, arms: list[str]) -> dict[str, VerdictCells]:
        """They share one chance of a false verdict."""
        cells: dict[str, VerdictCells] = {}
        effects = {arm: self.effect(arm) for arm in arms}
        verdicts = stats.verdicts(list(effects.values()), self.margin, self.metric.higher_is_better, self.look)
        for (arm, effect), verdict in zip(effects.items(), verdicts, strict=True):
            radius = effect.radius(1 - verdict.confidence)
            cells[arm] = {
                "verdict": verdict.word,
                "adjusted_p_value": verdict.p_differs,
                "equivalence_p_value": verdict.p_agrees,
                "verdict_low": effect.mean - radius,
                "verdict_high": effect.mean + radius,
                "verdict_confidence": verdict.confidence,
                "verdict_p_value": verdict.p_value,
            }
            if verdict.word == "inconclusive":
                cells[arm]["seeds_needed"] = stats.seeds_for_next_look(effect, verdict, self.margin, self.look)
        return cells

    @cached_property
    def lone_arms(self) -> list[str]:
        """One network or one folder of images each. Their luck in training is unknown, and bicubic has none."""
        return [each.arm for each in self.replicates if each.seed is None and not isinstance(each.network, Bicubic)]

    def _is_judged(self, arm: str) -> bool:
        """A lone arm is only ranked, however many seeds the other side has."""
        if arm not in self.controls or {arm, self.controls[arm]} & set(self.lone_arms):
            return False
        only_scored = {each.arm for each in self.replicates if each.seed is None} | set(self.starts.values())
        return len(self.differences(arm)) > 1 or not only_scored & {arm, self.controls[arm]}

    def _summarise(self, arm: str, measure: Measure) -> dict[str, object]:
        means, effect = self.image_scores(arm, measure).mean(), self.effect(arm, measure)
        level = stats.estimate([] if self.failed(arm) else means.tolist())
        return {
            "arm": arm,
            **dict(zip(MEASURE, measure, strict=True)),
            "seeds": int((means.index != _NO_SEED).sum()),
            "mean": level.mean,
            "mean_low": level.mean - level.radius(),
            "mean_high": level.mean + level.radius(),
            "control": self.controls.get(arm, ""),
            "pairs": len(self.differences(arm, measure)) if arm in self.controls else 0,
            "difference": effect.mean,
            "difference_low": effect.mean - effect.radius(),
            "difference_high": effect.mean + effect.radius(),
            "p_value": effect.p_beyond(),
        }

    @property
    def effects(self) -> pd.DataFrame:
        """The summary's rows of the primary measure, for the arms that have a control."""
        return self.primary_rows[self.primary_rows.control != ""]

    @property
    def primary_rows(self) -> pd.DataFrame:
        """The summary begins with one row of the primary measure for each arm."""
        return self.summary[: len(self.arms)]

    @cached_property
    def history(self) -> pd.DataFrame:
        tables = [(arm, run.config.seed, run.history) for arm, runs in self.runs.items() for run in runs if run.is_over]
        return _stacked(tables) if tables else pd.DataFrame()

    @property
    def missing_scores(self) -> list[str]:
        missing = self.scores[self.scores.value.isna()].groupby(["dataset", "metric"]).image.unique()
        return [
            f"{self.metrics[metric].label} is missing for {len(images)} of {dataset}'s images "
            f"({some(list(images), 3)}): {missing_reason(metric)}. Means leave them out."
            for (dataset, metric), images in missing.items()
        ]


def _stacked(tables: Sequence[tuple[str, int | None, pd.DataFrame]]) -> pd.DataFrame:
    """One table, with each part's arm and seed beside its rows."""
    arms, seeds, parts = zip(*tables, strict=True)
    lengths = [len(part) for part in parts]
    return pd.concat(parts, ignore_index=True).assign(arm=np.repeat(arms, lengths), seed=np.repeat(seeds, lengths))


def in_order(conditions: list[Results]) -> list[Results]:
    """From the fewest steps to the most, and the like, however they were listed."""
    return sorted(conditions, key=lambda results: results.condition.position)


def trend_of(arm: str, conditions: list[Results]) -> str:
    conditions = in_order(conditions)
    first, last = conditions[0], conditions[-1]
    change = stats.estimate((last.differences(arm) - first.differences(arm)).tolist())
    return stats.trend([each.effect(arm) for each in conditions], change, last.margin, len(last.controls))
