"""What a reader must know beside a verdict: where arms differed in more than the idea, or a setting could not work."""

from collections.abc import Iterator

from srcaps_lib.workbook.data.names import some
from srcaps_lib.workbook.networks.description import Description, Stage
from srcaps_lib.workbook.runs.finding import changes_since
from srcaps_lib.workbook.settings.settings import FIELDS
from srcaps_lib.workbook.studies.results import Results
from srcaps_lib.workbook.training.starts import Start

_FAIR_START = 0.05  # In dB.
_FORGOTTEN_START = 0.05  # The share of the starting weights that may be left in an average.


def caveats(results: Results) -> list[str]:
    return list(
        dict.fromkeys(
            [
                *_of_jobs(results),
                *_of_code(results),
                *_of_other_code(results),
                *_of_runs(results),
                *_of_starts(results),
                *_of_tunings(results),
            ]
        )
    )


def history_in_words(name: str, description: Description) -> list[str]:
    """One sentence, or none for a file that does not say how it was trained."""
    stages = description.history
    if not stages:
        return []
    sentence = f"{name} was trained for {sum(stage.steps for stage in stages):,} steps"
    if not description.has_whole_history:
        sentence += ", after an earlier training that is not recorded"
    if len(stages) == 1:
        return [f"{sentence}, {_stage_in_words(stages[0])}."]
    each = [f"{stage.steps:,} {_stage_in_words(stage)}" for stage in stages]
    return [f"{sentence}: {'; then '.join(each)}."]


def _stage_in_words(stage: Stage) -> str:
    words = f"with batches of {stage.batch_size} x {stage.patch_size} px at x{stage.scale}"
    words += f" on {stage.train_data}"
    return words if stage.degradation == "none" else f"{words} under {stage.degradation}"


def _of_jobs(results: Results) -> Iterator[str]:
    for job in results.jobs.values():
        budget = job.recipe.budget
        yield from job.data.notes
        if job.start:
            yield from job.start.description.notes
            yield from history_in_words(job.start.name, job.start.description)
            if job.start.first_of_seeds:
                yield f"Each seed continues from the same seed of {job.start.name}."
            elif job.settings.seeds > 1 and len(results.jobs) > 1:
                yield f"All seeds begin from the one network {job.start.name}, so the result is about that start."
            if job.changes_scale:
                yield _of_another_scale(job.start)
            if job.start.description.has_unknown_pictures:
                yield f"What {job.start.name} was trained on is not known, so it may have seen the test pictures."
        if (every := job.settings.keep_every) and every < budget.steps and not job.run.kept_file(every).exists():
            yield f"{job.run.name} was trained before keep_every was {every:,}, so it lacks some of those weights."
        if job.settings.precision not in ("auto", budget.precision):
            yield f"A CPU cannot train in {job.settings.precision}, so these runs use {budget.precision}."
        if budget.ema and (left := budget.ema**budget.steps) > _FORGOTTEN_START:
            yield f"With ema {budget.ema:g} and {budget.steps:,} steps, {left:.0%} of the average is still the start."


def _of_another_scale(start: Start) -> str:
    def layers(weights: tuple[str, ...]) -> str:
        return some(list(dict.fromkeys(name.rpartition(".")[0] or name for name in weights)), 6)

    text = f"{start.name} enlarges x{start.description.scale}."
    if start.new_weights:
        text += f" These layers did not fit, and began anew: {layers(start.new_weights)}."
    if start.dropped_weights:
        text += f" These have no place at this scale, and were dropped: {layers(start.dropped_weights)}."
    return text


def _of_code(results: Results) -> Iterator[str]:
    for arm, job in results.jobs.items():
        for kind, entry in job.recipe.entries:
            keywords = job.recipe.keywords.get(kind, {}).get(entry, {})
            for name in keywords.keys() & FIELDS.keys() & job.settings.given.keys():
                if f"{kind}_{name}" not in job.settings.given and keywords[name] != job.settings.given[name]:
                    yield (
                        f"{name} is a setting of its own, so the {kind} {entry} did not get it. "
                        f"For that, set {kind}_{name}."
                    )
        finished = [run for run in results.runs[arm] if run.is_done]
        if finished and "adaptive" not in job.recipe.terms:  # That one is meant to learn.
            trained, total = finished[0].loss_parameters
            if trained:
                yield (
                    f"The loss of {results.name(arm)} was itself trained: {trained:,} of its {total:,} parameters. "
                    "To keep a network inside it fixed, call its eval() or requires_grad_(False) in __init__."
                )


def _of_runs(results: Results) -> Iterator[str]:
    for arm, runs in results.runs.items():
        for failure in filter(None, (run.provenance.get("compile_failure") for run in runs)):
            yield f"{results.name(arm)} was trained without compilation, which failed: {failure}"


def _of_starts(results: Results) -> Iterator[str]:
    if "validation_psnr" not in results.history:
        return
    starts = results.history[results.history.step == 0].groupby(["validation_data", "arm"]).validation_psnr.mean()
    for (images, arm), psnr in starts.items():
        control = results.controls.get(arm)
        if (images, control) in starts and abs(lead := psnr - starts[images, control]) > _FAIR_START:
            yield (
                f"Before any training, {results.name(arm)} is {abs(lead):.2f} dB "
                f"{'ahead of' if lead > 0 else 'behind'} {results.name(results.controls[arm])} on validation. "
                "The arms do not begin equally good, so part of the difference may be the start's."
            )


def _of_tunings(results: Results) -> Iterator[str]:
    for arm, tuning in results.tunings.items():
        if not tuning.problem and tuning.wider:
            best = tuning.value(tuning.best)
            yield f"{results.name(arm)}'s best {tuning.name}, {best:g}, is still at the edge of its grid."
        if others := [results.name(other) for other in results.jobs if other not in results.tunings]:
            yield f"Not tuned, since they have no {tuning.name}: {', '.join(others)}."


def _of_other_code(results: Results) -> Iterator[str]:
    runs = [(arm, run, job) for arm, job in results.jobs.items() for run in results.runs[arm]]
    if others := [(arm, run, job) for arm, run, job in runs if run.config.recipe.code != job.recipe.code]:
        arms = list(dict.fromkeys(results.name(arm) for arm, _, _ in others))
        _, run, job = others[0]
        yield (
            f"Under reuse any, {len(others)} of the {len(runs)} runs were made by other code than today's, in "
            f"{some(arms)}. For the first, this has changed: {changes_since(run, job.rehearsal.pieces)}."
        )
