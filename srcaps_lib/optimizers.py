"""Optimisers by name or import path, and the learning-rate schedules."""

import inspect
import math
import pkgutil
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, optim

from srcaps_lib.base.errors import SettingsError, choose
from srcaps_lib.base.hardware import best_precision

_MUON_MOMENTUM, _TORCHS_MOMENTUM = 0.9, 0.95
_WARM_UP = 0.1
_BETA1 = 0.9
# What the rate of a matrix is multiplied by, for each `adjust_lr_fn` of torch.optim.Muon.
_RATE_FACTORS: dict[str, Callable[[int, int], float]] = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
    "spectral_unclamped": lambda rows, columns: math.sqrt(rows / columns),
}


def _is_optimizer(candidate: Any) -> bool:
    return inspect.isclass(candidate) and issubclass(candidate, optim.Optimizer) and candidate is not optim.Optimizer


def canonical_optimizer(name: str) -> str:
    name = name.removeprefix("torch.optim.")
    if "." in name:
        return name
    return choose("optimizer", name, [known for known, value in vars(optim).items() if _is_optimizer(value)])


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


def with_default_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Muon's momentum is ours unless it is set. torch's own value is left unsaid, so that one run has one name."""
    if name != "Muon":
        return options
    chosen = {"momentum": _MUON_MOMENTUM} | options
    return {key: value for key, value in chosen.items() if (key, value) != ("momentum", _TORCHS_MOMENTUM)}


def build_optimizer(name: str, groups: list[dict[str, Any]], beta2: float, options: dict[str, Any]) -> optim.Optimizer:
    """`groups` are the network's parameters and then, if it has any, the loss's; each has its "lr"."""
    kind = find_optimizer(name)
    if kind is optim.Muon:
        return KernelMuon(groups, beta2, **options)
    chosen = {"lr": groups[0]["lr"]}
    if kind in (optim.Adam, optim.AdamW):
        chosen |= {"fused": True, "betas": (_BETA1, beta2)}
    return kind(groups, **chosen | options)


def takes_channels_last(name: str) -> bool:
    """LBFGS and many third-party optimisers flatten weights with `view`, which needs the usual layout."""
    return "." not in name and name != "LBFGS"


class KernelMuon(optim.Optimizer):
    """Muon for the inner convolutions' kernels, and Adam for the rest. It takes torch.optim.Muon's options.

    torch's own takes only matrices, and always iterates in bf16, which is 14 times slower on a CPU without it.
    """

    # float16's scaler then hands over its scale, and whether it overflowed. Otherwise it would wait for the GPU.
    _step_supports_amp_scaling = True

    def __init__(self, groups: list[dict[str, Any]], beta2: float, **options: Any) -> None:
        super().__init__(groups, {})
        chosen: dict[str, Any] = {"weight_decay": 0, "adjust_lr_fn": "match_rms_adamw", **options}
        self.options = optim.Muon([torch.empty(1, 1)], **chosen).defaults
        self.adjustment = choose("adjust_lr_fn", self.options["adjust_lr_fn"] or "original", _RATE_FACTORS)
        self.kernels = [p for p in groups[0]["params"] if p.ndim == 4 and min(p.shape[:2]) > 3]
        self.momenta = [torch.zeros_like(_matrix(kernel)) for kernel in self.kernels]
        rest = [p for p in groups[0]["params"] if not any(p is kernel for kernel in self.kernels)]
        groups = [groups[0] | {"params": rest}, *map(dict, groups[1:])]
        self.adam = optim.Adam(groups, betas=(_BETA1, beta2), fused=True)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for ours, adams in zip(self.param_groups, self.adam.param_groups, strict=True):
            adams["lr"] = ours["lr"]
        scale, overflowed = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        vars(self.adam).update(grad_scale=scale, found_inf=overflowed)
        self.adam.step()
        rate, options = self.param_groups[0]["lr"], self.options
        by_shape = defaultdict(list)  # Kernels of one shape are orthogonalised together.
        for kernel, momentum in zip(self.kernels, self.momenta, strict=True):
            if kernel.grad is not None:
                gradient = _matrix(kernel.grad) if scale is None else _matrix(kernel.grad) / scale
                if overflowed is not None:  # Such a step changes nothing, not even the momentum.
                    gradient = gradient.where(overflowed == 0, momentum)
                momentum.lerp_(gradient, 1 - options["momentum"])
                direction = gradient.lerp(momentum, options["momentum"]) if options["nesterov"] else momentum
                by_shape[direction.shape].append((kernel, direction))
        decay: float | Tensor = rate * options["weight_decay"]
        if overflowed is not None:
            decay = decay * (overflowed == 0)
        for shape, pairs in by_shape.items():
            updates = self._orthogonalised(torch.stack([direction for _, direction in pairs]))
            if overflowed is not None:
                updates *= overflowed == 0
            for (kernel, _), update in zip(pairs, updates, strict=True):
                update = update.unflatten(1, (*kernel.shape[2:], -1)).permute(0, 3, 1, 2)
                if options["weight_decay"]:
                    kernel.mul_(1 - decay)
                kernel.sub_(update, alpha=rate * _RATE_FACTORS[self.adjustment](*shape))

    def _orthogonalised(self, matrices: Tensor) -> Tensor:
        """By Newton-Schulz iterations, which bring every singular value near 1."""
        if matrices.shape[1] > matrices.shape[2]:
            return self._orthogonalised(matrices.mT).mT
        matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=self.options["eps"])
        if best_precision(matrices.device) == "bf16":
            matrices = matrices.bfloat16()
        linear, cubic, quintic = self.options["ns_coefficients"]
        for _ in range(self.options["ns_steps"]):
            gram = matrices @ matrices.mT
            matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
        return matrices

    def state_dict(self) -> dict[str, Any]:
        momenta = {index: {"momentum_buffer": momentum} for index, momentum in enumerate(self.momenta)}
        return self.adam.state_dict() | {"muon": {"state": momenta}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.adam.load_state_dict(state_dict)
        for index, stored in state_dict["muon"]["state"].items():
            self.momenta[index].copy_(stored["momentum_buffer"])


def _matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1)  # No copy, when channels are last.


def _one_cycle(step: int, steps: int) -> float:
    done = (step + 0.5) / steps
    return min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))


# The share of the full rate for a step counted from 0.
SCHEDULES: dict[str, Callable[[int, int], float]] = {
    "one_cycle": _one_cycle,
    "cosine": lambda step, steps: (1 + math.cos(math.pi * step / steps)) / 2,
    "halving": lambda step, steps: 0.5 ** (4 * step // steps),
    "constant": lambda step, steps: 1.0,
}
