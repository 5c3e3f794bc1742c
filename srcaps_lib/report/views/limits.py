"""How far a report's answer reaches. It is read without the README, so it says this itself."""

import re
from collections.abc import Iterator

from srcaps_lib.report import verdict_text
from srcaps_lib.report.html import Section, blocks, section
from srcaps_lib.workbook.data.sources import BUILT_IN
from srcaps_lib.workbook.settings.presets import from_preset
from srcaps_lib.workbook.studies.results import Results

_PAPER_PARAMETERS = 15_109_507
_SCIKIT_IMAGE = "photographs that come with scikit-image, which gives them as CC0 or free of known copyright"
_CREDITS = {  # By the whole of a set's name.
    "|".join(BUILT_IN): _SCIKIT_IMAGE,
    r"div2k(_train|_valid)?(_hr)?": "Agustsson and Timofte 2017",
    "set5": "Bevilacqua et al. 2012",
    "set14": "Zeyde et al. 2010",
    r"b100|bsds?[1235]00": "Martin et al. 2001",
    "urban100|urban12": "Huang et al. 2015",
    "t91": "Yang et al. 2010",
}


def _credit(name: str) -> str:
    sets = name.lower().split("+")
    return "; ".join(dict.fromkeys(map(_credit_of_one_set, sets)))


def _credit_of_one_set(name: str) -> str:
    for pattern, credit in _CREDITS.items():
        if re.fullmatch(pattern, name):
            return credit
    return "pictures that the report's author supplied"


def _of_budget(conditions: list[Results]) -> Iterator[str]:
    last, paper = conditions[-1], from_preset("paper", "steps", "batch_size", "patch_size")
    if not (configs := [runs[0].config for runs in last.runs.values() if runs]):
        yield "These methods may have had different data and budgets, so the table ranks results, not ideas."
        return
    budget, name = configs[0].recipe.budget, next(last.name(arm) for arm, runs in last.runs.items() if runs)
    ours, theirs = (each.steps * each.batch_size * each.patch_size**2 for each in (budget, paper))
    yield (
        f"{name} trained {configs[0].parameters:,} parameters for {budget}. The paper trains "
        f"{_PAPER_PARAMETERS:,} for {paper.steps:,} steps of {paper.batch_size} patches of {paper.patch_size} px"
        + (f", which is {theirs / ours:,.0f} times the pixels." if theirs > 2 * ours else ".")
    )
    if not last.jobs:
        yield "These runs are pooled after the fact, so take the verdicts as leads for a planned ablation."
    elif len(last.jobs) > 1:
        remedy = " An idea may want another rate: -p tune learning_rate finds each arm's own."
        yield f"The arms were compared {verdict_text.fairness(last)}.{remedy if last.can_tune_the_rate else ''}"
        if len(conditions) == 1:
            yield "An effect can fade or grow with training: -p across steps=..., in place of steps, tries several."
    seeds = max(map(len, last.runs.values()))
    yield (
        f"Intervals over {seeds} seeds cover the luck of training, not the choice of test pictures."
        if seeds > 1
        else "There is one seed, so the luck of training is unmeasured."
    )


def _of_pictures(results: Results) -> Iterator[str]:
    if not results.tests:
        name = results.primary[0]
        yield f"Tested on {results.scores.image.nunique()} images of {name}: {_credit(name)}."
    for images in results.tests:
        yield f"Tested on {images}: {_credit(images.renamed_from or images.name)}."
    for name in dict.fromkeys(runs[0].config.train_data for runs in results.runs.values() if runs):
        yield f"Trained on {name}: {_credit(name)}."


def limits(conditions: list[Results]) -> Section:
    tested = (line for results in conditions for line in _of_pictures(results))
    return section("Limits", blocks.items([*_of_budget(conditions), *dict.fromkeys(tested)]))
