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
from srcaps_lib.base.own_code import explained
from srcaps_lib.base.randomness import seeded
from srcaps_lib.models import MODELS, NO_VARIANT, VARIANTS
from srcaps_lib.models.building import Trained, Weights
from srcaps_lib.models.community import COMMUNITY
from srcaps_lib.models.description import Architecture, Stage, note_down
from srcaps_lib.runs.behaviour import Behaviour, agree, is_as_in_format_1, of_network
from srcaps_lib.runs.recipe import Recipe

FORMAT = 3
TRIAL_SEED = 1000  # Past every seed of a study, so that settings are never judged on the seed that chose them.
_WRITE_AGAIN = "Delete done.json beside it and repeat the run's command."


class RunConfig(BaseModel):
    """config.json."""

    format: int = FORMAT
    seed: int
    recipe: Recipe
    behaviour: Behaviour | None = None  # Format 1 has none.
    code: dict[str, str] = {}  # A hash of each piece of the user's own code, to say which was edited. From format 3.
    parameters: int
    multiply_adds_per_pixel: int
    train_data: str
    train_pictures: list[dict[str, str]]  # Signatures, by which later test sets are checked for shared pictures.
    has_unknown_pictures: bool = False  # It was fine-tuned from weights that do not say what they were trained on.
    is_trial: bool = False  # It is a smoke test. Stored runs have this name.
    # The rest are from format 3, and describe the weights that it was fine-tuned from, if any.
    start_checksum: str | None = None
    start_origin: str | None = None
    start_history: tuple[Stage, ...] = ()
    start_has_whole_history: bool = False

    @property
    def origin(self) -> str | None:
        """Before format 3, all seeds of a recipe began from one network."""
        return self.start_origin if self.start_checksum else self.recipe.budget.start_weights

    @property
    def history(self) -> tuple[Stage, ...]:
        budget = self.recipe.budget
        lengths = budget.steps, budget.batch_size, budget.patch_size
        return *self.start_history, Stage(self.train_data, budget.scale, *lengths, self.recipe.loss, budget.degradation)

    def is_of(self, recipe: Recipe, behaviour: Behaviour) -> bool:
        if self.recipe != recipe:
            return False
        return is_as_in_format_1(recipe) if self.behaviour is None else agree(behaviour, self.behaviour)

    def has_same_code(self, other: "RunConfig", part: str = "") -> bool:
        """`part` is "network" or "loss". Runs of format 1 cannot tell, and count as the same."""
        ours, theirs = self.readings(part), other.readings(part)
        return not (ours and theirs) or agree(ours, theirs)

    def readings(self, part: str) -> Behaviour:
        return {name: found for name, found in (self.behaviour or {}).items() if name.startswith(part)}


@lru_cache(1024)
def _parse_config(content: bytes) -> RunConfig:
    config = RunConfig.model_validate_json(content)
    recipe = config.recipe
    if config.format == 1 and "adaptive" not in recipe.loss and not recipe.own_code:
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
        for run in runs:
            if run.config.recipe != runs[0].config.recipe or not run.config.has_same_code(runs[0].config):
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
        stored = self.config.readings("network")
        return bool(stored) and not agree(of_network(self.config.recipe), stored)

    @property
    def provenance(self) -> dict[str, Any]:
        return files.read_json(self.folder / "provenance.json")

    @property
    def training_seconds(self) -> float:
        return files.read_json(self.folder / "done.json")["training_seconds"]

    @property
    def loss_parameters(self) -> tuple[int, int]:
        """How many of the loss's own parameters were trained, and how many it has. Earlier formats do not say."""
        done = files.read_json(self.folder / "done.json")
        return done.get("trained_loss_parameters", 0), done.get("loss_parameters", 0)

    @property
    def is_over(self) -> bool:
        return self.is_done or bool(self.divergence)

    @property
    def divergence(self) -> str | None:
        path = self.folder / "diverged.json"
        return files.read_json(path)["reason"] if path.exists() else None

    @property
    def history(self) -> pd.DataFrame:
        path = self.folder / "history.csv"
        table = files.read_csv(path, ["validation_data"]) if path.exists() else pd.DataFrame({"step": []})
        if self.is_done:
            known = self._history_checksum
            ends = "step" in table and table.step.max() == self.config.recipe.budget.steps
            if not ends or (known and known != files.checksum(path)):
                raise StorageError(f"{path} is missing or damaged. {_WRITE_AGAIN}")
        table["step"] = table.step.to_numpy(int)
        return table

    @property
    def _history_checksum(self) -> str | None:
        """Earlier formats have none."""
        return files.read_json(self.folder / "done.json").get("history_sha256")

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
        _, path = self.provenance, self.folder / "history.csv"
        if not (self.is_done and path.exists() and files.checksum(path) == self._history_checksum):
            _ = self.history
        if self.is_done:
            _ = self.training_seconds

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
        files.write_file(self.checkpoint_file, buffer.getvalue())

    def load_checkpoint(self) -> dict[str, Any] | None:
        path = self.checkpoint_file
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

    def finish(self, weights: Weights, seconds: float, facts: dict[str, Any]) -> None:
        content = safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in weights.items()})
        (self.folder / "scores.csv").unlink(missing_ok=True)  # Those of the weights that this training replaces.
        files.write_file(self.folder / "weights.safetensors", content)
        self.log("finished")
        sums = {
            "weights_sha256": files.checksum(content),
            "history_sha256": files.checksum(self.folder / "history.csv"),
        }
        files.write_json(self.folder / "done.json", {"training_seconds": round(seconds, 2)} | facts | sums)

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
        config, recipe = self.config, self.config.recipe
        weights = weights or self.read_weights()
        self._check_is_registered()
        with explained(f"The network of {self.name} cannot be built"), seeded():
            if recipe.has_own_network:  # It may have drawn something that its weights do not hold.
                model = recipe.network_at_start(config.seed)
            else:
                model = recipe.build(Trained(weights) if recipe.model == COMMUNITY else None)
        if config.format == 1:  # Its networks were trained with this overwritten.
            model.scale = recipe.budget.scale  # type: ignore[assignment]
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise StorageError(f"{self.folder} does not fit the model now registered as {recipe.model!r}.") from error
        of_variants = {entry: values for entry, values in recipe.keywords.items() if entry.startswith("variant ")}
        note_down(
            model,
            architecture=Architecture(recipe.model, recipe.options, recipe.variant, of_variants, recipe.budget.start),
            history=config.history,
            has_whole_history=config.start_has_whole_history or not recipe.budget.start_weights,
            origin=config.origin,
            train_pictures=tuple(config.train_pictures),
            has_unknown_pictures=config.has_unknown_pictures,
        )
        return model.eval()

    def _check_is_registered(self) -> None:
        recipe = self.config.recipe
        missing = [f"variant {name!r}" for name in recipe.variant.split("+") if name not in (*VARIANTS, NO_VARIANT)]
        if recipe.model not in (*MODELS, COMMUNITY):
            missing.insert(0, f"model {recipe.model!r}")
        if missing:
            raise StorageError(
                f"{self.folder} was trained with the {missing[0]}, which is not registered. A run holds no code, so "
                "run the cell that registers it first, or name its file with -p code."
            )
