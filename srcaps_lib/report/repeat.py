"""The settings of a report, and the command that makes it again."""

import json
import shlex
from typing import Any

from srcaps_lib.config import Settings, load_settings
from srcaps_lib.report.html import Place, Section, blocks, section
from srcaps_lib.report.privacy import public_path

_PATHS = ("output_dir", "train_data", "validation_data", "test_data", "methods", "method", "source", "destination")
# These say where and how fast a study runs, not what it finds.
OPERATIONAL = ("device", "devices", "workers", "ray_address", "gpus_per_run", "loggers", "checkpoint_seconds")
_TRAINING = (
    *("scale", "size", "start", "steps", "batch_size", "patch_size", "optimizer", "learning_rate", "schedule"),
    *("train_data", "validation_data", "test_data", "protocols"),
)
_ALWAYS_SHOWN = {
    "train": ("preset", "seed", *_TRAINING),
    "ablation": ("preset", "control_loss", "seeds", *_TRAINING),
    "baselines": ("preset", "seeds", *_TRAINING),
    "search": ("preset", "trials", "objective", "seeds", *_TRAINING),
    "evaluate": ("methods", "scale", "test_data", "protocols"),
    "upscale": ("method", "ensemble"),
}


def _typed(settings: Settings, name: str) -> str:
    value = getattr(settings, name)
    if isinstance(value, dict):
        return json.dumps(value)
    items = value if isinstance(value, tuple) else (value,)
    return ",".join(public_path(item) if name in _PATHS else str(item) for item in items)


def _changed(settings: Settings) -> list[str]:
    preset = load_settings(preset=settings.preset)
    names = (name for name in Settings.model_fields if name not in OPERATIONAL)
    return [name for name in names if name == "preset" or getattr(settings, name) != getattr(preset, name)]


def repeat_command(notebook: str, settings: Settings) -> str:
    words = ["papermill", f"notebooks/{notebook}.ipynb", f"outputs/{notebook}.ipynb"]
    for name in _changed(settings):
        text = _typed(settings, name)
        if name != "output_dir" or not text.startswith("path/to/"):
            words += ["-r" if name == "name" or (name in _PATHS and not text[:1].isalpha()) else "-p", name, text]
    return shlex.join(words)


def settings_section(notebook: str, settings: Settings, provenances: list[dict[str, Any]]) -> Section:
    names = dict.fromkeys([*_ALWAYS_SHOWN.get(notebook, ()), *_changed(settings)])
    rows = [(name, _typed(settings, name).replace(",", ", ")) for name in names if name != "output_dir"]
    facts = {
        "trained on": lambda p: f"{p['device']}, {p['precision']}" + ", compiled" * p["compiled"],
        "versions": lambda p: ", ".join(f"{name} {version}" for name, version in p["versions"].items()),
        "commit": lambda p: p["commit"] or "unknown",
    }
    rows += [(name, "; ".join(sorted(set(map(fact, provenances))))) for name, fact in facts.items() if provenances]
    return section(
        "Settings",
        blocks.paragraph("This command repeats it, from the workbook's top folder:"),
        blocks.command(repeat_command(notebook, settings)),
        blocks.table(("Setting", "Value"), rows, numeric=False),
        place=Place.BACKGROUND,
    )
