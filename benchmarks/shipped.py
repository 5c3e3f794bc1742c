"""`python -m benchmarks.shipped` trains the shipped models again, on the pictures of `benchmarks.pictures`."""

from pathlib import Path

from torch import Tensor

from srcaps_lib import train
from srcaps_lib.images.filters import luminance
from srcaps_lib.losses import LOSSES

_ALL = {"validation_data": "data/291_validation", "validations": 10, "batch_size": 8, "patch_size": 96}
_ALL |= {"optimizer_options": {"weight_decay": 0.05, "momentum": 0.95}, "compile": True, "precision": "bf16"}
_PHOTOS, _FLAT = "data/291_train,data/291_more", "data/291_flat"
STAGES: dict[str, dict[str, object]] = {
    "base": {"train_data": "data/291_train", "steps": 19_000, "learning_rate": 2e-3},
    "flat": {"train_data": f"data/291_train,{_FLAT}", "steps": 9000, "learning_rate": 5e-4}
    | {"loss": "l1+10*l2+0.6*worst_flat"},
    "pretrained": {"train_data": f"{_PHOTOS},{_FLAT}", "steps": 600, "learning_rate": 1.2e-4}
    | {"loss": "luma_error+0.2*l1+0.3*worst_flat"},
    "long": {"train_data": _PHOTOS, "steps": 18_000, "learning_rate": 1.3e-3, "loss": "luma_error+0.2*l1"},
    "photo": {"train_data": f"{_PHOTOS},{_FLAT},data/291_more_flat", "steps": 7000, "learning_rate": 9e-4}
    | {"loss": "luma_error+l1+1.5*worst_flat", "degradation": "noise=0..5+jpeg=25..100+clean=0.3"},
}


def luma_error(sr: Tensor, hr: Tensor) -> Tensor:
    """Each patch's root mean square error on Y, which is what PSNR measures. The floor quiets flat patches."""
    return ((luminance(sr.clamp(0, 1)) - luminance(hr)).square().flatten(1).mean(1) + 2e-5).sqrt().mean()


def worst_flat(sr: Tensor, hr: Tensor) -> Tensor:
    """The 16 largest errors of each flat patch. They lie in its corners, which a mean hardly notices."""
    is_flat = (hr == hr[..., :1, :1]).flatten(1).all(1)
    return ((sr.clamp(0, 1) - hr).abs().flatten(1).topk(16).values.mean(1) * is_flat).mean()


def trained(stage: str, start: Path) -> Path:
    LOSSES.update(luma_error=luma_error, worst_flat=worst_flat)
    result = train(**_ALL | STAGES[stage], start=start, metrics="psnr", protocols="y")
    result.raise_for_failures()
    return result.runs[0]


if __name__ == "__main__":
    flat = trained("flat", trained("base", train(preset="pretrained").runs[0]))
    print("pretrained:", trained("pretrained", flat))
    print("photo:", trained("photo", trained("long", flat)))
