"""One optimisation step, on the fastest path that the hardware has."""

import copy
import logging
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from srcaps_lib.losses import WeightedSum, build_loss
from srcaps_lib.models.capsules import CapsuleBlock
from srcaps_lib.models.network import Network
from srcaps_lib.optimizers import build_optimizer, rate_factor, takes_channels_last
from srcaps_lib.runs.recipe import Recipe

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
        outputs = self.model.supervised_outputs(lr) if isinstance(self.model, Network) else [(1.0, self.model(lr))]
        terms = self.loss.terms(outputs[-1][1], hr)
        for index, (weight, output) in enumerate(outputs[:-1]):
            terms[f"early_output_{index + 1}"] = weight * self.loss(output, hr)
        return terms


def make_fabric(device: torch.device, precision: str, devices: int = 1) -> "Fabric":
    # Imported here because it takes seconds, and half of the notebooks never train.
    from lightning_fabric import Fabric
    from lightning_fabric.plugins.environments import LightningEnvironment

    logging.getLogger("lightning_fabric").setLevel(logging.WARNING)  # It announces its precision for every run.
    first = device.index or 0
    return Fabric(
        accelerator=device.type,
        devices=list(range(first, first + devices)) if device.type == "cuda" else devices,
        strategy="ddp" if devices > 1 else "auto",
        precision=_FABRIC_PRECISIONS[precision],
        plugins=[LightningEnvironment()],  # Or Fabric would take a Slurm job's tasks for the ranks of one run.
    )


class Stepper:
    """A recipe's network, loss and optimiser, as `seed` starts them."""

    def __init__(self, recipe: Recipe, seed: int, fabric: "Fabric") -> None:
        self.budget, self.fabric = recipe.budget, fabric
        torch.manual_seed(seed)
        self.objective = Objective(recipe.build(), build_loss(recipe.loss, self.budget.patch_size))
        self.model, self.loss = self.objective.model, self.objective.loss
        layout = torch.channels_last if takes_channels_last(self.budget.optimizer) else torch.contiguous_format
        self.objective.to(fabric.device, memory_format=layout)  # type: ignore[call-overload]
        rates = (self.model, self.budget.learning_rate), (self.loss, self.budget.loss_learning_rate)
        groups = [{"params": found, "lr": rate} for part, rate in rates if (found := list(part.parameters()))]
        self.rates = [rate for _, rate in rates]
        self.optimizer = build_optimizer(
            self.budget.optimizer, groups, self.budget.beta2, self.budget.optimizer_options
        )
        self.forward = fabric.setup_module(self.objective)
        self.term_names: list[str] = []
        self.uses_cuda_graphs = False

    def compile(self, lr: Tensor, hr: Tensor) -> str | None:
        """Compile for batches like this one. Returns the reason if that fails, and then trains uncompiled."""
        import torch._dynamo

        # A study compiles the same code for many architectures, and past this limit torch silently stops compiling.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4096
        whole = self.fabric.device.type == "cuda" and self.fabric.world_size == 1
        # Elsewhere only routing gains; plain convolutions get slower. Blocks share one graph, so all cost as one.
        parts = [self.objective] if whole else [part for part in self.model.modules() if isinstance(part, CapsuleBlock)]
        if not parts:
            return "this network has no capsules, and only those gain from it here"
        before = copy.deepcopy(self.state_dict())
        try:
            for part in parts:
                part.compile(dynamic=False, mode="reduce-overhead" if whole else None)
            self._backward(lr, hr)
        except torch._dynamo.exc.TorchDynamoException as error:
            for part in parts:
                part._compiled_call_impl = None
            return str(error).strip().splitlines()[0]
        finally:
            self.load_state_dict(before)
        self.uses_cuda_graphs = whole
        return None

    def _backward(self, lr: Tensor, hr: Tensor) -> Tensor:
        if self.uses_cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        self.optimizer.zero_grad()
        terms = self.forward(lr, hr)
        self.term_names = list(terms)
        values = torch.stack(list(terms.values()))
        self.fabric.backward(values.sum())
        return values.detach()

    def step(self, step: int, lr: Tensor, hr: Tensor) -> Tensor:
        """Returns the loss's terms, still on the device: reading them would make the host wait."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=False):
            group["lr"] = rate * rate_factor(self.budget.schedule, step, self.budget.steps)
        values = self._backward(lr, hr)
        if isinstance(self.optimizer, torch.optim.LBFGS):
            self.optimizer.step(lambda: self._averaged(self._backward(lr, hr)).sum())
        else:
            self.fabric.strategy.precision.optimizer_step(self.optimizer)
        return self._averaged(values)

    def _averaged(self, values: Tensor) -> Tensor:
        """Over the devices."""
        return values if self.fabric.world_size == 1 else self.fabric.all_reduce(values)  # type: ignore[return-value]

    def state_dict(self) -> dict[str, Any]:
        on_cuda = self.fabric.device.type == "cuda"
        return {
            "objective": self.objective.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.fabric.strategy.precision.state_dict(),
            "random": torch.get_rng_state(),  # For users' models with dropout; ours draw nothing.
            "cuda_random": torch.cuda.get_rng_state(self.fabric.device) if on_cuda else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["objective"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.fabric.strategy.precision.load_state_dict(state["scaler"])
        torch.set_rng_state(state["random"])
        if self.fabric.device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"], self.fabric.device)
