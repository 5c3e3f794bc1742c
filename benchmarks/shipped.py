"""`python -m benchmarks.shipped` trains the shipped models again, on the pictures of `benchmarks.pictures`."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.pictures import random_colour
from srcaps_lib import files, train
from srcaps_lib.images import write_image
from srcaps_lib.images.filters import luminance
from srcaps_lib.losses import LOSSES
from srcaps_lib.upscale import load_model, upscale

_ALL = {"validation_data": "data/291_validation", "validations": 10, "batch_size": 8, "patch_size": 96}
_ALL |= {"optimizer_options": {"weight_decay": 0.05, "momentum": 0.95}, "compile": True, "precision": "bf16"}
_EIGHT_SIZES, _DAMAGE = "data/291_train,data/291_more,data/291_flat", "noise=0..5+jpeg=25..100"
_PHOTO_LOSS, _MENDING = "l1+10*l2+0.5*luma_error+worst_flat", {"steps": 1400, "learning_rate": 5e-5}
STAGES: dict[str, dict[str, object]] = {
    "long": {"preset": "pretrained", "blocks": 15, "layers": 1, "exclude": [], "holdout": 0}
    | {"train_data": _EIGHT_SIZES, "steps": 36_000, "loss": "luma_error+0.2*l1+0.3*worst_flat"},
    "pretrained": {"train_data": f"{_EIGHT_SIZES},data/hard_for_pretrained", **_MENDING}
    | {"loss": "luma_error+0.2*l1+0.6*worst_flat+0.6*flat_overshoot"},
    "base": {"train_data": "data/291_train", "steps": 19_000, "learning_rate": 2e-3},
    "jpeg": {"train_data": "data/291_train,data/291_flat", "steps": 9000, "learning_rate": 1e-3}
    | {"loss": "l1+10*l2+0.6*worst_flat", "degradation": f"{_DAMAGE}+clean=0.3"},
    "polish": {"train_data": f"{_EIGHT_SIZES},data/291_more_flat", "steps": 2400, "learning_rate": 2e-4}
    | {"loss": _PHOTO_LOSS, "degradation": f"{_DAMAGE}+clean=0.4"},
    "photo": {"train_data": f"{_EIGHT_SIZES},data/hard_for_photo", **_MENDING}
    | {"loss": f"{_PHOTO_LOSS}+flat_overshoot", "degradation": f"{_DAMAGE}+clean=0.4"},
}


def luma_error(sr: Tensor, hr: Tensor) -> Tensor:
    """Each patch's root mean square error on Y, which is what PSNR measures. The floor quiets flat patches."""
    return ((luminance(sr.clamp(0, 1)) - luminance(hr)).square().flatten(1).mean(1) + 2e-5).sqrt().mean()


def _worst_where_flat(errors: Tensor, hr: Tensor) -> Tensor:
    is_flat = (hr == hr[..., :1, :1]).flatten(1).all(1)
    return (errors.abs().flatten(1).topk(16).values.mean(1) * is_flat).mean()


def worst_flat(sr: Tensor, hr: Tensor) -> Tensor:
    """The 16 largest errors of each flat patch. They lie in its corners, which a mean hardly notices."""
    return _worst_where_flat(sr.clamp(0, 1) - hr, hr)


def flat_overshoot(sr: Tensor, hr: Tensor) -> Tensor:
    """Where a level such as 5 comes out below 0, the clamp leaves `worst_flat` without a gradient."""
    return _worst_where_flat((sr - sr.clamp(0, 1)) * ((hr > 0) & (hr < 1)), hr)


def flat_errors(method: str | Path, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Random colours (N, 3, 1, 1), and for a flat picture of each the largest error of any pixel, all in levels."""
    model, random = load_model(method), np.random.default_rng(seed)
    colours = torch.tensor([random_colour(random) for _ in range(count)]).unique(dim=0)[..., None, None]
    errors = [(255 * upscale(model, (colour / 255).expand(3, 24, 24)) - colour).abs().max() for colour in colours]
    return colours, torch.stack(errors)


def trained(stage: str, start: str | Path) -> Path:
    LOSSES.update(luma_error=luma_error, worst_flat=worst_flat, flat_overshoot=flat_overshoot)
    result = train(**_ALL | STAGES[stage], start=start, metrics="psnr", protocols="y")
    result.raise_for_failures()
    return result.runs[0]


def mended(name: str, start: Path) -> Path:
    """The last stage, which also sees the flat colours that `start` keeps worst."""
    colours, errors = flat_errors(start, 3000, seed=2)
    for index, colour in enumerate(colours[errors.topk(300).indices]):
        write_image(files.resolve(f"data/hard_for_{name}/{index}.png"), (colour / 255).expand(3, 96, 96))
    return trained(name, start)


if __name__ == "__main__":
    print("pretrained:", mended("pretrained", trained("long", "interpolating")))
    base = trained("base", train(preset="pretrained").runs[0])
    print("photo:", mended("photo", trained("polish", trained("jpeg", base))))
