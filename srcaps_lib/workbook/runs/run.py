"""A run's folder: its configuration, history, checkpoint and weights. Reading one executes nothing that is in it."""

import io
import json
import math
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch
from pydantic import BaseModel
from torch import nn

from srcaps_lib import files
from srcaps_lib.errors import StorageError
from srcaps_lib.workbook import storage
from srcaps_lib.workbook.hardware import gpu_convolutions
from srcaps_lib.workbook.networks.building import Trained, Weights, network_at_start
from srcaps_lib.workbook.networks.community import COMMUNITY
from srcaps_lib.workbook.networks.description import Stage, describe, note_down
from srcaps_lib.workbook.networks.probing import device_of, evaluating, pictures, summary_of
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.own_code.fingerprints import fresh_copy
from srcaps_lib.workbook.own_code.registries import REGISTRIES
from srcaps_lib.workbook.runs import old_formats
from srcaps_lib.workbook.runs.recipe import Recipe

FORMAT = 4
TUNING_SEED = 1000  # Past every seed of a study, so that settings are never judged on the seed that chose them.
_SAME_OUTPUT = 1e-4  # Machines round differently, by about a hundredth of this.
_SUDDEN, _NOTHING_LIKE_IT = 10, 0.25  # Times the usual error just before, and as a share of white.
_WRITE_AGAIN = "Delete done.json beside it and repeat the run's command."


class RunConfig(BaseModel):
    """config.json."""

    format: int = FORMAT
    seed: int
    recipe: Recipe
    pieces: dict[str, str]  # A hash of each function and value that the recipe reaches, to say which was edited.
    size: str | None  # The one that was asked for. Trained weights bring their own options.
    parameters: int
    multiply_adds_per_pixel: int
    train_data: str
    train_pictures: list[dict[str, str]]  # Signatures, by which later test sets are checked for shared pictures.
    has_unknown_pictures: bool = False  # It was fine-tuned from weights that do not say what they were trained on.
    # The rest describe the weights that it was fine-tuned from, if any.
    start_checksum: str | None = None
    start_origin: str | None = None
    start_history: tuple[Stage, ...] = ()
    start_has_whole_history: bool = False

    @property
    def history(self) -> tuple[Stage, ...]:
        budget = self.recipe.budget
        lengths = budget.steps, budget.batch_size, budget.patch_size
        return *self.start_history, Stage(self.train_data, budget.scale, *lengths, self.recipe.loss, budget.degradation)


@lru_cache(1024)
def _parse_config(content: bytes, folder_name: str) -> RunConfig | int:
    """For a format that is too new, only its number."""
    stored = json.loads(content)
    if stored["format"] > FORMAT:
        return stored["format"]
    return RunConfig.model_validate(old_formats.config(stored, folder_name))


@torch.no_grad()
def output_sample(network: nn.Module, recipe: Recipe) -> list[float]:
    """A few numbers of its output, by which to know later that its weights still compute what they did."""
    image = pictures(probe_side(recipe))[:1].to(device_of(network))
    with seeded(), evaluating(network), gpu_convolutions(tuned=False):
        return summary_of(network(image))


def probe_side(recipe: Recipe) -> int:
    """Of the inputs that its network is tried on: a training patch, unless that is very large."""
    return min(recipe.budget.patch_size // recipe.budget.scale, 64)


def _as_file(weights: Weights, **facts: str) -> bytes:
    plain = {name: value.cpu().contiguous().clone() for name, value in weights.items()}
    return safetensors.torch.save(plain, facts or None)


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    with storage.locked(folder / ".lock", wait):
        storage.remove_partial_files(folder)
        yield


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def at(cls, folder: Path) -> list["Run"]:
        """The run in `folder`, or each seed's if it is the folder above them."""
        found = (cls(path) for path in sorted([folder, *folder.glob("seed-*")], reverse=True))
        # Other tools leave a config.json too, and a copied folder is not a second seed.
        own_files = "provenance.json", "done.json"
        by_seed = {
            run.config.seed: run
            for run in found
            if run.is_started and any((run.folder / name).exists() for name in own_files)
        }
        runs = [by_seed[seed] for seed in sorted(by_seed) if seed != TUNING_SEED or len(by_seed) == 1]
        for run in runs:
            if run.config.recipe.key("code") != runs[0].config.recipe.key("code"):
                raise StorageError(f"{run.folder} is not a seed of the same recipe as {runs[0].folder.name}.")
        return runs

    @property
    def name(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"

    @property
    def is_started(self) -> bool:
        return (self.folder / "config.json").exists()

    @property
    def is_done(self) -> bool:
        return (self.folder / "done.json").exists()

    @property
    def checkpoint_file(self) -> Path:
        return self.folder / "last.ckpt"

    @cached_property
    def config(self) -> RunConfig:
        path = self.folder / "config.json"
        try:
            config = _parse_config(path.read_bytes(), self.folder.parent.name)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise StorageError(f"{path} is damaged, or is not a run's configuration: {error}") from error
        if isinstance(config, int):
            raise StorageError(f"{self.folder} is in format {config}; this release reads {FORMAT}. Upgrade srcaps_lib.")
        return config

    def check_is_of(self, recipe: Recipe, seed: int) -> None:
        """A folder's name proves nothing: it may have been copied or renamed."""
        if self.is_started and (self.config.seed, self.config.recipe.key("code")) != (seed, recipe.key("code")):
            found = f"seed {self.config.seed}" if self.config.seed != seed else "other settings"
            raise StorageError(f"{self.folder / 'config.json'} is that of {found}. Move the folder, or delete it.")

    @property
    def provenance(self) -> dict[str, Any]:
        return storage.read_json(self.folder / "provenance.json")

    @property
    def training_seconds(self) -> float:
        return storage.read_json(self.folder / "done.json")["training_seconds"]

    @property
    def loss_parameters(self) -> tuple[int, int]:
        """How many of the loss's own parameters were trained, and how many it has."""
        done = storage.read_json(self.folder / "done.json")
        return done.get("trained_loss_parameters", 0), done.get("loss_parameters", 0)

    @property
    def is_over(self) -> bool:
        return self.is_done or bool(self.divergence)

    @property
    def divergence(self) -> str | None:
        path = self.folder / "diverged.json"
        return storage.read_json(path)["reason"] if path.exists() else None

    @cached_property
    def blow_up(self) -> int | None:
        """The step by which its output was suddenly nothing like the picture, if ever. It may have recovered since."""
        errors = self.history.reindex(columns=["step", "median_error", "worst_error"])
        limit = (_SUDDEN * errors.median_error.shift()).clip(lower=_NOTHING_LIKE_IT)
        return next(iter(errors.step[errors.worst_error > limit]), None)

    @property
    def history(self) -> pd.DataFrame:
        path = self.folder / "history.csv"
        table = storage.read_csv(path, ["validation_data"]) if path.exists() else pd.DataFrame({"step": []})
        if self.is_done:
            known = self._history_checksum
            ends = "step" in table and table.step.max() == self.config.recipe.budget.steps
            if not ends or (known and known != storage.checksum(path)):
                raise StorageError(f"{path} is missing or damaged. {_WRITE_AGAIN}")
        table["step"] = table.step.to_numpy(int)
        return table

    @property
    def _history_checksum(self) -> str | None:
        return storage.read_json(self.folder / "done.json").get("history_sha256")

    @property
    def step(self) -> int:
        """The last one that its history shows."""
        return max(self.history.step, default=0)

    @property
    def state(self) -> str:
        if self.is_done:
            return "finished"
        if self.divergence:
            return "diverged"
        return f"at step {self.step:,}" if self.is_started else "not started"

    def check_records(self) -> None:
        """Raises if a file that reports read is damaged."""
        _, _, path = self.config, self.provenance, self.folder / "history.csv"
        if not (self.is_done and path.exists() and storage.checksum(path) == self._history_checksum):
            _ = self.history
        if self.is_done:
            _ = self.training_seconds

    def save_provenance(self, provenance: dict[str, Any]) -> None:
        storage.write_json(self.folder / "provenance.json", provenance)

    def save_config(self, config: RunConfig) -> None:
        storage.write_json(self.folder / "config.json", config.model_dump())
        vars(self).pop("config", None)

    def log(self, message: str) -> None:
        path = self.folder / "train.log"
        with files.storage_errors(path), path.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {message}\n")

    def save_history(self, rows: list[dict[str, Any]]) -> None:
        storage.write_csv(self.folder / "history.csv", pd.DataFrame(rows))

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        # Through memory, because torch's writer turns a full disk into an error that does not say so.
        buffer = io.BytesIO()
        torch.save(state, buffer)
        files.write_file(self.checkpoint_file, buffer.getvalue())

    def load_checkpoint(
        self, network: nn.Module | None = None, optimizer: torch.optim.Optimizer | None = None
    ) -> dict[str, Any] | None:
        """To resume from it, name the network and the optimiser that will get it."""
        path = self.checkpoint_file
        if not path.exists():
            return None
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch.load does not check the checksums that torch.save writes.
                    raise ValueError("checksum")
            state = torch.load(path, map_location="cpu", weights_only=True)
            state = old_formats.checkpoint(state, network, optimizer)
            _ = state["step"], state["network"]
        except (
            zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, OSError, EOFError, RuntimeError, ValueError,
            LookupError, TypeError,
        ) as error:  # fmt: skip
            raise StorageError(
                f"The checkpoint {path} is damaged. Restore it from a copy, or delete it to train from the start."
            ) from error
        return state

    def mark_diverged(self, reason: str) -> None:
        self.log(reason)
        storage.write_json(self.folder / "diverged.json", {"reason": reason})

    def keep_weights(self, step: int, weights: Weights, sample: list[float]) -> None:
        files.write_file(self.kept_file(step), _as_file(weights, output_sample=json.dumps(sample)))

    def kept_file(self, step: int) -> Path:
        return self.folder / f"step-{step}.safetensors"

    def finish(self, weights: Weights, seconds: float, facts: dict[str, Any]) -> None:
        content = _as_file(weights)
        (self.folder / "scores.csv").unlink(missing_ok=True)  # Those of the weights that this training replaces.
        files.write_file(self.folder / "weights.safetensors", content)
        self.log("finished")
        sums = {
            "weights_sha256": storage.checksum(content),
            "history_sha256": storage.checksum(self.folder / "history.csv"),
        }
        storage.write_json(self.folder / "done.json", {"training_seconds": round(seconds, 2)} | facts | sums)

    def read_weights(self) -> Weights:
        path = self.folder / "weights.safetensors"
        if self.divergence:
            raise StorageError(f"{self.folder} diverged, so it has no weights. {self.divergence}")
        if not self.is_done:
            raise StorageError(f"{self.folder} has not finished training. To resume, repeat it with reuse any.")
        content = path.read_bytes() if path.exists() else b""
        if storage.checksum(content) != storage.read_json(self.folder / "done.json").get("weights_sha256"):
            raise StorageError(f"{path} is missing or damaged. {_WRITE_AGAIN}")
        return safetensors.torch.load(content)

    def load_model(self, weights: Weights | None = None) -> nn.Module:
        """`weights` are the run's own, if they were read already."""
        weights = weights or self.read_weights()
        sample = storage.read_json(self.folder / "done.json").get("output_sample")
        return self._network_with(weights, sample, self.config.history)

    def load_kept(self, step: int) -> nn.Module:
        try:
            with safetensors.safe_open(self.kept_file(step), "pt") as file:
                sample = file.metadata()["output_sample"]
            weights = safetensors.torch.load_file(self.kept_file(step))
        except (OSError, safetensors.SafetensorError, LookupError, TypeError) as error:
            raise StorageError(f"{self.kept_file(step)} is missing or damaged.") from error
        *earlier, last = self.config.history
        return self._network_with(weights, json.loads(sample), (*earlier, replace(last, steps=step)))

    def _network_with(self, weights: Weights, sample: list[float] | None, history: tuple[Stage, ...]) -> nn.Module:
        config, recipe = self.config, self.config.recipe
        trained = Trained(weights) if recipe.model == COMMUNITY else None
        with explained(f"The network of {self.name} cannot be built"), fresh_copy(self._registered_network()):
            # As for training, since it may have drawn something that its weights do not hold.
            model = old_formats.network(config) or network_at_start(recipe, config.seed, trained)
            try:
                model.load_state_dict(weights)
            except RuntimeError as error:
                raise StorageError(
                    f"{self.folder} does not fit the model now registered as {recipe.model!r}."
                ) from error
            is_edited = sample is not None and math.dist(output_sample(model, recipe), sample) > _SAME_OUTPUT
        note_down(
            model,
            architecture=recipe.architecture,
            history=history,
            has_whole_history=config.start_has_whole_history or not recipe.budget.start_weights,
            origin=config.start_origin,
            train_pictures=tuple(config.train_pictures),
            has_unknown_pictures=config.has_unknown_pictures,
            is_edited=is_edited,
            notes=(f"The code of its network has changed since {self.name} was trained.",) if is_edited else (),
        )
        return model.eval()

    def load_as_trained(self, weights: Weights | None = None) -> nn.Module:
        """For scores and pictures, which must be those of the network that was trained."""
        model = self.load_model(weights)
        if describe(model).is_edited:
            raise StorageError(
                f"The code of its network has changed, so the weights of {self.name} no longer compute what they did. "
                "Undo the edit, or train it again."
            )
        return model

    def _registered_network(self) -> dict[str, Any]:
        for kind, name in self.config.recipe.network_entries:
            if name not in REGISTRIES[kind]:
                raise StorageError(
                    f"{self.folder} was trained with the {kind} {name!r}, which is not registered. A run holds no "
                    "code, so run the cell that registers it first, or name its file with -p code."
                )
        return {f"{kind} {name}": REGISTRIES[kind][name] for kind, name in self.config.recipe.network_entries}
