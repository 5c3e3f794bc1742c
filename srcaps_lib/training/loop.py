"""The training loop: resume, step, record, checkpoint, finish."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from srcaps_lib.base.errors import TrainingError
from srcaps_lib.base.hardware import find_device, reusing_memory, using_threads
from srcaps_lib.base.randomness import seeded
from srcaps_lib.metrics import score
from srcaps_lib.models.cost import count_parameters
from srcaps_lib.training.capacity import multiply_adds_per_step
from srcaps_lib.training.job import Job
from srcaps_lib.training.loggers import open_loggers
from srcaps_lib.training.provenance import provenance
from srcaps_lib.training.stepper import Stepper, make_fabric
from srcaps_lib.upscale.scoring import network_method

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_HISTORY_ROWS = 50
_CPU_COMPILES_FROM = 1e12  # Multiply-adds of forward passes. Compiling takes as long as a third of those steps.
# Steps. A GPU saves the launch of each kernel, however small the network: about 10 ms a step, for a minute's compiling.
_GPU_COMPILES_FROM = 6000

# Called after every step with the steps done and the history so far.
Observer = Callable[[int, list[dict[str, Any]]], None]


def train(job: Job, observe: Observer | None = None, fabric: "Fabric | None" = None) -> None:
    """Train to the last step, from the checkpoint if there is one. The caller holds the run's lock."""
    fabric = fabric or make_fabric(find_device(job.settings.device), job.recipe.budget.precision)
    # Only the current GPU's generator is seeded, and Fabric does not make its device the current one.
    current = torch.cuda.device(fabric.device) if fabric.device.type == "cuda" else nullcontext()
    with current, seeded(), reusing_memory(), using_threads(torch.get_num_threads()):
        _Training(job, fabric).run_to_end(observe or (lambda step, history: None))


def checkpoint_interval(seconds_trained: float) -> float:
    return 20 if seconds_trained < 3600 else 180


def repays_compiling(job: Job, device: torch.device) -> bool:
    steps = job.recipe.budget.steps
    if device.type == "cuda":
        return steps >= _GPU_COMPILES_FROM
    return device.type == "cpu" and max(steps, job.steps_per_worker) * multiply_adds_per_step(job) >= _CPU_COMPILES_FROM


class _Training:
    def __init__(self, job: Job, fabric: "Fabric") -> None:
        self.job, self.run, self.fabric, self.budget = job, job.run, fabric, job.recipe.budget
        self.writes = fabric.is_global_zero  # Of several devices, only the first does.
        self.stepper = Stepper(job.recipe, job.seed, fabric, job.trained)
        self.patches = job.patches(fabric.device)
        self.step, self.seconds = 0, 0.0
        self.history: list[dict[str, Any]] = []
        self.unrecorded: list[Tensor] = []  # The loss's terms at each step since the history's last row.

    def run_to_end(self, observe: Observer) -> None:
        if checkpoint := self.run.load_checkpoint():
            self._resume(checkpoint)
        else:
            self._begin()
        with open_loggers(self.job, enabled=self.writes) as log:
            saved_at = time.monotonic()
            while self.step < self.budget.steps:
                row = self._take_step()
                if self.writes:
                    if self._validates():
                        row |= self._validate()
                    if row:
                        self.history.append(row)
                        log(row)
                    interval = self.job.settings.checkpoint_seconds or checkpoint_interval(self.seconds)
                    if self._validates() or time.monotonic() - saved_at >= interval:
                        self._save()
                        saved_at = time.monotonic()
                observe(self.step, self.history)
        if self.writes:
            self.run.save_history(self.history)
            self.run.finish(self.stepper.result.state_dict(), self.seconds, self.stepper.loss_parameter_counts())

    def _take_step(self) -> dict[str, Any]:
        """Returns the history's next row, which is empty for most steps."""
        began = time.monotonic()
        self.unrecorded.append(self.stepper.step(self.step, *self._batch()))
        self.step += 1
        self._record_compile_failure()
        is_due = self.step % math.ceil(self.budget.steps / _HISTORY_ROWS) == 0
        row = self._losses_row() if is_due or self._validates() else {}
        self.seconds += time.monotonic() - began
        return row

    def _validates(self) -> bool:
        """Whether the last step completed another of the run's `validations` equal parts."""
        parts, steps = self.job.settings.validations, self.budget.steps
        return self.step * parts // steps > (self.step - 1) * parts // steps

    def _batch(self) -> tuple[Tensor, Tensor]:
        return self.patches.batch(self.step, self.fabric.global_rank, self.fabric.world_size)

    def _compiles(self, by_default: bool) -> bool:
        choice = self.job.settings.compile
        return by_default if choice == "auto" else choice == "true"

    def _resume(self, checkpoint: dict[str, Any]) -> None:
        self.stepper.load_state_dict(checkpoint)
        self.step, self.seconds, self.history = checkpoint["step"], checkpoint["seconds"], checkpoint["history"]
        self.unrecorded = [terms.to(self.fabric.device) for terms in checkpoint["unrecorded"]]
        torch.set_num_threads(checkpoint.get("threads", torch.get_num_threads()))  # Another count rounds otherwise.
        if self._compiles(by_default=self.run.provenance["compiled"]):
            self.stepper.compile(*self._batch())
        if self.writes:
            self.run.save_provenance(self.run.provenance | {"compiled": bool(self.stepper.compiled)})
            self.run.log(f"resumed at step {self.step}")

    def _begin(self) -> None:
        job = self.job
        if self._compiles(by_default=repays_compiling(job, self.fabric.device)):
            self.stepper.compile(*self._batch())
        if not self.writes:
            return
        config = job.config(count_parameters(self.stepper.model))
        devices, compiled = self.fabric.world_size, bool(self.stepper.compiled)
        self.run.begin(config, provenance(self.fabric.device, devices, self.budget.precision, compiled))
        self.run.log(f"started {job.recipe.label}, seed {job.seed}: {self.budget}")
        self.history.append({"step": 0} | self.stepper.loss.learned_values() | self._validate())
        self._save()

    def _record_compile_failure(self) -> None:
        failure, self.stepper.compile_failure = self.stepper.compile_failure, None
        if failure and self.writes:
            self.run.log(f"training without compilation from step {self.step}: {failure}")
            self.run.save_provenance(self.run.provenance | {"compiled": False, "compile_failure": failure})

    def _unrecorded_table(self) -> Tensor:
        """(steps, terms). A term that a loss adds later counts as zero until then."""
        return pad_sequence(self.unrecorded, batch_first=True)

    def _check_finite(self) -> None:
        if self.unrecorded:
            is_finite = self._unrecorded_table().sum(1).isfinite().tolist()
            if not all(is_finite):
                step = self.step - len(is_finite) + is_finite.index(False) + 1
                self._diverge(f"The loss became NaN or infinite at step {step}.")
        if not torch.stack([weights.isfinite().all() for weights in self.stepper.objective.parameters()]).all():
            self._diverge(f"The weights became NaN or infinite at step {self.step}.")

    def _diverge(self, reason: str) -> None:
        if self.writes:
            self.run.save_history(self.history)
            self.run.mark_diverged(reason)
        raise TrainingError(reason)

    def _losses_row(self) -> dict[str, Any]:
        self._check_finite()
        means = self._unrecorded_table().mean(0).tolist()
        self.unrecorded = []
        row = {
            "step": self.step,
            "learning_rate": float(self.stepper.optimizer.param_groups[0]["lr"]),
            "loss": sum(means),
        }
        row |= {f"loss_{name}": mean for name, mean in zip(self.stepper.term_names, means, strict=True)}
        return row | self.stepper.loss.learned_values()

    def _validate(self) -> dict[str, Any]:
        images, enlarge = self.job.data.validation, network_method(self.stepper.result)
        followed = {"validation_psnr": ("y", "psnr")}
        if self.job.extra_validation:
            followed["validation_objective"] = self.job.extra_validation
        row: dict[str, Any] = dict.fromkeys(followed, 0.0)
        # Whole images come in many shapes, and each would be compiled anew.
        with torch.compiler.set_stance("force_eager"):
            for entry in images.entries:
                sr, (_, hr) = enlarge(images, entry), images.pair(entry)
                if sr.isnan().any():
                    self._diverge(f"The network's output became NaN at step {self.step}.")
                for column, (protocol, metric) in followed.items():
                    scores = score(sr, hr, images.scale, protocol, [metric], self.fabric.device)
                    row[column] += scores[metric] / len(images)
        row["validation_data"] = f"{images.name} ({images.fingerprint[:6]})"
        self.run.log(f"step {self.step}: validation PSNR {row['validation_psnr']:.3f} dB")
        return row

    def _save(self) -> None:
        self._check_finite()
        progress = {"step": self.step, "seconds": self.seconds, "history": self.history, "unrecorded": self.unrecorded}
        self.run.save_checkpoint(progress | {"threads": torch.get_num_threads()} | self.stepper.state_dict())
        self.run.save_history(self.history)
