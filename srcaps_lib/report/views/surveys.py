"""Views across all stored runs."""

from collections.abc import Callable

from srcaps_lib.metrics.scoring import ORIENTATION_METRICS
from srcaps_lib.report import figures, wording
from srcaps_lib.report.html import Section, blocks, image_source, join, plots, section
from srcaps_lib.report.privacy import public_text
from srcaps_lib.workbook.crops import overview
from srcaps_lib.workbook.studies.designs import BICUBIC
from srcaps_lib.workbook.studies.journal import StudyRecord
from srcaps_lib.workbook.studies.results import Results

_EXTREMES = 5
_BYTES_PER_VIEW = 500_000  # No further group is drawn past this, so that the report can be mailed.


def finding(groups: list[Results], studies: list[StudyRecord]) -> str:
    count = f"Groups of comparable runs: {len(groups)}."
    if studies:
        return f"{count} The latest study said: {studies[0].answer.splitlines()[0]}"
    if not groups or groups[0].is_smoke_test or not (leader := _leader(groups[0])):
        return count
    first = groups[0]
    score = wording.amount(first.image_scores(leader).mean().mean(), first.metric, signed=False)
    return f"{count} In the first, {first.name(leader)} has the best mean: {score} {wording.measure_name(first)}."


def _leader(results: Results) -> str | None:
    """Of the trained arms."""
    means = results.primary_rows.set_index("arm")["mean"][list(results.runs)].dropna()
    return None if means.empty else (means if results.metric.higher_is_better else -means).idxmax()


def _key_to_names(groups: list[Results]) -> str:
    rows = [
        (number, group.name(arm), arm)
        for number, group in enumerate(groups, start=1)
        for arm in group.runs
        if group.name(arm) != arm
    ]
    table = blocks.table(("Group", "Arm", "What it is"), rows, numeric=False)
    return blocks.folded("What each name stands for", table) if rows else ""


def _budget(group: Results) -> str:
    return f"{group.budget}. A smoke test, whose scores mean nothing" if group.is_smoke_test else group.budget


def inventory(groups: list[Results], notes: list[str], finding: str) -> Section:
    if groups:
        rows = [
            (
                number,
                group.primary[0],
                len(group.runs),
                len({draw.run for draw in group.replicates} - {None}),
                _budget(group),
            )
            for number, group in enumerate(groups, start=1)
        ]
        body = join(
            blocks.table(("Group", "Test set", "Arms", "Runs", "Budget"), rows, numeric=False),
            blocks.caption(
                "Runs are compared only within a group, and an arm has the name and the verdict that its study gave. "
                "Any other is named by the settings in which it differs from most of its group."
            ),
            _key_to_names(groups),
        )
    else:
        body = join(
            blocks.paragraph("There are no runs to analyse yet. This makes some in a few minutes:"),
            blocks.command("papermill notebooks/ablation.ipynb outputs/ablation.ipynb -p loss sobel_l1"),
        )
    notes = list(map(public_text, notes))
    text = "\n".join([finding, *notes])
    return section("Runs", blocks.paragraph(finding), body, blocks.notes(notes), text=text)


def studies(records: list[StudyRecord]) -> Section | None:
    """The newest is open, and the others are folded under their headlines."""
    parts: list[str] = []
    for study in records:
        headline, *evidence = study.answer.splitlines()
        answer = blocks.answer("", headline, evidence)
        parts.append(blocks.folded(headline, answer) if parts else join(blocks.caption(study.title), answer))
    text = "\n\n".join(study.answer for study in records)
    return section("What each study said", *parts, text=text) if parts else None


def each_group(groups: list[Results], view: Callable[[Results], Section | None]) -> Section | None:
    """One view of every group: the first open, the others folded."""
    title, parts = "", list[str]()
    for number, group in enumerate(groups, start=1):
        if sum(map(len, parts)) > _BYTES_PER_VIEW:
            parts.append(blocks.caption(f"Groups from {number} on are not drawn. Choose among them with -p runs."))
            break
        if part := view(group):
            title, name = part.title, f"Group {number}: {group.primary[0]}, {_budget(group)}"
            parts.append(blocks.folded(name, part.body) if parts else join(blocks.caption(name), part.body))
    return section(title, *parts) if parts else None


def best_and_worst(results: Results) -> Section | None:
    """The images on which the leading arm gains most and least over bicubic."""
    metric, leader = results.metric, _leader(results)
    if BICUBIC not in results.arms or not leader:
        return None
    sign = 1 if metric.higher_is_better else -1
    gains = sign * (results.image_scores(leader).mean(axis=1) - results.image_scores(BICUBIC).mean(axis=1))
    gains = gains.dropna().sort_values(ascending=False)
    extremes = gains[gains.index.isin([*gains.index[:_EXTREMES], *gains.index[-_EXTREMES:]])]
    tiles = [
        (image_source(overview(images.pair(entry)[1])), name, wording.number(gain, metric, signed=True))
        for images in results.tests
        for name, gain in extremes.items()
        for entry in images.entries
        if entry.name == name
    ]
    chart = figures.image_gains(results, leader, extremes)
    return section("Best and worst images", plots([chart], "single"), blocks.gallery(tiles))


def metric_agreement(results: Results) -> Section | None:
    scores = results.scores[results.scores.arm.isin(results.runs) & ~results.scores.metric.isin(ORIENTATION_METRICS)]
    table = scores.pivot(index=["image", "arm", "seed"], columns=["protocol", "metric"], values="value")
    if len(table) < 3 * scores.image.nunique():
        return section("Agreement between metrics", blocks.caption("This needs at least three runs."))
    table = table.dropna(axis=1, how="all")
    metrics = [results.metrics[name] for _, name in table.columns]
    caption = "Correlation of the runs' ranks on each image."
    if turned := dict.fromkeys(metric.label for metric in metrics if not metric.higher_is_better):
        caption += f" The ranks by {', '.join(turned)} are turned around, so 1 always means agreement."
    table = table * [1 if metric.higher_is_better else -1 for metric in metrics]
    table.columns = [f"{results.metrics[metric].label} ({protocol.upper()})" for protocol, metric in table.columns]
    # Ranks within each image, or easy images against hard ones would make all metrics seem to agree.
    ranks = table.groupby("image").rank()
    return section(
        "Agreement between metrics",
        plots([figures.agreement(ranks.corr(), "Do the metrics rank the runs alike?")], "single"),
        blocks.caption(caption),
    )
