"""The three designs of a study: one run, ideas against a shared control, and models against each other."""

from itertools import product

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.config import Settings
from srcaps_lib.experiments.results import BICUBIC, CONTROL
from srcaps_lib.experiments.study import Study, load_data, plan, run_study
from srcaps_lib.models import NO_VARIANT
from srcaps_lib.runs.recipe import make_recipe

__all__ = ["plan_ablation", "plan_baselines", "plan_training", "run_study"]

DEFAULT_MODEL = "srcaps"
HEADLINE_LOSS = "sobel_l1"
PAPER_MODELS = (DEFAULT_MODEL, "edsr", "rdn", "rcan", "wdsr", "srcnn")
PAPER_LOSSES = ("l1", "adaptive")


def training_choices(settings: Settings) -> list[str]:
    """The one model, loss and variant of a single run."""
    choices = []
    for name, default in (("model", DEFAULT_MODEL), ("loss", settings.control_loss), ("variant", NO_VARIANT)):
        given = getattr(settings, name) or (default,)
        if len(given) > 1:
            raise SettingsError(f"Training takes one {name}, not {', '.join(given)}. The ablation notebook takes many.")
        choices.append(given[0])
    return choices


def plan_training(settings: Settings) -> Study:
    """One run, beside bicubic."""
    choices, data = training_choices(settings), load_data(settings)
    recipe = make_recipe(settings, data.train, *choices)
    return plan(settings, data, {recipe.label: recipe}, {recipe.label: BICUBIC}, (settings.seed,))


def plan_ablation(settings: Settings) -> Study:
    """A control, and one arm for each loss, each variant and each model after the first."""
    model, *other_models = settings.model or (DEFAULT_MODEL,)
    variants = [variant for variant in settings.variant if variant != NO_VARIANT]
    losses = settings.loss or (() if variants or other_models else (HEADLINE_LOSS,))
    arms = [
        (CONTROL, model, settings.control_loss, NO_VARIANT),
        *((loss, model, loss, NO_VARIANT) for loss in losses),
        *((variant, model, settings.control_loss, variant) for variant in variants),
        *((other, other, settings.control_loss, NO_VARIANT) for other in other_models),
    ]
    names = [BICUBIC, *(name for name, *_ in arms)]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise SettingsError(f"Two arms would be named {repeated.pop()!r}. Register yours under another name.")
    data = load_data(settings)
    recipes = {name: make_recipe(settings, data.train, *choices) for name, *choices in arms}
    return plan(settings, data, recipes, dict.fromkeys(names[2:], CONTROL), tuple(range(settings.seeds)))


def plan_baselines(settings: Settings) -> Study:
    """Each model with each loss. The first model is the control of the others, loss by loss."""
    models, losses = settings.model or PAPER_MODELS, settings.loss or PAPER_LOSSES
    data = load_data(settings)
    recipes = {f"{m} {loss}": make_recipe(settings, data.train, m, loss) for m, loss in product(models, losses)}
    controls = {f"{models[0]} {loss}": f"{models[0]} {losses[0]}" for loss in losses[1:]}
    controls |= {f"{model} {loss}": f"{models[0]} {loss}" for model, loss in product(models[1:], losses)}
    return plan(settings, data, recipes, controls, tuple(range(settings.seeds)))
