"""A methods paragraph, made from what the runs recorded."""

from collections.abc import Callable, Iterator
from typing import Any

from srcaps_lib.augmentations import NO_AUGMENTATION
from srcaps_lib.models import NO_VARIANT
from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.data.degradation import NONE
from srcaps_lib.workbook.runs import Run, RunConfig
from srcaps_lib.workbook.studies.results import Results

_SCHEDULES = {
    "one_cycle": "rising linearly over the first 10% of the steps and then falling linearly to zero",
    "cosine": "falling to zero along a cosine",
    "halving": "halved after each quarter of the steps",
    "constant": "held constant",
}
_PRECISIONS = {"float32": "float32", "bf16": "mixed bfloat16 precision", "float16": "mixed float16 precision"}
_STARTS = {"interpolating": "from weights that interpolate their input", "random": "from random weights"}
_PROTOCOLS = {
    "y": "on the luminance channel of YCbCr (BT.601), with as many pixels cut from each border as the scale",
    "rgb": "on all RGB channels of the whole image",
}


def _listed(items: list[str], last: str = "and") -> str:
    items = list(dict.fromkeys(items))
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} {last} {items[-1]}"


def methods_paragraph(groups: list[Results]) -> str:
    return " ".join([*_of_training(groups), *_of_scoring(groups)])


def _of_training(groups: list[Results]) -> Iterator[str]:
    by_arm = [runs for results in groups for runs in results.runs.values() if runs]
    if not by_arm:
        return
    configs = [runs[0].config for runs in by_arm]

    def said(of_config: Callable[[RunConfig], object]) -> str:
        """Each value that an arm has."""
        return _listed([str(of_config(config)) for config in configs], "or")

    def of_budget(name: str, style: str = "") -> str:
        return said(lambda config: format(getattr(config.recipe.budget, name), style))

    yield (
        f"We train {said(lambda config: config.recipe.model)} at {_scales(groups)} on "
        f"{said(lambda config: config.train_data)}, {_starts(groups, configs)}, for {of_budget('steps', ',')} steps "
        f"with the loss {said(lambda config: config.recipe.loss)}."
    )
    yield from _where_used([config.recipe.variant for config in configs], "The network is changed by {}")
    yield (
        f"Each step takes {of_budget('batch_size')} random patches of {of_budget('patch_size')} pixels square in the "
        "high-resolution image, randomly flipped and turned by multiples of 90 degrees."
    )
    yield from _of_inputs("training", [job.data.train for results in groups for job in results.jobs.values()])
    yield from _where_used(_values(configs, "degradation"), "The inputs are degraded by {}")
    yield from _where_used(_values(configs, "augmentation"), "Each batch is further augmented by {}")
    yield (
        f"The optimiser is {said(_optimizer)}. The learning rate is {of_budget('learning_rate', 'g')}, "
        f"{said(_schedule)}."
    )
    yield from _of_extras(groups, configs)
    yield from _of_seeds(by_arm)


def _scales(groups: list[Results]) -> str:
    scales = {images.scale for results in groups for images in results.tests}
    scales |= {run.config.recipe.budget.scale for results in groups for runs in results.runs.values() for run in runs}
    return _listed([f"×{scale}" for scale in sorted(scales)])


def _values(configs: list[RunConfig], setting: str) -> list[Any]:
    return [getattr(config.recipe.budget, setting) for config in configs]


def _where_used(values: list[Any], sentence: str) -> Iterator[str]:
    used = [str(value) for value in values if value not in (None, NONE, NO_AUGMENTATION, NO_VARIANT)]
    if used:
        ending = "." if len(used) == len(values) else ", in the arms that use this."
        yield sentence.format(_listed(used, "or")) + ending


def _starts(groups: list[Results], configs: list[RunConfig]) -> str:
    names = [job.start.name for results in groups for job in results.jobs.values() if job.start]
    fine_tuned = f"from the trained weights {_listed(names, 'or')}" if names else "from trained weights"
    budgets = [config.recipe.budget for config in configs]
    return _listed([fine_tuned if budget.start_weights else _STARTS[budget.start] for budget in budgets], "or")


def _of_inputs(kind: str, sets: list[ImageSet]) -> Iterator[str]:
    has_file = {entry.has_lr_file for images in sets for entry in images.entries}
    if has_file == {True}:
        yield f"The {kind} inputs are those that come with the data."
    elif has_file == {False}:
        yield f"The {kind} inputs are made by antialiased bicubic downscaling."
    elif has_file:
        yield f"The {kind} inputs that do not come with the data are made by antialiased bicubic downscaling."


def _schedule(config: RunConfig) -> str:
    name = config.recipe.budget.schedule
    return _SCHEDULES.get(name, f"under the schedule {name}")


def _optimizer(config: RunConfig) -> str:
    budget = config.recipe.budget
    details = [f"{name} {value}" for name, value in budget.optimizer_options.items()]
    if budget.optimizer == "Muon":
        details.append(
            f"for the inner convolutions and linear layers, and Adam with betas 0.9 and {budget.beta2:g} for the rest"
        )
    elif budget.optimizer in ("Adam", "AdamW") and "betas" not in budget.optimizer_options:
        details.append(f"betas 0.9 and {budget.beta2:g}")
    return f"{budget.optimizer} ({', '.join(details)})" if details else budget.optimizer


def _of_extras(groups: list[Results], configs: list[RunConfig]) -> Iterator[str]:
    if tuned := sorted({name for results in groups for name in results.tuned_settings}):
        is_everywhere = all(results.tunings.keys() == results.runs.keys() for results in groups)
        arms = "each arm" if is_everywhere else "the tuned arms"
        yield f"For {arms}, {_listed(tuned)} was chosen on validation images with a separate seed."
    yield from _where_used(_values(configs, "loss_learning_rate"), "The loss's own parameters have the rate {}")
    yield from _where_used(_values(configs, "gradient_clip"), "The gradient's norm is clipped at {}")
    yield from _where_used(_values(configs, "ema"), "We evaluate a moving average of the weights, with decay {}")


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
    yield str(groups[0].meter)
