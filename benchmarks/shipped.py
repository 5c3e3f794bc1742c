"""`python -m benchmarks.shipped` trains the shipped models again, on the pictures of `benchmarks.pictures`."""

from pathlib import Path

from torch import Tensor

from srcaps_lib import train
from srcaps_lib.losses import LOSSES

_ALL = {"validation_data": "data/291_validation", "validations": 10, "batch_size": 8, "patch_size": 96}
_ALL |= {"optimizer_options": {"weight_decay": 0.05, "momentum": 0.95}, "compile": True, "precision": "bf16"}
_WITH_FLAT = {"train_data": "data/291_train,data/291_flat", "loss": "l1+10*l2+0.6*worst_flat"}
STAGES: dict[str, dict[str, object]] = {
    "base": {"train_data": "data/291_train", "steps": 19_000, "learning_rate": 2e-3},
    "pretrained": _WITH_FLAT | {"steps": 9000, "learning_rate": 5e-4},
    "photo": _WITH_FLAT | {"steps": 9000, "learning_rate": 1e-3, "degradation": "noise=0..5+jpeg=25..100+clean=0.3"},
}


def worst_flat(sr: Tensor, hr: Tensor) -> Tensor:
    """The 16 largest errors of each flat patch. They lie in its corners, which a mean hardly notices."""
    is_flat = (hr == hr[..., :1, :1]).flatten(1).all(1)
    return ((sr.clamp(0, 1) - hr).abs().flatten(1).topk(16).values.mean(1) * is_flat).mean()


def trained(stage: str, start: Path) -> Path:
    LOSSES["worst_flat"] = worst_flat
    result = train(**_ALL | STAGES[stage], start=start, metrics="psnr", protocols="y")
    result.raise_for_failures()
    return result.runs[0]


if __name__ == "__main__":
    base = trained("base", train(preset="pretrained").runs[0])
    for name in ("pretrained", "photo"):
        print(f"{name}: {trained(name, base)}")
