"""One tiny step of a recipe, so that a study's last arm cannot fail on its settings days after the first began."""

import torch

from srcaps_lib.base.errors import SettingsError, WorkbookError
from srcaps_lib.runs.recipe import Recipe
from srcaps_lib.training.stepper import Stepper, make_fabric


def rehearse(recipe: Recipe) -> None:
    scale = recipe.budget.scale
    side = min(recipe.budget.patch_size // scale, 12)
    # Users' own losses and models may need the real patch size.
    patch_size = recipe.budget.patch_size if recipe.definitions else side * scale
    small = recipe.model_copy(update={"budget": recipe.budget.model_copy(update={"patch_size": patch_size})})
    with torch.random.fork_rng(devices=[]):
        hr = torch.randint(256, (2, 3, patch_size, patch_size), dtype=torch.uint8)
        hr = hr.contiguous(memory_format=torch.channels_last)
        lr = hr[..., ::scale, ::scale]
        try:
            stepper = Stepper(small, 0, make_fabric(torch.device("cpu"), "float32"))
            if (shape := stepper.model(lr / 255).shape) != hr.shape:
                raise SettingsError(
                    f"{recipe.model} turns {tuple(lr.shape)} into {tuple(shape)}, not {tuple(hr.shape)}."
                )
            stepper.step(0, lr, hr)
        except WorkbookError:
            raise
        except Exception as error:
            raise SettingsError(
                f"{recipe.label} cannot take a step with {recipe.budget.optimizer}: {type(error).__name__}: {error}"
            ) from error
