"""The manual's links lead somewhere, and its commands run as they are written."""

import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

from srcaps_lib import ablate, evaluate, train
from srcaps_lib.upscale import load_model
from srcaps_lib.workbook.runs import Run
from tests.helpers import PAPERMILL, ROOT, report_folder

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "srcaps_lib/shipped/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert not broken


def test_the_tutorials_idea_goes_from_its_file_to_a_table(small_data):
    smoke = yaml.safe_load(Path("params/smoke.yaml").read_text())
    Path("params/quick.yaml").write_text(yaml.safe_dump(smoke | small_data | {"preset": "quick"}))
    Path("my_idea.py").write_text(*blocks("docs/tutorial.md", "python"))
    (command,) = (block for block in blocks("docs/tutorial.md", "sh") if "-p name gentle" in block)
    _, *words = shlex.split(command.replace("steps=300,1200", "steps=2,4"))
    subprocess.run([PAPERMILL, *words], stdin=subprocess.DEVNULL, capture_output=True, check=True)
    summary = pd.read_csv("outputs/reports/gentle/summary.csv")
    assert (
        set(summary.condition) == {"steps=2", "steps=4"} and summary[summary.arm == "gentle"].tuned_value.notna().all()
    )
    assert "| gentle |" in Path("outputs/reports/gentle/ablation.md").read_text()


def examples(first_heading, next_heading="\0", language="python"):
    guide = (ROOT / "docs/extending.md").read_text().partition(first_heading)[2]
    return re.findall(rf"```{language}\n(.*?)```", guide.partition(next_heading)[0], re.DOTALL)


@pytest.fixture
def short_default(small_data):
    """So that the guide's examples can run exactly as they are written."""
    smoke = yaml.safe_load(Path("params/smoke.yaml").read_text())
    short = {"preset": "quick", "steps": 2, "patch_size": 32, "batch_size": 2, "precision": "float32", "workers": 1}
    Path("params/quick.yaml").write_text(yaml.safe_dump(smoke | small_data | short))


def test_the_guides_entries(short_default):
    Path("my_idea.py").write_text("\n".join(examples("## A loss", "## Inside the library")))
    ideas = {"loss": "log_cosh,l1+distillation", "model": "srcaps,espcn", "variant": "activated"}
    lists = {"augmentation": "none,swap_colours", "schedule": "one_cycle,flat_then_down"}
    report = ablate(code="my_idea.py", **ideas, **lists, seeds=1, protocols="y")
    report.raise_for_failures()
    effects = report.groups[0].effects
    assert len(effects) == 6 and effects.difference.notna().all() and "mae" in set(report.scores.metric)
    assert report.settings.start == "interpolating"


def test_basicsrs_file_recipe_and_checkpoint_reach_a_table_with_quoted_rows(small_data):
    Path("test").rename("Set5")
    for name, language in {"gated_arch.py": "python", "params/gated.yaml": "yaml", "published.csv": "csv"}.items():
        Path(name).write_text(*examples("## Coming from BasicSR", "### Checkpoints", language))
    recipe = yaml.safe_load(Path("params/gated.yaml").read_text())
    short = {"steps": 3, "keep_every": 2, "batch_size": 2, "patch_size": 24, "seeds": 1, "validations": 1, "workers": 1}
    short |= small_data | {"test_data": "Set5", "metrics": "psnr,ssim", "protocols": "y", "precision": "float32"}
    Path("params/gated.yaml").write_text(yaml.safe_dump(recipe | short))
    (commands,) = examples("## Coming from BasicSR", "### Checkpoints", "sh")
    training, comparing, scoring = (dict(re.findall(r"-p (\S+) (\S+)", line)) for line in commands.splitlines())

    (run,) = train(**training).runs
    study = ablate(**comparing)
    assert set(study.scores.arm) >= {"control", "use_gate=True", "use_norm=True"} and run in study.runs
    assert {Run(each).config.recipe.loss for each in study.runs} == {"l1+0.05*fft_unnormalised"}

    torch.save({"params_ema": load_model(study.runs[-1]).state_dict()}, "net_g.pth")
    scored = evaluate(**scoring)
    scored.save_report()
    trained, opened = study.scores.query("arm == 'use_norm=True'"), scored.scores.query("arm == 'net_g.pth'")
    assert list(opened.value) == pytest.approx(list(trained.value))
    tables = "".join(path.read_text() for path in report_folder("table").glob("*.md"))
    assert re.search(r"RCAN.*32\.63", tables) and "net_g.pth+" in tables.replace("\\", "") and "uoted" in tables


def test_the_guide_to_fine_tuning_a_published_network(short_default, vgg):
    from spandrel.architectures.Compact import Compact

    torch.save({"params": Compact(num_feat=8, num_conv=2, upscale=4).state_dict()}, "4x_compact.pth")
    namespace = {}
    exec(*examples("## Fine-tune"), namespace)
    (results,) = namespace["results"].groups
    assert results.primary[1:] == ("rgb", "lpips") and results.effects.pairs.item() == 2 and not results.failures
    page = (report_folder() / "report.html").read_text()
    for text in ("LPIPS-VGG", "fine-tuned from 4x_compact.pth", "degraded by jpeg", "is not known"):
        assert text in page
