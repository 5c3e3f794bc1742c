"""Other people's weights files. EDSR and RCAN become our networks, and spandrel opens the rest."""

import math
import re
from itertools import product
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from srcaps_lib.base.errors import StorageError
from srcaps_lib.data.sources import built_in_photo
from srcaps_lib.images import bicubic, downscale, read_image
from srcaps_lib.models import build_model, community
from srcaps_lib.models.layers import DIV2K_MEAN
from srcaps_lib.models.rcan import ChannelAttention

Weights = dict[str, Tensor]
Shift = tuple[Tensor, Tensor]  # A matrix (3, 3) and an offset (3,), applied to each pixel.

_WRAPPERS = ("params_ema", "params", "state_dict")
# The official code's and BasicSR's parts, in the order of the layers.
_SECTIONS = ("head", "conv_first", "body", "conv_after_body", "tail", "upsample", "conv_last")
_TRIAL_SIDE = 40  # Input pixels.
_TOLERANCE = 1.0  # dB under bicubic, where a network that was trained for looks may score.


def load_published(path: Path) -> nn.Module:
    """The network's kind, size and scale follow from the file's names and shapes. No code in the file runs."""
    try:
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
            file.seek(0)
            stored = (
                safetensors.torch.load(file.read()) if is_safetensors else torch.load(file, "cpu", weights_only=True)
            )
    except Exception as error:  # A damaged pickle can raise anything.
        raise StorageError(
            f"{path} is damaged, or holds more than plain weights. Save the network's state_dict() alone."
        ) from error
    try:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            found = _as_edsr_or_rcan(stored)
            return (_best_reading(*found) if found else community.from_state_dict(stored)).eval()
    except StorageError as error:
        raise StorageError(f"{path} cannot be used. {error}") from error


def _as_edsr_or_rcan(stored: Any) -> tuple[str, int, dict[str, Any], Weights, list[Shift]] | None:
    """The model's name, scale and options, its weights under our names, and the file's mean-shift layers."""

    def count(pattern: str) -> int:
        return sum(re.fullmatch(pattern, key) is not None for key in stored)

    def position(key: str) -> tuple[int, list[float], bool]:
        numbers = [*map(float, re.findall(r"\d+", key)), math.inf]  # BasicSR's unnumbered layer ends its group.
        return _SECTIONS.index(key.split(".")[0]), numbers, key.endswith("bias")

    try:
        stored = next((stored[wrapper] for wrapper in _WRAPPERS if wrapper in stored), stored)
        stored = {key.removeprefix("module."): value.float() for key, value in stored.items()}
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
            name, options = (
                "rcan",
                {"blocks": gates // layers, "layers": layers, "reduction": features // len(tensors[6])},
            )
        else:
            name, options = "edsr", {"blocks": count(r"body\.\d+\.(body\.0|conv1)\.weight")}
        model = build_model(name, scale, features=features, **options)
        weights = dict(zip(model.state_dict(), tensors, strict=True))
        model.load_state_dict(weights)
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError):
        return None
    return name, scale, {"features": features, **options}, weights, shifts


def _best_reading(name: str, scale: int, options: dict[str, Any], weights: Weights, shifts: list[Shift]) -> nn.Module:
    """A file does not record how its code scaled pixels and residuals, or whether it shifted the mean. So try each."""
    side = _TRIAL_SIDE * scale
    hr = read_image(built_in_photo("astronaut.png"))[None, :, 280 : 280 + side, 120 : 120 + side]
    lr = downscale(hr, scale)

    def psnr(output: Tensor) -> float:
        return -10 * float((output.clamp(0, 1) - hr).square().mean().nan_to_num(1).log10())

    def read(white: int, is_shifted: bool, residual_scale: float) -> Any:
        mean = white * is_shifted * torch.tensor(DIV2K_MEAN)
        used = shifts if is_shifted and len(shifts) == 2 else [(torch.eye(3), -mean), (torch.eye(3), mean)]
        return _convert(name, scale, options, weights, white, used, residual_scale)

    scores = {reading: psnr(read(*reading)(lr)) for reading in product((255, 1), (True, False), (1.0, 0.1))}
    white, is_shifted, residual_scale = best = max(scores, key=scores.__getitem__)
    floor = psnr(bicubic(lr, scale))
    result = f"{scores[best]:.1f} dB on a built-in picture, where bicubic scores {floor:.1f}"
    if scores[best] < floor - _TOLERANCE:
        raise StorageError(
            f"It has {name.upper()}'s layers, but no usual residual scale, pixel range or mean shift makes it restore "
            f"a picture: at best {result}. Enlarge the test images with its own code, and evaluate that folder."
        )
    model = read(*best)
    model.notes = (
        f"Read as {name.upper()} with a residual scale of {residual_scale:g}, pixels up to {white} and "
        f"{'a' if is_shifted else 'no'} mean shift. The file does not record these, and they did best: {result}.",
    )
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
    options = options | ({"residual_scale": residual_scale} if name == "edsr" else {})
    # The input's offset cannot go into the head's bias, because the head pads with zeros after it.
    mean = -torch.linalg.solve(into, subtracted) / white
    if not torch.allclose(mean, torch.tensor(DIV2K_MEAN), atol=1e-6):
        options |= {"input_mean": tuple(mean.tolist())}
    model: Any = build_model(name, scale, **options)
    model.architecture = name, options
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
