"""Optimisers by name or import path, our Muon, the learning-rate schedules, and the moving average of weights."""

import copy
import inspect
import math
import pkgutil
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn, optim
from torch.optim.adam import adam
from torch.optim.swa_utils import get_ema_multi_avg_fn

from srcaps_lib.entries import keywords_of
from srcaps_lib.errors import SettingsError, choose

MUON_MOMENTUM = 0.9
_BETA1 = 0.9
_WARM_UP = 0.1
# What the rate of a matrix is multiplied by, for each `adjust_lr_fn` of torch.optim.Muon.
_RATE_FACTORS: dict[str, Callable[[int, int], float]] = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
    "spectral_unclamped": lambda rows, columns: math.sqrt(rows / columns),
}


def _is_optimizer(candidate: Any) -> bool:
    return inspect.isclass(candidate) and issubclass(candidate, optim.Optimizer) and candidate is not optim.Optimizer


def _by_name() -> dict[str, type[optim.Optimizer]]:
    return {name: value for name, value in vars(optim).items() if _is_optimizer(value)} | OPTIMIZERS


def canonical_optimizer(name: str) -> str:
    name = name.removeprefix("torch.optim.")
    if "." in name:
        return name
    return choose("optimizer", name, _by_name())


def find_optimizer(name: str) -> type[optim.Optimizer]:
    """Ours or torch.optim's by its name in any letter case, or any other by a path like "torch_optimizer.Ranger"."""
    name = canonical_optimizer(name)
    try:
        found = pkgutil.resolve_name(name) if "." in name else _by_name()[name]
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingsError(f"The optimizer {name!r} cannot be imported: {error}") from error
    if not _is_optimizer(found):
        raise SettingsError(f"{name!r} is not a subclass of torch.optim.Optimizer.")
    return found


def build_optimizer(
    name: str,
    network: nn.Module,
    lr: float,
    beta2: float = 0.95,
    loss: nn.Module | None = None,
    loss_lr: float | None = None,
    **options: Any,
) -> optim.Optimizer:
    """The optimiser of `network`. With `loss_lr` it also trains the loss's own parameters, without weight decay."""
    kind: Any = find_optimizer(name)
    groups = kind.groups_of(network) if hasattr(kind, "groups_of") else [{"params": list(network.parameters())}]
    if loss is not None and loss_lr:
        groups.append({"params": list(loss.parameters()), "lr": loss_lr, "weight_decay": 0.0})
    if "beta2" in keywords_of(kind):
        options = {"beta2": beta2} | options
    if kind in (optim.Adam, optim.AdamW):
        is_real = all(weights.is_floating_point() for group in groups for weights in group["params"])
        options = {"fused": is_real, "betas": (_BETA1, beta2)} | options
    return kind(groups, lr=lr, **options)


class Muon(optim.Optimizer):
    """Muon for the groups that are marked `is_muon`, and AdamW for the others. It takes torch.optim.Muon's options.

    torch's own takes only 2-D weights, and always iterates in bf16, which is 14 times slower on a CPU without it.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float, beta2: float = 0.95, **options: Any) -> None:
        ours: dict[str, Any] = {"momentum": MUON_MOMENTUM, "weight_decay": 0.0, "adjust_lr_fn": "match_rms_adamw"}
        checked = optim.Muon([torch.empty(1, 1)], lr, **ours | options).defaults
        # `fused` has torch keep the step counts on the weights' device, when it loads a checkpoint.
        super().__init__(groups, checked | {"beta2": beta2, "is_muon": False, "fused": True})

    @staticmethod
    def groups_of(network: nn.Module) -> list[dict[str, Any]]:
        """Three groups: the inner layers' matrices for Muon, the other weights, and the biases, gains and tables."""
        tables = {part.weight for part in network.modules() if isinstance(part, nn.Embedding)}
        matrices, other_weights, rest = [], [], []
        for name, weights in network.named_parameters():
            is_linear = weights.ndim == 2 and "weight" in name and weights not in tables
            is_kernel = weights.ndim > 2 and len(weights) > 1 and weights[0].numel() > 1
            if not (is_linear or is_kernel):
                rest.append(weights)
            elif min(weights.shape[:2]) > 3 and weights.is_floating_point():  # Not from or to RGB, and not depthwise.
                matrices.append(weights)
            else:
                other_weights.append(weights)
        return [{"params": matrices, "is_muon": True}, {"params": other_weights}, {"params": rest, "weight_decay": 0.0}]

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if trained := [weights for weights in group["params"] if weights.grad is not None]:
                (self._muon_step if group["is_muon"] else self._adam_step)(trained, group)

    def _muon_step(self, trained: list[Any], group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)  # Matrices of one shape are orthogonalised together.
        for weights in trained:
            gradient = weights.grad.movedim(1, -1).flatten(1)  # No copy, when channels are last.
            if not self.state[weights]:
                self.state[weights]["momentum_buffer"] = torch.zeros_like(gradient)
            momentum = self.state[weights]["momentum_buffer"].lerp_(gradient, 1 - group["momentum"])
            direction = gradient.lerp(momentum, group["momentum"]) if group["nesterov"] else momentum
            by_shape[direction.shape].append((weights, direction))
        for shape, pairs in by_shape.items():
            rate = group["lr"] * _RATE_FACTORS[group["adjust_lr_fn"] or "original"](*shape)
            updates = rate * _orthogonalised(torch.stack([direction for _, direction in pairs]), group).float()
            for (weights, _), update in zip(pairs, updates, strict=True):
                if group["weight_decay"]:
                    weights.mul_(1 - group["lr"] * group["weight_decay"])
                weights.sub_(update.unflatten(1, (*weights.shape[2:], -1)).movedim(-1, 1))

    def _adam_step(self, trained: list[Any], group: dict[str, Any]) -> None:
        states = [self.state[weights] for weights in trained]
        for weights, state in zip(trained, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), device=weights.device)
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(weights), torch.zeros_like(weights)
        is_real = all(weights.is_floating_point() for weights in trained)
        adam(
            trained,
            [weights.grad for weights in trained],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            foreach=False,
            fused=is_real,
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=_BETA1,
            beta2=group["beta2"],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _orthogonalised(matrices: Tensor, options: dict[str, Any]) -> Tensor:
    """By Newton-Schulz iterations, which bring every singular value near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT, options).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=options["eps"])
    if has_fast_bf16(matrices.device):
        matrices = matrices.bfloat16()
    linear, cubic, quintic = options["ns_coefficients"]
    for _ in range(options["ns_steps"]):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


# Beside those of torch.optim, which they replace if they have the same name.
OPTIMIZERS: dict[str, type[optim.Optimizer]] = {"Muon": Muon}


def constant(step: int, steps: int, warm_up: int | None = None) -> float:
    """The rate rises linearly for `warm_up` steps. `cosine` and `halving` take over from there, as in BasicSR."""
    return min((step + 1) / warm_up, 1.0) if warm_up else 1.0


def one_cycle(step: int, steps: int, warm_up: int | None = None) -> float:
    done, peak = (step + 0.5) / steps, _WARM_UP if warm_up is None else warm_up / steps
    return done / peak if done < peak else (1 - done) / (1 - peak)


def cosine(
    step: int, steps: int, warm_up: int | None = None, least_rate: float | None = None, learning_rate: float = 1.0
) -> float:
    least = (least_rate or 0) / learning_rate
    share = least + (1 - least) * (1 + math.cos(math.pi * step / steps)) / 2
    return constant(step, steps, warm_up) if step < (warm_up or 0) else share


def halving(step: int, steps: int, warm_up: int | None = None, milestones: tuple[int, ...] = ()) -> float:
    """At each of `milestones`, or else after each quarter."""
    halvings = sum(step >= milestone for milestone in milestones) if milestones else 4 * step // steps
    return constant(step, steps, warm_up) if step < (warm_up or 0) else 0.5**halvings


# An entry gives the share of the full rate for a step, counted from 0. It gets `learning_rate` if it names that.
SCHEDULES: dict[str, Callable[..., float]] = {
    "one_cycle": one_cycle,
    "cosine": cosine,
    "halving": halving,
    "constant": constant,
}


class Average:
    """A moving average of a network's weights. torch's AveragedModel makes the host wait for a GPU at every step."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self.weights = copy.deepcopy(network.state_dict())
        self.move_toward = get_ema_multi_avg_fn(decay)

    @torch.no_grad()
    def update(self, network: nn.Module, is_first: bool = False) -> None:
        averaged, newest = [], []
        for name, value in network.state_dict(keep_vars=True).items():
            if isinstance(value, nn.Parameter) and not is_first:
                averaged.append(self.weights[name])
                newest.append(value)
            elif isinstance(value, Tensor):
                self.weights[name].copy_(value)
        if averaged:
            self.move_toward(averaged, newest, None)
