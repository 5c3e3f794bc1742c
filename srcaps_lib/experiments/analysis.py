"""Stored runs, sorted into groups whose scores can be compared. Nothing here trains or writes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from srcaps_lib.base.errors import StorageError
from srcaps_lib.base.files import digest
from srcaps_lib.config import Settings
from srcaps_lib.data.cache import ImageSet, read_index
from srcaps_lib.experiments.results import BICUBIC, ArmScores, Failure, Results, gather_scores
from srcaps_lib.experiments.study import run_method
from srcaps_lib.models import MODELS, NO_VARIANT
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.runs import Run, bicubic_folder, read_scores
from srcaps_lib.runs.recipe import Recipe
from srcaps_lib.upscale.scoring import network_method, scores_fingerprint


def read_groups(settings: Settings) -> tuple[list[Results], list[str]]:
    """One Results per budget, training data and test set, largest first; and a note for each run without scores."""
    by_budget: dict[str, list[tuple[Run, pd.DataFrame]]] = defaultdict(list)
    notes, (protocol, _) = [], settings.primary
    for run in Run.all_in(settings.outputs):
        try:
            budget, scores = run.config.recipe.budget, read_scores(run.folder)
            run.check_records()
            if divergence := run.divergence:
                notes.append(f"{run.name} diverged. {divergence}")
            if divergence or (run.is_done and protocol in set(scores.protocol)):
                by_budget[digest(budget.model_dump())].append((run, scores))
            elif run.is_done:
                notes.append(f"{run.name} has no {protocol} scores. Repeat its command with that in `protocols`.")
            else:
                notes.append(f"{run.name} is not finished yet.")
        except StorageError as error:
            notes.append(str(error))
    cached = {scores_fingerprint(images): images for images in _cached_sets(settings.cache_folder)}
    bicubic = read_scores(bicubic_folder(settings.outputs))
    groups = [group for members in by_budget.values() for group in _by_test_set(members, bicubic, cached, settings)]
    return sorted(groups, key=lambda group: -sum(map(len, group.runs.values()))), notes


def _cached_sets(folder: Path) -> Iterator[ImageSet]:
    return filter(None, map(read_index, folder.glob("*/*.json")))


def _labels(recipes: dict[str, Recipe]) -> dict[str, str]:
    """By folder name. Recipes that would read alike get the options that differ, or else their hash."""
    labels = {}
    for folder, recipe in recipes.items():
        siblings = [other for other in recipes.values() if other.model == recipe.model]
        differing = [key for key, value in recipe.options.items() if any(s.options.get(key) != value for s in siblings)]
        labels[folder] = " ".join([recipe.label, *(f"{key}={recipe.options[key]}" for key in differing)])
    counts = Counter(labels.values())
    return {folder: label if counts[label] == 1 else f"{label} {folder[-6:]}" for folder, label in labels.items()}


def _controls(recipes: dict[str, Recipe], control_loss: str) -> dict[str, str]:
    """An idea is compared with the same network without it, and the plain networks with the most studied one."""
    plain = [arm for arm, recipe in recipes.items() if (recipe.loss, recipe.variant) == (control_loss, NO_VARIANT)]
    controls = {
        arm: control
        for arm, recipe in recipes.items()
        for control in plain
        if arm not in plain and (recipe.model, recipe.options) == (recipes[control].model, recipes[control].options)
    }
    uses = Counter(controls.values())
    ranked = sorted(plain, key=lambda arm: (recipes[arm].model != "srcaps", -uses[arm]))
    return controls | dict.fromkeys(ranked[1:], ranked[0]) if ranked else {}


def _by_test_set(
    members: list[tuple[Run, pd.DataFrame]], bicubic: pd.DataFrame, cached: dict[str, ImageSet], settings: Settings
) -> Iterator[Results]:
    protocol, metric = settings.primary
    labels = _labels({run.config.recipe.folder_name: run.config.recipe for run, _ in members})
    config, budget = members[0][0].config, members[0][0].config.recipe.budget
    everything = pd.concat([scores for _, scores in members])
    for fingerprint, name in everything.groupby("fingerprint").dataset.first().items():
        tables: list[ArmScores] = [(BICUBIC, None, bicubic[bicubic.fingerprint == fingerprint])]
        failures = []
        runs: dict[str, list[Run]] = defaultdict(list)
        seen = set()  # A copied run folder is not a second seed.
        for run, scores in members:
            key = arm, seed = labels[run.config.recipe.folder_name], run.config.seed
            scores = scores[scores.fingerprint == fingerprint]
            if key in seen or not (run.divergence or protocol in set(scores.protocol)):
                continue
            seen.add(key)
            runs[arm].append(run)
            tables.append((arm, seed, scores))
            failures += [Failure(arm, seed, run.divergence)] if run.divergence else []
        if len(failures) == len(seen):
            continue
        recipes = {arm: found[0].config.recipe for arm, found in runs.items()}
        shown = {arm: found[0] for arm, found in runs.items() if found[0].is_done and recipes[arm].model in MODELS}
        yield Results(
            scores=gather_scores(tables).assign(dataset=name),
            arms=[BICUBIC] * bool(len(tables[0][2])) + list(runs),
            controls=_controls(recipes, settings.control_loss),
            primary=(name, protocol, metric),
            budget=f"{budget}, {budget.optimizer} at {budget.learning_rate:g} ({budget.schedule}), "
            f"{budget.start} start, trained on {config.train_data} ({budget.train_fingerprint[:6]}) "
            f"in {budget.precision}",
            runs=dict(runs),
            methods={BICUBIC: network_method(Bicubic(budget.scale))}
            | {arm: run_method(run, "cpu") for arm, run in shown.items()},
            tests=(cached[fingerprint].subset(cached[fingerprint].entries, name),) if fingerprint in cached else (),
            failures=failures,
        )
