"""One optimisation step, on the fastest path that the hardware has."""

import copy
import logging
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from srcaps_lib.base.errors import TrainingError
from srcaps_lib.losses import WeightedSum, build_loss
from srcaps_lib.models.capsules import CapsuleBlock
from srcaps_lib.models.network import supervised_outputs
from srcaps_lib.optimizers import SCHEDULES, build_optimizer, takes_channels_last
from srcaps_lib.runs.recipe import Recipe, Weights

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_FABRIC_PRECISIONS: dict[str, Any] = {"float32": "32-true", "bf16": "bf16-mixed", "float16": "16-mixed"}


class Objective(nn.Module):
    """The network and its loss as one module, so that DDP and checkpoints cover the loss's parameters too."""

    def __init__(self, model: nn.Module, loss: WeightedSum) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, lr: Tensor, hr: Tensor) -> dict[str, Tensor]:
        """The loss's terms for uint8 patches. Fabric would round float inputs to bf16 on the way in."""
        lr, hr = lr.float() / 255, hr.float() / 255
        outputs = supervised_outputs(self.model, lr)
        terms = self.loss.terms(outputs[-1][1], hr)
        for index, (weight, output) in enumerate(outputs[:-1]):
            terms[f"early_output_{index + 1}"] = weight * self.loss(output, hr)
        return terms


def make_fabric(device: torch.device, precision: str, devices: int = 1, has_idle_weights: bool = False) -> "Fabric":
    # Imported here because it takes seconds, and half of the notebooks never train.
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


class Stepper:
    """A recipe's network, loss and optimiser, as `seed` starts them."""

    def __init__(self, recipe: Recipe, seed: int, fabric: "Fabric", start: Weights | None = None) -> None:
        self.budget, self.fabric = recipe.budget, fabric
        torch.manual_seed(seed)
        self.objective = Objective(recipe.build(start).train(), build_loss(recipe.loss, self.budget.patch_size))
        self.model, self.loss = self.objective.model, self.objective.loss
        layout = torch.channels_last if takes_channels_last(self.budget.optimizer) else torch.contiguous_format
        self.objective.to(fabric.device, memory_format=layout)  # type: ignore[call-overload]
        rates = (self.model, self.budget.learning_rate), (self.loss, self.budget.loss_learning_rate)
        groups = [{"params": found, "lr": rate} for part, rate in rates if (found := list(part.parameters()))]
        self.rates = [rate or 0 for _, rate in rates]
        self.optimizer = build_optimizer(
            self.budget.optimizer, groups, self.budget.beta2, self.budget.optimizer_options
        )
        self.average: AveragedModel | None = None
        if self.budget.ema:
            self.average = AveragedModel(self.model, multi_avg_fn=get_ema_multi_avg_fn(self.budget.ema))
        self.forward = fabric.setup_module(self.objective)
        self.term_names: list[str] = []
        self.compiled: list[nn.Module] = []
        self.compile_failure: str | None = None

    @property
    def result(self) -> nn.Module:
        """The network that is validated, scored and saved."""
        return self.model if self.average is None else self.average.module

    def compile(self, lr: Tensor, hr: Tensor, whole: bool | None = None) -> None:
        """Compile for batches like this one. By default the whole objective is compiled only on a single GPU."""
        import torch._dynamo

        # A study compiles the same code for many architectures, and past this limit torch silently stops compiling.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4096
        whole = self.fabric.device.type == "cuda" and self.fabric.world_size == 1 if whole is None else whole
        # Elsewhere only routing gains; plain convolutions get slower. Blocks share one graph, so all cost as one.
        blocks = (part for part in self.model.modules() if isinstance(part, CapsuleBlock))
        self.compiled = [self.objective] if whole else list(blocks)
        for part in self.compiled:
            part.compile(dynamic=False, mode="reduce-overhead" if whole else None)
        before = copy.deepcopy(self.state_dict())
        self._backward(lr, hr)
        self.load_state_dict(before)

    def _backward(self, lr: Tensor, hr: Tensor) -> Tensor:
        if self.compiled:
            try:
                return self._compiled_backward(lr, hr)
            except Exception as error:  # CUDA graphs fail on later calls, in many ways. A real fault recurs below.
                self.compile_failure = f"{type(error).__name__}: {error}".strip().splitlines()[0]
            while self.compiled:
                self.compiled.pop()._compiled_call_impl = None
        return self._plain_backward(lr, hr)

    def _compiled_backward(self, lr: Tensor, hr: Tensor) -> Tensor:
        if self.compiled != [self.objective]:
            return self._plain_backward(lr, hr)
        torch.compiler.cudagraph_mark_step_begin()
        # Or the float32 loss's backward pass would be compiled under autocast.
        with torch._functorch.config.patch(backward_pass_autocast="off"):
            return self._plain_backward(lr, hr)

    def _plain_backward(self, lr: Tensor, hr: Tensor) -> Tensor:
        self.optimizer.zero_grad()
        terms = self.forward(lr, hr)
        self.term_names = list(terms)
        values = torch.stack(list(terms.values()))
        self.fabric.backward(values.sum())
        return values.detach()

    def _gradients(self, lr: Tensor, hr: Tensor) -> Tensor:
        values = self._backward(lr, hr)
        if self.budget.gradient_clip:
            if scaler := getattr(self.fabric.strategy.precision, "scaler", None):
                scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.objective.parameters(), self.budget.gradient_clip)
        return self._averaged(values)

    def step(self, step: int, lr: Tensor, hr: Tensor) -> Tensor:
        """Returns the loss's terms, still on the device: reading them would make the host wait."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=False):
            group["lr"] = rate * SCHEDULES[self.budget.schedule](step, self.budget.steps)
        values = self._gradients(lr, hr)
        if isinstance(self.optimizer, torch.optim.LBFGS):
            self.optimizer.step(lambda: self._gradients(lr, hr).sum())
        else:
            self.fabric.strategy.precision.optimizer_step(self.optimizer)
        if self.average is not None:
            self.average.update_parameters(self.model)
        return values

    def _averaged(self, values: Tensor) -> Tensor:
        """Over the devices."""
        return values if self.fabric.world_size == 1 else self.fabric.all_reduce(values)  # type: ignore[return-value]

    def state_dict(self) -> dict[str, Any]:
        on_cuda = self.fabric.device.type == "cuda"
        return {
            "objective": self.objective.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "average": None if self.average is None else self.average.state_dict(),
            "scaler": self.fabric.strategy.precision.state_dict(),
            "random": torch.get_rng_state(),  # For users' models with dropout; ours draw nothing.
            "cuda_random": torch.cuda.get_rng_state(self.fabric.device) if on_cuda else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["objective"])
        self.optimizer.load_state_dict(state["optimizer"])
        if self.average is not None:
            self.average.load_state_dict(state["average"])
        self.fabric.strategy.precision.load_state_dict(state["scaler"])
        torch.set_rng_state(state["random"])
        if self.fabric.device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"], self.fabric.device)
