"""Stored runs, sorted into groups whose scores can be compared. Nothing here trains."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import mode

import pandas as pd

from srcaps_lib.errors import StorageError, WorkbookError
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale.scoring import metric_versions, scores_fingerprint, stored_scores
from srcaps_lib.workbook import runs
from srcaps_lib.workbook.data.cache import ImageSet, read_index
from srcaps_lib.workbook.data.degradation import NONE
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.runs import TUNING_SEED, Run, RunConfig
from srcaps_lib.workbook.runs.finding import all_runs, bicubic_folder
from srcaps_lib.workbook.runs.recipe import SMOKE_TEST_STEPS
from srcaps_lib.workbook.runs.scores import Metrics, no_scores, read_scores, sets_scored_on
from srcaps_lib.workbook.settings import Request, Role, Settings, names_with
from srcaps_lib.workbook.settings.presets import from_preset
from srcaps_lib.workbook.storage import numbered
from srcaps_lib.workbook.studies.cost_meter import CostMeter
from srcaps_lib.workbook.studies.crop_choice import chosen_crop
from srcaps_lib.workbook.studies.designs import BICUBIC, LINEAR_FILTER, check_labels
from srcaps_lib.workbook.studies.inventory import is_chosen, labels
from srcaps_lib.workbook.studies.journal import StudyRecord, read_journal
from srcaps_lib.workbook.studies.linear_filter import linear_filter_folder
from srcaps_lib.workbook.studies.pairing import Pairing, names_from_studies, pairing_of
from srcaps_lib.workbook.studies.results import Replicate, Results, VerdictCells

Scored = list[tuple[Run, pd.DataFrame]]


def read_groups(request: Request) -> tuple[list[Results], list[str]]:
    """One Results per budget, training data and test set, largest first; and notes on the runs that are in none."""
    settings = request.settings
    current = metric_versions(settings.scored)
    # Runs of any release count, so a metric is known here by what it computes, and not by its code.
    metrics: Metrics = {key: {"sample": version["sample"]} for key, version in current.items()}
    journal, stored = read_journal(settings.outputs), all_runs(settings.outputs)
    cached = _cached_tests(settings.cache_folder, journal, stored)

    wants_smoke_tests = settings.runs or from_preset(settings.preset, "steps").steps < SMOKE_TEST_STEPS
    by_budget: dict[str, Scored] = defaultdict(list)
    notes: list[str] = []
    left_out: Counter[str] = Counter()
    for run in stored:
        try:
            if run.config.seed == TUNING_SEED:
                left_out["tuning trials"] += 1
            elif not is_chosen(run, settings.runs):
                left_out["not chosen by runs"] += 1
            elif run.config.recipe.budget.is_smoke_test and not wants_smoke_tests:
                left_out["smoke tests, which -p runs all includes"] += 1
            elif not run.is_over:
                notes.append(f"{run.name} is not finished yet.")
            else:
                run.check_records()
                if run.divergence:
                    notes.append(f"{run.name} diverged. {run.divergence}")
                if (run.folder / "scores.csv").exists() and read_scores(run.folder).empty:
                    _score_again(run, cached, current)
                scores = read_scores(run.folder, metrics)
                by_budget[_group_of(run.config)].append((run, scores))
        except StorageError as error:
            notes.append(str(error))
    if left_out:
        notes.append("Left out: " + "; ".join(f"{count} {kind}" for kind, count in left_out.items()) + ".")

    bicubic = no_scores()
    with suppress(StorageError):  # The next study scores it again.
        bicubic = read_scores(bicubic_folder(settings.outputs), metrics)
    groups, meter = [], CostMeter()
    for members in by_budget.values():
        of_budget = list(_by_test_set(members, bicubic, cached, journal, request, meter, metrics))
        groups += of_budget
        used = {_identity(replicate.run) for group in of_budget for replicate in group.replicates if replicate.run}
        for run, _ in members:
            if _identity(run) not in used and not run.divergence:
                notes.append(
                    f"{run.name}/scores.csv lacks current {'/'.join(settings.primary)} scores. Its command adds them."
                )
    groups.sort(key=lambda group: (sum(map(len, group.runs.values())), group.has_verdicts), reverse=True)
    notes += [note for group in groups for note in group.notes]
    if groups:
        check_labels(settings, [*groups[0].arms, *(name for study in journal for name in study.names.values())])
        groups[0] = replace(groups[0], crop=chosen_crop(settings.crop, groups[0].tests))
    return groups, list(dict.fromkeys(notes))


def _cached_tests(folder: Path, journal: list[StudyRecord], stored: list[Run]) -> dict[str, ImageSet]:
    """By their scores' fingerprints, under each degradation that a study or a run has used."""
    degradations = {NONE} | {entry.test_degradation for entry in journal}
    for run in stored:
        with suppress(StorageError):
            degradations.add(run.config.recipe.budget.degradation)
    sets = filter(None, map(read_index, folder.glob("*/*.json")))
    tests = [images.scored(degradation) for images in sets for degradation in degradations]
    return {scores_fingerprint(images): images for images in tests}


def _identity(run: Run) -> tuple[str, int]:
    """A copied folder has the same."""
    return run.folder.parent.name, run.config.seed


def _group_of(config: RunConfig) -> str:
    """What runs must share to be compared. Any other setting tells arms apart."""
    shared = *names_with(Role.GROUPS_RUNS), "train_fingerprint", "start_weights"
    return repr([getattr(config.recipe.budget, name) for name in shared])


def _score_again(run: Run, cached: dict[str, ImageSet], metrics: Metrics) -> None:
    doubt = f"{run.name} is left out, since its stored scores may be of another network than its own."
    tests = [
        cached[each].subset(cached[each].entries, name)
        for each, name in sets_scored_on(run.folder).items()
        if each in cached
    ]
    if not tests:
        raise StorageError(f"{doubt} Its test pictures are no longer at hand, so score it with evaluate.")
    try:
        network = run.load_as_trained()
        with runs.locked(run.folder):
            stored_scores(run.folder, lambda: network, tests, metrics)
    except WorkbookError as error:
        raise StorageError(f"{doubt} {error}") from error


def _has_primary(scores: pd.DataFrame, request: Request) -> bool:
    return request.settings.primary in zip(scores.protocol.tolist(), scores.metric.tolist(), strict=True)


def _whole(scores: pd.DataFrame, images: int) -> pd.DataFrame:
    """Without the metrics that lack an image, as in a file that was cut at the end of a line."""
    measures = list(zip(scores.protocol.tolist(), scores.metric.tolist(), strict=True))
    counts = Counter(measure for measure, _ in set(zip(measures, scores.image.tolist(), strict=True)))
    return scores.loc[[counts[measure] == images for measure in measures]]


def _budget_in_words(configs: list[RunConfig]) -> str:
    budget = configs[0].recipe.budget
    words = f"{budget}, trained on {configs[0].train_data}"
    if {config.recipe.budget.degradation for config in configs} == {budget.degradation} != {NONE}:
        words += f" under {budget.degradation}"
    if budget.start_weights:
        words += ", fine-tuned"
    rates = [config.recipe.budget.learning_rate for config in configs]
    return f"{words}, at the rate {mode(rates):g}" + (" unless an arm names another" if len(set(rates)) > 1 else "")


def _names_of_sets(scores: pd.DataFrame, cached: dict[str, ImageSet]) -> dict[str, str]:
    """By fingerprint. Sets that are called alike may have other inputs or other pictures."""
    names: dict[str, str] = {}
    for fingerprint, name in scores.groupby("fingerprint", sort=False).dataset.first().items():
        if fingerprint in cached and cached[fingerprint].degradation != NONE:
            name += f" under {cached[fingerprint].degradation}"
        names[fingerprint] = next(free for free in numbered(name) if free not in names.values())
    return names


def _by_test_set(
    members: Scored,
    bicubic: pd.DataFrame,
    cached: dict[str, ImageSet],
    journal: list[StudyRecord],
    request: Request,
    meter: CostMeter,
    metrics: Metrics,
) -> Iterator[Results]:
    arms = labels([run.config for run, _ in members])
    pooled = pd.concat([scores for _, scores in members])
    for fingerprint, name in _names_of_sets(pooled, cached).items():
        baseline = bicubic[bicubic.fingerprint == fingerprint]
        images = len({*pooled.image[pooled.fingerprint == fingerprint], *baseline.image})
        trained: dict[tuple[str, int], Replicate] = {}  # By arm and seed, since a copied folder is not a second seed.
        for arm, (run, scores) in zip(arms, members, strict=True):
            scores = _whole(scores[scores.fingerprint == fingerprint], images).assign(dataset=name)
            if run.divergence or _has_primary(scores, request):
                replicate = Replicate(
                    arm, run.config.seed, scores, run, failure=run.divergence, origin=run.config.start_origin
                )
                trained.setdefault((arm, run.config.seed), replicate)
        if all(replicate.failure for replicate in trained.values()):
            continue

        first_runs = {replicate.arm: replicate.run for replicate in trained.values() if replicate.run}
        pairing, names = pairing_of(first_runs, journal, request.design), names_from_studies(first_runs, journal)
        order = list(dict.fromkeys([*names, *sorted(first_runs), *pairing.copies]))  # It decides the colours.
        replicates = [trained[key] for key in sorted(trained, key=lambda key: (order.index(key[0]), key[1]))]
        replicates += [
            replace(replicate, arm=copy)
            for copy, arm in pairing.copies.items()
            for replicate in replicates
            if replicate.arm == arm
        ]
        budget = next(iter(first_runs.values())).config.recipe.budget
        with suppress(StorageError):  # The next study scores it again.
            linear = read_scores(linear_filter_folder(request.settings.outputs, budget), metrics)
            if len(linear := _whole(linear[linear.fingerprint == fingerprint], images)) and not budget.is_smoke_test:
                replicates.insert(0, Replicate(LINEAR_FILTER, None, linear.assign(dataset=name)))
        if len(baseline := _whole(baseline, images)):
            interpolation = Bicubic(budget.scale)
            replicates.insert(0, Replicate(BICUBIC, None, baseline.assign(dataset=name), network=interpolation))
        tests = cached.get(fingerprint)
        results = Results(
            replicates,
            controls={arm: pairing.controls[arm] for arm in order if arm in pairing.controls},
            primary=(name, *request.settings.primary),
            tests=(tests.subset(tests.entries, name, renamed_from=tests.name),) if tests else (),
            margin=request.settings.margin_in_use,
            labels=_labels(names, pairing, request.settings.labels),
            look=max((study.look for study in pairing.studies), default=1),
            meter=meter,
            budget=_budget_in_words([run.config for run, _ in members]),
            tuned_settings={study.tuned for study in pairing.studies if study.tuned},
            notes=pairing.notes,
        )
        yield _with_studies_verdicts(results, pairing, request.settings)


def _labels(names: dict[str, str], pairing: Pairing, typed: dict[str, str]) -> dict[str, str]:
    """The user may rename an arm by its study's name for it too."""
    found = {arm: typed.get(name, name) for arm, name in names.items()} | typed
    for copy, arm in pairing.copies.items():
        control = pairing.controls[copy]
        found.setdefault(copy, f"{found.get(arm, arm)}, against {found.get(control, control)}")
    return found


def _with_studies_verdicts(results: Results, pairing: Pairing, settings: Settings) -> Results:
    """What a study compared has that study's verdict or none, unless the user asks another question of it."""
    left_open: dict[str, VerdictCells] = {}
    by_margin: dict[float | None, dict[str, VerdictCells]] = defaultdict(dict)
    margin = results.margin
    for arm, comparison, study in pairing.recorded:
        is_same_metric = settings.primary in (Settings().primary, study.metric)
        if comparison.verdict and is_same_metric and settings.margin in (None, study.margin):
            left_open[arm] = {"verdict": ""}
            if comparison.verdict["verdict"] and comparison.is_about(results.differences(arm).tolist()):
                margin = study.margin  # A group has one, which is its latest study's.
                by_margin[margin][arm] = comparison.verdict

    notes = list(results.notes)
    if unjudged := [arm for arm in left_open if arm not in by_margin[margin]]:
        steps = results.runs[unjudged[0]][0].config.recipe.budget.steps
        notes.append(
            f"No verdict on {results.primary[0]} at steps={steps} for {some(list(map(results.name, unjudged)))}. "
            "A study judges only its last condition and its first test set, by its own seeds, metric and margin."
        )
    has_verdicts = not unjudged or len(unjudged) < len(results.controls)
    verdicts = left_open | by_margin[margin]
    return replace(results, margin=margin, has_verdicts=has_verdicts, recorded_verdicts=verdicts, notes=notes)
