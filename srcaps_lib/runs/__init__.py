"""A run's folder: its configuration, history, checkpoint and weights. Reading one executes nothing that is in it."""

import io
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from torch import nn

from srcaps_lib.base import files
from srcaps_lib.base.errors import StorageError
from srcaps_lib.runs.behaviour import Behaviour, agree, is_as_in_format_1, of_network
from srcaps_lib.runs.recipe import Recipe, Weights

FORMAT = 2
TRIAL_SEED = 1000  # Past every seed of a study, so that settings are never judged on the seed that chose them.
_WRITE_AGAIN = "Delete done.json beside it and repeat the run's command."


class RunConfig(BaseModel):
    """config.json."""

    format: int = FORMAT
    seed: int
    recipe: Recipe
    behaviour: Behaviour | None = None  # Format 1 has none.
    parameters: int
    multiply_adds_per_pixel: int
    train_data: str
    train_pictures: list[dict[str, str]]  # Signatures, by which later test sets are checked for shared pictures.
    has_unknown_pictures: bool = False  # It was fine-tuned from weights that do not say what they were trained on.

    def is_of(self, recipe: Recipe, behaviour: Behaviour) -> bool:
        if self.recipe != recipe:
            return False
        return is_as_in_format_1(recipe) if self.behaviour is None else agree(behaviour, self.behaviour)


@lru_cache(1024)
def _parse_config(content: bytes) -> RunConfig:
    config = RunConfig.model_validate_json(content)
    recipe = config.recipe
    if config.format == 1 and "adaptive" not in recipe.loss and recipe.definitions.keys() <= {"terms"}:
        config.recipe = recipe.with_budget(loss_learning_rate=None)  # It stored that rate also where none was used.
    return config


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    with files.locked(folder / ".lock", wait):
        files.remove_partial_files(folder)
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
        runs = [by_seed[seed] for seed in sorted(by_seed) if seed != TRIAL_SEED or len(by_seed) == 1]
        if strays := [run for run in runs if run.config.recipe != runs[0].config.recipe]:
            raise StorageError(f"{strays[0].folder} is not a seed of the same recipe as {runs[0].folder.name}.")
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

    @cached_property
    def config(self) -> RunConfig:
        path = self.folder / "config.json"
        try:
            config = _parse_config(path.read_bytes())
            version: Any = config.format
        except (OSError, ValidationError) as error:
            stored = files.read_json(path)
            version = stored.get("format") if isinstance(stored, dict) else None
            if not (isinstance(version, int) and version > FORMAT):
                raise StorageError(f"{path} is not a run's configuration: {error}") from error
        if version > FORMAT:
            raise StorageError(
                f"{self.folder} is in format {version}; this release reads {FORMAT}. Upgrade srcaps_lib."
            )
        return config

    def check_is_of(self, recipe: Recipe, behaviour: Behaviour, seed: int) -> None:
        """A folder's name proves nothing: it may have been copied or renamed."""
        if self.is_started and (self.config.seed != seed or not self.config.is_of(recipe, behaviour)):
            found = f"seed {self.config.seed}" if self.config.seed != seed else "other settings or code"
            raise StorageError(f"{self.folder / 'config.json'} is that of {found}. Move the folder, or delete it.")

    @property
    def has_edited_network(self) -> bool:
        """Whether its model or variant now computes something else than when it was trained."""
        stored = {name: found for name, found in (self.config.behaviour or {}).items() if name.startswith("network")}
        return bool(stored) and not agree(of_network(self.config.recipe), stored)

    @property
    def provenance(self) -> dict[str, Any]:
        return files.read_json(self.folder / "provenance.json")

    @property
    def training_seconds(self) -> float:
        return files.read_json(self.folder / "done.json")["training_seconds"]

    @property
    def divergence(self) -> str | None:
        path = self.folder / "diverged.json"
        return files.read_json(path)["reason"] if path.exists() else None

    @property
    def history(self) -> pd.DataFrame:
        path = self.folder / "history.csv"
        table = files.read_csv(path, ["validation_data"]) if path.exists() else pd.DataFrame({"step": []})
        if self.is_done:
            known = files.read_json(self.folder / "done.json").get("history_sha256")
            ends = "step" in table and table.step.max() == self.config.recipe.budget.steps
            if not ends or (known and known != files.checksum(path)):
                raise StorageError(f"{path} is missing or damaged. {_WRITE_AGAIN}")
        return table.astype({"step": int})

    @property
    def step(self) -> int:
        """The last one that its history shows."""
        return max(self.history.step, default=0)

    @property
    def state(self) -> str:
        if self.is_done or self.divergence:
            return "finished" if self.is_done else "diverged"
        return f"at step {self.step:,}" if self.is_started else "not started"

    def check_records(self) -> None:
        """Raises if a file that reports read is damaged."""
        _ = self.history, self.provenance, self.is_done and self.training_seconds

    def save_provenance(self, provenance: dict[str, Any]) -> None:
        files.write_json(self.folder / "provenance.json", provenance)

    def begin(self, config: RunConfig, provenance: dict[str, Any]) -> None:
        self.save_provenance(provenance)
        files.write_json(self.folder / "config.json", config.model_dump())

    def log(self, message: str) -> None:
        path = self.folder / "train.log"
        with files.storage_errors(path), path.open("a", encoding="utf-8") as file:
            file.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {message}\n")

    def save_history(self, rows: list[dict[str, Any]]) -> None:
        files.write_csv(self.folder / "history.csv", pd.DataFrame(rows))

    def save_checkpoint(self, state: dict[str, Any]) -> None:
        # Through memory, because torch's writer turns a full disk into an error that does not say so.
        buffer = io.BytesIO()
        torch.save(state, buffer)
        files.write_file(self.folder / "last.ckpt", buffer.getvalue())

    def load_checkpoint(self) -> dict[str, Any] | None:
        path = self.folder / "last.ckpt"
        if not path.exists():
            return None
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch.load does not check the checksums that torch.save writes.
                    raise ValueError("checksum")
            state = torch.load(path, map_location="cpu", weights_only=True)
            _ = state["step"], state["objective"]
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
        files.write_json(self.folder / "diverged.json", {"reason": reason})

    def finish(self, weights: Weights, seconds: float) -> None:
        content = safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in weights.items()})
        (self.folder / "scores.csv").unlink(missing_ok=True)  # Those of the weights that this training replaces.
        files.write_file(self.folder / "weights.safetensors", content)
        self.log("finished")
        sums = {
            "weights_sha256": files.checksum(content),
            "history_sha256": files.checksum(self.folder / "history.csv"),
        }
        files.write_json(self.folder / "done.json", {"training_seconds": round(seconds, 2)} | sums)

    def read_weights(self) -> Weights:
        path = self.folder / "weights.safetensors"
        if self.divergence:
            raise StorageError(f"{self.folder} diverged, so it has no weights. {self.divergence}")
        if not self.is_done:
            raise StorageError(f"{self.folder} has not finished training. Repeat its command to resume it.")
        content = path.read_bytes() if path.exists() else b""
        if files.checksum(content) != files.read_json(self.folder / "done.json").get("weights_sha256"):
            raise StorageError(f"{path} is missing or damaged. {_WRITE_AGAIN}")
        return safetensors.torch.load(content)

    def load_model(self, weights: Weights | None = None) -> nn.Module:
        """`weights` are the run's own, if they were read already."""
        recipe, weights = self.config.recipe, weights or self.read_weights()
        with torch.random.fork_rng(devices=[]):
            model = recipe.build(weights)
        if self.config.format == 1:  # Its networks were trained with this overwritten.
            model.scale = recipe.budget.scale  # type: ignore[assignment]
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise StorageError(f"{self.folder} does not fit the model now registered as {recipe.model!r}.") from error
        return model.eval()
