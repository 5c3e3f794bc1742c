"""`python -m benchmarks.shipped` trains the shipped models again, on the pictures of `benchmarks.pictures`."""

from pathlib import Path

from torch import Tensor

from srcaps_lib import train
from srcaps_lib.images.filters import luminance
from srcaps_lib.losses import LOSSES

_ALL = {"validation_data": "data/291_validation", "validations": 10, "batch_size": 8, "patch_size": 96}
_ALL |= {"optimizer_options": {"weight_decay": 0.05, "momentum": 0.95}, "compile": True, "precision": "bf16"}
_WITH_FLAT = {"train_data": "data/291_train,data/291_flat", "steps": 9000, "loss": "l1+10*l2+0.6*worst_flat"}
_EIGHT_SIZES, _DAMAGE = "data/291_train,data/291_more,data/291_flat", "noise=0..5+jpeg=25..100"
STAGES: dict[str, dict[str, object]] = {
    "base": {"train_data": "data/291_train", "steps": 19_000, "learning_rate": 2e-3},
    "flat": _WITH_FLAT | {"learning_rate": 5e-4},
    "pretrained": {"train_data": _EIGHT_SIZES, "steps": 600, "learning_rate": 1.2e-4}
    | {"loss": "luma_error+0.2*l1+0.3*worst_flat"},
    "jpeg": _WITH_FLAT | {"learning_rate": 1e-3, "degradation": f"{_DAMAGE}+clean=0.3"},
    "photo": {"train_data": f"{_EIGHT_SIZES},data/291_more_flat", "steps": 2400, "learning_rate": 2e-4}
    | {"loss": "l1+10*l2+0.5*luma_error+worst_flat", "degradation": f"{_DAMAGE}+clean=0.4"},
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
    base = trained("base", train(preset="pretrained").runs[0])
    print("pretrained:", trained("pretrained", trained("flat", base)))
    print("photo:", trained("photo", trained("jpeg", base)))
