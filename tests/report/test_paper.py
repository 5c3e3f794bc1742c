"""From a result to a paper's tables and figures."""

import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import scipy.stats
import torch
import yaml
from spandrel.architectures.Compact import Compact

from srcaps_lib import ablate, analyse, evaluate, train
from srcaps_lib.errors import SettingsError
from srcaps_lib.images import read_image
from srcaps_lib.models import MODELS
from srcaps_lib.report import verdict_text
from srcaps_lib.report.paper.methods import methods_paragraph
from srcaps_lib.report.paper.tables import ablation_table, comparison_table
from srcaps_lib.report.repeat import repeat_command
from srcaps_lib.report.table_formats import Table, as_latex, latex_text
from srcaps_lib.report.views.pictures import samples
from srcaps_lib.workbook.studies.factors import factorial_effects, sweeps_of
from tests.helpers import ROOT, picture, request_of, save, train_one, write_pictures
from tests.own_code.networks import Correcting


def rows_of(path):
    """Of a Markdown table, by their headings."""
    lines = [line[2:-2].split(" | ") for line in path.read_text().splitlines() if line.startswith("|")]
    return [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]


def compiles(folder, text):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH")
    (folder / "page.tex").write_text(text)
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "page.tex"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout[-2000:]
    return not re.search(rb"Missing character|Overfull .hbox.*\n\[\]", (folder / "page.log").read_bytes())


def test_the_comparison_marks_the_best_and_the_second_in_each_column(small_data):
    write_pictures("other", 1, seed=4)
    methods = {"Bicubic": "bicubic", "A_1 & 50%": "pretrained", "Photo": "photo"}
    report = evaluate(methods=methods, test_data="test,other", protocols="y", metrics="psnr,ssim")
    folder = report.save_report().parent
    rows = rows_of(folder / "comparison.md")
    for dataset in ("test", "other"):
        means = report.scores.query("dataset == @dataset and metric == 'ssim'").groupby("arm", sort=False).value.mean()
        cells = dict(zip(means, (row[f"{dataset} SSIM (Y)"] for row in rows), strict=True))
        best, second, third = sorted(means, reverse=True)
        assert [cells[best], cells[second], cells[third]] == [f"**{best:.4f}**", f"<u>{second:.4f}</u>", f"{third:.4f}"]
    assert [row["Parameters"] for row in rows] == ["–", "883K", "883K"]
    assert r"A\_1 \& 50\%" in (folder / "comparison.tex").read_text()
    assert not report.summary.verdict.any() and "nconclusive" not in (folder / "report.html").read_text()


def test_a_tie_for_best_leaves_no_second(small_data):
    report = evaluate(methods={"a": "bicubic", "b": "bicubic", "c": Spectral()}, **SCORING)
    table = comparison_table(report.groups, {})
    assert [row["test", "PSNR (Y, dB)"].rank for row in table.blocks[0]] == [1, 1, 3]
    assert "bold" in table.caption and "underlined" not in table.caption
    assert "bold" not in comparison_table(evaluate(methods="bicubic", **SCORING).groups, {}).caption


def test_the_headline_counts_every_comparison(brief, judged):
    runs = ablate(**brief, loss="l2", steps=1, metrics="psnr", workers=1).runs
    methods = {"a": runs[0].parent, "b": runs[-1].parent, "lone": "pretrained"}
    _, sentence = verdict_text._answer(evaluate(methods=methods, **SCORING).groups[0])
    assert re.fullmatch(r"Of 2 comparisons: 1 \w+, 1 without a verdict", sentence)


def test_evaluating_across_scales_gives_each_method_those_that_it_has(small_data):
    for scale in (2, 4):
        torch.save(Compact(num_feat=4, num_conv=1, upscale=scale).state_dict(), f"net_x{scale}.pth")
    methods = {"Bicubic": "bicubic", "Net": "net_x{scale}.pth", "Ours": "pretrained", "Module": Correcting(3)}
    report = evaluate(methods=methods, across="scale=4,2,3", test_data="test", protocols="y", metrics="psnr")
    rows = rows_of(report.save_report().parent / "comparison.md")
    assert [f"{row['Scale']} {row['Method']}" for row in rows if row["Method"] != "Bicubic"] == [
        *("×2 Net", "×3 Module", "×4 Net", "×4 Ours")
    ]
    alone = evaluate(methods="net_x2.pth", scale=2, test_data="test", protocols="y", metrics="psnr").summary
    assert report.summary.query("condition == 'scale=2' and arm == 'Net'")["mean"].item() == alone["mean"].item()
    assert "Under scale=2: Left out, since they have nothing for x2: Ours, Module." in str(report)


def test_a_factorial_study_gives_its_table_and_its_effects(brief):
    MODELS["mine"] = Correcting
    arms = {"both": {"extra": True, "loss": "l1+0.1*ssim"}}
    study = {"model": "mine", "extra": [False, True], "loss": "l1+0.1*ssim", "arms": arms, "seeds": 3, "steps": 2}
    report = ablate(**brief, **study, labels={"both": "Ours"}, metrics="psnr")
    rows = rows_of(report.save_report().parent / "ablation.md")
    assert list(rows[0])[:6] == ["Arm", "test PSNR (Y, dB)", "test Δ PSNR", r"0.1\*ssim", "extra", "Parameters"]
    assert [[*row.values()][3:5] for row in rows] == [["", ""], ["✓", ""], ["", "✓"], ["✓", "✓"]]
    assert rows[3]["Arm"] == "Ours" and "±" in rows[3]["test PSNR (Y, dB)"]

    by_seed = report.scores.groupby(["arm", "seed"]).value.mean()
    neither, ssim, extra, both = (by_seed[arm] for arm in ("control", "l1+0.1*ssim", "extra=True", "both"))
    contrasts = (ssim + both - neither - extra) / 2, (extra + both - neither - ssim) / 2, both - ssim - extra + neither
    for results in (report.groups[0], analyse(runs="all", metrics="psnr").groups[0]):
        for effect, contrast in zip(factorial_effects(results), contrasts, strict=True):
            low, high = scipy.stats.ttest_1samp(contrast, 0).confidence_interval()
            assert (effect.estimate.mean, effect.estimate.radius()) == pytest.approx(
                ((low + high) / 2, (high - low) / 2)
            )
    assert not factorial_effects(ablate(**brief, **study | {"arms": {}}, metrics="psnr").groups[0])


@pytest.mark.parametrize(
    ("study", "name", "values"),
    [
        ({"loss": "l1+0.1*sobel,l1+1e-5*sobel,l2"}, "sobel weight", [0, 1e-5, 0.1]),
        ({"loss": "charbonnier", "epsilon": [0.1, 0.01]}, "epsilon", [0.01, 0.1]),
        ({"routing_iterations": "3,1", "variant": "coordconv"}, "routing_iterations", [1, 3]),
    ],
)
def test_arms_that_differ_in_one_number_are_found(brief, study, name, values):
    (sweep,) = sweeps_of(ablate(**brief, **study, seeds=1, steps=1, metrics="psnr").groups[0])
    assert (sweep.name, list(sweep.values.values())) == (name, values)


def test_settings_that_change_together_give_no_sweep_and_no_effects(brief):
    wider = {"ema": 0.5, "learning_rate": 2e-4}
    arms = {"a": wider, "b": wider | {"loss": "l2"}, "c": {"loss": "l2"}}
    (results,) = ablate(**brief, arms=arms, seeds=1, steps=1, metrics="psnr").groups
    assert not sweeps_of(results) and not factorial_effects(results)


def test_the_methods_paragraph_says_what_ran(brief):
    changes = {"optimizer": "Adam", "schedule": "cosine", "degradation": "jpeg=50", "ema": 0.5, "scale": 3, "steps": 3}
    report = train(**brief, **changes)
    paragraph = repr(report.show("methods"))
    for fact in ("×3 on train", "3 steps", "4 random patches of 24", "flipped", "degraded by jpeg=50", "Adam (betas"):
        assert fact in paragraph
    for fact in ("0.0001, falling to zero along a cosine", "decay 0.5", "float32", "trained once", "luminance"):
        assert fact in paragraph
    assert "test under jpeg=50 PSNR" in report.show("comparison_table").body
    assert "train (4 images, LR made by bicubic, then degraded by jpeg=50)" in report.show("design").body


QUOTED = {
    "Far": {"scale": 4, "parameters": "197K", "TEST": {"psnr": 99.2, "ssim": 0.8956}, "Urban100": {"psnr": 26.0}},
    "Double": {"scale": 2, "test": {"psnr": 38.08}},
    "Vague": {"test": {"psnr": 20.0}},
}
SCORING = {"test_data": "test", "protocols": "y", "metrics": "psnr,ssim"}


def test_quoted_rows_stand_at_their_own_scale_and_are_never_ranked(small_data):
    report = evaluate(**SCORING, quoted=QUOTED)
    folder = report.save_report().parent
    _, measured, far, vague = rows_of(folder / "comparison.md")
    assert list(far.values()) == ["Far (quoted)", "99.20", "0.8956", "197K", "–", ""]
    assert vague["Method"] == "Vague (quoted)" and "Far" not in {*report.summary.arm, *str(report).split()}
    assert re.match(r"\*\*|<u>", measured["test PSNR (Y, dB)"])
    assert "Far's psnr on Urban100; Double at ×2" in (folder / "comparison.md").read_text()
    words = shlex.split(repeat_command("evaluate", report.request))
    assert request_of(quoted=words[words.index("quoted") + 1]).settings.quoted == QUOTED

    table = comparison_table(evaluate(**SCORING, methods="bicubic", across="scale=2,4").groups, QUOTED)
    assert [[row["", "Method"].text for row in block] for block in table.blocks] == [
        ["bicubic", "Double (quoted)"],
        ["bicubic", "Far (quoted)"],
    ]
    assert "Vague, which names no scale" in table.caption
    degraded = comparison_table(evaluate(**SCORING, methods="bicubic", test_degradation="jpeg=50").groups, QUOTED)
    assert len(degraded.blocks) == 1


class Spectral(torch.nn.Module):
    """Worse than bicubic, and with a transform that has no formula for its cost."""

    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 3, 1)

    def forward(self, image):
        same = torch.fft.irfft2(torch.fft.rfft2(image), image.shape[2:])
        return torch.nn.functional.interpolate(same + 0 * self.conv(image), scale_factor=4)


def test_a_brought_network_below_bicubic_is_the_headline_and_its_costs_say_what_they_lack(small_data):
    report = evaluate(**SCORING, methods={"net": Spectral()}, labels={"net": "Mine"}, ensemble=True)
    plain = evaluate(**SCORING, methods={"Bicubic": "bicubic"})
    bicubic, ours = plain.summary["mean"][0], report.summary["mean"][0]
    assert report.finding.startswith(f"Mine, Mine+ score below bicubic: {ours:.3f}, ")
    assert report.finding.endswith(f"against {bicubic:.3f} dB PSNR (Y) on test.") and "below" not in plain.finding
    folder = report.save_report().parent
    rows = rows_of(folder / "comparison.md")
    count = 9 * 180 * 320
    assert [(row["Method"], row["Multiply-adds"]) for row in rows] == [
        ("Mine", f"≥{count / 1e3:.0f}K"),
        ("Mine+", f"≥{8 * count / 1e6:.2f}M"),
    ]
    for name in ("report.html", "methods.txt"):
        assert re.search("The count for Mine leaves out [^.]*fft", (folder / name).read_text())


def test_the_methods_paragraph_says_whose_each_value_is(brief):
    arms = {
        "steps": {"schedule": "halving", "milestones": [2, 1, 2], "learning_rate": 2e-4, "loss": "l1+fft_unnormalised"},
        "warm": {"schedule": "cosine", "warm_up": 2, "least_rate": 1e-6, "optimizer": "Adam", "learning_rate": 1e-4},
    }
    report = ablate(**brief, arms=arms, labels={"warm": "Warm"}, steps=3, seeds=1, metrics="psnr")
    paragraph = repr(report.show("methods"))
    weights = list(report.groups[0].network_of("control").parameters())
    inner = sum(each.numel() for each in weights if each.ndim == 4 and min(each.shape[:2]) > 3)
    for fact in (
        "0.0001 (control, Warm) or 0.0002 (steps)",
        "halved after 1 and 2 (2 times) steps (steps)",
        "over the first 2 steps and then falling to 1e-06 along a cosine (Warm)",
        "for all parameters (Warm)",
        f"share of the parameters is {inner / sum(each.numel() for each in weights):.0%}.",
        "It was set beforehand.",
        "The loss fft_unnormalised is",
    ):
        assert fact in paragraph
    assert "orthonormal" not in paragraph


def test_the_user_chooses_the_crop(small_data):
    (sample,) = samples(evaluate(methods="bicubic", test_data="test", crop="1:20,8,16", metrics="psnr").groups[0])
    assert torch.equal(sample.reference[sample.window], read_image("test/1.png")[:, 8:24, 20:36])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"crop": "7.png"}, "Unknown test picture"),
        ({"crop": "1.png:50,8,16"}, "does not fit 1.png, which is 60x48"),
        ({"crop": "1.png:5"}, "left,top or left,top,side"),
        ({"labels": {"contrl": "Base"}}, "closest is 'control'"),
    ],
)
def test_a_wrong_crop_or_label_is_refused_before_training(brief, changes, message):
    with pytest.raises(SettingsError, match=message):
        ablate(**brief, **changes)
    assert not Path("outputs/runs").exists()


def test_the_methods_paragraph_names_a_variant(brief):
    report = ablate(**brief, variant="partial_conv", steps=1, seeds=1, metrics="psnr")
    assert "The network is changed by partial_conv, in the arms that use this." in str(report.show("methods"))


def test_the_guides_example_compiles(small_data):
    guide = (ROOT / "docs/publishing.md").read_text()
    short = {"steps": 1, "seeds": 1, "precision": "float32", "protocols": "y", "metrics": "psnr,ssim"}
    save("data/Set5/img_003_SRF_4_HR.png", picture(120, 160, seed=7))
    write_pictures("data/Set14", 1, seed=8)
    for name in ("DITN_Real_x4.pth", "DCTLSA_x4.pt"):
        torch.save(Compact(num_feat=4, num_conv=1, upscale=4).state_dict(), name)
    Path("params/quick.yaml").write_text(yaml.safe_dump({"preset": "smoke"} | small_data | short))
    exec(re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1], {})
    assert compiles(Path("outputs/reports"), re.search(r"```latex\n(.*?)```", guide, re.DOTALL)[1])


def test_the_tables_of_many_arms_fit_a_plain_page(brief):
    arms = {"a long name for an arm, which would fill a line of its own": {"ema": 0.5, "routing_iterations": 1}}
    ideas = {"loss": "l1+0.1*sobel,l1+fft", "variant": "coordconv", "arms": arms}
    (results,) = ablate(**brief, **ideas, steps=1, metrics="psnr,ssim").groups
    table = ablation_table(results)
    assert [heading for _, heading in table.columns][:5] == ["Arm", "PSNR (Y, dB)", "SSIM (Y)", "Δ PSNR", "Changes"]
    changes = [row["", "Changes"].text for row in table.blocks[0]]
    assert changes[:4] == ["", "loss=l1+0.1*sobel", "loss=l1+fft", "coordconv"]
    tables = as_latex(table) + "\n\n" + as_latex(comparison_table([results], {}))
    for packages in ("booktabs", "booktabs,graphicx"):
        start = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
        assert compiles(Path(), f"{start}\n{tables}\\end{{document}}")


def test_the_methods_paragraph_says_how_a_rate_was_chosen(brief):
    (results,) = train(**brief | {"learning_rate": None}, steps=2, tune="learning_rate", metrics="psnr").groups
    assert "It was tuned for each arm." in methods_paragraph([results])
    trials = replace(results, tunings={}, tuned_settings=set(), rate_trials=results.tunings)
    assert "It was chosen for each network on validation images, by trials of 2 steps" in methods_paragraph([trials])
    assert "It was a default" in methods_paragraph([replace(trials, rate_trials={})])


def test_long_names_take_several_lines_and_break_at_a_sign():
    names = ["均方误差" * 3, "MyNet-l1+0.05_fft_unnormalised-4800eea4dc/seed-0"]
    table = as_latex(Table.of_frame(pd.DataFrame({"Arm": names, "Against": names})))
    assert r"fft\_\\unnormalised-" in table and "U+5747" in table
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    assert compiles(Path(), f"{start}{table}\n\n{latex_text(names[0])}\\end{{document}}")
    assert "Overfull" not in Path("page.log").read_text()


def test_any_name_compiles_as_text(tiny):
    names = ["\\input{x} #1 $a^b$ ~ é ß ×", '[1] *中 Ж <a> "q" --', "50% & _"]
    folder = train_one(tiny(steps=1)).folder
    methods = dict.fromkeys(names, folder)
    saved = evaluate(methods=methods, test_data="test", metrics="psnr", protocols="y").save_report().parent
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    assert compiles(saved, start + r"\input{comparison}\par\input{summary}\par\input{methods}\end{document}")
    assert all((saved / name).read_bytes().startswith(b"%PDF") for name in ("cost.pdf", "crops.pdf"))
