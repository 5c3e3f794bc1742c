"""What a study found: every score, and the paired estimates that follow from them."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from srcaps_lib.base.errors import TrainingError
from srcaps_lib.data.cache import ImageSet
from srcaps_lib.experiments import stats
from srcaps_lib.metrics import METRICS, missing_reason
from srcaps_lib.runs import Run
from srcaps_lib.upscale.scoring import Method

BICUBIC, CONTROL = "bicubic", "control"
SCORE_COLUMNS = ["arm", "seed", "dataset", "image", "protocol", "metric", "value"]
MEASURE = ["dataset", "protocol", "metric"]
Measure = tuple[str, str, str]
ArmScores = tuple[str, int | None, pd.DataFrame]  # An arm, a seed, and its scores.


@dataclass(frozen=True)
class Failure:
    arm: str
    seed: int
    reason: str


@dataclass(eq=False)
class Results:
    scores: pd.DataFrame  # SCORE_COLUMNS. Bicubic, a lone network and a folder of images have no seed.
    arms: list[str]
    controls: dict[str, str]  # What each arm is compared with.
    primary: Measure  # The one that verdicts are about.
    budget: str = ""
    runs: dict[str, list[Run]] = field(default_factory=dict)
    methods: dict[str, Method] = field(default_factory=dict)  # For pictures: each arm's first seed.
    tests: tuple[ImageSet, ...] = ()
    failures: list[Failure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _by_seed(self) -> dict[tuple[str, ...], pd.DataFrame]:
        """Per arm and measure, a table of images by seeds."""
        scores = self.scores.assign(seed=self.scores.seed.astype(float).fillna(-1))
        wide = scores.pivot(index=["arm", *MEASURE, "image"], columns="seed", values="value")
        seeds = scores.groupby("arm").seed.unique()
        groups = wide.groupby(level=["arm", *MEASURE])
        return {key: table.droplevel(["arm", *MEASURE])[sorted(seeds[key[0]])] for key, table in groups}

    def image_scores(self, arm: str, measure: Measure | None = None) -> pd.DataFrame:
        return self._by_seed.get((arm, *(measure or self.primary)), pd.DataFrame())

    def differences(self, arm: str, measure: Measure | None = None) -> pd.Series:
        """Per seed that both have, the mean over images of the arm's score less its control's."""
        control = self.controls[arm]
        ours, theirs = self.image_scores(arm, measure), self.image_scores(control, measure)
        if control == BICUBIC and len(theirs.columns):  # Bicubic is the same for every seed.
            return ours.sub(theirs[-1], axis=0).mean()
        if arm == BICUBIC and len(ours.columns):
            return theirs.rsub(ours[-1], axis=0).mean()
        if -1 in ours.columns or -1 in theirs.columns:
            # One network's luck in training is unknown, however many seeds the other side has.
            return pd.Series([(ours.mean(axis=1) - theirs.mean(axis=1)).mean()])
        return (ours - theirs)[ours.columns.intersection(theirs.columns)].mean()

    @property
    def identity(self) -> list[str]:
        return [images.fingerprint for images in self.tests]

    def failed(self, arm: str) -> bool:
        return any(failure.arm == arm for failure in self.failures)

    @property
    def measures(self) -> list[Measure]:
        found = self.scores[MEASURE].drop_duplicates().itertuples(index=False, name=None)
        return list(dict.fromkeys([self.primary, *found]))

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per arm and measure. Only the primary measure has adjusted p-values and verdicts."""
        table = pd.DataFrame([self._summarise(arm, measure) for measure in self.measures for arm in self.arms])
        tested = (table.index < len(self.arms)) & table.arm.isin(list(self.controls))
        table["adjusted_p_value"] = pd.Series(stats.holm(table.p_value[tested]), table.index[tested], float)
        table["verdict"] = ""
        for row in table[tested].itertuples():
            found = stats.verdict(row.difference, row.adjusted_p_value, METRICS[row.metric].higher_is_better)
            table.loc[row.Index, "verdict"] = "failed" if self.failed(row.arm) else found
        return table

    def _summarise(self, arm: str, measure: Measure) -> dict[str, object]:
        means, control = self.image_scores(arm, measure).mean(), self.controls.get(arm, "")
        # Averaging only the seeds that survived would flatter an unstable arm.
        level = stats.estimate([] if self.failed(arm) else means.tolist())
        differences = self.differences(arm, measure).tolist() if control else []
        effect = stats.estimate([] if self.failed(arm) or self.failed(control) else differences)
        return {
            "arm": arm,
            **dict(zip(MEASURE, measure, strict=True)),
            "seeds": int((means.index >= 0).sum()),
            "mean": level.mean,
            "mean_low": level.low,
            "mean_high": level.high,
            "control": control,
            "pairs": len(differences),
            "difference": effect.mean,
            "difference_low": effect.low,
            "difference_high": effect.high,
            "p_value": effect.p_value,
        }

    @property
    def effects(self) -> pd.DataFrame:
        """The summary's rows that have a verdict."""
        return self.summary[self.summary.verdict != ""]

    @cached_property
    def history(self) -> pd.DataFrame:
        tables = [
            run.history.assign(arm=arm, seed=run.config.seed)
            for arm, runs in self.runs.items()
            for run in runs
            if run.is_done or run.divergence
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    @property
    def missing_scores(self) -> list[str]:
        missing = self.scores[self.scores.value.isna()].groupby(["dataset", "metric"]).image.unique()
        return [
            f"{METRICS[metric].label} is missing for {len(images)} of {dataset}'s images "
            f"({', '.join(images[:3])}{', ...' * (len(images) > 3)}): {missing_reason(metric)}. Means leave them out."
            for (dataset, metric), images in missing.items()
        ]

    def raise_for_failures(self) -> None:
        """Call this last, so that the exit status tells of failed runs and the report still shows the others."""
        if self.failures:
            lines = (f"- {failure.arm}, seed {failure.seed}: {failure.reason}" for failure in self.failures)
            raise TrainingError("Some runs failed; the others are saved and reported.\n" + "\n".join(lines))


def gather_scores(tables: list[ArmScores]) -> pd.DataFrame:
    labelled = [table.assign(arm=arm, seed=seed)[SCORE_COLUMNS] for arm, seed, table in tables]
    return pd.concat(labelled, ignore_index=True).astype({"seed": "Int64", "value": float}).infer_objects()
