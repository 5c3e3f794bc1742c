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


def beside_published(results: Results) -> Section:
    columns: dict[str, tuple[pd.Series | None, dict[str, float]]] = {
        f"{picture} (RGB)": (_on_picture(results, picture), theirs) for picture, theirs in published.ON_PICTURES.items()
    }
    on_y = results.summary.query("protocol == 'y' and metric == 'psnr'").set_index("arm")
    for images in results.tests:
        if (theirs := published.on_set(images)) and len(on_y):
            columns[f"{images.name} (Y)"] = on_y["mean"][on_y.dataset == images.name], theirs

    def cell(scores: pd.Series | dict[str, float] | None, key: str) -> str:
        return "" if scores is None or key not in scores or results.failed(key) else f"{scores[key]:.2f}"

    models = {BICUBIC: BICUBIC} | {arm: job.recipe.model for arm, job in results.jobs.items()}
    rows = []
    for model in dict.fromkeys(models.values()):
        for arm in (arm for arm in models if models[arm] == model):
            rows.append([results.name(arm), *(cell(ours, arm) for ours, _ in columns.values())])
        rows.append([f"{model}, published", *(cell(theirs, model) for _, theirs in columns.values())])
    text = (
        "PSNR in dB at x4. The published figures for Set14's barbara and DIV2K's 0891 are from the authors' slides, "
        "and any for a whole set from RCAN's paper. They are for the full sizes and schedules, with one for each "
        "model. The paper trained every model with L1 and with the adaptive loss, and reports that SRCaps gains "
        "from the adaptive one."
    )
    if all(ours is None for ours, _ in columns.values()):
        text += " To see ours beside them, test on Set14 or DIV2K_valid: srcaps download fetches those."
    table = blocks.table(["Arm", *columns], [row for row in rows if any(row[1:])])
    return section("Beside published figures", table, blocks.caption(text))
