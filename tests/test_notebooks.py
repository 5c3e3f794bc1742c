"""Each notebook by the real papermill command. What can go wrong inside them is tried through Python."""

import html
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
from itertools import chain
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import yaml
from jupyter_client.manager import start_new_kernel
from nbconvert import HTMLExporter
from PIL import Image

from srcaps_lib import ablate, analyse, enlarge, evaluate
from srcaps_lib.errors import SettingsError, TrainingError
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS, VARIANTS
from tests.helpers import (
    PAPERMILL,
    ROOT,
    lock_holder,
    outcome,
    papermill,
    parameter_words,
    picture,
    report_folder,
    save,
    train_one,
    wait_for,
    write_pictures,
)


@pytest.fixture
def brief(brief):
    return brief | {"metrics": "psnr", "workers": 1}


def arms(folder):
    return set(pd.read_csv(folder / "scores.csv").arm)


@pytest.fixture
def one_step(book):
    """The default preset with nothing pinned but its length. Its pictures are few and small."""
    for seed, name in enumerate(("train", "validation", "test")):
        write_pictures(name, 1, seed=seed, height=60, width=64)
    pictures = {"train_data": "train", "validation_data": "validation", "test_data": "test"}
    Path("params/quick.yaml").write_text(yaml.safe_dump({"preset": "quick", "steps": 1} | pictures))


def test_the_headline_command_headless(one_step):
    source = Path("notebooks/ablation.ipynb").read_bytes()
    with Path("run.ipynb").open("w") as stdout:
        command = [PAPERMILL, "notebooks/ablation.ipynb", "-p", "loss", "sobel_l1"]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=stdout, check=True)
    assert Path("notebooks/ablation.ipynb").read_bytes() == source
    assert "control, seed 0: finished" in Path("run.ipynb").read_text()
    assert "jupyter.widget" not in Path("run.ipynb").read_text()
    assert 'class="headline"' in HTMLExporter().from_filename("run.ipynb")[0]
    assert arms(report_folder()) == {"bicubic", "control", "sobel_l1"}
    from_python = ablate(loss="sobel_l1", seeds=1, output_dir="python").scores
    stored = pd.read_csv(report_folder() / "scores.csv").query("not seed > 0")
    assert list(stored.value) == pytest.approx(list(from_python.value), abs=1e-12, nan_ok=True)


def test_an_edited_copy_repeats_by_its_reports_command_in_a_terminal(brief):
    """It has the user's idea in a cell, variables that look like settings, and cells that are run out of order."""
    notebook = nbformat.read("notebooks/ablation.ipynb", 4)
    needed = ("_parameters(", "LOSSES", "ablate(", "save_report")
    cells = [cell for cell in notebook.cells if cell.cell_type == "code" and any(map(cell.source.count, needed))]
    parameters, end, idea, study, saving = cells
    lookalikes = (
        "from srcaps_lib import ablate\nfrom srcaps_lib.images.filters import sobel_edges\nloss, scale = 'l2', 2"
    )
    later = [end.source, "learning_rate = 0.0777", saving.source]
    new_cell = nbformat.v4.new_code_cell
    notebook.cells = [parameters, end, new_cell(lookalikes), idea, study, *map(new_cell, later)]
    nbformat.write(notebook, "notebooks/mine.ipynb")

    log = papermill("mine", "--log-output", **brief, loss="my_loss", edge_weight=2, learning_rate=0.0123, seeds=1)
    assert "scale = 2 was assigned outside the parameter cell" in log
    page, scores = ((report_folder() / name).read_text() for name in ("report.html", "scores.csv"))
    assert arms(report_folder()) == {"bicubic", "control", "my_loss"}
    assert "learning_rate 0.0123" in page and "0.0777" not in page and "x4, 8 steps" in page

    _, *words = shlex.split(html.unescape(re.search(r'class="command">(.*?)<', page)[1]))
    for folder in ("runs", "reports"):
        shutil.rmtree(f"outputs/{folder}")
    parent, child = pty.openpty()
    subprocess.run([PAPERMILL, *words, "--no-progress-bar"], stdin=child, stdout=child, stderr=child, check=True)
    os.close(child)
    assert b"Executing notebook" in os.read(parent, 10_000)
    os.close(parent)
    assert (report_folder() / "scores.csv").read_text() == scores


def test_the_study_of_everything_and_its_analysis(small_data):
    study = yaml.safe_load(Path("params/studies/everything.yaml").read_text())
    report = ablate(**study | small_data | {"preset": "smoke", "steps": 1, "seeds": 1, "metrics": "psnr,ssim"})
    not_in_the_paper = {"l1", "sobel", "diagonal", "corner", "charbonnier", "fft", "lpips"}
    not_in_the_paper |= {"fft_unnormalised", "pixel_range"}
    assert set(report.scores.arm) == {"bicubic", "control", *LOSSES, *VARIANTS} - not_in_the_paper
    assert len(report.groups[0].controls) == 20
    logs = {path: path.stat().st_mtime_ns for path in Path("outputs/runs").rglob("*")}
    papermill("analysis", cwd="notebooks", preset="quick", runs="all")
    assert len(arms(report_folder("analysis*"))) == 22
    page = (report_folder("analysis*") / "report.html").read_text()
    assert len(re.findall(r"PSNR (24\.[01]|23\.[89])", page)) >= 5 and len(re.findall(r"· SSIM 0\.(80|79)", page)) >= 5
    assert "Gain on each image" in page and "The input pixels behind one patch" in page
    assert "is left out:" not in Path("executed.ipynb").read_text().replace("is left out: {error}", "")
    assert "sobel\\_l1" in (report_folder("analysis*") / "summary.tex").read_text()
    assert logs == {path: path.stat().st_mtime_ns for path in Path("outputs/runs").rglob("*")}


def test_analysis_without_runs_says_what_to_run():
    assert "papermill notebooks/ablation.ipynb" in analyse().save_report().read_text()


def test_a_killed_kernel_fails_and_its_run_resumes(small_data, tiny):
    """Its parameters come from files, as people type them."""
    parameters = {"steps": 150, "validations": 10, "learning_rate": 1e-3, "model": "edsr", "scale": 3}
    text = "preset: Smoke\r\nlearning_rate: 1e-3\r\ncompile: false\r\nloss: L1\r\nmodel: EDSR\r\nscale: 3\r\n"
    Path("mine.yaml").write_bytes(text.encode("utf-8-sig"))
    others = small_data | {"steps": 150, "validations": 10, "precision": "float32", "protocols": "y", "device": "cpu"}
    others["metrics"] = "psnr"
    command = [PAPERMILL, "train.ipynb", "../executed.ipynb", "-f", "../params/smoke.yaml", "-f", "../mine.yaml"]
    job = subprocess.Popen([*command, *parameter_words(others)], cwd="notebooks", stdin=subprocess.DEVNULL)
    log = wait_for(lambda: [p for p in Path("outputs/runs").glob("*/*/train.log") if "step 30" in p.read_text()])[0]
    os.kill(lock_holder(log.parent), signal.SIGKILL)
    assert job.wait(120) != 0
    assert outcome(train_one(tiny(**parameters))) == outcome(train_one(tiny(**parameters, output_dir="whole")))
    assert re.search(r"resumed at step [1-9]", log.read_text())


def test_train_on_the_built_in_pictures():
    papermill("train", cwd="notebooks", preset="quick", steps=1)
    assert arms(report_folder()) == {"bicubic", "srcaps l1"}
    cells = {cell.id: cell for cell in nbformat.read("executed.ipynb", 4).cells}
    assert "def compute_gradients" in cells["loop-source"].outputs[0].data["text/plain"]
    assert "image/png" in cells["loop-run"].outputs[0].data


def test_the_verdict_says_what_a_listed_setting_is_in_the_control(brief):
    assert "The control has routing_iterations=2." in str(ablate(**brief, routing_iterations="2,1", steps=1, seeds=1))


def test_messages_about_the_users_idea_name_the_right_cause(brief, capsys):
    def first_idea(sr, hr, edge_weight=1.0):
        return edge_weight * (sr - hr).abs().mean()

    LOSSES["my_loss"] = first_idea
    with pytest.raises(SettingsError, match="edge_weight is a keyword of the loss my_loss, but"):
        ablate(**brief, loss="sobel_l1", edge_weight=[1, 4])
    study = brief | {"loss": "my_loss", "steps": 1, "seeds": 1}
    ablate(**study)
    ablate(**study, edge_weight=4, dry_run=True)
    ablate(**study, edge_weight=4)
    assert "trained again" not in capsys.readouterr().out
    LOSSES["my_loss"] = lambda sr, hr, edge_weight=1.0: edge_weight * (sr - hr).square().mean()
    ablate(**study, edge_weight=[1.0, 2.0])
    said = capsys.readouterr().out
    assert re.findall(r"(.*), seed 0 is trained again", said) == ["my_loss edge_weight=1"]
    assert "an arm of its own" not in said


STOP_AT = """
import signal, sys

class StopAtImport:
    def __init__(self, name):
        self.name = name

    def find_spec(self, name, *others):
        if name == self.name:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)  # People press twice.

def stop_at(place):
    if ":" not in place:
        return sys.meta_path.insert(0, StopAtImport(place))
    module, name = place.split(":")
    module = sys.modules[module]
    function = getattr(module, name)

    def stop(*arguments, **keywords):
        setattr(module, name, function)
        signal.raise_signal(signal.SIGINT)

    setattr(module, name, stop)
"""


def test_stop_gives_one_line_at_any_moment_and_run_all_then_works(brief):
    cells = [cell.source for cell in nbformat.read("notebooks/ablation.ipynb", 4).cells if cell.cell_type == "code"]
    cells = [cell for cell in cells if re.search(r"_parameters\(|import ablate|ablate\(|save_report", cell)]
    parameters = brief | {"steps": 2, "seeds": 1}
    cells[0] += "".join(f"\n{name} = {value!r}" for name, value in parameters.items())
    manager, kernel = start_new_kernel()

    def tracebacks_of(*sources):
        """Like Run All, it ends at the first error."""
        messages = []
        for source in sources:
            reply = kernel.execute_interactive(source, output_hook=messages.append, stop_on_error=False, timeout=240)
            if reply["content"]["status"] != "ok":
                break
        return [message["content"]["traceback"] for message in messages if message["msg_type"] == "error"]

    try:
        assert not tracebacks_of(STOP_AT)
        for place in (
            "torch.nn.functional",  # In the first cell's import.
            "torch._dynamo.eval_frame",  # In one that planning makes.
            "srcaps_lib.workbook.studies.planning:rehearse",
            "srcaps_lib.workbook.training.running:output_sample",
            "srcaps_lib.report.views.answers:verdict",
            "srcaps_lib.report.figures:curves",
            "srcaps_lib.report.saving:save",
        ):
            shown = "\n".join(chain(*tracebacks_of(f"stop_at({place!r})", *cells)))
            assert re.fullmatch(r"Interrupted\. .*", shown), place
        assert not tracebacks_of(*cells)
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert arms(report_folder()) == {"bicubic", "control", "sobel_l1"}


def test_a_dry_run_lists_and_stops(brief):
    report = ablate(**brief, dry_run="true", name="x", routing_iterations="3,1")
    assert "routing_iterations=1, seed 1: not started" in str(report) and "Of 4 runs, 0 exist" in str(report)
    assert report.show("crops", "learning_curves") is None and report.save_report().parent.name == "x-dry-run"
    assert not Path("outputs/runs").exists()


def test_notebooks_import_only_documented_names():
    documented = (ROOT / "docs/api.md").read_text()
    for path in (ROOT / "notebooks").glob("*.ipynb"):
        code = "\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code")
        for module, names in re.findall(r"from (srcaps_lib\S*) import (.*)", code):
            part = documented.split(f"## `{module}`")[1].split("\n## ")[0]
            assert all(re.search(rf"`{name}\b", part) for name in names.split(", ")), (path.name, names)


def test_failed_runs_are_reported_and_then_raised(brief):
    report = ablate(**brief, loss="1e39*l2,l2", seeds=1)
    assert "NaN or infinite at step 1" in report.save_report().read_text()
    assert arms(report_folder()) == {"bicubic", "control", "l2"}
    with pytest.raises(TrainingError, match="Some runs failed"):
        report.raise_for_failures()


@pytest.mark.parametrize("name", ["ablation", "baselines", "train", "search", "upscale"])
def test_a_notebook_ends_by_raising_for_failures(name):
    assert nbformat.read(f"notebooks/{name}.ipynb", 4).cells[-1].source.endswith(".raise_for_failures()")


def test_baselines(one_step):
    papermill("baselines", cwd="notebooks", preset="quick", seeds=1)
    assert arms(report_folder()) == {"bicubic", *(f"{model} {loss}" for model in MODELS for loss in ("l1", "adaptive"))}


def test_evaluate_a_run_beside_the_shipped_model(tiny):
    folder = train_one(tiny()).folder
    papermill("evaluate", cwd="notebooks", preset="quick", methods=f"bicubic,pretrained,{folder}", test_data="test")
    assert arms(report_folder()) == {"bicubic", "pretrained", f"{folder.parent.name}/seed-0"}


def test_evaluate_rcans_published_images(real_data):
    report = evaluate(methods=real_data / "RCAN-outputs", test_data=real_data / "Set5", metrics="psnr")
    assert "32.634" in report.save_report().read_text()


def test_upscale_with_no_parameters():
    enlarge().raise_for_failures()
    assert Image.open("outputs/upscaled/chelsea_x4.png").size == (1804, 1200)


def test_upscale_a_folder_with_a_bad_file():
    save("photos/b.jpg", picture(20, 30)[..., 0])
    Path("photos/a.png").write_text("not an image")
    assert "a.png" in papermill(
        "upscale", fails=True, preset="quick", source="photos", destination="big", ensemble="true"
    )
    assert (Image.open("big/b_x4.png").size, Image.open("big/b_x4.png").mode) == ((120, 80), "L")
    assert "failed" in (report_folder() / "report.html").read_text()


def test_explore_leaves_still_pictures():
    papermill("explore", cwd="notebooks", preset="quick")
    outputs = [
        output.get("data", {})
        for cell in nbformat.read("executed.ipynb", 4).cells
        for output in cell.get("outputs", [])
    ]
    assert sum("data:image/png" in output.get("text/html", "") for output in outputs) == 5
