"""One optimisation step, on the fastest path that gives the network's own numbers."""

import copy
import logging
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from srcaps_lib.base.errors import TrainingError
from srcaps_lib.base.hardware import gpu_convolutions
from srcaps_lib.base.importing import large_import
from srcaps_lib.base.own_code import explained
from srcaps_lib.base.randomness import seed_for, seed_generators, seeded
from srcaps_lib.models.building import Trained, Weights
from srcaps_lib.models.capsules import CapsuleBlock
from srcaps_lib.models.probing import pictures, shaken
from srcaps_lib.models.shortcuts import put_channels_last, safe_for_training
from srcaps_lib.optimizers import SCHEDULES, build_optimizer, takes_channels_last
from srcaps_lib.runs.recipe import Recipe
from srcaps_lib.training.average import Average
from srcaps_lib.training.held_values import HeldValues
from srcaps_lib.training.objective import Objective

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_FABRIC_PRECISIONS: dict[str, Any] = {"float32": "32-true", "bf16": "bf16-mixed", "float16": "16-mixed"}
_TRIAL_SIDE = 8  # Input pixels, for trying shortcuts on our own networks.
_LARGE_CAPSULES = 2_000_000  # Parameters. Ten times the small SRCaps's, and a seventh of the paper's.
_COMPILED_TOLERANCE = 0.25  # Of the gradient's length. In bf16, rounding alone moves it by several percent.


def make_fabric(device: torch.device, precision: str, devices: int = 1, has_idle_weights: bool = False) -> "Fabric":
    with large_import():  # Here, because it takes seconds, and half of the notebooks never train.
        import torch._dynamo  # noqa: F401  The first optimiser would import it.
        from lightning_fabric import Fabric
        from lightning_fabric.plugins.environments import LightningEnvironment
        from lightning_fabric.strategies import DDPStrategy

    if (device.type, precision) == ("cpu", "float16"):  # Fabric would use bf16 in its place.
        raise TrainingError("A CPU cannot train in float16. Set precision to bf16 or float32.")
    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)  # It announces its precision for every run.
    first = device.index or 0
    shared = DDPStrategy(find_unused_parameters=has_idle_weights)  # Looking for them costs time at each step.
    return Fabric(
        accelerator=device.type,
        devices=list(range(first, first + devices)) if device.type == "cuda" else devices,
        strategy=shared if devices > 1 else "auto",
        precision=_FABRIC_PRECISIONS[precision],
        plugins=[LightningEnvironment()],  # Or Fabric would take a Slurm job's tasks for the ranks of one run.
    )


def _capsule_blocks(model: nn.Module) -> list[nn.Module]:
    return [part for part in model.modules() if isinstance(part, CapsuleBlock)]


def compiles_whole(model: nn.Module, device: torch.device, devices: int) -> bool:
    """Otherwise only its capsule blocks are compiled. They share one graph, so large ones are ready much sooner."""
    in_capsules = sum(weights.numel() for block in _capsule_blocks(model) for weights in block.parameters())
    return device.type == "cuda" and devices == 1 and in_capsules < _LARGE_CAPSULES


def _set_up_compiler() -> None:
    import torch._dynamo
    import torch._inductor.config

    # Or an arm that hooks a layer would get the control's compiled code, and train as the control does.
    torch._dynamo.config.skip_nnmodule_hook_guards = False
    # A study compiles the same code for many architectures, and past this limit torch silently stops compiling.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4096
    # Or compiled code would draw other random numbers than its uncompiled control, and than the check of its gradient.
    torch._inductor.config.fallback_random = True
    # Or torch builds a test program for each of the CPU's instruction sets, which takes longer than our kernels.
    torch._inductor.config.cpp.vec_isa_ok = True


class Stepper:
    """A recipe's network, loss and optimiser, as `seed` starts them."""

    def __init__(self, recipe: Recipe, seed: int, fabric: "Fabric", trained: Trained | None = None) -> None:
        self.recipe, self.budget, self.seed, self.fabric = recipe, recipe.budget, seed, fabric
        with explained(f"The network of {recipe.label} cannot be built"):
            self.model = recipe.network_at_start(seed, trained)
        if not self.model.training:
            self.model.train()
        with explained(f"The loss {recipe.loss} cannot be built"), seeded(seed_for(seed, "loss")):
            self.loss = recipe.build_loss()
        with (
            explained(f"The augmentation {self.budget.augmentation} cannot be built"),
            seeded(seed_for(seed, "batches")),
        ):
            self.objective = Objective(self.model, self.loss, recipe.build_augmentation())
        self.objective.to(fabric.device)
        self._take_shortcuts(trained)
        self.optimizer = self._new_optimizer()
        self.average = self._new_average(self.budget.ema, trained) if self.budget.ema else None
        self.forward = fabric.setup_module(self.objective)

        self.loss_at_start = {name: value.cpu().clone() for name, value in self._loss_weights().items()}
        holders = {"objective": self.objective, "optimizer": self.optimizer}
        self.held = HeldValues(holders if recipe.own_code else {})
        self.term_names: list[str] = []
        self.compiled: list[nn.Module] = []
        self.compile_failure: str | None = None

    def _take_shortcuts(self, trained: Trained | None) -> None:
        side = _TRIAL_SIDE if self.recipe.has_our_network else self.budget.patch_size // self.budget.scale
        with explained(f"The network of {self.recipe.label} cannot enlarge patches of {side} px"):
            shortcuts = safe_for_training(lambda: self.recipe.build(trained).train(), pictures(side))
        if not takes_channels_last(self.budget.optimizer):
            shortcuts = [shortcut for shortcut in shortcuts if shortcut is not put_channels_last]
        for shortcut in shortcuts:
            shortcut(self.model)
        self.objective.layout = torch.channels_last if put_channels_last in shortcuts else torch.contiguous_format

    def _new_optimizer(self) -> torch.optim.Optimizer:
        budget = self.budget
        groups: list[dict[str, Any]] = [{"params": list(self.model.parameters()), "lr": budget.learning_rate}]
        if budget.loss_learning_rate:
            groups.append({"params": list(self.loss.parameters()), "lr": budget.loss_learning_rate})
        with explained(f"{self.recipe.label} cannot take a step with {budget.optimizer}"):
            return build_optimizer(budget.optimizer, groups, budget.beta2, budget.optimizer_options)

    def _new_average(self, decay: float, trained: Trained | None) -> Average:
        # Built, not copied: in a copy, a variant's hooks would still reach into the network that trains.
        network = self.recipe.network_at_start(self.seed, trained)
        if self.objective.layout == torch.channels_last:
            put_channels_last(network)
        return Average(network.to(self.fabric.device), decay)

    @property
    def result(self) -> nn.Module:
        """The network that is validated, scored and saved."""
        return self.model if self.average is None else self.average.network

    def step(self, step: int, lr: Tensor, hr: Tensor) -> Tensor:
        """Returns the loss's terms, still on the device: reading them would make the host wait."""
        share = SCHEDULES[self.budget.schedule](step, self.budget.steps)
        rates = self.budget.learning_rate, self.budget.loss_learning_rate or 0
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate * share
        values = self._gradients(step, lr, hr)
        if isinstance(self.optimizer, torch.optim.LBFGS):
            self.optimizer.step(lambda: self._gradients(step, lr, hr).sum())
        else:
            self.fabric.strategy.precision.optimizer_step(self.optimizer)
        if self.average is not None:
            self.average.update(self.model, is_first=step == 0)
        return values

    def _gradients(self, step: int, lr: Tensor, hr: Tensor) -> Tensor:
        values = self.backward(step, lr, hr)
        if self.budget.gradient_clip:
            if scaler := getattr(self.fabric.strategy.precision, "scaler", None):
                scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.objective.parameters(), self.budget.gradient_clip)
        if self.fabric.world_size > 1:
            torch.distributed.all_reduce(values)  # Fabric's own begins with a barrier, at which the host waits.
            values /= self.fabric.world_size
        return values

    @gpu_convolutions(tuned=True)
    def backward(self, step: int, lr: Tensor, hr: Tensor) -> Tensor:
        if self.compiled:
            try:
                return self._compiled_backward(step, lr, hr)
            except Exception as error:  # CUDA graphs fail on later calls, in many ways. A real fault recurs below.
                self._stop_compiling(f"{type(error).__name__}: {error}".strip().splitlines()[0])
        return self._plain_backward(step, lr, hr)

    def _compiled_backward(self, step: int, lr: Tensor, hr: Tensor) -> Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        if self.compiled != [self.objective]:
            return self._plain_backward(step, lr, hr)
        # Or the float32 loss's backward pass would be compiled under autocast.
        with torch._functorch.config.patch(backward_pass_autocast="off"):
            return self._plain_backward(step, lr, hr)

    def _plain_backward(self, step: int, lr: Tensor, hr: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        # Each step's random numbers follow from its number, so arms stay paired and a resumed run draws the same.
        seed = seed_for(self.seed, step, self.fabric.global_rank)
        seed_generators(seed)
        if self.recipe.own_code:
            terms = self.forward(lr, hr, step / self.budget.steps, seed)
        else:  # Ours use neither, and a number that changes would have them compiled anew at every step.
            terms = self.forward(lr, hr)
        self.term_names += [name for name in terms if name not in self.term_names]
        values = torch.stack(
            [terms[name] if name in terms else lr.new_zeros((), dtype=torch.float32) for name in self.term_names]
        )
        if values.requires_grad:  # A loss may have nothing to say yet.
            self.fabric.backward(values.sum())
        return values.detach()

    def compile(self, lr: Tensor, hr: Tensor, whole: bool | None = None) -> None:
        """Compile for batches like this one, if that keeps the gradient."""
        _set_up_compiler()
        if whole is None:
            whole = compiles_whole(self.model, self.fabric.device, self.fabric.world_size)
        parts: list[nn.Module]
        if not whole:  # Routing gains most, and on a CPU plain convolutions get slower.
            parts = _capsule_blocks(self.model)
        elif self.recipe.own_code:
            parts = [self.model]
        else:
            parts = [self.objective]
        if not parts:
            return
        if self.recipe.has_own_network:  # It may differ from the last network in a way that torch does not look for.
            torch.compiler.reset()
        expected = self._trial_gradient(lr, hr)
        self.compiled = parts
        for part in self.compiled:
            part.compile(dynamic=False, mode="reduce-overhead" if whole else None)
        found = self._trial_gradient(lr, hr)
        if found.shape != expected.shape or (found - expected).norm() > _COMPILED_TOLERANCE * expected.norm():
            self._stop_compiling("the compiled network gave another gradient")

    def _trial_gradient(self, lr: Tensor, hr: Tensor) -> Tensor:
        before = copy.deepcopy(self.state_dict())
        with shaken(self.model):
            values = self.backward(0, lr, hr)
        gradients = [weights.grad.flatten() for weights in self.model.parameters() if weights.grad is not None]
        self.load_state_dict(before)
        return torch.cat([values, *gradients])

    def _stop_compiling(self, reason: str) -> None:
        self.compile_failure = reason
        while self.compiled:
            self.compiled.pop()._compiled_call_impl = None

    def _loss_weights(self) -> Weights:
        return self.loss.state_dict(prefix="loss.")

    def _has_changed(self, name: str, value: Tensor) -> bool:
        return name not in self.loss_at_start or not torch.equal(value.cpu(), self.loss_at_start[name])

    def loss_parameter_counts(self) -> dict[str, int]:
        parameters = dict(self.loss.named_parameters(prefix="loss"))
        trained = [value for name, value in parameters.items() if self._has_changed(name, value)]
        return {
            "loss_parameters": sum(value.numel() for value in parameters.values()),
            "trained_loss_parameters": sum(value.numel() for value in trained),
        }

    def state_dict(self) -> dict[str, Any]:
        # What the loss has not changed, such as a frozen network, is built again.
        weights = {name: value for name, value in self.objective.state_dict().items() if self._has_changed(name, value)}
        return {
            "objective": weights,
            "held": self.held.state_dict(),
            "term_names": list(self.term_names),
            "optimizer": self.optimizer.state_dict(),
            "average": None if self.average is None else self.average.state_dict(),
            "scaler": self.fabric.strategy.precision.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(self.loss_at_start | state["objective"])
        self.held.load_state_dict(state.get("held", {}))
        self.term_names = list(state.get("term_names", ()))
        self.optimizer.load_state_dict(state["optimizer"])
        if self.average is not None:
            self.average.load_state_dict(state["average"])
        self.fabric.strategy.precision.load_state_dict(state["scaler"])
