"""Our scores beside the SRCaps paper's, and beside those that the baselines' own papers give."""

import pandas as pd

from srcaps_lib.report import published
from srcaps_lib.report.html import Section, blocks, section
from srcaps_lib.workbook.studies.designs import BICUBIC
from srcaps_lib.workbook.studies.results import Results

_SAME_PICTURE = 0.15  # In dB of bicubic, whose kernels differ a little between tools.


def _on_picture(results: Results, picture: str) -> pd.Series | None:
    """Each arm's PSNR, if that picture was scored. Its name is not proof, so bicubic must score as in the paper."""
    scores = results.scores.query("protocol == 'rgb' and metric == 'psnr'")
    comparable = [images.name for images in results.tests if published.is_comparable(images)]
    scores = scores[scores.dataset.isin(comparable) & scores.image.str.startswith(published.FILE_NAMES[picture])]
    for _, rows in scores.groupby(["dataset", "image"]):
        means = rows.groupby("arm").value.mean()
        if abs(means[BICUBIC] - published.ON_PICTURES[picture][BICUBIC]) < _SAME_PICTURE:
            return means
    return None


def _cells(results: Results, by_arm: pd.Series) -> dict[str, str]:
    return {arm: f"{score:.2f}" for arm, score in by_arm.dropna().items() if not results.failed(str(arm))}


def beside_published(results: Results) -> Section:
    models = {BICUBIC: BICUBIC} | {arm: job.recipe.model for arm, job in results.jobs.items()}

    def of_arms(by_model: dict[str, float]) -> pd.Series:
        return pd.Series({arm: by_model.get(model) for arm, model in models.items()}, dtype=float)

    columns: dict[str, pd.Series] = {}
    for picture, theirs in published.ON_PICTURES.items():
        if (ours := _on_picture(results, picture)) is not None:
            columns[f"{picture} (RGB), ours"] = ours
        columns[f"{picture} (RGB), the paper's"] = of_arms(theirs)
    on_y = results.summary.query("protocol == 'y' and metric == 'psnr'").set_index("arm")
    for images in results.tests:
        if (theirs := published.on_set(images)) and len(on_y):
            columns[f"{images.name} (Y), ours"] = on_y["mean"][on_y.dataset == images.name]
            columns[f"{images.name} (Y), published"] = of_arms(theirs)

    cells = [_cells(results, column) for column in columns.values()]
    rows = [[arm, *(column.get(arm, "") for column in cells)] for arm in models]
    text = (
        "PSNR in dB at x4. The figures for Set14's barbara and DIV2K's 0891 are from the authors' slides, and any "
        "for a whole set from RCAN's paper. They are for the full sizes and schedules, and are repeated for each loss."
    )
    if not any(heading.endswith("ours") for heading in columns):
        text += " To see ours beside them, test on Set14 or DIV2K_valid: srcaps download fetches those."
    return section("Beside published figures", blocks.table(["Arm", *columns], rows), blocks.caption(text))
