"""One run around `fit`: resuming, the history, validation, checkpoints and the final weights."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from statistics import fmean, median
from typing import Any

import torch
from torch import nn
from torch.nn.utils import get_total_norm

from srcaps_lib.errors import StorageError, TrainingError
from srcaps_lib.fit import Terms
from srcaps_lib.metrics.scoring import score
from srcaps_lib.seeding import seed_for
from srcaps_lib.upscale.scoring import network_method
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.hardware import (
    DTYPES,
    find_device,
    gpu_convolutions,
    reusing_memory,
    using_threads,
    working_on,
)
from srcaps_lib.workbook.networks.building import network_at_start
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.fingerprints import fresh_copy
from srcaps_lib.workbook.runs.run import output_sample
from srcaps_lib.workbook.speed.compiling import compile_failure, compile_parts, compiler_settings, parts_to_compile
from srcaps_lib.workbook.storage import digest
from srcaps_lib.workbook.training import replicas
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.loggers import open_loggers
from srcaps_lib.workbook.training.provenance import provenance
from srcaps_lib.workbook.training.trainee import code_of

_HISTORY_ROWS = 50
_ERROR = "mean absolute error of the output"  # It travels with the loss's terms, but is none of them.
_CPU_COMPILES_FROM = 1e12  # Multiply-adds of forward passes. Compiling takes as long as a third of those steps.
_GPU_COMPILES_FROM = 6000  # Steps.

# Called after every step with the steps done and the history so far.
Observer = Callable[[int, list[dict[str, Any]]], None]


def train(job: Job, observe: Observer | None = None) -> None:
    """To the last step, from the checkpoint if there is one. The caller holds the run's lock."""
    device = find_device(job.settings.device)
    with (
        fresh_copy(code_of(job.recipe)),
        working_on(device),
        seeded(),
        reusing_memory(),
        using_threads(torch.get_num_threads()),
        gpu_convolutions(tuned=True),
        ExitStack() as exits,
    ):
        _Training(job, device, observe or (lambda step, history: None), exits).run_to_end()


def checkpoint_interval(seconds_trained: float) -> float:
    return 20 if seconds_trained < 3600 else 180


def repays_compiling(job: Job, device: torch.device) -> bool:
    steps = job.recipe.budget.steps
    if device.type == "cuda":
        return steps >= _GPU_COMPILES_FROM
    return device.type == "cpu" and max(steps, job.steps_per_worker) * job.multiply_adds_per_step >= _CPU_COMPILES_FROM


def how_to_resume(unsaved: list[str]) -> str:
    return (
        f"{some(unsaved, 3)} changes as it trains, and no state_dict holds it, so an interrupted run begins again. "
        "To resume instead, keep it in a buffer of the network or the loss, or ask for the argument progress."
    )


class _Training:
    def __init__(self, job: Job, device: torch.device, observe: Observer, exits: ExitStack) -> None:
        self.job, self.run, self.budget, self.device = job, job.run, job.recipe.budget, device
        self.observe, self.exits = observe, exits
        self.writes = replicas.rank() == 0  # Of several devices, only the first does.
        self.trainee = job.trainee(device)
        self.validated = self._spare_network().eval()  # Apart, so that validating cannot change the training.
        self.step, self.seconds = 0, 0.0
        self.history: list[dict[str, Any]] = []
        self.unread_terms: list[Terms] = []  # Still on the device.
        self.recent_terms: list[dict[str, float]] = []  # Of each step since the history's last row.

    def _spare_network(self) -> nn.Module:
        return network_at_start(self.job.recipe, self.job.seed, self.job.trained).to(self.device)

    def run_to_end(self) -> None:
        trainee, steps = self.trainee, self.budget.steps
        if not self._resume():
            self._begin()
        self.log = self.exits.enter_context(open_loggers(self.job, enabled=self.writes))
        self.saved_at = self.stepped_at = time.monotonic()
        self._fit(steps, first_step=self.step, after_step=self._after_step)
        if self.writes:
            self.validated.load_state_dict(trainee.result)
            own = dict(trainee.loss.named_parameters())
            facts = {
                "loss_parameters": sum(weights.numel() for weights in own.values()),
                "trained_loss_parameters": sum(
                    own[name].numel() for name in own.keys() & trainee.changed_loss_weights()
                ),
                "output_sample": output_sample(self.validated, self.job.recipe),
            }
            self.run.save_history(self.history)
            self.run.finish(trainee.result, self.seconds, facts)

    def _fit(self, steps: int, first_step: int = 0, **keywords: Any) -> None:
        batches = map(replicas.own_share, self.job.patches(self.device, first_step))
        share_gradients = partial(replicas.average_gradients, self.trainee.optimizer)
        seed = seed_for(self.job.seed, replicas.rank()) if replicas.rank() else self.job.seed
        self.trainee.fit(batches, steps, first_step=first_step, seed=seed, after_backward=share_gradients, **keywords)

    def _compile(self, by_default: bool) -> dict[str, Any]:
        """Returns what the provenance says of it."""
        wanted = by_default if self.job.settings.compile == "auto" else self.job.settings.compile == "true"
        if not (wanted and parts_to_compile(self.trainee.network)) or self.job.rehearsal.unsaved:
            return {"compiled": False}
        self.exits.enter_context(compiler_settings())
        lr, _ = replicas.own_share(self.job.patches(self.device).batch(0))
        with fresh_copy(code_of(self.job.recipe)):
            spare = self.job.trainee(self.device).network.train()
            if failure := compile_failure(spare, lr, DTYPES[self.budget.precision]):
                self.run.log(f"training without compilation: {failure}")
                return {"compiled": False, "compile_failure": failure}
        self.exits.enter_context(torch._dynamo.config.patch(suppress_errors=True))  # A later failure only costs time.
        compile_parts(self.trainee.network)
        return {"compiled": True}

    def _resume(self) -> bool:
        checkpoint = self.run.load_checkpoint(self.trainee.network, self.trainee.optimizer)
        if not (checkpoint and checkpoint["step"]):
            return False
        torch.set_num_threads(checkpoint.get("threads", torch.get_num_threads()))  # Another count rounds otherwise.
        compilation = self._compile(by_default=self.run.provenance["compiled"])
        self._fit(steps=1)  # Whatever the first step sets up for good, such as a cache, is then as it was.
        try:
            self.trainee.load_state_dict(checkpoint)
        except (RuntimeError, ValueError) as error:
            raise StorageError(
                f"The checkpoint in {self.run.folder} does not fit the network as it is now. "
                "Undo the edit, or leave out reuse any to train anew."
            ) from error
        self.after_first_step = self.trainee.unsaved_state()
        self.step, self.seconds, self.history = checkpoint["step"], checkpoint["seconds"], checkpoint["history"]
        self.recent_terms = checkpoint["recent_terms"]
        if self.writes:
            self._record_other_code()
            self.run.save_provenance(self.run.provenance | compilation)
            self.run.log(f"resumed at step {self.step}")
        return True

    def _record_other_code(self) -> None:
        """Under `reuse any`. Such a run is then that of neither code."""
        stored, recipe = self.run.config, self.job.recipe
        if stored.recipe.code != recipe.code:
            code = stored.recipe.code | {"resumed by": digest([recipe.code, stored.recipe.code.get("resumed by")])}
            changes = {"recipe": recipe.model_copy(update={"code": code}), "pieces": stored.pieces}
            self.run.save_config(self.job.config().model_copy(update=changes))

    def _begin(self) -> None:
        compilation = self._compile(by_default=repays_compiling(self.job, self.device))
        if self.writes:
            self.run.save_provenance(provenance(self.device, replicas.count(), self.budget.precision) | compilation)
            self.run.save_config(self.job.config())
            self.run.log(f"started {self.job.recipe.label}, seed {self.job.seed}: {self.budget}")
            self.history.append({"step": 0} | self.trainee.loss.learned_values() | self._validate())
            self.run.save_history(self.history)

    def _after_step(self, step: int, terms: Terms) -> None:
        self.step, steps, parts = step, self.budget.steps, self.job.settings.validations
        self.unread_terms.append(replicas.mean(terms | {_ERROR: self.trainee.error.clone()}))
        if step == 1:
            self.after_first_step = self.trainee.unsaved_state()
        validates = step * parts // steps > (step - 1) * parts // steps  # It completes another of its equal parts.
        row = self._losses_row() if validates or step % math.ceil(steps / _HISTORY_ROWS) == 0 else {}
        self.seconds += time.monotonic() - self.stepped_at
        if self.writes:
            if validates:
                row |= self._validate()
            if row:
                self.history.append(row)
                self.log(row)
            if step % (self.job.settings.keep_every or steps) == 0 and step < steps:
                self.validated.load_state_dict(self.trainee.result)
                self.run.keep_weights(step, self.trainee.result, output_sample(self.validated, self.job.recipe))
            interval = self.job.settings.checkpoint_seconds or checkpoint_interval(self.seconds)
            if validates or time.monotonic() - self.saved_at >= interval:
                self._save()
        self.observe(step, self.history)
        self.stepped_at = time.monotonic()

    def _read_terms(self) -> None:
        """Stops the run if a loss or a weight is no longer finite."""
        unread, self.unread_terms = self.unread_terms, []
        values = iter(torch.stack([term for terms in unread for term in terms.values()]).tolist() if unread else ())
        for step, terms in enumerate(unread, start=self.step - len(unread) + 1):
            self.recent_terms.append({name: next(values) for name in terms})
            if not math.isfinite(sum(self.recent_terms[-1].values())):
                self._diverge(f"The loss became NaN or infinite at step {step}.")
        trained = [weights for group in self.trainee.optimizer.param_groups for weights in group["params"]]
        if not get_total_norm(trained, 1).isfinite():
            self._diverge(f"The weights became NaN or infinite at step {self.step}.")

    def _diverge(self, reason: str) -> None:
        if self.writes:
            self.run.save_history(self.history)
            self.run.mark_diverged(reason)
        raise TrainingError(reason)

    def _losses_row(self) -> dict[str, Any]:
        self._read_terms()
        recent, self.recent_terms = self.recent_terms, []
        errors = [terms.pop(_ERROR) for terms in recent if _ERROR in terms]
        names = dict.fromkeys(name for terms in recent for name in terms)  # A loss may add a term later.
        means = {f"loss_{name}": fmean(terms.get(name, 0) for terms in recent) for name in names}
        rate = self.trainee.rate_share(self.step - 1) * self.budget.learning_rate
        row = {"step": self.step, "learning_rate": rate, "loss": sum(means.values())}
        row |= {"median_error": median(errors), "worst_error": max(errors)}
        return row | means | self.trainee.loss.learned_values()

    def _validate(self) -> dict[str, Any]:
        self.validated.load_state_dict(self.trainee.result)
        images, enlarge = self.job.data.validation, network_method(self.validated)
        followed = {"validation_psnr": ("y", "psnr")}
        if self.job.extra_validation:
            followed["validation_objective"] = self.job.extra_validation
        row: dict[str, Any] = dict.fromkeys(followed, 0.0)
        with gpu_convolutions(tuned=False):
            for entry in images.entries:
                sr, (_, hr) = enlarge(images, entry), images.pair(entry)
                if sr.isnan().any():
                    self._diverge(f"The network's output became NaN at step {self.step}.")
                for column, (protocol, metric) in followed.items():
                    scores = score(sr, hr, images.scale, protocol, [metric], self.device)
                    row[column] += scores[metric] / len(images)
        row["validation_data"] = images.label
        self.run.log(f"step {self.step}: validation PSNR {row['validation_psnr']:.3f} dB")
        return row

    def _save(self) -> None:
        """A checkpoint is written only while it holds all that has changed, so the last one always resumes exactly."""
        self._read_terms()
        if unsaved := self.trainee.unsaved_state().changes_since(self.after_first_step):
            self.run.log(f"no checkpoint at step {self.step}: {how_to_resume(unsaved)}")
        else:
            progress = {"step": self.step, "seconds": self.seconds, "history": self.history}
            progress |= {"recent_terms": self.recent_terms, "threads": torch.get_num_threads()}
            self.run.save_checkpoint(progress | self.trainee.state_dict())
        self.run.save_history(self.history)
        self.saved_at = time.monotonic()
