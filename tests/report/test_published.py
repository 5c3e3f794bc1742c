import re
from pathlib import Path

import pytest

from srcaps_lib import baselines
from srcaps_lib.workbook.settings import read_request
from srcaps_lib.workbook.studies.designs import studies_of
from tests.helpers import picture, save


def cells_of(section):
    rows = re.findall(r"<tr>(.*?)</tr>", str(section.body), re.DOTALL)
    headings, *rows = (
        [re.sub("<.*?>", "", cell) for cell in re.findall(r"<t[hd].*?>(.*?)</t[hd]>", row)] for row in rows
    )
    return [dict(zip((each.replace("&#39;", "'") for each in headings), row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("notebook", "changes", "sets"),
    [
        ("baselines", {}, ("Set5", "Set14", "B100", "Urban100", "DIV2K_valid")),
        ("baselines", {"tune": "learning_rate"}, ("Set5", "Set14", "B100", "Urban100")),
        ("baselines", {"test_data": "Set5"}, ("Set5",)),
        ("ablation", {}, ("Set5", "Set14", "B100", "Urban100")),
    ],
)
def test_the_papers_table_has_its_five_sets(notebook, changes, sets):
    (study,) = studies_of(notebook, read_request({"preset": "paper"} | changes, notebook))
    assert {arm.test_data for arm in study.arms.values()} == {sets}


def test_the_table_of_results_has_four_metrics_for_each_set_and_a_name_alone_is_not_barbara(brief):
    save("mine/barbara.png", picture(164, 168, 7))
    save("other/a.png", picture(168, 164, 8))
    changes = {"test_data": "mine,other", "protocols": "y,rgb", "metrics": None}
    report = baselines(**brief | changes, model="srcaps,edsr", loss="l1", seeds=1, steps=1)
    rows = cells_of(report.show("results_table"))
    assert [(row["Test set"], row["Method"]) for row in rows] == [
        (name, arm) for name in ("mine", "other") for arm in ("bicubic", "srcaps l1", "edsr l1")
    ]
    scores = (
        report.scores.query("dataset == 'other' and arm == 'edsr l1' and protocol == 'rgb'").set_index("metric").value
    )
    assert list(map(float, list(rows[-1].values())[2:])) == pytest.approx(
        [round(scores.psnr, 2), *scores[["ssim", "ms_ssim", "flip"]].round(4)]
    )
    assert "MS-SSIM" in Path(report.save_report().parent, "results.tex").read_text()
    assert cells_of(report.show("beside_published"))[2] == {
        "Arm": "edsr, published",
        "barbara (RGB)": "24.35",
        "0891 (RGB)": "26.25",
    }


def test_set14_stands_beside_the_papers_barbara_and_the_published_means(brief, real_data):
    changes = {"test_data": real_data / "Set14", "protocols": "y,rgb", "metrics": "psnr"}
    report = baselines(**brief | changes, model="srcnn", loss="l1,l2", seeds=1, steps=1)
    rows = cells_of(report.show("beside_published"))
    assert [row["Arm"] for row in rows] == ["bicubic", "bicubic, published", "srcnn l1", "srcnn l2", "srcnn, published"]
    assert float(rows[0]["barbara (RGB)"]) == pytest.approx(23.64, abs=0.1)
    assert [rows[place]["Set14 (Y)"] for place in (0, 1, 4)] == ["26.09", "26.00", "27.50"]
