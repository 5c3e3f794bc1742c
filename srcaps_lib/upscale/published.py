"""Published weights. What a file does not record is found by a probe with a built-in picture."""

import math
import re
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from srcaps_lib.errors import StorageError
from srcaps_lib.models import build_model
from srcaps_lib.models.layers import DIV2K_MEAN
from srcaps_lib.models.rcan import ChannelAttention
from srcaps_lib.upscale.probe_picture import probe_in_words, probe_psnr, restores, try_pixel_ranges
from srcaps_lib.workbook.networks import community
from srcaps_lib.workbook.networks.building import Weights
from srcaps_lib.workbook.networks.description import Architecture, note_down
from srcaps_lib.workbook.networks.layout import is_derived
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.settings.keywords import stored_keywords

Shift = tuple[Tensor, Tensor]  # A matrix (3, 3) and an offset (3,), applied to each pixel.

# The official code's and BasicSR's parts, in the order of the layers.
_SECTIONS = ("head", "conv_first", "body", "conv_after_body", "tail", "upsample", "conv_last")


def as_community_network(weights: Weights) -> nn.Module | None:
    network = community.recognised(weights)
    if network is None:
        return None
    with explained(f"This {network.name} cannot enlarge a picture"):
        _, note = try_pixel_ranges(network, network.scale, type(network).read_pixels_as, network.scales_its_pixels)
    note_down(network, notes=(f"Read by spandrel as {', '.join([network.name, *network.tags])}. {note}",))
    return network


def as_edsr_or_rcan(weights: Weights) -> nn.Module | None:
    """The network's kind, size and scale follow from the names and shapes. None if they are another network's."""
    found = _recognised(weights)
    return _best_reading(*found) if found else None


def _recognised(stored: Weights) -> tuple[str, int, dict[str, Any], Weights, list[Shift]] | None:
    """The model's name, scale and options, its weights under our names, and the file's mean-shift layers."""

    def count(pattern: str) -> int:
        return sum(re.fullmatch(pattern, key) is not None for key in stored)

    def position(key: str) -> tuple[int, list[float], bool]:
        numbers = [*map(float, re.findall(r"\d+", key)), math.inf]  # BasicSR's unnumbered layer ends its group.
        return _SECTIONS.index(key.split(".")[0]), numbers, key.endswith("bias")

    try:
        stored = {key: value.float() for key, value in stored.items() if not is_derived(key, value)}
        shifts = [
            (stored.pop(f"{layer}.weight").view(3, 3), stored.pop(f"{layer}.bias"))
            for layer in ("sub_mean", "add_mean")
            if f"{layer}.weight" in stored
        ]
        tensors = [stored[key] for key in sorted(stored, key=position)]
        features, steps = len(tensors[0]), count(r"(tail\.0|upsample)\.\d+\.weight")
        scale = math.isqrt(len(tensors[-3]) // features) ** steps
        options: dict[str, Any]
        if gates := count(r"body\.\d+\..*\.(conv_du\.0|attention\.1)\.weight"):
            layers = count(r"body\.0\..*\.(conv_du\.0|attention\.1)\.weight")
            name = "rcan"
            options = {"blocks": gates // layers, "layers": layers, "reduction": features // len(tensors[6])}
        else:
            name, options = "edsr", {"blocks": count(r"body\.\d+\.(body\.0|conv1)\.weight")}
        with community.no_larger_than(stored):
            model = build_model(name, scale, features=features, **options)
        weights = dict(zip(model.state_dict(), tensors, strict=True))
        model.load_state_dict(weights)
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return None
    return name, scale, {"features": features, **options}, weights, shifts


def _best_reading(name: str, scale: int, options: dict[str, Any], weights: Weights, shifts: list[Shift]) -> nn.Module:
    """A file does not record how its code scaled pixels and residuals, or whether it shifted the mean. So try each."""

    def read(white: int, is_shifted: bool, residual_scale: float) -> Any:
        mean = white * torch.tensor(DIV2K_MEAN) if is_shifted else torch.zeros(3)
        used = shifts if is_shifted and len(shifts) == 2 else [(torch.eye(3), -mean), (torch.eye(3), mean)]
        return _convert(name, scale, options, weights, white, used, residual_scale)

    scores = {reading: probe_psnr(read(*reading), scale) for reading in product((255, 1), (True, False), (1.0, 0.1))}
    white, is_shifted, residual_scale = best = max(scores, key=scores.__getitem__)
    result = probe_in_words(scores[best], scale)
    if not restores(scores[best], scale):
        raise StorageError(
            f"It has {name.upper()}'s layers, but no usual residual scale, pixel range or mean shift makes it restore "
            f"a picture: at best {result}. Enlarge the test images with its own code, and evaluate that folder."
        )
    model = read(*best)
    note = (
        f"Read as {name.upper()} with a residual scale of {residual_scale:g}, pixels up to {white} and "
        f"{'a' if is_shifted else 'no'} mean shift. The file does not record these, and they did best: {result}."
    )
    note_down(model, notes=(note,))
    return model


def _convert(
    name: str,
    scale: int,
    options: dict[str, Any],
    weights: Weights,
    white: int,
    shifts: list[Shift],
    residual_scale: float,
) -> nn.Module:
    """Our network for pixels up to 1, with the function that the weights have under these conventions."""
    (into, subtracted), (out_of, added) = shifts
    options = dict(options)
    if name == "edsr":
        options["residual_scale"] = residual_scale
    # The input's offset cannot go into the head's bias, because the head pads with zeros after it.
    mean = -torch.linalg.solve(into, subtracted) / white
    if not torch.allclose(mean, torch.tensor(DIV2K_MEAN), atol=1e-6):
        options |= {"input_mean": tuple(mean.tolist())}
    model: Any = build_model(name, scale, **options)
    note_down(model, scale=scale, architecture=Architecture(name, stored_keywords("model", name, "", options)))
    # Convolutions and ReLU commute with the pixels' range. RCAN's gates do not, so they get it back.
    model.load_state_dict({key: value / white if key.endswith("bias") else value for key, value in weights.items()})
    for block in model.modules():
        if isinstance(block, nn.Sequential) and isinstance(gate := block[-1], ChannelAttention):
            for tensor in (*block[-2].parameters(), gate.reduce.bias):
                tensor.mul_(residual_scale)  # type: ignore[union-attr]
            gate.expand.weight.mul_(white / residual_scale)
            gate.expand.bias.mul_(white)  # type: ignore[union-attr]
    head, last = model.head, model.tail.upnet.to_rgb
    head.weight.copy_(torch.einsum("oiyx,ic->ocyx", head.weight, into))
    last.weight.copy_(torch.einsum("co,oiyx->ciyx", out_of, last.weight))
    last.bias.copy_(out_of @ last.bias + added / white - torch.tensor(DIV2K_MEAN))
    return model
