"""The answer in words: its headline, and what that rests on."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from srcaps_lib.report.wording import (
    amount,
    difference_interval,
    fft_losses,
    judges,
    margin,
    measure_name,
    number,
    p_value,
)
from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.settings.kinds import CONTROL
from srcaps_lib.workbook.studies.designs import LINEAR_FILTER, setting_label
from srcaps_lib.workbook.studies.results import Results, in_order, trend_of
from srcaps_lib.workbook.studies.stats import MOST_SEEDS

_VERDICTS = ("better", "worse", "equivalent", "inconclusive")
_TRENDS = {
    "holds": "holds: it is clear, and of one sign, under every condition",
    "fades": "fades",
    "grows": "grows",
    "changes sign": "changes sign",
    "stays negligible": "stays within the margin under every condition",
    "unclear": "is not shown to hold, fade or grow by these seeds",
}


def question(results: Results) -> str:
    ideas, first = list(results.controls), next(iter(results.jobs.values()))
    model = first.start.name if first.start else first.recipe.model.replace("srcaps", "SRCaps")
    if len(ideas) == 1:
        return f"Does {results.name(ideas[0])} help {model}?"
    return f"Which of {len(ideas)} ideas help {model}?"


def failures(results: Results) -> list[str]:
    where = f"{results.condition}, " if results.condition else ""
    return [f"{where}{results.name(each.arm)}, seed {each.seed}, failed: {each.failure}" for each in results.failures]


def fairness(results: Results) -> str:
    """Whether the arms were tuned, as the end of a sentence."""
    rates = {job.recipe.budget.learning_rate for job in results.jobs.values()}
    if len(rates) == 1:
        untuned = "at one shared rate"
    else:
        untuned = (
            "each network at its own rate" if results.arms_at_our_rates == results.jobs.keys() else "at the given rates"
        )
    if name := next((tuning.name for tuning in results.tunings.values()), None):
        if len(results.jobs) == 1:
            return f"with {name} tuned"
        return "with each arm's rate tuned" if name == "learning_rate" else f"with {name} tuned for each arm, {untuned}"
    return untuned if len(results.jobs) > 1 else ""


def headline(results: Results) -> tuple[str, str]:
    """The kind of answer, and the answer in a sentence."""
    under = f", under {results.condition}" if results.condition else ""
    if results.is_smoke_test:
        failed = [arm for arm in results.arms if results.failed(arm)]
        outcome = f"Failed: not every run of {_names(results, failed)} finished" if failed else "Everything ran"
        return "failed" if failed else "", f"{outcome}{under}. This is a smoke test, whose scores mean nothing."
    if below := below_bicubic(results):
        means = results.primary_rows.set_index("arm")["mean"]
        scores = ", ".join(number(means[arm], results.metric) for arm in below)
        verb = "scores" if len(below) == 1 else "score"
        side = "below" if results.metric.higher_is_better else "worse than"
        bicubic = _score(results, results.bicubic_score)
        return "failed", f"{_names(results, below)} {verb} {side} bicubic{under}: {scores} against {bicubic}."
    troubles = _troubles(results)
    if troubles and all(map(results.obstacle, results.controls)):
        return "failed", f"{troubles}{under}."
    kind, sentence = _answer(results)
    sentence = ", ".join(filter(None, (sentence, fairness(results)))) + f"{under}."
    if linear := [_name(results, arm) for arm in results.still_linear if not results.obstacle(arm)]:
        verb = "is" if len(linear) == 1 else "are"
        sentence += f" At this length, {some(linear, 3)} {verb} still not clearly better than a linear filter."
    return kind, f"{sentence} {troubles}." if troubles else sentence


def below_bicubic(results: Results) -> list[str]:
    """Of methods that were only scored, those that do worse by a difference that shows when it is printed."""
    sign, digits = 1 if results.metric.higher_is_better else -1, 3 if results.metric.unit == "dB" else 6
    rows = results.primary_rows[~results.primary_rows.arm.isin(results.smoke_tests)]
    return list(rows.arm[(sign * (rows["mean"] - results.bicubic_score)).round(digits) < 0])


def _name(results: Results, arm: str) -> str:
    """Within a sentence."""
    return "the control" if results.name(arm) == CONTROL else results.name(arm)


def _names(results: Results, arms: Iterable[str]) -> str:
    return ", ".join(_name(results, arm) for arm in arms)


def _diverged(results: Results, arm: str) -> bool:
    return any(replicate.run and replicate.run.divergence for replicate in results.failures if replicate.arm == arm)


def _troubles(results: Results) -> str:
    """What keeps some arms from a verdict."""
    untrained = [arm for arm in results.arms if arm in results.shortfalls or _diverged(results, arm)]
    unfinished = [arm for arm in results.arms if results.failed(arm) and arm not in untrained]
    parts = []
    if len(untrained) == 1:
        parts.append(f"{_name(results, untrained[0])} did not train: a run {_ending(results, untrained[0])}")
    elif untrained:
        parts.append(f"{len(untrained)} arms did not train: {_names(results, untrained)}")
    if blown := [arm for arm in results.blown_up if arm not in untrained]:
        run = results.blown_up[blown[0]]
        rate = run.config.recipe.budget.learning_rate
        parts.append(
            f"A run of {_names(results, blown)} blew up by step {run.blow_up:,}, at the rate {rate:g}, so "
            f"it gets no verdict. Try {results.how_to_set('learning_rate', f'{rate / 2:g}')}"
        )
    controls = [
        arm for arm in results.still_linear if arm in results.controls.values() and arm not in (*untrained, *blown)
    ]
    if controls:
        steps = results.judged_runs[controls[0]][0].config.recipe.budget.steps
        parts.insert(
            0,
            f"No verdict: after {steps:,} steps, {_name(results, controls[0])} has not clearly passed the best "
            f"linear filter. Train longer, with {results.how_to_set('steps', str(4 * steps))}",
        )
    if unfinished:
        parts.append(f"Failed: not every run of {_names(results, unfinished)} finished")
    return ". ".join(parts).replace("the control did", "The control did")


def _ending(results: Results, arm: str) -> str:
    if arm not in results.shortfalls:
        return "diverged"
    shortfall = results.shortfalls[arm]
    if round(shortfall.gap, 3) == 0:
        return f"ended no better than {shortfall.reference}"
    side = "below" if results.metric.higher_is_better else "worse than"
    return f"ended {amount(shortfall.gap, results.metric, signed=False)} {side} {shortfall.reference}"


def _score(results: Results, value: float) -> str:
    return f"{amount(value, results.metric, signed=False)} {measure_name(results)}"


def _answer(results: Results) -> tuple[str, str]:
    metric, effects = results.metric, results.effects[results.effects.arm.map(results.obstacle).isna()]
    if effects.empty:
        row = results.primary_rows.iloc[-1]
        return "", f"{results.name(row.arm)} scores {_score(results, row['mean'])}"
    if len(effects) > 1 and judges(results):
        counts = effects.verdict.value_counts()
        kinds = [f"{counts[kind]} {kind or 'without a verdict'}" for kind in (*_VERDICTS, "") if kind in counts]
        return "", f"Of {len(effects)} comparisons: {', '.join(kinds)}"

    row = next(effects.sort_values("difference", ascending=not metric.higher_is_better).itertuples())
    arm, control, change = results.name(row.arm), _name(results, row.control), amount(row.difference, metric)
    if math.isnan(row.difference):
        return "inconclusive", f"Inconclusive: {arm} cannot be compared with {control}"
    if row.pairs == 1 or not row.verdict:
        level = f"{arm} scores {_score(results, row.mean)}, {change} against {control}"
        return "", f"Inconclusive: {level}" if row.verdict and row.control != results.starts.get(row.arm) else level
    if row.difference_low == row.difference_high == 0:
        return row.verdict, f"No difference: {arm} scores exactly as {control} does"
    if row.verdict == "equivalent":
        return row.verdict, f"{arm} is equivalent to {control}, within {margin(results)}"
    if row.verdict == "inconclusive":
        return row.verdict, f"Inconclusive: {arm} differs from {control} by {change}, which may be chance"
    return row.verdict, f"{arm} is {row.verdict} than {control}, by {change.lstrip('+-')}"


def evidence(results: Results) -> list[str]:
    """What the headline rests on, and how far it holds."""
    if results.is_smoke_test:
        return [*_of_the_control(results), *_of_the_budget(results)]
    parts = (
        causes,
        _of_the_linear_filter,
        _of_the_measure,
        _of_the_control,
        _of_the_losses,
        _of_seeds,
        _of_the_budget,
    )
    return [line for part in parts for line in part(results)]


def causes(results: Results) -> Iterator[str]:
    """Why each arm did not train, or does worse than bicubic."""
    if below := below_bicubic(results):
        yield (
            f"Before you use the scores of {_names(results, below)}, check the weights, the options that have no "
            "weights, and the range and colour order of the pixels. A network that was trained for looks, or for other "
            "inputs than these, can also score so."
        )
    for arm in [] if results.is_smoke_test else results.arms:
        if arm in results.shortfalls:
            yield f"A run of {_name(results, arm)} {_ending(results, arm)}. {results.shortfalls[arm].cause}"
        elif _diverged(results, arm):
            budget = results.runs[arm][0].config.recipe.budget
            yield (
                f"A run of {_name(results, arm)} diverged. Either its rate of {budget.learning_rate:g} is too high, "
                "or its loss or network at times gives no finite number, as a root or a logarithm of zero or less does."
            )


def _of_the_measure(results: Results) -> Iterator[str]:
    effects = results.effects
    yield f"The measure is {measure_name(results)}."
    judged = effects.dropna(subset="verdict_low")
    if len(effects) == len(judged) == 1:
        yield _of_one_verdict(results, next(judged.itertuples()))
    elif len(effects) > 1:
        for kind in ("better", "worse", "equivalent"):
            if arms := list(effects.arm[effects.verdict == kind]):
                within = f", within {margin(results)}" if kind == "equivalent" else ""
                yield f"{kind.capitalize()}{within}: {', '.join(_with_agreement(results, arm, kind) for arm in arms)}."
        if len(judged):
            yield f"The intervals are for {_these_pictures(results)}; others may give other differences."


def _these_pictures(results: Results) -> str:
    count = max(len(results.image_scores(arm).dropna(how="all")) for arm in results.arms)
    return "this one picture" if count == 1 else f"these {count} pictures"


def _with_agreement(results: Results, arm: str, kind: str) -> str:
    agreeing, count = results.agreeing_images(arm)
    return results.name(arm) + ("" if kind == "equivalent" else f" (on {agreeing} of {count} pictures)")


def _of_one_verdict(results: Results, row: Any) -> str:
    chance = f"p = {p_value(row.verdict_p_value)}".replace("= <", "< ")
    against = f"a difference of {margin(results)} or more" if row.verdict == "equivalent" else "no difference"
    agreeing, count = results.agreeing_images(row.arm)
    text = (
        f"Over {row.pairs} paired seeds, the interval is {difference_interval(row, results.metric)}, and {chance} "
        f"against {against}. That interval is for {_these_pictures(results)}"
    )
    if count > 1 and row.difference:
        text += f", of which {agreeing} {'agrees' if agreeing == 1 else 'agree'} on the direction"
    return f"{text}; others may give another difference."


def _of_the_control(results: Results) -> Iterator[str]:
    """Its loss, and its values of the settings by which other arms are named."""
    control = results.jobs.get(CONTROL)
    if control is None:
        return
    subject = "The control" if results.name(CONTROL) == CONTROL else f"The control, {results.name(CONTROL)},"
    yield f"{subject} trains with the loss {control.recipe.loss}."
    labels = []
    for name, value in control.settings.given.items():
        for arm, job in results.jobs.items():
            if arm == setting_label(name, job.settings.value_of(name)):
                labels.append(setting_label(name, value))
    if labels:
        yield f"{subject} has {', '.join(dict.fromkeys(labels))}."


def _of_the_linear_filter(results: Results) -> Iterator[str]:
    """An arm that fell, or that blew up, is below it for another reason."""
    if stuck := [arm for arm in results.still_linear if arm not in (*results.shortfalls, *results.blown_up)]:
        linear, arms = results.mean(LINEAR_FILTER), some([_name(results, arm) for arm in stuck])
        yield (
            f"The best linear filter for these training pictures scores {_score(results, linear)}. Many networks learn "
            f"it first, and gain more only later, so what {arms} can do may not show yet."
        )


def _of_the_losses(results: Results) -> Iterator[str]:
    yield from fft_losses(job.recipe for job in results.jobs.values())
    if any(job.recipe.loss == "sobel_l1" for job in results.jobs.values()):
        yield (
            "sobel_l1 gives the edge term the weight 1, which is our choice. In the SRCaps authors' public code that "
            "term is about an eighth as large, and has no gradient. l1+0.1*sobel is the nearest to its size."
        )


def _of_seeds(results: Results) -> Iterator[str]:
    effects = results.effects
    unpaired = [arm for arm in effects.arm if results.has_other_origin(arm)]
    if unpaired:
        yield (
            f"{_names(results, unpaired)} and its control do not go back to the same trained network. A start that "
            "all seeds share is one draw of luck, so there is no verdict. To get one, train several seeds of each "
            "start, and name the folders that hold them."
        )
    lone = effects.arm[(effects.pairs == 1) & ~effects.arm.isin(unpaired)]
    if len(lone) and results.scores.seed.notna().any():
        which = "a difference here" if len(lone) == len(effects) else f"the difference of {_names(results, lone)}"
        yield f"With one seed on either side, training variation is unmeasured, so {which} is not a finding."
    for row in effects[effects.pairs > 1].itertuples():
        if single := {row.arm, row.control}.intersection(results.lone_arms):
            yield (
                f"Over {row.pairs} seeds, {results.name(row.arm)} differs from {results.name(row.control)} by "
                f"{difference_interval(row, results.metric)}. There is no verdict, since the luck of "
                f"{results.name(single.pop())}'s one training is unmeasured."
            )
    if results.look > 1:
        yield (
            f"This is look {results.look} at these arms. Each look is another chance of a false verdict, so this one "
            "is stricter than the last."
        )

    needs = []
    for row in effects.dropna(subset="seeds_needed").itertuples():
        seeds = f"over {MOST_SEEDS} seeds" if math.isinf(row.seeds_needed) else f"about {row.seeds_needed:.0f} seeds"
        needs.append(f"{seeds} for {results.name(row.arm)}" if len(effects) > 1 else seeds)
    if needs and results.jobs:
        yield (
            f"Inconclusive does not mean no effect. An 80% chance of a verdict takes {'; '.join(needs)}. "
            f"Add them in one go, with -p seeds {min(effects.seeds_needed.max(), MOST_SEEDS):.0f} "
            f"-p look {results.look + 1}. Another look is another chance of a false verdict, so it is stricter."
        )


def _of_the_budget(results: Results) -> Iterator[str]:
    budgets = [job.recipe.budget for job in results.jobs.values()]
    if len(budgets) > 1 and fairness(results).endswith("shared rate"):
        yield f"All arms had the learning rate {budgets[0].learning_rate:g}, which may suit one better than another."
    elif len({budget.learning_rate for budget in budgets}) > 1:
        rates = {arm: job.recipe.budget.learning_rate for arm, job in results.jobs.items()}
        usual, count = Counter(rates.values()).most_common(1)[0]
        named = [f"{rate:g} for {_name(results, arm)}" for arm, rate in rates.items() if rate != usual or count <= 3]
        others = f", and {usual:g} for the other arms" if count > 3 else ""
        yield f"The learning rates were {', '.join(named)}{others}."
    if results.budget:
        is_shared = len({(str(budget), budget.start, budget.start_weights) for budget in budgets}) <= 1
        yield f"The budget: {results.budget}." if is_shared else f"The control's budget: {results.budget}."


def trends(conditions: list[Results]) -> dict[str, str]:
    """For each arm, a sentence on how its effect moves."""
    metric, ordered, found = conditions[-1].metric, in_order(conditions), {}
    for arm in [] if conditions[-1].is_smoke_test else conditions[-1].controls:
        name = conditions[-1].name(arm)
        if stopped := next((each for each in ordered if each.obstacle(arm)), None):
            found[arm] = f"The effect of {name} has no trend. Under {stopped.condition}: {stopped.obstacle(arm)}."
            continue
        steps = ", ".join(f"{amount(each.effect(arm).mean, metric)} under {each.condition}" for each in ordered)
        found[arm] = f"The effect of {name} {_TRENDS[trend_of(arm, conditions)]} ({steps})."
    return found
