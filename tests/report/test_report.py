import csv
import re
import resource
import shlex
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.text import Text
from papermill.cli import _resolve_type

from srcaps_lib import ablate, analyse, enlarge, evaluate
from srcaps_lib.errors import DataError, SettingsError, StorageError
from srcaps_lib.losses import LOSSES
from srcaps_lib.report import Report, figures, saving, wording
from srcaps_lib.report.privacy import public_path, public_text
from srcaps_lib.report.rendering import as_pdf, as_png
from srcaps_lib.report.repeat import repeat_command
from srcaps_lib.report.table_formats import Table, as_latex, as_markdown
from srcaps_lib.report.views import answers, learning
from srcaps_lib.workbook import storage
from srcaps_lib.workbook.paths import distinct_names
from srcaps_lib.workbook.progress import Interrupted
from srcaps_lib.workbook.runs.finding import all_runs
from srcaps_lib.workbook.studies.analysis import read_groups
from srcaps_lib.workbook.studies.evaluation import compare_methods
from srcaps_lib.workbook.studies.results import Replicate, Results
from tests.helpers import picture, report_of, request_of, results_of, save, tiny_model, train_one, write_pictures


def full_report(settings):
    return report_of(settings).save_report()


def test_names_stay_text_and_paths_stay_private(tiny, tmp_path, monkeypatch):
    folder = tmp_path / "alice smith" / "=<b>$^^$&"
    save(folder / "@<img src=x onerror=alert(1)>.png", picture(seed=42))
    monkeypatch.setitem(LOSSES, "broken", lambda sr, hr: (sr - hr).mean() if len(sr) < 4 else open(folder / "absent"))  # noqa: SIM115
    path = full_report(tiny(loss="three_psnr,broken", test_data=folder, protocols="y,rgb", output_dir=tmp_path / "out"))
    page = path.read_text()
    assert "<b>" not in page and "<img src=x" not in page and "=&lt;b&gt;$^^$&amp;" in page
    assert "broken, seed 1, failed" in page and "MS-SSIM is missing" in page and "161 px" in page
    for saved in path.parent.iterdir():
        assert b"alice" not in saved.read_bytes() and bytes(tmp_path) not in saved.read_bytes()
    with (path.parent / "scores.csv").open() as file:
        header, first, *_ = csv.reader(file)
    assert header == ["arm", "seed", "dataset", "image", "protocol", "metric", "value", "condition"]
    assert first[2].startswith("'=") and first[3].startswith("'@")


@pytest.mark.parametrize("everything_fails", [False, True])
def test_a_report_survives_divergence(tiny, judged, everything_fails, monkeypatch):
    monkeypatch.setitem(LOSSES, "nan", lambda sr, hr: (sr - hr).mean() * float("nan"))
    settings = tiny(loss="nan+adaptive", control_loss="nan" if everything_fails else "l1")
    assert "did not train" in full_report(settings).read_text()
    groups, notes = read_groups(settings)
    assert "diverged" in notes[0]
    assert [list(group.effects.verdict) for group in groups] == ([] if everything_fails else [["failed"]])


@pytest.mark.parametrize("name", ["last.ckpt", "weights.safetensors", "history.csv", "provenance.json"])
def test_a_report_names_a_damaged_file_of_a_finished_run(tiny, name):
    settings = tiny(loss="adaptive", seeds=1, steps=2)
    (train_one(settings).folder / name).write_bytes(b"")
    page = (
        report_of(settings).show("verdict", "learning_curves", "adaptive_parameters", "ablation_table", "methods").body
    )
    assert "damaged" in page and ("checkpoint" if name == "last.ckpt" else name) in page
    groups, notes = read_groups(settings)
    assert learning.learning_curves(groups[0]) and bool(notes) == name.endswith((".csv", ".json"))


def test_user_names_stay_out_of_labels_and_messages():
    assert distinct_names(("/home/alice/results", "/home/bob/results")) == ["results (1)", "results (2)"]
    assert distinct_names(("/home/alice/a/results", "/home/alice/b/results")) == ["a/results", "b/results"]
    assert [public_path(path) for path in ("~", "../../home/bob/data", "../sets/Set5")] == [
        "path/to/home",
        "path/to/data",
        "../sets/Set5",
    ]
    assert public_text("/x/Smith, alice/a.png, /x/bob's/b.png differ") == ".../a.png, .../b.png differ"


def test_csv_text_comes_back_as_it_was():
    table = pd.DataFrame({"text": ["=1+1", "'quoted", "0001", "NA", "-x", 'a,"b"\nc', ""], "value": [-0.1] * 7})
    storage.write_csv(Path("t.csv"), table)
    assert storage.read_csv(Path("t.csv"), ["text"]).to_dict() == table.to_dict()


def test_latex_and_markdown_escape_text():
    table = Table.of_frame(pd.DataFrame({"Arm": [r"\input{x}_50% a|b"], "PSNR": ["1 ± 2"]}))
    assert r"{\textbackslash}input\{x\}\_50\% a{\textbar}b & 1 \ensuremath{\pm} 2 \\" in as_latex(table)
    assert as_markdown(table).splitlines()[2] == r"| \\input{x}\_50% a\|b | 1 ± 2 |"


def test_the_command_repeats_the_settings(tiny):
    settings = tiny(
        loss="l1+0.1*ssim,l2",
        name="0001",
        optimizer_options={"eps": 1e-6},
        compile=False,
        test_data="my $set",
        ema="none,0.9",
        across="train_data=a,b c",
        train_data=None,
        arms={"a b": {"learning_rate": 1e-5, "loss": "l2"}},
        reduction=4,
    )
    words = shlex.split(repeat_command("ablation", settings))[3:]
    values = {
        name: _resolve_type(text) if flag == "-p" else text for flag, name, text in zip(*[iter(words)] * 3, strict=True)
    }
    assert request_of(**values, device="cpu") == settings


def test_other_settings_get_another_report_name(tiny):
    folders = [
        Report("ablation", "", "", tiny(**change), {}, []).folder
        for change in ({}, {"steps": 9}, {"seeds": 5}, {"loss": "l2"})
    ]
    assert len(set(folders)) == 4


def test_the_report_in_a_browser(tiny, judged, page):
    path, requests = full_report(tiny(loss="adaptive")), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((path.parents[1] / "index.html").as_uri())
    page.click("text=Does adaptive help")
    page.wait_for_selector(".wipe")
    assert all(url.startswith(("file:", "data:")) for url in requests)
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("td .badge").count() == 1
    assert page.locator("table:visible", has_text="PSNR").count() == 1
    links = page.locator("a:not([href^='#'])").evaluate_all("links => links.map(link => link.getAttribute('href'))")
    assert {"ablation.tex", "../index.html"} <= set(links) and all((path.parent / link).exists() for link in links)
    pictures = [page.locator(".frame").screenshot()]
    for act in (lambda: page.click("text=/^Flip$/"), lambda: page.select_option(".wipe select", "HR")):
        act()
        pictures.append(page.locator(".frame").screenshot())
    assert len(set(pictures)) == 3
    page.goto((path.parents[1] / "index.html").as_uri())
    page.go_back()
    assert page.evaluate(WIPE_AGREES)


RIGHT_EDGE = "b.getBoundingClientRect().right"
WIPE_AGREES = """[...document.querySelectorAll('.wipe')].every(wipe =>
  [...wipe.querySelectorAll('select')].every((menu, side) =>
    menu.selectedOptions[0].dataset.image == wipe.querySelector(side ? 'img.right' : 'img.left').src)
  && getComputedStyle(wipe).getPropertyValue('--at').trim() == wipe.querySelector('input').value + '%')"""


def test_a_tuned_report_across_conditions_on_a_phone(brief, judged, page):
    arms = {"a long name " * 5: {"routing_iterations": 1}}
    page.goto(ablate(**brief, arms=arms, tune="learning_rate", across="steps=2,4").save_report().as_uri())
    assert page.locator("h2").all_inner_texts()[:5] == ["Verdict", "Scores", "Effects", "Across conditions", "Tuning"]
    assert "under steps=4" in page.inner_text(".headline") and "rate tuned" in page.inner_text(".headline")
    limits = page.inner_text("section:has(h2:text('Limits'))")
    assert all(text in limits for text in ("100,000 steps", "rate tuned", "2 seeds", "2 images", "author supplied"))
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    for width in (360, 720, 844):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(f"[...document.querySelectorAll('.badge')].every(b => {RIGHT_EDGE} <= {width})")
        if width == 360:
            assert page.evaluate("[...document.querySelectorAll('.scroll')].every(b => b.scrollWidth <= b.clientWidth)")


def test_each_control_gets_its_own_plot_and_is_named(tiny):
    results = results_of(tiny(model="srcaps,edsr", loss="l1,l2", steps=1), "baselines")
    assert answers.effects(results).body.count("<img") == 2
    assert figures.forest(results, ["edsr l2"], "").axes[0].get_xlabel() == "PSNR (Y, dB), less srcaps l2"
    assert list(wording.primary_table(results).Against) == ["", "", "srcaps l1", "srcaps l1", "srcaps l2"]
    assert "against srcaps l2" in answers.all_scores(results).body


def test_a_legend_hides_no_curve_and_every_arm_has_its_own_mark():
    scores = pd.DataFrame({"dataset": ["set"], "image": "a", "protocol": "y", "metric": "psnr"})
    network = tiny_model("srcnn")
    draws = [Replicate(f"arm {n}", None, scores.assign(value=n), network=network) for n in range(20)]
    figure = figures.score_against_cost(Results(draws, {}, ("set", "y", "psnr"), (), None), "parameters")
    figure.draw_without_rendering()
    (axes,), (legend,) = figure.axes, figure.legends
    assert len({(line.get_marker(), line.get_color()) for line in axes.lines[::2]}) == 20
    assert not legend.get_window_extent().overlaps(axes.get_tightbbox()) and "PSNR (Y, dB)" in axes.get_ylabel()


def test_an_arm_has_one_name_and_one_colour_everywhere(brief, judged, monkeypatch):
    drawn = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: drawn.append(figure))
    labels = {"bicubic": "Plain", "control": "Base", "l1+3*sobel": "Three", "l1+9*sobel": "Nine"}
    study = {"loss": "l1+3*sobel,l1+9*sobel", "across": "steps=1,2", "tune": "learning_rate", "seeds": 1}
    folder = ablate(**brief, **study, labels=labels, metrics="psnr").save_report().parent

    colours = defaultdict(set)
    for figure in drawn:
        assert not [text for text in figure.findobj(Text) if re.search(r"control|\*sobel|bicubic", text.get_text())]
        for legend in figure.legends:
            for text, handle in zip(legend.get_texts(), legend.legend_handles, strict=True):
                colours[text.get_text().split()[0]].add(to_hex(np.ravel(to_rgba_array(handle.get_color()))[:3]))
    used = [colours[name] for name in labels.values()]
    assert [len(each) for each in used] == [1] * 4 and len(set().union(*used)) == 4
    page = (folder / "report.html").read_text()
    assert not set(labels) & set(
        re.findall(r">(?:against )?([^<>]+)<", re.sub("<td[^>]*(Loss|Value).*?</td>", "", page))
    )
    assert "Bars are" not in page and "the bar" not in page and "its band" not in page  # One seed has none.
    with pytest.raises(SettingsError, match="one name twice"):
        ablate(**brief, loss="l2", labels={"control": "l2"})


@pytest.mark.parametrize("render", [as_png, as_pdf])
def test_a_name_in_chinese_is_drawn_with_a_font_that_has_it(render, recwarn):
    if not (shutil.which("fc-list") and subprocess.check_output(["fc-list", ":lang=zh"])):
        pytest.skip("no font for Chinese is installed")
    figure = Figure()
    figure.subplots().set_yticks([0], ["小猫"])
    assert render(figure) and not [each for each in recwarn if "missing from" in str(each.message)]


def test_a_full_disk_leaves_the_earlier_report_whole(book):
    folder, about = book / "outputs/reports/x", {"title": "", "finding": "", "date": ""}
    saving.save(folder, about, "old page", [("a.csv", "old"), ("b.csv", "old")])
    before, limits = {path: path.read_bytes() for path in folder.iterdir()}, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(StorageError, match="Cannot write"):
            saving.save(folder, about, "new page" * 200_000, [("a.csv", "new"), ("c.csv", "new")])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    assert not (folder.parent / ".draft").exists()


def test_enlarged_photos_are_listed_with_their_subfolders(book, monkeypatch):
    for name in ("a/one.png", "b/one.png"):
        save(f"photos/{name}", picture(8, 8))
    report = enlarge(source="photos", destination="big")
    assert report.destination == book / "big" and "b/one_x4.png" in report.show("enlarged_files").body
    monkeypatch.setattr("srcaps_lib.api.enlarge_files", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(Interrupted, match="The photos that were done are in"):
        enlarge(source="photos")


def test_a_report_without_a_list_of_its_files_loses_none(small_data):
    folder = evaluate(name="x", test_data="test", methods="bicubic").save_report().parent
    storage.write_json(folder / "about.json", {"title": "", "finding": "", "date": ""})
    (folder / "summary.tex").write_text("edited")
    evaluate(name="x", test_data="test", methods="bicubic").save_report()
    assert (folder / "summary-yours.tex").read_text() == "edited"


def test_a_reused_name_holds_one_report_and_loses_nothing_of_the_users(brief):
    save("photo.png", picture(8, 8))
    folder = evaluate(name="x", test_data="test", methods="bicubic", save_images=True).save_report().parent
    (folder / "notes.txt").write_text("mine")
    enlarge(name="x", source="photo.png").save_report()
    assert {path.name for path in folder.rglob("*.*")} == {"report.html", "about.json", "notes.txt"}
    (folder / "summary.md").write_text("mine too")
    evaluate(name="x", test_data="test", methods="bicubic").save_report()
    assert (folder / "summary-yours.md").read_text() == "mine too" and "bicubic" in (folder / "summary.md").read_text()


def test_the_index_says_what_each_page_says(small_data):
    save("photo.png", picture(8, 8))
    for report in (evaluate(test_data="test", protocols="y"), enlarge(source="photo.png"), analyse()):
        page = report.save_report()
        assert report.finding in page.read_text() and report.finding in (page.parents[1] / "index.html").read_text()
    assert "<small>PSNR (Y) on test · " in (page.parents[1] / "index.html").read_text()


def test_saved_test_images_score_as_their_method_does(small_data):
    first = evaluate(test_data="test", protocols="y", save_images=True)
    again = evaluate(test_data="test", protocols="y", methods=first.save_report().parent / "images/pretrained")
    assert list(again.scores.value) == pytest.approx(list(first.scores.query("arm == 'pretrained'").value), nan_ok=True)


def test_a_command_says_what_must_be_filled_in(brief, tmp_path, monkeypatch):
    write_pictures(tmp_path / "alice/set", 4, seed=7)
    monkeypatch.setitem(LOSSES, "mine", lambda sr, hr: (sr - hr).square().mean())
    arms = {"more": {"train_data": str(tmp_path / "alice/set")}}
    page = ablate(**brief | {"precision": "auto"}, loss="mine", arms=arms, steps=1).save_report().read_text()
    assert "alice" not in page and "Fill in each path/to/" in page and "own loss mine" in page
    assert re.search("-p precision (bf16|float32)", page)


def test_analysis_labels_by_settings_and_takes_the_chosen_runs(brief):
    ablate(**brief, steps=20, seeds=1, optimizer="Muon,Adam", routing_iterations="3,1")
    ablate(**brief, seeds=1)
    (group,) = (report := analyse(preset="quick")).groups
    assert set(group.arms) == {
        "bicubic",
        "linear filter",
        "srcaps l1",
        "srcaps l1 routing_iterations=1",
        "srcaps l1 optimizer=Adam optimizer_options={}",
    }
    assert "2 smoke tests" in str(report) and len(analyse(runs="all").groups) == 2
    assert len(analyse(runs="optimizer=muon,steps=8,steps=20").runs) == 4
    assert len(analyse(runs="*sobel*").runs) == 1


def test_an_analysis_of_200_runs_can_be_mailed(tiny):
    source = train_one(tiny(steps=50, validations=8)).folder
    for number in range(199):
        folder = Path(shutil.copytree(source, f"outputs/runs/copy-{number}/seed-0"))
        config = storage.read_json(folder / "config.json")
        config["recipe"]["budget"] |= {"learning_rate": 1 / (number + 2), "batch_size": max(number // 5, 30)}
        storage.write_json(folder / "config.json", config)
    report = analyse(metrics="psnr")
    assert len(report.runs) == len(all_runs(Path("outputs"))) == 200
    assert report.save_report().stat().st_size < 7_000_000  # The notebook adds its two demonstrations.


def test_analysis_never_pools_budgets_or_data(tiny):
    planned = results_of(tiny())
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
    assert group.controls == {} and "srcaps l2" in answers.leaderboard(group).body
    groups, (note,) = read_groups(tiny(protocols="rgb"))
    assert groups == [] and "lacks current rgb/psnr" in note


def test_a_lone_run_supports_no_verdict(tiny):
    results = results_of(tiny())
    (control, _), (arm, _) = results.runs.values()
    shutil.copytree(arm.folder, arm.folder.with_name("seed-0-copy"))
    lone = compare_methods(tiny(methods=[control.folder, arm.folder.parent]).settings)
    assert lone.effects.verdict_p_value.isna().all() and lone.effects.pairs.item() == 2
    assert lone.effects.difference.iloc[0] == pytest.approx(lone.summary["mean"][1] - lone.summary["mean"][0])
    paired = compare_methods(tiny(methods=[control.folder.parent, arm.folder.parent]).settings)
    assert paired.effects.p_value.iloc[0] == pytest.approx(results.effects.p_value.iloc[0])
    assert paired.effects.verdict.item() == results.effects.verdict.item()


def test_other_tools_images_are_matched_by_name(tiny):
    for name, seed in (("a", 1), ("a_b", 2), ("ab", 3)):
        save(f"set/{name}.png", picture(seed=seed))
        save(f"tool/{name}_x4_TOOL.bmp", picture(seed=seed) + 1)
    Path("tool/config.json").write_text("{}")
    settings = tiny(methods="tool", test_data="set", protocols="rgb")
    assert compare_methods(settings.settings).summary["mean"][0] == pytest.approx(48.131, abs=1e-3)
    save("tool/ab_x4_TOOL.bmp", picture(12, 15))
    with pytest.raises(DataError, match="is 15x12"):
        compare_methods(settings.settings)
    Path("tool/ab_x4_TOOL.bmp").rename("tool/a.bmp")
    with pytest.raises(DataError, match=r"(?s)2 files for set/a.png.*no files for set/ab.png"):
        compare_methods(settings.settings)


def test_a_run_is_not_scored_on_its_training_pictures_or_at_another_scale(tiny):
    folder = train_one(tiny()).folder
    with pytest.raises(DataError, match="was trained on"):
        compare_methods(tiny(methods=folder, test_data="train").settings)
    with pytest.raises(SettingsError, match="enlarges x4"):
        compare_methods(tiny(methods=folder, scale=2).settings)
