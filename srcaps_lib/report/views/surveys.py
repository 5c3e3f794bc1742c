"""Views across all stored runs, and the paper's demonstrations of what metrics miss."""

from collections.abc import Callable

from srcaps_lib.data.sources import built_in_photo
from srcaps_lib.experiments.results import BICUBIC, Results
from srcaps_lib.images import read_image
from srcaps_lib.images.crops import overview
from srcaps_lib.metrics import METRICS, ORIENTATION_METRICS, score
from srcaps_lib.report import figures, wording
from srcaps_lib.report.distortions import equally_scored
from srcaps_lib.report.html import Place, Section, blocks, image_source, join, plots, section
from srcaps_lib.report.privacy import public_text

_EXTREMES = 5


def inventory(groups: list[Results], notes: list[str]) -> Section:
    if groups:
        rows = [
            (number, group.primary[0], len(group.runs), sum(map(len, group.runs.values())), group.budget)
            for number, group in enumerate(groups, start=1)
        ]
        body = join(
            blocks.table(("Group", "Test set", "Arms", "Runs", "Budget"), rows, numeric=False),
            blocks.caption("Runs are compared only within a group. Holm's adjustment covers all of a group's arms."),
        )
    else:
        body = join(
            blocks.paragraph("There are no finished runs to analyse yet. This makes some in a few minutes:"),
            blocks.command("papermill notebooks/ablation.ipynb outputs/ablation.ipynb -p loss sobel_l1"),
        )
    return section("Runs", body, blocks.notes(list(map(public_text, notes))), place=Place.ANSWER)


def each_group(groups: list[Results], view: Callable[[Results], Section | None]) -> Section | None:
    """One view of every group: the first open, the others folded."""
    shown = [(number, group, part) for number, group in enumerate(groups, start=1) if (part := view(group))]
    parts: list[str] = []
    for number, group, part in shown:
        title = f"Group {number}: {group.primary[0]}, {group.budget}"
        parts.append(blocks.folded(title, part.body) if parts else join(blocks.caption(title), part.body))
    return section(shown[0][2].title, *parts, place=shown[0][2].place) if shown else None


def best_and_worst(results: Results) -> Section | None:
    """The images on which the leading arm gains most and least over bicubic."""
    metric, means = results.primary[2], results.summary[: len(results.arms)].set_index("arm")["mean"]
    sign = 1 if METRICS[metric].higher_is_better else -1
    if BICUBIC not in means or means.drop(BICUBIC).isna().all():
        return None
    leader = (sign * means.drop(BICUBIC)).idxmax()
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
    chart = figures.image_gains(extremes, f"{leader}: gain over bicubic in {wording.metric_heading(metric)}")
    return section("Best and worst images", plots([chart], "single"), blocks.gallery(tiles))


def metric_agreement(results: Results) -> Section | None:
    scores = results.scores[(results.scores.arm != BICUBIC) & ~results.scores.metric.isin(ORIENTATION_METRICS)]
    table = scores.pivot(index=["image", "arm", "seed"], columns=["protocol", "metric"], values="value")
    if len(table) < 3 * scores.image.nunique():
        return section("Agreement between metrics", blocks.caption("This needs at least three runs."))
    table = table.dropna(axis=1, how="all")
    table = table * [1 if METRICS[metric].higher_is_better else -1 for _, metric in table.columns]
    table.columns = [f"{METRICS[metric].label} ({protocol.upper()})" for protocol, metric in table.columns]
    # Ranks within each image, or easy images against hard ones would make all metrics seem to agree.
    ranks = table.groupby("image").rank()
    return section(
        "Agreement between metrics",
        plots([figures.agreement(ranks.corr(), "Do the metrics rank the runs alike?")], "single"),
        blocks.caption(
            "Correlation of the runs' ranks on each image. FLIP is turned around, so 1 always means agreement."
        ),
    )


def same_score(metric: str, target: float) -> Section:
    image = read_image(built_in_photo("astronaut.png"))[:, 40:220, 135:315]
    tiles = [(image_source(image), "Original", "")]
    for name, distorted in equally_scored(image, metric, target).items():
        values = score(distorted, image, 1, "rgb", ("psnr", "ssim", "flip"))
        detail = f"PSNR {values['psnr']:.2f} · SSIM {values['ssim']:.3f} · FLIP {values['flip']:.3f}"
        tiles.append((image_source(distorted), name, detail))
    text = f"Each distortion is tuned to an RGB {METRICS[metric].label} of {target:g}. Photograph: NASA, public domain."
    return section(f"One {METRICS[metric].label}, many pictures", blocks.gallery(tiles), blocks.caption(text))
