"""Runs of formats 1, 2 and 3, read as today's. Nothing else in the library knows of them."""

import re
from contextlib import suppress
from typing import Any

from torch import nn, optim

from srcaps_lib.errors import SettingsError
from srcaps_lib.losses.building import loss_terms
from srcaps_lib.models.building import MODELS, SIZES, model_options
from srcaps_lib.optimizers import Muon
from srcaps_lib.workbook.networks.building import build_network
from srcaps_lib.workbook.networks.community import COMMUNITY
from srcaps_lib.workbook.networks.starting_weights import seeded

_TORCHS_MOMENTUM = 0.95  # They left it unsaid.
# Format 1 does not say what its metrics did.
_SAMPLES_OF_FORMAT_1 = {
    "y/psnr": [39.95668, 20.10328],
    "y/ssim": [0.9631548, 0.2954221],
    "y/three_psnr": [39.93862, 20.08486],
    "y/three_ssim": [0.9812893, 0.2990801],
    "y/psnr_horizontal": [40.11638, 20.13211],
    "y/psnr_vertical": [40.00845, 20.07804],
    "y/psnr_diagonal": [39.97832, 20.07555],
    "y/diagonal_gap": [-0.080564, -0.02783843],
    "rgb/psnr": [35.18475, 15.41859],
    "rgb/ssim": [0.9183312, 0.2309679],
    "rgb/ms_ssim": [0.981288, 0.6157768],
    "rgb/flip": [0.0505063, 0.2911159],
}
_OUR_NETWORKS_THEN = {
    *("srcaps", "edsr", "rdn", "rcan", "wdsr", "srcnn", "spandrel", "none", "no_capsules", "uniform_routing"),
    *("edge_input", "region_input", "coordconv", "interpolation_skip", "partial_conv", "multi_scale"),
}
_DRAWN_IN_TURN = "training version 1"  # Its starting weights came from one stream, and not each from its name.


def config(stored: dict[str, Any], folder_name: str) -> dict[str, Any]:
    """config.json. Its code gets hashes that today's never has, so only `reuse any` takes such a run."""
    if stored["format"] >= 4:
        return stored
    recipe, budget = dict(stored["recipe"]), dict(stored["recipe"]["budget"])
    code = {name: found for name, found in recipe.pop("definitions").items() if name != "terms"}
    if stored["format"] == 1 and "adaptive" not in recipe["loss"] and not code:
        budget["loss_learning_rate"] = None  # It stored that rate also where none was used.
    if budget["optimizer"] == "Muon":
        budget["optimizer_options"] = {"momentum": _TORCHS_MOMENTUM} | budget["optimizer_options"]
    code["training"] = f"training version {budget.pop('training_version')}"
    if edit := re.search(r"-[0-9a-f]{10}-(\d+)$", folder_name):  # The library's own code had been edited.
        code[f"edit {edit[1]}"] = ""
    keywords: dict[str, dict[str, Any]] = {}
    for label, values in recipe.get("keywords", {}).items():
        kind, name = label.split(" ", 1)
        keywords.setdefault(kind, {})[name] = values
    recipe |= {"terms": _terms(recipe["loss"]), "keywords": keywords, "budget": budget, "code": code}
    upgraded = stored | {"recipe": recipe, "pieces": {"the library's release": ""}, "size": _nearest_size(recipe)}
    if not stored.get("start_checksum"):  # Before format 3, all seeds of a recipe began from one network.
        upgraded["start_origin"] = budget.get("start_weights")
    return upgraded


def _nearest_size(recipe: dict[str, Any]) -> str | None:
    if recipe["model"] not in MODELS:
        return None
    chosen = recipe["options"].items()
    shared = {size: sum(pair in chosen for pair in model_options(recipe["model"], size).items()) for size in SIZES}
    return max(("small", *SIZES), key=shared.__getitem__)


def _terms(loss: str) -> dict[str, float]:
    with suppress(SettingsError):  # The user's entries may not be registered now.
        return loss_terms(loss)
    return {term.rpartition("*")[2]: float(term.rpartition("*")[0] or 1) for term in re.split(r"(?<!\de)\+", loss)}


def network(config: Any) -> nn.Module | None:
    """As it was built for training, since it may have drawn something that its weights do not hold. None if as now."""
    recipe = config.recipe
    if recipe.code.get("training") != _DRAWN_IN_TURN or recipe.model == COMMUNITY:
        return None
    with seeded(config.seed):
        built = build_network(recipe.architecture, recipe.budget.scale)
    if config.format == 1:  # Its networks were trained with this overwritten.
        built.scale = recipe.budget.scale
    return built


def metrics_behind_scores(record: dict[str, Any] | None, config: Any) -> dict[str, Any]:
    """From scores.json, which format 1 lacks. None of the metrics, if the scores may be of another network.

    Before format 3, scoring took shortcuts that only our own networks allow, without checking.
    """
    if config and config.format < 3 and not (record and ("format" in record or record.get("is_by_forward"))):
        recipe = config.recipe
        has_own_code = any(f"{kind} {name}" in recipe.code for kind, name in recipe.network_entries)
        if has_own_code or not {recipe.model, *recipe.variant.split("+")} <= _OUR_NETWORKS_THEN:
            return {}
    if record is None:
        return {name: {"sample": sample} for name, sample in _SAMPLES_OF_FORMAT_1.items()}
    if "format" in record:
        return record["metrics"]
    return {
        name: {"sample": found["at 0.03"] + found["at 0.3"]} | ({"code": found["source"]} if found["source"] else {})
        for name, found in record["metrics"].items()
    }


def checkpoint(stored: dict[str, Any], network: nn.Module | None, optimizer: optim.Optimizer | None) -> dict[str, Any]:
    """last.ckpt, for this network and optimiser. One that held the user's plain attributes cannot be resumed."""
    if "objective" not in stored:
        return stored

    def under(prefix: str, weights: dict[str, Any]) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}

    names = stored.get("term_names", ())
    return stored | {
        "step": 0 if stored.get("held") else stored["step"],
        "network": under("model.", stored["objective"]),
        "loss": under("loss.", stored["objective"]),
        "optimizer": _optimizer_state(stored["optimizer"], network, optimizer) if network and optimizer else None,
        "average": under("module.", stored.get("average") or {}),
        "scaler": stored.get("scaler", {}),
        "recent_terms": [dict(zip(names, terms.tolist(), strict=False)) for terms in stored["unrecorded"] if names],
    }


def _optimizer_state(stored: dict[str, Any], network: nn.Module, optimizer: optim.Optimizer) -> dict[str, Any]:
    groups = optimizer.state_dict()["param_groups"]
    if not isinstance(optimizer, Muon):
        merged = [
            ours | theirs | {"lr": ours["lr"]} for ours, theirs in zip(groups, stored["param_groups"], strict=False)
        ]
        return {"state": stored["state"], "param_groups": merged}
    # Muon had the inner 4-D kernels, and an Adam of its own had the rest, with the loss's parameters last.
    trained = [weights for group in optimizer.param_groups for weights in group["params"]]
    own = dict.fromkeys(network.parameters())
    kernels = dict.fromkeys(weights for weights in own if weights.ndim == 4 and min(weights.shape[:2]) > 3)
    rest = [weights for weights in own if weights not in kernels] + [each for each in trained if each not in own]
    states = {weights: stored["muon"]["state"].get(index) for index, weights in enumerate(kernels)}
    states |= {weights: stored["state"].get(index) for index, weights in enumerate(rest)}
    for weights in optimizer.param_groups[0]["params"]:
        if "exp_avg" in (states[weights] or {}):
            states[weights] = {"momentum_buffer": states[weights]["exp_avg"].movedim(1, -1).flatten(1)}
    return {
        "state": {index: states[each] for index, each in enumerate(trained) if states[each]},
        "param_groups": groups,
    }
