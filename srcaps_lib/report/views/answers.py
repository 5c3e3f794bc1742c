"""The verdict, and the tables and plots of scores behind it."""

from typing import Any

from markupsafe import Markup

from srcaps_lib.experiments.results import BICUBIC, Results
from srcaps_lib.metrics import ORIENTATION_METRICS, PROTOCOLS
from srcaps_lib.report import figures, wording
from srcaps_lib.report.html import Place, Section, blocks, join, plots, section
from srcaps_lib.report.privacy import public_text

# PSNR on Y at x4 from RCAN's paper (EDSR-baseline second-hand), with each set's number of images.
_PUBLISHED_MODELS = ("bicubic", "SRCNN", "EDSR-baseline", "RDN", "RCAN")
_PUBLISHED = {
    ("Set5", 5): (28.42, 30.48, 32.09, 32.47, 32.63),
    ("Set14", 14): (26.00, 27.50, 28.58, 28.81, 28.87),
    ("B100", 100): (25.96, 26.90, 27.57, 27.72, 27.77),
    ("Urban100", 100): (23.14, 24.52, 26.04, 26.61, 26.82),
}
_PROTOCOL_NAMES = {"y": "Y protocol: luminance, border cut", "rgb": "RGB protocol: all channels, whole image"}


def verdict(results: Results) -> Section:
    failures = [f"{failure.arm}, seed {failure.seed}, failed: {failure.reason}" for failure in results.failures]
    (kind, headline), evidence = wording.headline(results), wording.evidence(results)
    notes = [public_text(note) for note in failures + results.notes]
    text = "\n".join([headline, *evidence, *notes])
    return section("Verdict", blocks.card(kind, headline, evidence), blocks.notes(notes), place=Place.ANSWER, text=text)


def _primary_table(results: Results, ranked: bool) -> Markup:
    table = wording.primary_table(results, ranked)
    rows = [
        [blocks.badge(cell) if column == "Verdict" else cell for column, cell in row.items()]
        for row in table.to_dict("records")
    ]
    text = f"{wording.measure_name(results.primary)}, from final weights."
    if "95% interval" in table:
        text += (
            " ± is a 95% t interval over seeds. Differences are paired by seed, which often narrows their intervals."
            " Intervals are per comparison; verdicts use p-values adjusted by Holm's method."
        )
    if (results.effects.pairs == 1).any():
        text += " A difference without an interval rests on one run, so training variation is unmeasured."
    return join(blocks.table(list(table.columns), rows), blocks.caption(text), _published(results))


def _published(results: Results) -> Markup:
    images = results.tests[0] if results.tests else None
    if not images or images.scale != 4 or results.primary[1:] != ("y", "psnr"):
        return Markup()
    scores = zip(_PUBLISHED_MODELS, _PUBLISHED.get((images.name, len(images)), ()), strict=False)
    listed = ", ".join(f"{model} {value:.2f}" for model, value in scores)
    return blocks.caption(f"Published for {images.name}, at full size and budget: {listed} dB.") if listed else Markup()


def score_table(results: Results) -> Section:
    return section("Scores", _primary_table(results, ranked=False), place=Place.ANSWER)


def origins(results: Results) -> Section:
    return section("What was compared", blocks.notes(results.notes), place=Place.BACKGROUND)


def leaderboard(results: Results) -> Section:
    return section("Leaderboard", _primary_table(results, ranked=True), place=Place.ANSWER)


def effects(results: Results) -> Section | None:
    if not results.controls:
        return None
    return section(
        "Effects",
        plots([figures.forest(results, results.primary, wording.measure_name(results.primary))], "single"),
        blocks.caption("Each dot is one seed's difference. The diamond is their mean, and the bar its 95% interval."),
        place=Place.ANSWER,
    )


def _cell(row: Any) -> Markup:
    change = wording.number(row.difference, row.metric, signed=True) if row.control else ""
    margin = wording.number(row.difference_high - row.difference, row.metric)
    change += f" ± {margin}" * (margin != wording.MISSING)
    return blocks.stacked(wording.number(row.mean, row.metric), change.removeprefix(wording.MISSING))


def _metrics_table(results: Results, dataset: str, protocol: str, metrics: tuple[str, ...]) -> Markup:
    chosen = results.summary[(results.summary.dataset == dataset) & (results.summary.protocol == protocol)]
    cells = {(row.arm, row.metric): _cell(row) for row in chosen.itertuples()}
    rows = [[arm, *(cells[arm, metric] for metric in metrics)] for arm in results.arms]
    return blocks.table(["Arm", *map(wording.metric_heading, metrics)], rows)


def all_scores(results: Results) -> Section:
    parts = []
    for dataset, protocol in dict.fromkeys(measure[:2] for measure in results.measures):
        title, table = (
            f"{dataset} · {_PROTOCOL_NAMES[protocol]}",
            _metrics_table(results, dataset, protocol, PROTOCOLS[protocol]),
        )
        is_short = dataset == results.primary[0] and len(results.arms) <= 8
        parts.append(join(blocks.heading(title), table) if is_short else blocks.folded(title, table))
    text = "Exploratory: under each mean is the difference from the arm's control, with an unadjusted 95% interval."
    return section("Other metrics", blocks.caption(text), *parts, blocks.notes(results.missing_scores))


def orientation(results: Results) -> Section | None:
    dataset = results.primary[0]
    if (dataset, "y", "diagonal_gap") not in results.measures:
        return None
    has_gains = BICUBIC in results.arms and len(results.arms) > 1
    return section(
        "Edge orientation",
        plots([figures.by_orientation(results, f"Edges in {dataset}")], "single") if has_gains else "",
        blocks.caption(
            "PSNR (Y) over the reference's edge pixels, split by the edge's direction. Directions differ in "
            "difficulty, so compare arms: one that is weak on diagonals has a lower gap than the rest."
        ),
        blocks.folded("The numbers", _metrics_table(results, dataset, "y", ORIENTATION_METRICS)),
    )
