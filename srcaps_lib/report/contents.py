"""What each notebook's report holds, in the order of its page: the answer, the evidence, then the background."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from srcaps_lib.errors import DataError, TrainingError
from srcaps_lib.images.tensors import encode
from srcaps_lib.report import verdict_text, wording
from srcaps_lib.report.paper.publication import Publication
from srcaps_lib.report.report import Attachments, Report, View
from srcaps_lib.report.views import (
    answers,
    costs,
    enlargements,
    learning,
    limits,
    mechanisms,
    pictures,
    surveys,
    trials,
)
from srcaps_lib.report.views.beside_published import beside_published
from srcaps_lib.upscale.photos import Enlargement
from srcaps_lib.workbook.data.degradation import NONE
from srcaps_lib.workbook.settings import Request
from srcaps_lib.workbook.storage import numbered, slug
from srcaps_lib.workbook.studies.forecast import Forecast
from srcaps_lib.workbook.studies.journal import StudyRecord
from srcaps_lib.workbook.studies.results import Results
from srcaps_lib.workbook.studies.search import Trials
from srcaps_lib.workbook.training.job import Job

_PICTURES = pictures.crops, pictures.flip_maps, pictures.wipe
_OTHER_SCORES = answers.all_scores, answers.orientation


def _views(subject: Any, *functions: Callable[[Any], Any]) -> dict[str, View]:
    return {function.__name__: partial(function, subject) for function in functions}


def _for_a_paper(paper: Publication) -> dict[str, View]:
    """The end of a page."""
    return {
        "score_against_value": paper.score_against_value,
        "methods": paper.methods,
        "paper_tables": paper.folded_tables,
    }


def _tables_of(paper: Publication) -> dict[str, View]:
    return {view.__name__: view for view in (paper.comparison_table, paper.results_table, paper.ablation_table)}


def _as_it_ran(request: Request, jobs: list[Job]) -> Request:
    """With what the plan settled, in place of what was left open or could not be done."""
    for job in jobs:
        budget = job.recipe.budget
        if request.values_of("precision") in ((), ("auto",)) and job.settings.precision == "auto":
            request = request.changed(precision=budget.precision)
        if (
            not request.values_of("steps")
            and len({each.recipe.budget.steps for each in jobs}) == 1
            and budget.steps != request.settings.steps
        ):
            request = request.changed(steps=budget.steps)
        fell_back = job.settings.start == "interpolating" and budget.start == "random"
        if fell_back and request.values_of("start") in ((), ("interpolating",)):
            request = request.changed(start=budget.start)
    return request


def of_study(notebook: str, request: Request, conditions: list[Results], title: str = "") -> Report:
    last = conditions[-1]
    views = _views(conditions, answers.verdict) | _views(last, answers.score_table)
    if notebook != "train":
        views |= _views(last, answers.effects) | _views(conditions, answers.conditions)
    views |= _views(conditions, trials.tuning)
    answer = list(views)
    paper = Publication(conditions, last, request.settings.quoted)
    views |= _views(last, learning.learning_curves, learning.adaptive_parameters, *_PICTURES, *_OTHER_SCORES)
    if notebook == "baselines":
        views |= _views(last, beside_published, costs.costs, costs.quality_against_cost)
    views |= _views(conditions, limits.limits) | _views(last, costs.design, mechanisms.mechanisms) | _for_a_paper(paper)

    jobs = [job for results in conditions for job in results.jobs.values()]
    titles = {"train": f"Training {last.name(last.arms[-1])}", "baselines": "The models under one budget"}
    failures = [f"\n- {line}" for results in conditions for line in verdict_text.failures(results)]
    return Report(
        notebook,
        title or titles.get(notebook) or verdict_text.question(last),
        verdict_text.headline(last)[1],
        _as_it_ran(request, jobs),
        views,
        answer,
        conditions,
        identity=[name for job in jobs for name in (job.recipe.folder_name, *(t.fingerprint for t in job.data.tests))],
        paper_files=paper.files,
        other_views=_tables_of(paper),
        failure=TrainingError("Some runs failed; the others are saved." + "".join(failures)) if failures else None,
    )


def of_dry_run(notebook: str, request: Request, forecast: Forecast) -> Report:
    finding, views = costs.forecast_in_words(forecast), _views(forecast, costs.plan)
    return Report(notebook, "A dry run", finding, request, views, list(views), table=forecast.runs)


def of_search(request: Request, tried: Trials, confirmed: list[Results]) -> Report:
    report = of_study("search", request, confirmed, "Hyperparameter search")
    answer = {name: report.views[name] for name in report.answer}
    background = {name: report.views[name] for name in ("methods", "limits", "design")}
    report.views = answer | _views(tried, trials.trial_curves, trials.setting_effects) | background
    report.attachments = lambda: [("winner.yaml", tried.winner_file())]
    return report


def of_evaluation(request: Request, conditions: list[Results]) -> Report:
    last = conditions[-1]
    paper = Publication(conditions, last, request.settings.quoted)
    views: dict[str, View] = {"verdict": partial(answers.rankings, conditions)}
    has_seeds = wording.has_intervals(last)  # The comparison has no place for intervals and verdicts.
    views |= _views(last, answers.score_table) if has_seeds else {"comparison_table": paper.comparison_table}
    answer = list(views)
    views |= _views(last, costs.quality_against_cost, *_PICTURES, *_OTHER_SCORES) | _views(conditions, limits.limits)
    views |= {"methods": paper.methods, "paper_tables": partial(paper.folded_tables, has_comparison=has_seeds)}
    return Report(
        "evaluate",
        "Scores of existing methods",
        verdict_text.headline(next(filter(verdict_text.below_bicubic, conditions), last))[1],
        request,
        views,
        answer,
        conditions,
        identity=[test.fingerprint for results in conditions for test in results.tests],
        attachments=partial(_enlarged_images, conditions) if request.settings.save_images else tuple,
        paper_files=paper.files,
        other_views=_tables_of(paper) | _views(last, answers.score_table),
    )


def _enlarged_images(conditions: list[Results]) -> Attachments:
    """Named so that each method's folder works as a method."""
    taken: set[str] = set()
    for results in conditions:
        # Another tool must get these, to be compared under the same degradation.
        inputs = {} if results.tests[0].degradation == NONE else {"inputs": lambda test, entry: test.pair(entry)[0]}
        for arm, method in (*inputs.items(), *results.methods.items()):
            folder = next(name for name in numbered(slug(f"{arm} {results.condition}")) if name not in taken)
            taken.add(folder)
            for test in results.tests:
                for entry in test.entries:
                    stem = entry.name.rpartition(".")[0]
                    yield f"images/{folder}/{test.name}/{stem}.png", encode(method(test, entry))


def of_analysis(request: Request, groups: list[Results], notes: list[str], studies: list[StudyRecord]) -> Report:
    finding = surveys.finding(groups, studies)
    views: dict[str, View] = {"inventory": partial(surveys.inventory, groups, notes, finding)}
    views |= _views(studies, surveys.studies)
    for view in (
        *(answers.leaderboard, answers.effects, learning.learning_curves, costs.quality_against_cost),
        *(surveys.best_and_worst, surveys.metric_agreement),
    ):
        views[view.__name__] = partial(surveys.each_group, groups, view)
    views["limits"] = partial(surveys.each_group, groups, lambda results: limits.limits([results]))
    report = Report("analysis", "Analysis of stored runs", finding, request, views, list(views)[:4], groups)
    if groups:
        # The largest group, with the other test sets that its runs were scored on.
        first_runs = {replicate.run for replicate in groups[0].replicates} - {None}
        of_these_runs = [group for group in groups if first_runs & {replicate.run for replicate in group.replicates}]
        paper = Publication(of_these_runs, groups[0], request.settings.quoted)
        views |= _for_a_paper(paper)
        report.paper_files, report.other_views = paper.files, _tables_of(paper)
    else:
        views |= dict.fromkeys(("ablation_table", "score_against_value", "comparison_table", "methods"), lambda: None)
    return report


def of_enlargement(
    request: Request, files: list[Enlargement], destination: Path, notes: Sequence[str], onnx: bytes | None
) -> Report:
    if destination.is_file():  # It named the one result.
        destination = destination.parent
    views: dict[str, View] = {"enlarged_files": partial(enlargements.enlarged_files, files, destination, notes)}
    failures = "".join(f"\n- {file.name}: {file.note}" for file in files if not (file.output or file.is_skipped))
    return Report(
        "upscale",
        "Enlarged photos",
        enlargements.count(files),
        request,
        views | _views(files, enlargements.before_and_after),
        ["enlarged_files", "before_and_after"],
        attachments=lambda: [("model.onnx", onnx)] if onnx else [],
        destination=destination,
        failure=DataError(f"{enlargements.count(files)} These failed:{failures}") if failures else None,
        table=pd.DataFrame([(f.source, f.output, f.note) for f in files], columns=["source", "output", "note"]),
    )
