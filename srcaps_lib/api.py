"""The front door: one function for each notebook. Its keywords are that notebook's parameters."""

from typing import Any

import pandas as pd

from srcaps_lib.base.hardware import find_device
from srcaps_lib.config import load_settings, settings_for
from srcaps_lib.experiments.analysis import read_groups
from srcaps_lib.experiments.designs import studies_of
from srcaps_lib.experiments.evaluation import compare_methods
from srcaps_lib.experiments.forecast import forecast
from srcaps_lib.experiments.inventory import table_of_runs
from srcaps_lib.experiments.planning import Planner
from srcaps_lib.experiments.search import plan_search, run_search
from srcaps_lib.experiments.study import run_studies
from srcaps_lib.report import Report, contents
from srcaps_lib.upscale import load_model
from srcaps_lib.upscale.photos import enlarge_files
from srcaps_lib.upscale.to_onnx import to_onnx


def _study(notebook: str, parameters: dict[str, Any]) -> Report:
    settings = settings_for(notebook, parameters)
    studies = studies_of(notebook, settings)
    planner = Planner(studies)
    if settings.dry_run:
        return contents.of_dry_run(notebook, settings, forecast(studies, planner))
    return contents.of_study(notebook, settings, run_studies(studies, planner))


def ablate(**parameters: Any) -> Report:
    """Compare ideas with a shared control over paired seeds: `ablate(loss="sobel_l1")`."""
    return _study("ablation", parameters)


def train(**parameters: Any) -> Report:
    """Train one run, and score it beside bicubic."""
    return _study("train", parameters)


def baselines(**parameters: Any) -> Report:
    """Compare models under one budget."""
    return _study("baselines", parameters)


def search(**parameters: Any) -> Report:
    """Search many settings at once with Ray Tune, then test the winner on fresh seeds."""
    settings = settings_for("search", parameters)
    trials = run_search(plan_search(settings))
    return contents.of_search(settings, trials, run_studies([trials.confirmation], trials.search.planner))


def evaluate(**parameters: Any) -> Report:
    """Score methods that exist already: runs, weights files, or folders of another tool's images."""
    settings = settings_for("evaluate", parameters)
    return contents.of_evaluation(settings, compare_methods(settings))


def analyse(**parameters: Any) -> Report:
    """Compare the stored runs, without training."""
    settings = settings_for("analysis", parameters)
    return contents.of_analysis(settings, *read_groups(settings))


def enlarge(**parameters: Any) -> Report:
    """Enlarge a photo, or a folder of them."""
    settings = settings_for("upscale", parameters)
    model = load_model(settings.method).to(find_device(settings.device))
    exported = to_onnx(model) if settings.onnx else None
    destination = settings.destination or settings.outputs / "upscaled"
    enlarged = enlarge_files(
        model, settings.source, destination, settings.factor, settings.ensemble, settings.precision
    )
    return contents.of_enlargement(settings, enlarged, getattr(model, "notes", ()), exported)


def list_runs(output_dir: str | None = None) -> pd.DataFrame:
    """One row for each stored run: what it is, its state, its PSNR on its first test set, and its folder."""
    return table_of_runs(load_settings(output_dir=output_dir).outputs)
