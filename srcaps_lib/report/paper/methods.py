"""A methods paragraph, made from what the runs recorded."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from srcaps_lib.augmentations import NO_AUGMENTATION
from srcaps_lib.models.building import NO_VARIANT
from srcaps_lib.optimizers import Muon
from srcaps_lib.report import wording
from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.data.degradation import NONE
from srcaps_lib.workbook.runs.recipe import Budget, Recipe
from srcaps_lib.workbook.runs.run import Run
from srcaps_lib.workbook.studies.results import Results
from srcaps_lib.workbook.training.rates import for_more_steps

_PRECISIONS = {"float32": "float32", "bf16": "mixed bfloat16 precision", "float16": "mixed float16 precision"}
_STARTS = {"interpolating": "from weights that interpolate their input", "random": "from random weights"}
_PROTOCOLS = {
    "y": "on the luminance channel of YCbCr (BT.601), with as many pixels cut from each border as the scale",
    "rgb": "on all RGB channels of the whole image",
}


def _listed(items: list[str], last: str = "and") -> str:
    items = list(dict.fromkeys(items))
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {last} {items[-1]}"


@dataclass(frozen=True)
class _Arm:
    """One that has runs, under one condition."""

    key: str
    results: Results

    @property
    def runs(self) -> list[Run]:
        return self.results.runs[self.key]

    @property
    def recipe(self) -> Recipe:
        return self.runs[0].config.recipe

    @property
    def budget(self) -> Budget:
        return self.recipe.budget


def _said(arms: list[_Arm], of_arm: Callable[[_Arm], object]) -> str:
    """Each value that an arm has. Where there are several, each says whose it is."""
    facts = [(str(of_arm(arm)), arm.results.name(arm.key), str(arm.results.condition)) for arm in arms]
    depends_on_arm = len({(value, under) for value, _, under in facts}) > len({under for *_, under in facts})
    depends_on_condition = len({(value, name) for value, name, _ in facts}) > len({name for _, name, _ in facts})
    owners: dict[str, dict[str, None]] = defaultdict(dict)
    for value, name, under in facts:
        owners[value][" under ".join(filter(None, (name * depends_on_arm, under * depends_on_condition)))] = None
    if len(owners) == 1:
        return next(iter(owners))
    usual = max(owners, key=lambda value: len(owners[value]))
    if len(owners[usual]) > 3:
        del owners[usual]
        owners[usual] = {"the other arms": None}
    whose = {value: ", ".join(names) for value, names in owners.items()}
    return _listed([value if names == value else f"{value} ({names})" for value, names in whose.items()], "or")


def methods_paragraph(groups: list[Results]) -> str:
    return " ".join([*_of_training(groups), *_of_scoring(groups)])


def _of_training(groups: list[Results]) -> Iterator[str]:
    arms = [_Arm(arm, results) for results in groups for arm, runs in results.runs.items() if runs]
    if not arms:
        return

    def of_budget(name: str, style: str = "") -> str:
        return _said(arms, lambda arm: format(getattr(arm.budget, name), style))

    yield (
        f"We train {_said(arms, lambda arm: arm.recipe.model)} at {_scales(groups)} on "
        f"{_said(arms, lambda arm: arm.runs[0].config.train_data)}, {_said(arms, _start)}, for "
        f"{of_budget('steps', ',')} steps with the loss {_said(arms, lambda arm: arm.recipe.loss)}."
    )
    yield from wording.fft_losses(arm.recipe for arm in arms)
    yield from _where_used(arms, "variant", "The network is changed by {}")
    yield (
        f"Each step takes {of_budget('batch_size')} random patches of {of_budget('patch_size')} pixels square in the "
        "high-resolution image, randomly flipped and turned by multiples of 90 degrees."
    )
    yield from _of_inputs("training", [job.data.train for results in groups for job in results.jobs.values()])
    yield from _where_used(arms, "degradation", "The inputs are degraded by {}")
    yield from _where_used(arms, "augmentation", "Each batch is further augmented by {}")
    yield f"The optimiser is {_said(arms, _optimizer)}."
    yield from _of_muon([arm for arm in arms if arm.budget.optimizer == "Muon"])
    yield f"The learning rate is {of_budget('learning_rate', 'g')}, {_said(arms, _schedule)}."
    if all(results.jobs for results in groups):  # A stored run does not say where its rate came from.
        yield f"It was {_said(arms, _choice_of_rate)}."
    yield from _of_tuning(groups)
    yield from _where_used(arms, "loss_learning_rate", "The loss's own parameters have the rate {}")
    yield from _where_used(arms, "gradient_clip", "The gradient's norm is clipped at {}")
    yield from _where_used(arms, "ema", "We evaluate a moving average of the weights, with decay {}")
    yield from _of_seeds([arm.runs for arm in arms])


def _scales(groups: list[Results]) -> str:
    scales = {images.scale for results in groups for images in results.tests}
    scales |= {run.config.recipe.budget.scale for results in groups for runs in results.runs.values() for run in runs}
    return _listed([f"×{scale}" for scale in sorted(scales)])


def _where_used(arms: list[_Arm], setting: str, sentence: str) -> Iterator[str]:
    def value_of(arm: _Arm) -> Any:
        return getattr(arm.recipe if setting == "variant" else arm.budget, setting)

    if users := [arm for arm in arms if value_of(arm) not in (None, NONE, NO_AUGMENTATION, NO_VARIANT)]:
        ending = "." if len(users) == len(arms) else ", in the arms that use this."
        yield sentence.format(_said(users, value_of)) + ending


def _start(arm: _Arm) -> str:
    if (job := arm.results.jobs.get(arm.key)) and job.start:
        return f"from the trained weights {job.start.name}"
    return "from trained weights" if arm.budget.start_weights else _STARTS[arm.budget.start]


def _of_inputs(kind: str, sets: list[ImageSet]) -> Iterator[str]:
    has_file = {entry.has_lr_file for images in sets for entry in images.entries}
    if has_file == {True}:
        yield f"The {kind} inputs are those that come with the data."
    elif has_file == {False}:
        yield f"The {kind} inputs are made by antialiased bicubic downscaling."
    elif has_file:
        yield f"The {kind} inputs that do not come with the data are made by antialiased bicubic downscaling."


def _schedule(arm: _Arm) -> str:
    name = arm.budget.schedule
    keywords = arm.recipe.keywords_of("schedule", name)
    warm_up, least, milestones = map(keywords.get, ("warm_up", "least_rate", "milestones"))
    shapes = {
        "one_cycle": "falling linearly to zero",
        "cosine": f"falling to {least or 'zero'} along a cosine",
        "halving": "halved after each quarter of the steps",
        "constant": "held constant",
    }
    if name not in shapes:
        given = ", ".join(f"{keyword} {value}" for keyword, value in keywords.items())
        return f"under the schedule {name}" + (f" with {given}" if given else "")
    times = sorted(Counter[int](milestones).items())
    places = [f"{step:,}" + f" ({count} times)" * (count > 1) for step, count in times]
    shape = f"halved after {_listed(places)} steps" if milestones else shapes[name]
    if warm_up or (warm_up is None and name == "one_cycle"):
        length = f"{warm_up:,} steps" if warm_up else "10% of the steps"
        return f"rising linearly over the first {length} and then {shape}"
    return shape


def _optimizer(arm: _Arm) -> str:
    budget = arm.budget
    details = [f"{name} {value}" for name, value in budget.optimizer_options.items()]
    if budget.optimizer in ("Adam", "AdamW") and "betas" not in budget.optimizer_options:
        details.append(f"betas 0.9 and {budget.beta2:g}")
    name = f"{budget.optimizer} ({', '.join(details)})" if details else budget.optimizer
    return f"{name} together with Adam" if budget.optimizer == "Muon" else f"{name} for all parameters"


def _of_muon(arms: list[_Arm]) -> Iterator[str]:
    if not arms:
        return
    layers = _said(arms, lambda arm: "convolutions" + " and linear layers" * (arm.runs[0].config.format >= 4))
    yield f"Muon trains the weights of the inner {layers}."
    if all(arm.results.jobs and arm.runs[0].config.format >= 4 and arm.results.network_of(arm.key) for arm in arms):
        yield f"Their share of the parameters is {_said(arms, _share_of_muon)}."
    yield (
        f"Adam, with betas 0.9 and {_said(arms, lambda arm: f'{arm.budget.beta2:g}')} and at the same rate, trains the "
        "rest: layers from or to RGB, depthwise kernels, biases, gains and tables."
    )


def _share_of_muon(arm: _Arm) -> str:
    network: Any = arm.results.network_of(arm.key)
    counts = [sum(weights.numel() for weights in group["params"]) for group in Muon.groups_of(network)]
    return f"{counts[0] / sum(counts):.0%}"


def _choice_of_rate(arm: _Arm) -> str:
    results = arm.results
    tuning = results.tunings.get(arm.key)
    if tuning and tuning.name == "learning_rate":
        words, rate = "tuned for each arm", tuning.value(tuning.best)
    elif (trials := results.rate_trials.get(arm.key)) and not trials.problem:
        tried = trials.settings.steps
        words = f"chosen for each network on validation images, by trials of {tried:,} steps with L1 and another seed"
        if arm.budget.steps > tried:
            words += ", and lowered by the ratio of the lengths to the power 0.32"
        rate = for_more_steps(trials.value(trials.best), tried, arm.budget.steps)
    elif arm.key in results.arms_at_our_rates:
        return "a default, not tuned in this study"
    else:
        return "set beforehand"
    return words if arm.budget.learning_rate >= rate else f"{words}, then lowered since a run blew up"


def _of_tuning(groups: list[Results]) -> Iterator[str]:
    if tuned := sorted({name for results in groups for name in results.tuned_settings}):
        is_everywhere = all(results.tunings.keys() == results.runs.keys() for results in groups)
        arms = "each arm" if is_everywhere else "the tuned arms"
        yield f"For {arms}, {_listed(tuned)} was chosen on validation images with a separate seed."


def _of_seeds(by_arm: list[list[Run]]) -> Iterator[str]:
    precisions = _listed([_PRECISIONS[runs[0].config.recipe.budget.precision] for runs in by_arm], "or")
    yield f"Training is in {precisions}, on {_listed([runs[0].provenance['device'] for runs in by_arm])}."
    if max(map(len, by_arm)) == 1:
        yield "Each network is trained once, and we report its final weights."
        return
    yield (
        f"Each network is trained with {_listed([str(len(runs)) for runs in by_arm], 'or')} seeds, and we report means "
        "over their final weights. Runs with the same seed see the same patches, so differences are paired by seed, "
        "and intervals are t intervals over seeds."
    )


def _of_scoring(groups: list[Results]) -> Iterator[str]:
    sets = []
    for results in groups:
        counts = results.scores.groupby("dataset", sort=False).image.nunique()
        sets += [f"{name} ({count} {'image' if count == 1 else 'images'})" for name, count in counts.items()]
    degradations = [images.degradation for results in groups for images in results.tests]
    yield f"We test at {_scales(groups)} on {_listed(sets)}."
    yield from _of_inputs("test", [images for results in groups for images in results.tests])
    if degraded := [each for each in degradations if each != NONE]:
        also = ", and also tested as they are" if NONE in degradations else ""
        yield f"They are degraded by {_listed(degraded, 'or')}{also}."
    yield (
        f"Outputs are clamped and rounded to 8 bits, scored {_PROTOCOLS[groups[0].primary[1]]}, and the scores are "
        "averaged over images."
    )
    if any(replicate.passes > 1 for results in groups for replicate in results.replicates):
        yield "A + marks a self-ensemble: the mean of a network's results for eight flips and turns of the input."
    yield wording.how_costs_are_counted(*groups)
