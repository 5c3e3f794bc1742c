"""Stored runs, sorted into groups whose scores can be compared. Nothing here trains."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch

import pandas as pd

from srcaps_lib import runs
from srcaps_lib.base.errors import StorageError, WorkbookError, choose
from srcaps_lib.config import Request, Role, names_with
from srcaps_lib.config.keywords import all_keywords
from srcaps_lib.config.presets import is_trial
from srcaps_lib.config.reading import parsed
from srcaps_lib.config.settings import FIELDS
from srcaps_lib.data.cache import ImageSet, read_index
from srcaps_lib.experiments.designs import BICUBIC
from srcaps_lib.experiments.inventory import choices_of, labels, oldest_first
from srcaps_lib.experiments.results import Draw, Results
from srcaps_lib.models import NO_VARIANT
from srcaps_lib.runs import TRIAL_SEED, Run, RunConfig
from srcaps_lib.runs.finding import bicubic_folder
from srcaps_lib.runs.recipe import WEIGHTS_DRAWN_IN_TURN
from srcaps_lib.runs.scores import Metrics, may_be_of_another_network, no_scores, read_scores, sets_scored_on
from srcaps_lib.upscale.scoring import scores_fingerprint, stored_scores, try_metrics

Scored = list[tuple[Run, pd.DataFrame]]


def read_groups(request: Request) -> tuple[list[Results], list[str]]:
    """One Results per budget, training data and test set, largest first; and notes on the runs that are in none."""
    settings = request.settings
    metrics = try_metrics(settings.scored)
    cached_sets = filter(None, map(read_index, settings.cache_folder.glob("*/*.json")))
    cached = {scores_fingerprint(images): images for images in (each.scored() for each in cached_sets)}

    by_budget: dict[str, Scored] = defaultdict(list)
    notes: list[str] = []
    left_out: Counter[str] = Counter()
    for run in oldest_first(settings.outputs):
        try:
            if run.config.seed == TRIAL_SEED:
                left_out["tuning trials"] += 1
            elif not _is_chosen(run, settings.runs):
                left_out["not chosen by runs"] += 1
            elif _is_trial(run.config) and not (settings.runs or is_trial(settings.preset)):
                left_out["smoke trials, which -p runs all includes"] += 1
            elif not run.is_over:
                notes.append(f"{run.name} is not finished yet.")
            else:
                run.check_records()
                if run.divergence:
                    notes.append(f"{run.name} diverged. {run.divergence}")
                if may_be_of_another_network(run.folder):
                    _score_again(run, cached, metrics)
                scores = read_scores(run.folder, metrics)
                by_budget[_group_of(run.config)].append((run, scores))
        except StorageError as error:
            notes.append(str(error))
    if left_out:
        notes.append("Left out: " + "; ".join(f"{count} {kind}" for kind, count in left_out.items()) + ".")

    bicubic = no_scores()
    with suppress(StorageError):  # The next study scores it again.
        bicubic = read_scores(bicubic_folder(settings.outputs), metrics)
    groups = []
    for members in by_budget.values():
        of_budget = list(_by_test_set(members, bicubic, cached, request))
        groups += of_budget
        used = {_identity(draw.run) for group in of_budget for draw in group.draws if draw.run}
        for run, _ in members:
            if _identity(run) not in used and not run.divergence:
                notes.append(
                    f"{run.name}/scores.csv lacks current {'/'.join(settings.primary)} scores. Its command adds them."
                )
    groups.sort(key=lambda group: sum(map(len, group.runs.values())), reverse=True)
    return groups, notes


def _is_trial(config: RunConfig) -> bool:
    """Formats 1 and 2 do not say so, but the smoke preset trained for 8 steps."""
    return config.is_trial or config.recipe.budget.steps <= 8


def _identity(run: Run) -> tuple[str, int]:
    """A copied folder has the same."""
    return run.folder.parent.name, run.config.seed


def _is_chosen(run: Run, terms: tuple[str, ...]) -> bool:
    """Terms like steps=600 must hold for each setting that they name. Others are patterns for folders' names."""
    recipe = run.config.recipe
    choices = choices_of(run.config) | recipe.choices | recipe.model_dump(include=set(names_with(Role.IDEA)))
    holds: dict[str, bool] = defaultdict(bool)
    for term in terms:
        name, is_setting, wanted = term.partition("=")
        if is_setting:
            name = choose("setting in runs:", name, [*names_with(Role.COMPARED), *all_keywords(), *choices])
            holds[name] |= parsed(wanted.lower()) == parsed(str(choices.get(name)).lower())
        else:
            pattern = term.rstrip("/").rpartition("/")[2]
            holds["folder"] |= term == "all" or fnmatch(run.folder.parent.name, pattern)
    return all(holds.values())


def _group_of(config: RunConfig) -> str:
    """What runs must share to be compared. Any other setting tells arms apart."""
    shared = *names_with(Role.GROUPS_RUNS), "train_fingerprint", "start_weights", "training_version"
    return repr([getattr(config.recipe.budget, name) for name in shared])


def _score_again(run: Run, cached: dict[str, ImageSet], metrics: Metrics) -> None:
    doubt = f"{run.name} is left out, since an earlier release may have scored another network than its own."
    tests = [
        cached[each].subset(cached[each].entries, name)
        for each, name in sets_scored_on(run.folder).items()
        if each in cached
    ]
    if not tests:
        raise StorageError(f"{doubt} Its test pictures are no longer at hand, so score it with evaluate.")
    try:
        network = run.load_model()
        if run.has_edited_network:
            raise StorageError("Its code now computes something else than in training, so train it again.")
        with runs.locked(run.folder):
            stored_scores(run.folder, lambda: network, tests, metrics)
    except WorkbookError as error:
        raise StorageError(f"{doubt} {error}") from error


def _differs_in_its_idea_alone(idea: RunConfig, control: RunConfig) -> bool:
    def rest(config: RunConfig) -> tuple[object, ...]:
        recipe = config.recipe
        shared_keywords = {
            label: recipe.keywords[label] for label in idea.recipe.keywords.keys() & control.recipe.keywords.keys()
        }
        return recipe.model, recipe.options, shared_keywords, recipe.with_budget(loss_learning_rate=None).budget

    unchanged_part = "network" if idea.recipe.variant == NO_VARIANT else "loss"
    return rest(idea) == rest(control) and idea.has_same_code(control, unchanged_part)


def _controls(configs: dict[str, RunConfig], control_loss: str) -> dict[str, str]:
    """An idea is compared with the same run without it, and the plain networks with the most studied one."""
    plain = [
        arm
        for arm, config in configs.items()
        if (config.recipe.loss, config.recipe.variant) == (control_loss, NO_VARIANT)
    ]
    controls = {}
    for arm in configs:
        for control in plain:
            if arm not in plain and _differs_in_its_idea_alone(configs[arm], configs[control]):
                controls[arm] = control
    if not plain:
        return controls
    uses, usual_model = Counter(controls.values()), FIELDS["model"].default
    first, *others = sorted(plain, key=lambda arm: (configs[arm].recipe.model != usual_model, -uses[arm], len(arm)))
    return controls | dict.fromkeys(others, first)


def _has_primary(scores: pd.DataFrame, request: Request) -> bool:
    protocol, metric = request.settings.primary
    return bool(((scores.protocol == protocol) & (scores.metric == metric)).any())


def _whole(scores: pd.DataFrame, images: int) -> pd.DataFrame:
    """Without the metrics that lack an image, as in a file that was cut at the end of a line."""
    return scores[scores.groupby(["protocol", "metric"]).image.transform("nunique") == images]


def _budget_in_words(config: RunConfig) -> str:
    budget = config.recipe.budget
    words = f"{budget}, trained on {config.train_data}"
    if budget.start_weights:
        words += ", fine-tuned"
    if budget.training_version == WEIGHTS_DRAWN_IN_TURN:
        words += ", started as before version 0.3"
    return words


def _by_test_set(
    members: Scored, bicubic: pd.DataFrame, cached: dict[str, ImageSet], request: Request
) -> Iterator[Results]:
    arms = labels([run.config for run, _ in members])
    for fingerprint, pooled in pd.concat([scores for _, scores in members]).groupby("fingerprint"):
        name, baseline = pooled.dataset.iloc[0], bicubic[bicubic.fingerprint == fingerprint]
        images = len({*pooled.image, *baseline.image})
        trained: dict[tuple[str, int], Draw] = {}  # By arm and seed, since a copied folder is not a second seed.
        for arm, (run, scores) in zip(arms, members, strict=True):
            scores = _whole(scores[scores.fingerprint == fingerprint], images).assign(dataset=name)
            if run.divergence or _has_primary(scores, request):
                seed = run.config.seed
                trained.setdefault(
                    (arm, seed), Draw(arm, seed, scores, run, failure=run.divergence, origin=run.config.origin)
                )
        if all(draw.failure for draw in trained.values()):
            continue
        draws = [trained[key] for key in sorted(trained)]
        configs = {draw.arm: draw.run.config for draw in trained.values() if draw.run}
        if len(baseline := _whole(baseline, images)):
            draws.insert(0, Draw(BICUBIC, None, baseline.assign(dataset=name)))
        tests = cached.get(str(fingerprint))
        yield Results(
            draws,
            controls=_controls(configs, request.design.control_loss),
            primary=(name, *request.settings.primary),
            tests=(tests.subset(tests.entries, name),) if tests else (),
            margin=request.settings.margin,
            is_trial=all(map(_is_trial, configs.values())),
            budget=_budget_in_words(members[0][0].config),
        )
