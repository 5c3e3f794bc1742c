"""The front door: one function for each notebook. Its keywords are that notebook's parameters."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from torch import nn

from srcaps_lib import files
from srcaps_lib.report import Report, contents
from srcaps_lib.report.repeat import module_stand_in
from srcaps_lib.upscale.loading import load_as_set
from srcaps_lib.upscale.photos import enlarge_files
from srcaps_lib.upscale.to_onnx import to_onnx
from srcaps_lib.workbook.hardware import find_device
from srcaps_lib.workbook.networks.description import describe
from srcaps_lib.workbook.progress import Interrupted
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies.analysis import read_groups
from srcaps_lib.workbook.studies.designs import conditions_of, studies_of
from srcaps_lib.workbook.studies.evaluation import compare_under_each
from srcaps_lib.workbook.studies.forecast import forecast
from srcaps_lib.workbook.studies.inventory import chosen_runs, table_of_runs
from srcaps_lib.workbook.studies.journal import record, studies_behind
from srcaps_lib.workbook.studies.planning import plan_for
from srcaps_lib.workbook.studies.search import plan_search, run_search
from srcaps_lib.workbook.studies.study import run_studies


def _study(notebook: str, parameters: dict[str, Any]) -> Report:
    request = read_request(parameters, notebook)
    studies = studies_of(notebook, request)
    plan = plan_for(studies)
    if request.settings.dry_run:
        return contents.of_dry_run(notebook, request, forecast(studies, plan))
    return _recorded(contents.of_study(notebook, request, run_studies(studies, plan)))


def _recorded(report: Report) -> Report:
    record(report.request.settings.outputs, report.groups, report.title, answer=str(report))
    return report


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
    request = read_request(parameters, "search")
    trials = run_search(plan_search(request))
    return _recorded(contents.of_search(request, trials, run_studies([trials.confirmation], trials.search.plan)))


def evaluate(**parameters: Any) -> Report:
    """Score methods that exist already: runs, weights files, modules, or folders of another tool's images."""
    modules = {}
    if isinstance(methods := parameters.get("methods"), Mapping):
        modules = {str(name).strip(): method for name, method in methods.items() if isinstance(method, nn.Module)}
        sources = {str(name).strip(): method for name, method in methods.items()}
        parameters["methods"] = sources | {name: module_stand_in(name) for name in modules}
    request = read_request(parameters, "evaluate")
    return contents.of_evaluation(request, compare_under_each(conditions_of("evaluate", request), modules))


def analyse(**parameters: Any) -> Report:
    """Compare the stored runs, without training."""
    request = read_request(parameters, "analysis")
    groups, notes = read_groups(request)
    return contents.of_analysis(request, groups, notes, studies_behind(request.settings.outputs, groups))


def enlarge(**parameters: Any) -> Report:
    """Enlarge a photo, or a folder of them."""
    request = read_request(parameters, "upscale")
    settings = request.settings
    model = load_as_set(settings.method, settings).to(find_device(settings.device))
    exported = to_onnx(model) if settings.onnx else None
    destination = settings.destination or settings.outputs / "upscaled"
    enlarged = []
    try:
        if settings.source or not settings.onnx:
            enlarged = enlarge_files(
                model, settings.source, destination, settings.factor, settings.ensemble, settings.precision
            )
    except KeyboardInterrupt:
        raise Interrupted(f"Interrupted. The photos that were done are in {destination}, each one whole.") from None
    return contents.of_enlargement(request, enlarged, files.resolve(destination), describe(model).notes, exported)


def list_runs(output_dir: str | None = None, runs: Any = ()) -> pd.DataFrame:
    """One row for each stored run: what it is, its state, its PSNR on its first test set, and its folder."""
    return table_of_runs(chosen_runs(output_dir, runs))
