"""BasicSR's architecture files and recipes."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, MultiStepLR

from srcaps_lib import ablate, evaluate
from srcaps_lib.errors import CodeError, SettingsError, StorageError
from srcaps_lib.losses import build_loss
from srcaps_lib.models import MODELS, build_model
from srcaps_lib.optimizers import SCHEDULES
from srcaps_lib.report.paper.tables import comparison_table
from srcaps_lib.upscale import load_model
from srcaps_lib.workbook.own_code.code_files import run_code
from srcaps_lib.workbook.settings import read_request
from tests.helpers import first_jobs, interrupt, one_job, train_one
from tests.own_code.networks import Plain

ARCHITECTURE = """
from basicsr.utils.registry import ARCH_REGISTRY
from tests.own_code.networks import Correcting

@ARCH_REGISTRY.register()
class EDSR(Correcting):
    pass
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize(
    "files",
    [
        {"my_arch.py": ARCHITECTURE},
        {"my_arch.py": ARCHITECTURE.replace("basicsr.", "traiNNer.").replace("register()", "register(suffix='x')")},
        {"my_arch.py": ARCHITECTURE.replace("basicsr.", "..").replace("register()", "register")},
        {"my_arch.py": ARCHITECTURE.replace("Y\n", "Y, LOSS_REGISTRY\n") + "@LOSS_REGISTRY.register()\nclass L: pass"},
        {"my_arch.py": "import other_arch", "other_arch.py": ARCHITECTURE},
        {"my_arch.py": "from .other_arch import EDSR\nfrom . import other_arch", "other_arch.py": ARCHITECTURE},
    ],
    ids=["plain", "a fork", "relative", "with a loss", "imported", "beside it"],
)
def test_a_registered_class_is_a_model_and_ours_of_that_name_stays(files):
    write({f"archs/{name}": text for name, text in files.items()})
    run_code(["archs/my_arch.py"])
    assert build_model("EDSR", 3).shuffle.upscale_factor == 3 and MODELS["edsr"].__module__.startswith("srcaps_lib")
    assert "basicsr" not in sys.modules and "L" not in MODELS


def test_an_installed_basicsr_gives_its_helpers_and_keeps_its_own_registry(monkeypatch):
    write(
        {
            "checkout/basicsr/__init__.py": "from .archs import edsr_arch",
            "checkout/basicsr/utils/registry.py": "ARCH_REGISTRY = []",
            "checkout/basicsr/archs/edsr_arch.py": "from basicsr.utils.registry import *\n"
            "from basicsr.utils.registry import ARCH_REGISTRY\nARCH_REGISTRY.append('EDSR')",
            "checkout/basicsr/archs/arch_util.py": "WIDTH = 5",
            "mine/my_arch.py": f"from basicsr.archs.arch_util import WIDTH{ARCHITECTURE}    width = WIDTH",
        }
    )
    monkeypatch.syspath_prepend("checkout")
    run_code(["mine/my_arch.py"])
    assert MODELS["EDSR"].width == 5 and sys.modules["basicsr.utils.registry"].ARCH_REGISTRY == ["EDSR"]


def test_a_helper_of_a_missing_basicsr_gets_advice():
    write({"my_arch.py": "from basicsr.archs.arch_util import make_layer"})
    with pytest.raises(CodeError, match="Only its registry has a stand-in"):
        run_code(["my_arch.py"])


def test_such_a_file_trains_on_workers(brief):
    write({"my_arch.py": ARCHITECTURE})
    report = ablate(**brief, code="my_arch.py", model="EDSR", extra=[False, True], seeds=1, steps=1, workers=2)
    report.raise_for_failures()
    assert [type(load_model(run)).__module__ for run in report.runs] == ["my_arch"] * 2


@pytest.mark.parametrize(
    ("settings", "torchs"),
    [
        ({"schedule": "cosine", "least_rate": "1e-5"}, lambda optimizer: CosineAnnealingLR(optimizer, 20, 1e-5)),
        ({"schedule": "halving", "milestones": "5,8,15"}, lambda optimizer: MultiStepLR(optimizer, [5, 8, 15], 0.5)),
        ({"schedule": "halving", "milestones": 7}, lambda optimizer: MultiStepLR(optimizer, [7], 0.5)),
        ({"schedule": "constant", "warm_up": 4}, lambda optimizer: LinearLR(optimizer, 1 / 4, total_iters=3)),
        ({"warm_up": 0}, lambda optimizer: LinearLR(optimizer, 19.5 / 20, 0.5 / 20, total_iters=19)),
    ],
)
def test_schedules_give_torchs_rates(tiny, settings, torchs):
    schedule = one_job(tiny(**settings, steps=20, learning_rate=1e-3)).recipe.schedule
    optimizer = torch.optim.SGD([torch.zeros(1)], 1e-3)
    scheduler = torchs(optimizer)
    for step in range(20):
        assert 1e-3 * schedule(step, 20) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"warm_up": 0.1}, "warm_up counts steps"),
        ({"schedule": "halving", "milestones": [0.5, 0.75]}, "milestones counts steps"),
        ({"schedule": "cosine", "least_rate": 0.01}, "least_rate is a rate from 0 to 0.0001"),
        ({"warm_up": 30, "steps": 30}, "warm_up has 30, but the run ends after 30 steps"),
        ({"schedule": "halving", "milestones": "10,250000", "steps": 30}, "milestones has 250,000"),
        ({"upscaling_factor": 4}, "Set scale"),
        ({"least_rate": 1e-6}, "keyword of the schedule cosine"),
        ({"schedule": "backward"}, "must give a share"),
    ],
)
def test_a_schedule_that_was_not_meant_is_refused(tiny, settings, words):
    SCHEDULES["backward"] = lambda step, steps: 1 - step / 2
    with pytest.raises(SettingsError, match=words):
        one_job(tiny(**settings))


@pytest.mark.parametrize("name", ["cosine", "halving"])
def test_a_warm_up_rises_linearly_to_the_rate_and_then_the_schedule_takes_over(name):
    shares = [SCHEDULES[name](step, 30, warm_up=10) for step in range(30)]
    assert shares[:10] == pytest.approx(np.linspace(0.1, 1, 10))
    assert shares[10:] == [SCHEDULES[name](step, 30) for step in range(10, 30)]


def test_a_long_recipe_runs_as_a_smoke_test(tiny):
    recipe = one_job(tiny(schedule="halving", milestones="250000,400000", warm_up=1000, steps=8)).recipe
    assert recipe.schedule(7, 8) == 0.008


@pytest.mark.parametrize("build", [lambda sr_rate=4: Plain(sr_rate), lambda **options: Plain(options.get("up", 4))])
def test_a_model_that_misses_its_scale_is_told_the_keywords(tiny, build):
    MODELS["mine"] = build
    with pytest.raises(CodeError, match="these keywords: scale, upscale"):
        one_job(tiny(model="mine", scale=2))


def test_the_unnormalised_fft_loss_is_the_fields():
    sr, hr = torch.rand(2, 2, 3, 16, 16)
    spectrum = np.fft.rfft2(sr.numpy()) - np.fft.rfft2(hr.numpy())
    expected = np.abs([spectrum.real, spectrum.imag]).mean()
    assert build_loss("fft_unnormalised")(sr, hr).item() == pytest.approx(expected, rel=1e-5)
    assert build_loss("16*fft")(sr, hr).item() == pytest.approx(expected, rel=1e-5)


def test_kept_weights_are_those_of_their_step_and_open_as_methods(tiny):
    SCHEDULES["flat"] = lambda step, steps, share=0.5: share
    common = {"schedule": "flat", "share": 1.0, "ema": 0.5, "workers": 1, "model": "edsr"}
    short, long = tiny(**common, steps=2), tiny(**common, steps=5, keep_every=2, checkpoint_seconds=1e-9)
    interrupt(long, at_step=3)
    short, long = train_one(short), train_one(long)
    assert sorted(path.name for path in long.folder.glob("step-*")) == ["step-2.safetensors", "step-4.safetensors"]
    methods = {"kept": str(long.folder / "step-2.safetensors"), "short": str(short.folder), "long": str(long.folder)}
    psnr = evaluate(methods=methods, test_data="test", metrics="psnr", protocols="y").scores.groupby("arm").value.mean()
    assert psnr["kept"] == psnr["short"] != psnr["long"]
    with pytest.raises(StorageError, match=r"has not kept step 3\. It has kept 2, 4"):
        evaluate(methods=str(long.folder / "step-3.safetensors"), test_data="test")


@pytest.mark.parametrize("notebook", ["train", "ablation", "baselines"])
def test_control_loss_in_a_preset_is_the_loss_of_every_arm(brief, notebook):
    Path("params/mine.yaml").write_text("preset: smoke\ncontrol_loss: l2\nmodel: edsr")
    switches = {"blocks": "1,2"} if notebook == "ablation" else {}
    jobs = first_jobs(read_request(brief | switches | {"preset": "mine"}, notebook), notebook)
    assert {job.recipe.loss for job in jobs.values()} == {"l2"} and len(jobs) == 1 + len(switches)


def test_the_plan_shows_a_loss_that_became_an_arm_and_how_to_share_it(brief, capsys):
    ablate(**brief, model="edsr", loss="l2", blocks="1,2", seeds=1, steps=1, workers=1)
    printed = capsys.readouterr().out
    assert printed.count("with the loss l1, 1 x 1 steps") == 2 and printed.count("with the loss l2, 1 x 1 steps") == 1
    assert "give it as control_loss" in printed


def test_quoted_figures_read_alike_from_a_file_and_a_mapping():
    Path("a.csv").write_text(
        "\ufeffMethod; Dataset; PSNR; SSIM; scale\nRCAN; Set5; 32.63; -; x4\nRCAN; B100; 27.77; .7436; x4\n"
    )
    expected = {"RCAN": {"scale": 4, "Set5": {"psnr": 32.63}, "B100": {"psnr": 27.77, "ssim": 0.7436}}}
    assert read_request({"quoted": "a.csv"}).settings.quoted == expected
    assert read_request({"quoted": str(expected)}).settings.quoted == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("method,psnr\nRCAN,32.63", "needs the columns"),
        ("method,dataset,psnr\nRCAN,Set5,32,63", "one cell for each"),
        ("method,dataset,psnr\nRCAN,Set5,32.63/0.9002", "where a number"),
        ("method,dataset,psnr\nRCAN,Set5,32.63\nRCAN,Set5,38.27", "twice"),
        ("method,dataset,pnsr\nRCAN,Set5,32.63", "closest is 'psnr'"),
        ("method,dataset,psnr,params\nRCAN,Set5,32.63,16M", "closest is 'parameters'"),
        ("method,dataset,psnr,year\nRCAN,Set5,32.63,2018", "remove that. Columns are"),
        ("method,dataset,psnr,ssim\nRCAN,Set5,0.9,32.63", "swapped"),
        ("method,scale,dataset,psnr\nRCAN,2,Set5,38.27\nRCAN,,B100,27.77", "not on B100"),
        ("", "cannot be read"),
    ],
)
def test_a_faulty_table_of_quoted_figures_is_refused(text, words):
    Path("a.csv").write_text(text)
    with pytest.raises(SettingsError, match=words):
        read_request({"quoted": "a.csv"})


def test_one_method_is_quoted_at_two_scales(small_data):
    Path("a.csv").write_text("method,scale,dataset,psnr,ssim\nRCAN,2,test,38.27,–\nRCAN,x4,test,32.63,—", "utf-8")
    report = evaluate(methods="bicubic", test_data="test", metrics="psnr", protocols="y", across="scale=2,4")
    quoted = read_request({"quoted": "a.csv"}).settings.quoted
    assert read_request({"quoted": str(quoted)}).settings.quoted == quoted
    rows = [[cell.text for cell in block[-1].values()] for block in comparison_table(report.groups, quoted).blocks]
    assert {"RCAN (quoted)", "×2", "38.27"} <= set(rows[0]) and {"RCAN (quoted)", "×4", "32.63"} <= set(rows[1])
