"""Optimisers by name or import path, and the learning-rate schedules."""

import inspect
import pkgutil
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, optim

from srcaps_lib.base.errors import SettingsError, choose

_WARM_UP = 0.1
_BETA1 = 0.9


def _is_optimizer(candidate: Any) -> bool:
    return inspect.isclass(candidate) and issubclass(candidate, optim.Optimizer) and candidate is not optim.Optimizer


def canonical_optimizer(name: str) -> str:
    name = name.removeprefix("torch.optim.")
    return name if "." in name else choose("optimizer", name, (k for k, v in vars(optim).items() if _is_optimizer(v)))


def find_optimizer(name: str) -> type[optim.Optimizer]:
    """A class of torch.optim by its name in any letter case, or any other by a path like "torch_optimizer.Ranger"."""
    name = canonical_optimizer(name)
    try:
        found = pkgutil.resolve_name(name) if "." in name else getattr(optim, name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"The optimizer {name!r} cannot be imported: {error}") from error
    if not _is_optimizer(found):
        raise SettingsError(f"{name!r} is not a subclass of torch.optim.Optimizer.")
    return found


def build_optimizer(name: str, groups: list[dict[str, Any]], beta2: float, options: dict[str, Any]) -> optim.Optimizer:
    """`groups` are the network's parameters and then, if it has any, the loss's; each has its "lr"."""
    kind = find_optimizer(name)
    if kind is getattr(optim, "Muon", None):
        return KernelMuon(groups, beta2, **options)
    chosen = {"lr": groups[0]["lr"]}
    if kind in (optim.Adam, optim.AdamW):
        chosen |= {"fused": True, "betas": (_BETA1, beta2)}
    return kind(groups, **chosen | options)


def takes_channels_last(name: str) -> bool:
    """LBFGS and many third-party optimisers flatten weights with `view`, which needs the usual layout."""
    return "." not in name and name != "LBFGS"


class KernelMuon(optim.Adam):
    """torch's Muon takes only matrices. It gets the inner convolutions' kernels as such, and Adam gets the rest."""

    def __init__(self, groups: list[dict[str, Any]], beta2: float, **options: Any) -> None:
        self.kernels = [p for p in groups[0]["params"] if p.ndim == 4 and min(p.shape[:2]) > 3]
        rest = [p for p in groups[0]["params"] if not any(p is kernel for kernel in self.kernels)]
        super().__init__([groups[0] | {"params": rest}, *groups[1:]], betas=(_BETA1, beta2), fused=True)
        # Channels-last kernels flatten without a copy, so Muon updates them in place.
        self.matrices = [kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1) for kernel in self.kernels]
        chosen: dict[str, Any] = {"weight_decay": 0, "adjust_lr_fn": "match_rms_adamw", **options}
        self.muon = optim.Muon(self.matrices, **chosen)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for matrix, gradient in zip(self.matrices, self._gradients(), strict=True):
            matrix.grad = gradient
        self.muon.param_groups[0]["lr"] = self.param_groups[0]["lr"]
        self.muon.step()
        super().step()

    def _gradients(self) -> Iterator[Tensor | None]:
        for kernel in self.kernels:
            yield None if kernel.grad is None else kernel.grad.permute(0, 2, 3, 1).flatten(1)

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad()
        for kernel in self.kernels:
            kernel.grad = None

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"muon": self.muon.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.muon.load_state_dict(state_dict["muon"])


def rate_factor(schedule: str, step: int, steps: int) -> float:
    """The share of the full rate for a step counted from 0."""
    if schedule == "one_cycle":
        progress = (step + 0.5) / steps
        return min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
    return 0.5 ** (4 * step // steps) if schedule == "halving" else 1.0
