import html
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import nbformat
import pandas as pd
import pytest
import torch
import yaml
from papermill import inspect_notebook
from PIL import Image

from srcaps_lib import ablate, analyse, evaluate
from srcaps_lib.base.errors import SettingsError
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS, VARIANTS
from srcaps_lib.notebook import begin_parameters, end_parameters, read_settings
from tests.helpers import (
    PAPERMILL,
    ROOT,
    lock_holder,
    only,
    outcome,
    papermill,
    parameter_words,
    picture,
    report_folder,
    save,
    train_one,
    wait_for,
)

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def arms(folder):
    return set(pd.read_csv(folder / "scores.csv").arm)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_help_describes_every_parameter_and_outputs_are_stripped(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    described = inspect_notebook(path)
    assert list(described) == re.findall(r"^(\w+) = None", cells[0].source, re.MULTILINE)
    assert all(spec["help"] for spec in described.values()) and {*described, "notebook"} == set(PARAMETERS[path.stem])
    assert not any(cell.outputs for cell in cells)


def test_the_headline_command_headless_then_in_a_terminal(book):
    # The default preset is made short, so that the commands can stay exactly as the README has them.
    smoke = Path("params/smoke.yaml").read_text()
    Path("params/quick.yaml").write_text(smoke.replace("preset: smoke", "preset: quick"))
    source = Path("notebooks/ablation.ipynb").read_bytes()
    with Path("run.ipynb").open("w") as stdout:
        command = [PAPERMILL, "notebooks/ablation.ipynb", "-p", "loss", "sobel_l1"]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=stdout, check=True)
    assert Path("notebooks/ablation.ipynb").read_bytes() == source
    assert "control, seed 0: finished" in Path("run.ipynb").read_text()
    assert "jupyter.widget" not in Path("run.ipynb").read_text()
    assert arms(report_folder()) == {"bicubic", "control", "sobel_l1"}
    logs = {path: path.read_text() for path in book.glob("outputs/runs/*/*/train.log")}
    assert len(logs) == 4
    from_python = ablate(loss="sobel_l1", output_dir="python").scores
    assert list(pd.read_csv(report_folder() / "scores.csv").value) == pytest.approx(list(from_python.value), abs=1e-12)

    parent, child = pty.openpty()
    command[2:2] = ["outputs/ablation.ipynb", "--no-progress-bar"]
    subprocess.run(command, stdin=child, stdout=child, stderr=child, check=True, timeout=600)
    os.close(child)
    assert b"Executing notebook" in os.read(parent, 10_000)
    os.close(parent)
    assert logs == {path: path.read_text() for path in book.glob("outputs/runs/*/*/train.log")}
    subprocess.run([sys.executable, "-m", "nbconvert", "--to", "html", "run.ipynb"], check=True)
    assert 'class="headline"' in Path("run.html").read_text()


def test_the_study_of_everything_and_its_analysis(small_data):
    papermill(
        "ablation", "-f", "../params/studies/everything.yaml", cwd="notebooks", steps=1, preset="smoke", **small_data
    )
    assert arms(report_folder()) == {"bicubic", "control", *LOSSES, *VARIANTS} - {"l1", "sobel", "diagonal", "corner"}
    assert "Of 20 comparisons" in (report_folder() / "report.html").read_text()
    logs = {path: path.stat().st_mtime_ns for path in Path("outputs/runs").rglob("*")}
    papermill("analysis", cwd="notebooks")
    assert len(arms(report_folder("analysis*"))) == 22
    page = (report_folder("analysis*") / "report.html").read_text()
    assert len(re.findall(r"PSNR (24\.[01]|23\.[89])", page)) >= 5 and len(re.findall(r"· SSIM 0\.(80|79)", page)) >= 5
    assert "sobel\\_l1" in (report_folder("analysis*") / "summary.tex").read_text()
    assert logs == {path: path.stat().st_mtime_ns for path in Path("outputs/runs").rglob("*")}


def test_analysis_without_runs_says_what_to_run():
    assert "papermill notebooks/ablation.ipynb" in analyse().save_report().read_text()


def test_a_killed_kernel_fails_and_the_same_command_resumes(small_data, tiny):
    parameters = small_data | {
        "steps": 300,
        "validations": 10,
        "precision": "float32",
        "protocols": "y",
        "device": "cpu",
    }
    command = [PAPERMILL, "notebooks/train.ipynb", "executed.ipynb", *parameter_words(parameters | {"preset": "smoke"})]
    job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    log = wait_for(lambda: [p for p in Path("outputs/runs").glob("*/*/train.log") if "step 60" in p.read_text()])[0]
    os.kill(lock_holder(log.parent), signal.SIGKILL)
    assert job.wait(120) != 0
    papermill("train", **parameters)
    assert re.search(r"resumed at step [1-9]", log.read_text())
    assert outcome(train_one(tiny(**parameters))) == outcome(train_one(tiny(**parameters, output_dir="whole")))


def test_a_parameter_file_as_people_type_it(small_data):
    text = "preset: Smoke\r\nlearning_rate: 1e-4\r\ncompile: false\r\nloss: L1\r\nmodel: EDSR\r\nscale: 3\r\n"
    Path("mine.yaml").write_bytes(text.encode("utf-8-sig"))
    papermill("train", "-f", "../params/smoke.yaml", "-f", "../mine.yaml", cwd="notebooks", **small_data)
    assert '"learning_rate": 0.0001' in only(Path("outputs/runs").glob("edsr-l1-*/seed-0/config.json")).read_text()


def test_a_misspelt_parameter_stops_the_run():
    assert "Unknown parameter 'los'. The closest is 'loss'" in papermill("ablation", fails=True, los="sobel_l1")
    assert not Path("outputs/runs").exists()


def cells(declared, injected=None, later=None, namespace=None):
    """What `read_settings` gives after a parameter cell, papermill's cell, and some cell further down."""
    namespace = {"power": 2} if namespace is None else namespace
    begin_parameters(namespace)
    namespace |= declared | (injected or {})
    end_parameters(namespace)
    namespace |= {"results": [], "weight": 0.1} | (later or {})
    return read_settings(namespace)


@pytest.mark.parametrize("where", ["injected", "later"])
@pytest.mark.parametrize("parameters", [{"seeds": 6}, {"seeds": 6, "preset": "standard"}, {"trials": 6}])
def test_a_parameter_of_another_notebook_is_not_ignored(where, parameters):
    with pytest.raises(SettingsError, match="The train notebook has no"):
        settings_for("train", cells({"preset": None, "seed": None}, **{where: parameters}))


@pytest.mark.parametrize("notebook", ["train", "search", "upscale"])
def test_a_list_is_refused_where_nothing_is_compared(notebook):
    with pytest.raises(SettingsError, match="takes one precision, not bf16, float32"):
        settings_for(notebook, {"precision": "bf16,float32"})


def test_a_setting_from_a_later_cell_counts():
    assert settings_for("train", cells({"preset": None}, later={"steps": 7})).steps == 7


def test_a_misspelling_typed_into_a_live_kernel_stops_the_run_until_it_is_mended():
    namespace = {"power": 2}
    settings_for("train", cells({"steps": 5}, namespace=namespace))
    for _ in range(2):
        with pytest.raises(SettingsError, match="Unknown parameter 'lr'"):
            settings_for("train", cells({"steps": 5, "lr": 0.1}, namespace=namespace))
    assert settings_for("train", cells({"learning_rate": 0.1}, namespace=namespace)).steps != 5


def test_a_study_stacks_on_a_preset_that_sets_other_notebooks_parameters():
    injected = yaml.safe_load(Path("params/standard.yaml").read_text()) | {"preset": "quick"}
    assert settings_for("ablation", cells({"preset": None}, injected)).seeds == 6


def test_cells_run_out_of_order_cannot_misdescribe_a_report(small_data):
    notebook = nbformat.read("notebooks/ablation.ipynb", 4)
    set_up, saving = notebook.cells[1:3], notebook.cells[-2]
    changed = nbformat.v4.new_code_cell("learning_rate, name = 0.0777, 'kept'")
    notebook.cells += [nbformat.v4.new_code_cell(cell.source) for cell in (*set_up, changed, saving)]
    nbformat.write(notebook, "notebooks/mine.ipynb")
    papermill("mine", name="kept", protocols="y", learning_rate=0.0123, **small_data)
    page = (report_folder() / "report.html").read_text()
    assert "learning_rate 0.0123" in page and "0.0777" not in page and "paired seeds" in page


def test_the_verdict_says_what_a_listed_setting_is_in_the_control(brief):
    assert "The control has routing_iterations=2." in str(ablate(**brief, routing_iterations="2,1", steps=1))


def test_a_dry_run_lists_and_stops(small_data):
    log = papermill("ablation", "--log-output", dry_run="true", name="x", routing_iterations="3,1", **small_data)
    assert "routing_iterations=1, seed 1: not started" in log and "Of 4 runs, 0 exist" in log
    assert not Path("outputs/runs").exists() and not Path("outputs/reports/x").exists()


def test_notebooks_import_only_documented_names():
    documented = (ROOT / "docs/api.md").read_text()
    for path in NOTEBOOKS:
        code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
        for module, names in re.findall(r"from (srcaps_lib\S*) import (.*)", code):
            part = documented.split(f"## `{module}`")[1].split("\n## ")[0]
            assert all(re.search(rf"`{name}\b", part) for name in names.split(", ")), (path.name, names)


def test_failed_runs_are_reported_and_fail_the_command(small_data):
    assert "Some runs failed" in papermill("ablation", fails=True, loss="1e39*l2,l2", **small_data)
    assert arms(report_folder()) == {"bicubic", "control", "l2"}
    assert "NaN or infinite at step 1" in (report_folder() / "report.html").read_text()


def test_baselines(small_data):
    papermill("baselines", cwd="notebooks", seeds=1, steps=2, **small_data)
    assert arms(report_folder()) == {"bicubic", *(f"{model} {loss}" for model in MODELS for loss in ("l1", "adaptive"))}


def test_evaluate_a_run_beside_the_shipped_model(tiny):
    folder = train_one(tiny()).folder
    papermill("evaluate", cwd="notebooks", methods=f"bicubic,pretrained,{folder}", test_data="test")
    assert arms(report_folder()) == {"bicubic", "pretrained", f"{folder.parent.name}/seed-0"}


def test_evaluate_rcans_published_images(real_data):
    report = evaluate(methods=real_data / "RCAN-outputs", test_data=real_data / "Set5", metrics="psnr")
    assert "32.634" in report.save_report().read_text()


def test_upscale_with_no_parameters():
    papermill("upscale", cwd="notebooks")
    assert Image.open("outputs/upscaled/chelsea_x4.png").size == (1804, 1200)


def test_upscale_a_folder_with_a_bad_file():
    save("photos/b.jpg", picture(20, 30)[..., 0])
    Path("photos/a.png").write_text("not an image")
    assert "a.png" in papermill("upscale", fails=True, source="photos", destination="big", ensemble="true")
    assert (Image.open("big/b_x4.png").size, Image.open("big/b_x4.png").mode) == ((120, 80), "L")
    assert "failed" in (report_folder() / "report.html").read_text()


def test_explore_leaves_still_pictures(small_data):
    papermill("explore", cwd="notebooks", test_data="test")
    outputs = [
        output.get("data", {})
        for cell in nbformat.read("executed.ipynb", 4).cells
        for output in cell.get("outputs", [])
    ]
    assert sum("data:image/png" in output.get("text/html", "") for output in outputs) == 5


def test_the_guide_to_adding_things_and_the_command_that_its_report_shows(small_data):
    guide = (ROOT / "docs/extending.md").read_text().split("## Fine-tune")[0]
    notebook = nbformat.read("notebooks/ablation.ipynb", 4)
    notebook.cells[3:3] = map(nbformat.v4.new_code_cell, re.findall(r"```python\n(.*?)```", guide, re.DOTALL))
    nbformat.write(notebook, "notebooks/mine.ipynb")
    papermill("mine", *re.search(r"papermill notebooks/mine.ipynb \S+ (.*)", guide)[1].split(), **small_data)
    assert arms(report_folder()) == {"bicubic", "control", "charbonnier", "espcn"}
    page, scores = ((report_folder() / name).read_text() for name in ("report.html", "scores.csv"))
    assert ",mae," in scores

    _, *words = shlex.split(html.unescape(re.search(r'class="command">(.*?)<', page)[1]))
    for folder in ("runs", "reports"):
        shutil.rmtree(f"outputs/{folder}")
    subprocess.run([PAPERMILL, *words], stdin=subprocess.DEVNULL, check=True)
    assert (report_folder() / "scores.csv").read_text() == scores


def test_the_guide_to_fine_tuning_a_published_network(small_data, vgg):
    from spandrel.architectures.Compact import Compact

    torch.save({"params": Compact(num_feat=8, num_conv=2, upscale=4).state_dict()}, "4x_compact.pth")
    smoke = yaml.safe_load(Path("params/smoke.yaml").read_text())
    Path("params/quick.yaml").write_text(yaml.safe_dump(smoke | small_data | {"preset": "quick"}))
    blocks, namespace = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL), {}
    with patch.dict(LOSSES):
        exec(blocks[0] + blocks[-1], namespace)
    (results,) = namespace["results"].groups
    assert results.primary[1:] == ("rgb", "lpips") and results.effects.pairs.item() == 2 and not results.failures
    page = (report_folder() / "report.html").read_text()
    assert all(
        text in page for text in ("LPIPS-VGG", "fine-tuned from 4x_compact.pth", "degraded by jpeg", "is not known")
    )
