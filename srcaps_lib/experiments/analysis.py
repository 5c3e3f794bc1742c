"""Stored runs, sorted into groups whose scores can be compared. Nothing here trains or writes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch

import pandas as pd

from srcaps_lib.base.errors import StorageError, choose
from srcaps_lib.config import Settings, load_settings, values
from srcaps_lib.config.parts import CHOICES, LISTABLE
from srcaps_lib.data.cache import ImageSet, read_index
from srcaps_lib.experiments.designs import BICUBIC
from srcaps_lib.experiments.inventory import choices_of, is_same_code, labels, oldest_first
from srcaps_lib.experiments.results import ArmScores, Failure, Results, gather_scores
from srcaps_lib.models import NO_VARIANT
from srcaps_lib.runs import TRIAL_SEED, Run, RunConfig
from srcaps_lib.runs.recipe import DEFAULT_MODEL
from srcaps_lib.runs.scores import no_scores, read_scores
from srcaps_lib.runs.shelf import bicubic_folder
from srcaps_lib.upscale.scoring import scores_fingerprint, try_metrics

# What runs must share to be in one group. Any other setting tells arms apart.
_SHARED = {"scale", "steps", "batch_size", "patch_size", "train_fingerprint", "start_weights", "training_version"}
Scored = list[tuple[Run, pd.DataFrame]]


def _is_chosen(run: Run, terms: tuple[str, ...]) -> bool:
    """Terms like steps=600 must hold for each setting that they name. Others are patterns for folders' names."""
    recipe, holds = run.config.recipe, defaultdict[str, bool](bool)
    choices = choices_of(run.config) | recipe.choices | recipe.model_dump(include=set(CHOICES))
    for term in terms:
        name, is_setting, wanted = term.partition("=")
        if is_setting:
            name = choose("setting in runs:", name, [*CHOICES, *LISTABLE, "scale", *choices])
            holds[name] |= values.parsed(wanted.lower()) == values.parsed(str(choices.get(name)).lower())
        else:
            holds[""] |= term == "all" or fnmatch(run.folder.parent.name, term.rstrip("/").rsplit("/")[-1])
    return all(holds.values())


def read_groups(settings: Settings) -> tuple[list[Results], list[str]]:
    """One Results per budget, training data and test set, largest first; and notes on the runs that are in none."""
    metrics, smoke_steps = try_metrics(settings.scored), load_settings(preset="smoke").steps
    by_budget: dict[str, Scored] = defaultdict(list)
    notes, left_out = [], Counter[str]()
    for run in oldest_first(settings.outputs):
        try:
            budget = run.config.recipe.budget
            if run.config.seed == TRIAL_SEED:
                left_out["tuning trials"] += 1
            elif not _is_chosen(run, settings.runs):
                left_out["not chosen by runs"] += 1
            elif budget.steps <= smoke_steps < settings.steps and not settings.runs:
                left_out["smoke trials, which -p runs all includes"] += 1
            elif run.is_done or run.divergence:
                run.check_records()
                notes += [f"{run.name} diverged. {run.divergence}"] * bool(run.divergence)
                scores = read_scores(run.folder, metrics)
                by_budget[budget.model_dump_json(include=_SHARED)].append((run, scores))
            else:
                notes.append(f"{run.name} is not finished yet.")
        except StorageError as error:
            notes.append(str(error))
    notes += ["Left out: " + "; ".join(f"{count} {kind}" for kind, count in left_out.items()) + "."] * bool(left_out)
    sets = (images.scored() for images in map(read_index, settings.cache_folder.glob("*/*.json")) if images)
    cached = {scores_fingerprint(images): images for images in sets}
    bicubic = no_scores()
    with suppress(StorageError):  # The next study scores it again.
        bicubic = read_scores(bicubic_folder(settings.outputs), metrics)
    groups = [group for runs in by_budget.values() for group in _by_test_set(runs, bicubic, cached, settings, notes)]
    return sorted(groups, key=lambda group: -sum(map(len, group.runs.values()))), notes


def _controls(configs: dict[str, RunConfig], control_loss: str) -> dict[str, str]:
    """An idea is compared with the same run without it, and the plain networks with the most studied one."""
    plain = [arm for arm, c in configs.items() if (c.recipe.loss, c.recipe.variant) == (control_loss, NO_VARIANT)]

    def differs_in_its_idea_alone(idea: RunConfig, control: RunConfig) -> bool:
        ours, theirs = ([c.recipe.model, c.recipe.choices | {"loss_learning_rate": None}] for c in (idea, control))
        return ours == theirs and is_same_code(
            idea, control, "network" if idea.recipe.variant == NO_VARIANT else "loss"
        )

    ideas = [arm for arm in configs if arm not in plain]
    controls = {arm: c for arm in ideas for c in plain if differs_in_its_idea_alone(configs[arm], configs[c])}
    uses = Counter(controls.values())
    ranked = sorted(plain, key=lambda arm: (configs[arm].recipe.model != DEFAULT_MODEL, -uses[arm], len(arm)))
    return controls | dict.fromkeys(ranked[1:], ranked[0]) if ranked else {}


def _whole(scores: pd.DataFrame, images: int) -> pd.DataFrame:
    """Without the metrics that lack an image, as in a file that was cut at the end of a line."""
    return scores[scores.groupby(["protocol", "metric"]).image.transform("nunique") == images]


def _by_test_set(
    members: Scored, bicubic: pd.DataFrame, cached: dict[str, ImageSet], settings: Settings, notes: list[str]
) -> Iterator[Results]:
    protocol, metric = settings.primary
    arms, config = labels([run.config for run, _ in members]), members[0][0].config
    everything, used = pd.concat([scores for _, scores in members]), set()
    for fingerprint, pooled in everything.groupby("fingerprint"):
        name, baseline = pooled.dataset.iloc[0], bicubic[bicubic.fingerprint == fingerprint]
        images = len({*pooled.image, *baseline.image})
        tables: list[ArmScores] = [(BICUBIC, None, _whole(baseline, images))]
        runs: dict[str, dict[int, Run]] = defaultdict(dict)  # By seed, since a copied folder is not a second one.
        for arm, (run, scores) in zip(arms, members, strict=True):
            scores = _whole(scores[scores.fingerprint == fingerprint], images)
            if run.divergence or ((scores.protocol == protocol) & (scores.metric == metric)).any():
                used.add(run)
                if runs[arm].setdefault(run.config.seed, run) is run:
                    tables.append((arm, run.config.seed, scores))
        failures = [Failure(arm, n, run.divergence) for arm in runs for n, run in runs[arm].items() if run.divergence]
        if len(failures) < len(tables) - 1:
            configs = {arm: next(iter(seeds.values())).config for arm, seeds in runs.items()}
            yield Results(
                scores=gather_scores(tables).assign(dataset=name),
                arms=[BICUBIC] * bool(len(tables[0][2])) + sorted(runs),
                controls=_controls(configs, settings.control_loss),
                primary=(name, protocol, metric),
                margin=settings.margin,
                budget=f"{config.recipe.budget}, trained on {config.train_data}"
                + ", fine-tuned" * bool(config.recipe.budget.start_weights),
                runs={arm: [runs[arm][seed] for seed in sorted(runs[arm])] for arm in sorted(runs)},
                tests=(cached[fingerprint].subset(cached[fingerprint].entries, name),) if fingerprint in cached else (),
                failures=failures,
            )
    lacking = (run for run, _ in members if run not in used and not run.divergence)
    notes += [
        f"{run.name}/scores.csv lacks current {protocol}/{metric} scores. Its command adds them." for run in lacking
    ]
