"""What trials settle before the seeds are trained: each network's rate, enough steps, and the setting to `tune`."""

from dataclasses import dataclass, field, replace
from typing import Any

from srcaps_lib.augmentations import NO_AUGMENTATION
from srcaps_lib.metrics.scoring import METRICS
from srcaps_lib.models.building import NO_VARIANT
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale.scoring import mean_psnr
from srcaps_lib.workbook.settings.keywords import keywords_in, keywords_taken
from srcaps_lib.workbook.settings.settings import FIELDS, Settings
from srcaps_lib.workbook.studies.designs import Study
from srcaps_lib.workbook.studies.linear_filter import SAFE_SHARE, LinearFilter, has_passed
from srcaps_lib.workbook.studies.planning import Plan, is_fresh, recipe_of
from srcaps_lib.workbook.studies.tuning import Complete, Tuning, run_trials, tunings_of
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.rates import for_more_steps
from srcaps_lib.workbook.training.recipe_making import draft_recipe

LEAST_STEPS_FOR_TRIALS = 100  # A shorter run hardly learns at any rate.
LONGEST_TRIAL, MOST_DEFAULT_STEPS = 2400, 9600
_LONGER = 4  # Times, while the control is still a linear filter.


@dataclass(frozen=True)
class Settled:
    """A study whose arms have all their values, and how they got those that the user left open."""

    study: Study
    rate_groups: dict[str, str]  # For each arm whose rate is ours, a key. Arms of one key share that rate.
    rate_trials: dict[str, Tuning] = field(default_factory=dict)
    tunings: dict[str, Tuning] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def jobs(self, plan: Plan) -> dict[str, Job]:
        """By label, and seed by seed, so that a study that is cut short has whole pairs."""
        untrainable = [arm for arm, tuning in self.tunings.items() if tuning.scores and tuning.problem]
        return {
            self.study.label(arm, f"seed {seed}"): plan.job(settings, seed)
            for seed in self.study.seeds
            for arm, settings in self.study.arms.items()
            if arm not in untrainable
        }


def settle(studies: list[Study], plan: Plan, complete: Complete) -> list[Settled]:
    """A dry run stops at the first trials that are missing, and leaves the rest unsettled."""
    for study in studies:
        tunings_of(study, plan)  # Raises now, and not after the trials for the rates.
    settled, is_done = _with_rates(studies, plan, complete)
    while is_done and _may_be_longer(settled) and (linear := _still_linear(settled, plan, complete)):
        steps = next(iter(settled[0].study.arms.values())).steps
        note = (
            f"In {steps:,} steps, {linear} did not clearly pass the best linear filter on the validation pictures. "
            f"So every arm trains for {_LONGER * steps:,}. Set steps to choose a length yourself."
        )
        print(note, flush=True)
        longer = [study.changed({arm: {"steps": _LONGER * steps} for arm in study.arms}) for study in studies]
        settled, is_done = _with_rates(longer, plan, complete, notes=(note,))

    settled = [replace(each, tunings=tunings_of(each.study, plan)) for each in settled]
    families = [{each.study.label(arm): tuning for arm, tuning in each.tunings.items()} for each in settled]
    return list(map(_with_tuned_values, settled)) if is_done and run_trials(families, complete) else settled


def _with_tuned_values(settled: Settled) -> Settled:
    chosen = {arm: {tuning.name: tuning.value(tuning.best)} for arm, tuning in settled.tunings.items()}
    own_rates = {arm: arm for arm, values in chosen.items() if "learning_rate" in values}
    return replace(settled, study=settled.study.changed(chosen), rate_groups=settled.rate_groups | own_rates)


def _plain(arm: Settings, plan: Plan) -> Settings:
    """The arm's network without its idea, as it is tried: so its losses and variants share the trials."""
    plain = {"loss": "l1", "variant": NO_VARIANT, "augmentation": NO_AUGMENTATION, "ema": None}
    plain |= {"protocols": "y", "metrics": "psnr", "primary_metric": None, "loss_learning_rate": None}
    data = plan.inputs.data(arm)
    if any(map(data.validation.shared_with, data.tests)):  # Nothing is ever chosen on test pictures.
        plain["validation_data"] = FIELDS["validation_data"].default
    if arm.steps > LONGEST_TRIAL:  # A schedule's keywords count the steps of the whole run.
        arm = arm.without("schedule", *keywords_in([("schedule", arm.schedule)]))
    changed = arm.changed(**plain, steps=min(arm.steps, LONGEST_TRIAL))
    return changed.without(*changed.given_keywords.keys() - keywords_taken(changed))


def _is_the_demos(plain: Settings, plan: Plan) -> bool:
    """Its best rate is known to be the first guess, and it is known to pass the linear filter."""
    usual = draft_recipe(Settings(), plan.inputs.data(plain).train, None, rate=1, precision="")
    ignored = "learning_rate", "loss_learning_rate", "precision"
    return recipe_of(plain, plan).key(*ignored) == usual.key(*ignored)


def _needs_trials(arm: Settings, study: Study, plan: Plan) -> bool:
    if not is_fresh(arm, plan) or arm.steps < LEAST_STEPS_FOR_TRIALS or _is_the_demos(_plain(arm, plan), plan):
        return False
    guess = plan.job(arm, study.seeds[0])
    return not (guess.run.is_started and guess.run.config.recipe.code != guess.recipe.code)  # `reuse any` took it.


def _rate_tuning(arm: Settings, plan: Plan) -> Tuning:
    plain = _plain(arm, plan)
    if arm.learning_rate:
        return Tuning(plan, plain, "learning_rate", arm.learning_rate, most_trials=1)
    guess = recipe_of(plain, plan).budget.learning_rate
    return Tuning(plan, plain, "learning_rate", for_more_steps(guess, FIELDS["steps"].default, plain.steps))


def _with_rates(
    studies: list[Study], plan: Plan, complete: Complete, notes: tuple[str, ...] = ()
) -> tuple[list[Settled], bool]:
    """And whether the trials are all done."""
    settled, families = [], []
    by_key: dict[str, Any] = {}  # A tuning, or None for a network that needs none.
    for study in studies:
        is_tuned = str(study.settings.tune).lower() == "learning_rate"
        open_arms = {arm: own for arm, own in study.arms.items() if not (own.learning_rate or is_tuned)}
        groups = {arm: repr([recipe_of(_plain(own, plan), plan).key(), own.steps]) for arm, own in open_arms.items()}
        for arm, own in open_arms.items():
            if groups[arm] not in by_key:
                by_key[groups[arm]] = _rate_tuning(own, plan) if _needs_trials(own, study, plan) else None
                if tuning := by_key[groups[arm]]:
                    families.append({study.label(arm): tuning})
        trials = {arm: by_key[key] for arm, key in groups.items() if by_key[key]}
        settled.append(Settled(study, groups, trials, notes=notes))
    if not run_trials(families, complete):
        return settled, False
    return list(map(_with_best_rates, settled)), True


def _with_best_rates(settled: Settled) -> Settled:
    """Where the trials failed, the first guess stays, and the seeds show what is wrong."""
    rates = {}
    for arm, tuning in settled.rate_trials.items():
        if not tuning.problem:
            best = for_more_steps(tuning.value(tuning.best), tuning.settings.steps, settled.study.arms[arm].steps)
            rates[arm] = {"learning_rate": best}
    return replace(settled, study=settled.study.changed(rates))


def _may_be_longer(settled: list[Settled]) -> bool:
    arms = [arm for each in settled for arm in each.study.arms.values()]
    requests = [each.study.request for each in settled]
    is_set = any("steps" in request.parameters for request in requests) or len({arm.steps for arm in arms}) > 1
    is_set |= any("steps" in (changes or {}) for changes in requests[0].design.arms.values())
    return not is_set and arms[0].steps < MOST_DEFAULT_STEPS and requests[0].settings.tune != "steps"


def _still_linear(settled: list[Settled], plan: Plan, complete: Complete) -> str | None:
    """The name of a control's network whose best trial has not passed the linear filter."""
    for each in settled:
        name, control = next(iter(each.study.arms.items()))
        if not is_fresh(control, plan) or _is_the_demos(_plain(control, plan), plan):
            continue
        tuning = each.rate_trials.get(name) or _rate_tuning(control, plan)
        if not run_trials([{each.study.label(name): tuning}], complete) or tuning.problem:
            continue
        data = tuning.job(tuning.best).data
        networks = LinearFilter.fitted(data.train, control.degradation), Bicubic(control.scale)
        linear, bicubic = (mean_psnr(network, data.validation) for network in networks)
        if not has_passed(tuning.scores[tuning.best], linear, bicubic, METRICS["psnr"], SAFE_SHARE):
            return control.model
    return None


def with_lower_rates(settled: Settled, plan: Plan) -> Settled | None:
    """If a run blew up at a rate of ours, that rate is halved for all arms that share it."""
    study = settled.study
    jobs = {arm: [plan.job(study.arms[arm], seed) for seed in study.seeds] for arm in settled.rate_groups}
    blown = [arm for arm, own in jobs.items() if any(job.run.is_over and job.run.blow_up for job in own)]
    if not blown:
        return None
    keys = {settled.rate_groups[arm] for arm in blown}
    rates = {arm: own[0].recipe.budget.learning_rate for arm, own in jobs.items() if settled.rate_groups[arm] in keys}
    names = {arm: study.settings.labels.get(arm, arm) for arm in rates}
    note = (
        f"A run of {', '.join(names[arm] for arm in blown)} blew up at the rate {rates[blown[0]]:g}, "
        f"so {', '.join(names.values())} "
        "trained again at half the rate."
    )
    print(note, flush=True)
    halved = study.changed({arm: {"learning_rate": rate / 2} for arm, rate in rates.items()})
    return replace(settled, study=halved, notes=(*settled.notes, note))
