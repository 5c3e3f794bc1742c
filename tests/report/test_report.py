import csv
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
from papermill.cli import _resolve_type

from srcaps_lib.base import files
from srcaps_lib.base.errors import DataError, SettingsError
from srcaps_lib.config import load_settings
from srcaps_lib.experiments.analysis import read_groups
from srcaps_lib.experiments.designs import plan_ablation, run_study
from srcaps_lib.experiments.evaluation import arm_names, compare_methods
from srcaps_lib.losses import LOSSES
from srcaps_lib.report import Report, views
from srcaps_lib.report.exports import to_latex, to_markdown
from srcaps_lib.report.privacy import public_path, public_text
from srcaps_lib.report.repeat import repeat_command
from tests.helpers import picture, save, train_one, write_pictures

VIEWS = (
    "verdict score_table effects learning_curves adaptive_parameters crops flip_maps wipe all_scores orientation costs"
)


def full_report(settings):
    study = plan_ablation(settings)
    results, report = run_study(study), Report("ablation", study.question, settings, study.identity)
    for view in VIEWS.split():
        report.add(getattr(views, view)(results))
    return report.save(results)


def test_names_stay_text_and_paths_stay_private(tiny, tmp_path, monkeypatch):
    folder = tmp_path / "alice smith" / "=<b>$^^$&"
    save(folder / "@<img src=x onerror=alert(1)>.png", picture(seed=42))
    monkeypatch.setitem(LOSSES, "broken", lambda sr, hr: (sr - hr).mean() if len(sr) < 4 else open(folder / "absent"))  # noqa: SIM115
    path = full_report(tiny(loss="three_psnr,broken", test_data=folder, protocols="y,rgb", output_dir=tmp_path / "out"))
    page = path.read_text()
    assert "<b>" not in page and "<img src=x" not in page and "=&lt;b&gt;$^^$&amp;" in page
    assert "broken, seed 1, failed" in page and "MS-SSIM is missing" in page and "161 px" in page
    for saved in path.parent.iterdir():
        assert "alice" not in saved.read_text() and str(tmp_path) not in saved.read_text()
    with (path.parent / "scores.csv").open() as file:
        header, first, *_ = csv.reader(file)
    assert header == ["arm", "seed", "dataset", "image", "protocol", "metric", "value"]
    assert first[2].startswith("'=") and first[3].startswith("'@")


@pytest.mark.parametrize("everything_fails", [False, True])
def test_a_report_survives_divergence(tiny, everything_fails, monkeypatch):
    monkeypatch.setitem(LOSSES, "nan", lambda sr, hr: (sr - hr).mean() * float("nan"))
    settings = tiny(loss="nan+adaptive", control_loss="nan" if everything_fails else "l1")
    assert "Failed: not every run" in full_report(settings).read_text()
    groups, notes = read_groups(settings)
    assert "diverged" in notes[0]
    assert [list(group.effects.verdict) for group in groups] == ([] if everything_fails else [["failed"]])


@pytest.mark.parametrize("name", ["last.ckpt", "weights.safetensors", "history.csv", "provenance.json"])
def test_a_report_names_a_damaged_file_of_a_finished_run(tiny, name):
    settings = tiny(loss="adaptive", seeds=1, steps=2)
    (train_one(settings).folder / name).write_bytes(b"")
    page = full_report(settings).read_text()
    assert "damaged" in page and ("checkpoint" if name == "last.ckpt" else name) in page
    groups, notes = read_groups(settings)
    assert views.learning_curves(groups[0]) and bool(notes) == name.endswith((".csv", ".json"))


def test_user_names_stay_out_of_labels_and_messages():
    assert arm_names(("/home/alice/results", "/home/bob/results")) == ["results (1)", "results (2)"]
    assert arm_names(("/home/alice/a/results", "/home/alice/b/results")) == ["a/results", "b/results"]
    assert [public_path(path) for path in ("~", "../../home/bob/data", "../sets/Set5")] == [
        "path/to/home",
        "path/to/data",
        "../sets/Set5",
    ]
    assert public_text("/x/Smith, alice/a.png, /x/bob's/b.png differ") == ".../a.png, .../b.png differ"


def test_csv_text_comes_back_as_it_was():
    table = pd.DataFrame({"text": ["=1+1", "'quoted", "0001", "NA", "-x", 'a,"b"\nc', ""], "value": [-0.1] * 7})
    files.write_csv(Path("t.csv"), table)
    assert files.read_csv(Path("t.csv"), ["text"]).to_dict() == table.to_dict()


def test_latex_and_markdown_escape_text():
    table = pd.DataFrame({"Arm": [r"\input{x}_50% a|b"], "PSNR": ["1 ± 2"]})
    assert r"\textbackslash{}input\{x\}\_50\% a\textbar{}b & 1 $\pm$ 2 \\" in to_latex(table)
    assert to_markdown(table).splitlines()[2] == r"| \\input{x}\_50% a\|b | 1 ± 2 |"


def test_the_command_repeats_the_settings(tiny):
    settings = tiny(
        loss="l1+0.1*ssim,l2", name="0001", optimizer_options={"eps": 1e-6}, compile=False, test_data="my $set"
    )
    words = shlex.split(repeat_command("ablation", settings))[3:]
    values = {
        name: _resolve_type(text) if flag == "-p" else text for flag, name, text in zip(*[iter(words)] * 3, strict=True)
    }
    assert load_settings(**values, device="cpu") == settings


def test_other_settings_get_another_report_name(tiny):
    folders = [
        Report("ablation", "", tiny(**change)).folder for change in ({}, {"steps": 9}, {"seeds": 5}, {"loss": "l2"})
    ]
    assert len(set(folders)) == 4


def test_the_report_in_a_browser(tiny, page):
    path, requests = full_report(tiny(loss="adaptive")), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((path.parents[1] / "index.html").as_uri())
    page.click("text=Does adaptive help")
    page.wait_for_selector(".wipe")
    assert all(url.startswith(("file:", "data:")) for url in requests)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("td .badge").count() == 1
    pictures = [page.locator(".frame").screenshot()]
    for act in (lambda: page.click("text=/^Flip$/"), lambda: page.select_option(".wipe select", "HR")):
        act()
        pictures.append(page.locator(".frame").screenshot())
    assert len(set(pictures)) == 3
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_analysis_never_pools_budgets_or_data(tiny):
    planned = run_study(plan_ablation(tiny()))
    train_one(tiny(steps=3))
    write_pictures("other/test", 1, seed=8)
    run = train_one(tiny(test_data="other/test"))
    shutil.copytree(run.folder, run.folder.with_name("seed-0 copy"))
    shutil.copytree(run.folder, run.folder.with_name("seed-9"))
    (run.folder.with_name("seed-9") / "config.json").write_text('{"format": 7}')
    groups, notes = read_groups(tiny())
    assert [sum(map(len, group.runs.values())) for group in groups] == [4, 1, 1]
    assert groups[0].controls == {"srcaps sobel_l1": "srcaps l1"}
    assert groups[0].effects.p_value.iloc[0] == planned.effects.p_value.iloc[0]
    assert "format 7" in notes[0]


def test_analysis_without_a_control_or_a_protocol(tiny):
    train_one(tiny(loss="l2"))
    (group,), _ = read_groups(tiny())
    assert group.controls == {} and "srcaps l2" in views.leaderboard(group).body
    groups, (note,) = read_groups(tiny(protocols="rgb"))
    assert groups == [] and "no rgb scores" in note


def test_a_lone_run_supports_no_verdict(tiny):
    results = run_study(plan_ablation(tiny()))
    (control, _), (arm, _) = results.runs.values()
    shutil.copytree(arm.folder, arm.folder.with_name("seed-0-copy"))
    lone = compare_methods(tiny(methods=[control.folder, arm.folder.parent]))
    assert lone.effects.p_value.isna().all() and "training variation is unmeasured" in views.score_table(lone).body
    assert lone.effects.difference.iloc[0] == pytest.approx(lone.summary["mean"][1] - lone.summary["mean"][0])
    paired = compare_methods(tiny(methods=[control.folder.parent, arm.folder.parent]))
    assert paired.effects.p_value.iloc[0] == pytest.approx(results.effects.p_value.iloc[0])


def test_other_tools_images_are_matched_by_name(tiny):
    for name, seed in (("a", 1), ("a_b", 2), ("ab", 3)):
        save(f"set/{name}.png", picture(seed=seed))
        save(f"tool/{name}_x4_TOOL.bmp", picture(seed=seed) + 1)
    Path("tool/config.json").write_text("{}")
    settings = tiny(methods="tool", test_data="set", protocols="rgb")
    assert compare_methods(settings).summary["mean"][0] == pytest.approx(48.131, abs=1e-3)
    save("tool/ab_x4_TOOL.bmp", picture(12, 15))
    with pytest.raises(DataError, match="is 15x12"):
        compare_methods(settings)
    Path("tool/ab_x4_TOOL.bmp").rename("tool/a.bmp")
    with pytest.raises(DataError, match=r"(?s)2 files for set/a.png.*no files for set/ab.png"):
        compare_methods(settings)


def test_a_run_is_not_scored_on_its_training_pictures_or_at_another_scale(tiny):
    folder = train_one(tiny()).folder
    with pytest.raises(DataError, match="was trained on"):
        compare_methods(tiny(methods=folder, test_data="train"))
    with pytest.raises(SettingsError, match="enlarges x4"):
        compare_methods(tiny(methods=folder, scale=2))
