"""A run's folder: the only code that knows its files. Reading one executes nothing that is in it."""

import hashlib
import io
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor, nn

from srcaps_lib.base import files
from srcaps_lib.base.errors import StorageError
from srcaps_lib.runs.recipe import Recipe

FORMAT = 1
SCORE_COLUMNS = ["dataset", "fingerprint", "image", "protocol", "metric", "value"]


class RunConfig(BaseModel):
    """config.json."""

    format: int = FORMAT
    seed: int
    recipe: Recipe
    parameters: int
    multiply_adds_per_pixel: int
    train_data: str
    train_pictures: list[dict[str, str]]  # Signatures, by which later test sets are checked for shared pictures.


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    with files.locked(folder / ".lock", wait):
        files.remove_partial_files(folder)
        yield


def read_scores(folder: Path) -> pd.DataFrame:
    path = folder / "scores.csv"
    if not path.exists():
        return pd.DataFrame(columns=SCORE_COLUMNS).astype({"value": float})
    try:
        return files.read_csv(path, SCORE_COLUMNS[:-1])[SCORE_COLUMNS]
    except (StorageError, KeyError) as error:
        raise StorageError(f"{path} is damaged. Delete it, and the images are scored again.") from error


def write_scores(folder: Path, scores: pd.DataFrame) -> None:
    files.write_csv(folder / "scores.csv", scores[SCORE_COLUMNS])


def bicubic_folder(outputs: Path) -> Path:
    """Holds bicubic's scores, in the same form as a run's."""
    return outputs / "bicubic"


@dataclass(frozen=True)
class Run:
    folder: Path

    @classmethod
    def of(cls, outputs: Path, recipe: Recipe, seed: int) -> "Run":
        return cls(outputs / "runs" / recipe.folder_name / f"seed-{seed}")

    @classmethod
    def all_in(cls, outputs: Path) -> list["Run"]:
        return [cls(path.parent) for path in sorted(outputs.glob("runs/*/*/config.json"))]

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
        return [by_seed[seed] for seed in sorted(by_seed)]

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
        stored = files.read_json(path)
        version = stored.get("format") if isinstance(stored, dict) else None
        if isinstance(version, int) and version > FORMAT:
            raise StorageError(
                f"{self.folder} is in format {version}; this release reads {FORMAT}. Upgrade srcaps_lib."
            )
        try:
            return RunConfig.model_validate(stored)
        except ValidationError as error:
            raise StorageError(f"{path} is not a run's configuration: {error}") from error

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
        return table.astype({"step": int})

    def check_records(self) -> None:
        """Raises if a file that reports read is damaged."""
        _ = self.history, self.provenance, self.is_done and self.training_seconds

    def begin(self, config: RunConfig, provenance: dict[str, Any]) -> None:
        files.write_json(self.folder / "provenance.json", provenance)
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

    def finish(self, weights: dict[str, Tensor], seconds: float) -> None:
        content = safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in weights.items()})
        (self.folder / "scores.csv").unlink(missing_ok=True)  # Those of the weights that this training replaces.
        files.write_file(self.folder / "weights.safetensors", content)
        self.log("finished")
        record = {"training_seconds": round(seconds, 2), "weights_sha256": hashlib.sha256(content).hexdigest()}
        files.write_json(self.folder / "done.json", record)

    def read_weights(self) -> bytes:
        path = self.folder / "weights.safetensors"
        if self.divergence:
            raise StorageError(f"{self.folder} diverged, so it has no weights. {self.divergence}")
        if not self.is_done:
            raise StorageError(f"{self.folder} has not finished training. Repeat its command to resume it.")
        content = path.read_bytes() if path.exists() else b""
        if hashlib.sha256(content).hexdigest() != files.read_json(self.folder / "done.json").get("weights_sha256"):
            raise StorageError(
                f"{path} is missing or damaged. Delete done.json beside it and repeat the run's command."
            )
        return content

    def load_model(self) -> nn.Module:
        recipe, content = self.config.recipe, self.read_weights()
        with torch.random.fork_rng(devices=[]):
            model = recipe.build()
        try:
            model.load_state_dict(safetensors.torch.load(content))
        except RuntimeError as error:
            raise StorageError(f"{self.folder} does not fit the model now registered as {recipe.model!r}.") from error
        return model.eval()
