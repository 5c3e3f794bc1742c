"""A picture of what each chosen loss or variant looks at."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from srcaps_lib.images import bicubic, downscale, filters
from srcaps_lib.models.building import variant_names
from srcaps_lib.report.html import Section, blocks, colour_key, image_source, section
from srcaps_lib.workbook.crops import busiest_window, coloured, heat
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.fingerprints import fresh_copy
from srcaps_lib.workbook.runs.recipe import Recipe
from srcaps_lib.workbook.studies.results import Results
from srcaps_lib.workbook.training.trainee import build_recipes_loss, code_of

_REGION_COLOURS = torch.tensor([[0.87, 0.56, 0.02], [0.0, 0.45, 0.70], [0.93, 0.94, 0.96]])


def region_picture(masks: Tensor) -> Tensor:
    """(1, 3, H, W) masks to RGB: edges orange, texture blue, smooth pale."""
    return torch.einsum("rhw,rc->chw", masks[0], _REGION_COLOURS)


def _coordinates(lr: Tensor) -> Tensor:
    return torch.cat([(filters.coordinates(lr)[0] + 1) / 2, torch.full_like(lr[0, :1], 0.5)])


# A variant's explanation, and its picture from an LR batch.
_IN_PICTURES: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "partial_conv": (
        "weights: 1 inside, 1.5 on sides, 2.25 in corners",
        lambda lr: coloured((filters.border_weights(12, 12, 3) - 1) / 1.25, "viridis"),
    ),
    "coordconv": ("x in red, y in green", _coordinates),
    "edge_input": ("the extra channel", lambda lr: heat(filters.edge_strength(lr)[0, 0])),
    "region_input": ("edge orange, texture blue, smooth pale", lambda lr: region_picture(filters.region_masks(lr))),
}
_IN_WORDS = {
    "multi_scale": "multi_scale: the last three blocks each make an image, and their losses weigh 0.5, 0.5 and 1.",
    "interpolation_skip": "interpolation_skip: bicubic is added to the output, so the network learns only the rest.",
    "uniform_routing": "uniform_routing: one routing iteration, so every input capsule feeds all outputs equally.",
    "no_capsules": "no_capsules: plain convolutions in the same blocks, with about as many parameters.",
}


def mechanisms(results: Results) -> Section:
    jobs = list(results.jobs.values())
    images, side = jobs[0].data.train, jobs[0].recipe.budget.patch_size
    _, whole = images.pair(images.entries[0])
    hr = whole[busiest_window(filters.sobel_edges(whole[None])[0], side)][None]
    lr = downscale(hr, images.scale)
    sr = bicubic(lr, images.scale).requires_grad_()
    tiles = [(hr[0], "HR patch", images.entries[0].name), (sr[0], "Bicubic", "from its LR input")]
    recipes: dict[str, tuple[str, Recipe]] = {}  # One for each loss, with its keywords.
    for arm, job in results.jobs.items():
        keywords = job.recipe.keywords.get("loss")
        if not results.failed(arm):
            recipes.setdefault(repr([job.recipe.loss, keywords]), (results.name(arm), job.recipe))
    for name, recipe in recipes.values():
        # A user's loss may take only its own batch or patch size.
        with suppress(Exception), fresh_copy(code_of(recipe)), seeded(), torch.enable_grad():
            loss = build_recipes_loss(recipe.with_budget(patch_size=side))
            pull = torch.autograd.grad(loss(sr, hr, lr, progress=0.5), sr)[0]
            detail = f"how hard {recipe.loss} pulls on each pixel of bicubic"
            tiles.append((heat(pull[0].nan_to_num().abs().mean(0)), name, detail))
    variants = dict.fromkeys(name for job in jobs for name in variant_names(job.recipe.variant))
    tiles += [(draw(lr), name, detail) for name, (detail, draw) in _IN_PICTURES.items() if name in variants]
    return section(
        "Mechanisms",
        blocks.gallery([(image_source(image), title, detail) for image, title, detail in tiles]),
        colour_key("No pull", "the map's strongest"),
        *(blocks.caption(text) for name, text in _IN_WORDS.items() if name in variants),
    )
