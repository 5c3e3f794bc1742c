import json
import math
import os
import shutil
import sys
import zipfile
from pathlib import Path
from types import ModuleType

import pytest
import torch

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.experiments import study as study_module
from srcaps_lib.experiments.designs import plan_ablation, plan_baselines, plan_training, run_study
from srcaps_lib.experiments.evaluation import compare_methods
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS, VARIANTS
from srcaps_lib.optimizers import rate_factor
from srcaps_lib.runs import read_scores
from srcaps_lib.runs.definitions import fingerprint
from srcaps_lib.runs.recipe import TRAINING_VERSION
from srcaps_lib.training.loop import checkpoint_interval
from tests.helpers import picture, save, train_one, write_pictures


def weights_of(run):
    return torch.cat([weights.flatten() for weights in run.load_model().parameters()])


def test_the_maths_has_not_changed(tiny):
    """If this fails on purpose, raise TRAINING_VERSION, so that old runs are not reused."""
    history = train_one(tiny(loss="sobel_l1+adaptive+three_ssim", learning_rate=3e-3)).history
    assert (TRAINING_VERSION, history.loss.iloc[-1]) == (1, pytest.approx(1.50267, abs=2e-4))
    assert history.loss.iloc[-1] == pytest.approx(history.filter(regex="^loss_").iloc[-1].sum())


def test_training_improves_on_its_start(tiny):
    budget = {"size": "small", "steps": 80, "batch_size": 8, "patch_size": 48, "learning_rate": 1e-3}
    run = train_one(tiny(train_data="builtin_train", validation_data="builtin_validation", **budget))
    curve = run.history.validation_psnr.dropna()
    assert curve.iloc[-1] > curve.iloc[0] + 0.05
    names = "config.json provenance.json history.csv train.log last.ckpt weights.safetensors scores.csv done.json"
    assert {path.name for path in run.folder.glob("[!.]*")} == set(names.split())


def test_every_loss_and_variant_ends_differently_from_the_control(tiny):
    losses = [name for name in LOSSES if name != "l1"]
    results = run_study(plan_ablation(tiny(loss=losses, variant=list(VARIANTS), seeds=1)))
    starts = results.history[results.history.step == 0].set_index("arm").validation_psnr.drop("interpolation_skip")
    assert starts.max() - starts.min() < 1e-3
    assert len(results.effects) == 20 and results.effects["mean"].nunique() == 20
    assert (results.effects.difference != 0).all()


def test_every_model_trains_with_every_precision(tiny):
    for precision in ("float32", "bf16"):
        results = run_study(plan_baselines(tiny(loss="l1", seeds=1, steps=2, precision=precision)))
        assert results.failures == [] and len(results.runs) == len(MODELS)


def test_runs_are_reused_and_new_test_data_is_only_scored(tiny, monkeypatch):
    first = run_study(plan_ablation(tiny()))
    monkeypatch.setattr(study_module, "train", lambda *arguments: pytest.fail("trained again"))
    assert run_study(plan_ablation(tiny())).scores.equals(first.scores)
    write_pictures("more", 1, seed=9)
    os.rename("train", "renamed")
    more = run_study(plan_ablation(tiny(test_data="more,test", train_data="renamed")))
    assert set(more.scores.dataset) == {"more", "test"}
    save("test/0.png", picture(seed=999))
    assert not run_study(plan_ablation(tiny(train_data="renamed"))).scores.equals(first.scores)


def test_what_changes_the_weights_changes_the_folder(tiny):
    def folder(**changes):
        return plan_training(tiny(**changes)).run_folders[0]

    changes = [{}, {"steps": 9}, {"features": 12}, {"precision": "bf16"}, {"learning_rate": 1e-3}, {"holdout": 1}]
    folders = [folder(**change) for change in changes]
    assert folder(validations=1, test_data="builtin_test", features=8, loss="L1") == folders[0]
    save("train/0.png", picture(seed=555))
    assert len({*folders, folder()}) == len(changes) + 1


def test_editing_a_registered_loss_changes_the_folder(tiny, monkeypatch):
    def folder(source):
        namespace = {"__name__": "__main__", "torch": torch}
        exec(source, namespace)
        monkeypatch.setitem(LOSSES, "mine", namespace["mine"])
        return plan_training(tiny(loss="mine")).run_folders[0]

    function = "power = 2\ndef helper(x): return x.abs() ** power\ndef mine(sr, hr): return helper(sr - hr).mean()"
    module = "class mine(torch.nn.Module):\n def forward(self, sr, hr): return (sr - hr).abs().mean() * 2"
    sources = [function, function.replace("2", "3"), function.replace("mean", "sum"), module, module.replace("2", "3")]
    assert len(set(map(folder, sources))) == len(sources)
    assert folder(function) == folder("# A comment.\n" + function)


@pytest.mark.parametrize(
    "source",
    [
        "def mine(sr, hr): return package.losses.edge(sr, hr)",
        "def mine(sr, hr):\n from my_package.losses import edge\n return edge(sr, hr)",
    ],
)
def test_editing_a_module_that_a_loss_calls_changes_its_fingerprint(source, monkeypatch):
    package, losses = ModuleType("my_package"), ModuleType("my_package.losses")
    for module in (package, losses):
        module.__file__ = str(Path(f"{module.__name__}.py").resolve())
        monkeypatch.setitem(sys.modules, module.__name__, module)
    package.losses, namespace, found = losses, {"__name__": "__main__", "package": package}, []
    exec(source, namespace)
    for weight in (1, 2, 1):
        exec(f"def edge(sr, hr): return {weight} * (sr - hr).abs().mean()", vars(losses))
        found.append(fingerprint(namespace["mine"]))
    assert found[0] == found[2] != found[1]


def test_an_option_goes_to_the_models_that_have_it(tiny):
    recipes = plan_ablation(tiny(model="srcaps,edsr", capsules=3)).recipes
    assert recipes["control"].options["capsules"] == 3 and "capsules" not in recipes["edsr"].options
    with pytest.raises(SettingsError, match="capsules"):
        plan_ablation(tiny(model="rdn,edsr", capsules=3))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"primary_metric": "ms_ssim", "protocols": "rgb"}, "161 px"),
        ({"optimizer_options": "{lr: 0.1}"}, "learning_rate"),
        ({"name": "index.html"}, "list of reports"),
    ],
)
def test_settings_that_could_not_take_effect_are_refused(tiny, changes, message):
    with pytest.raises(SettingsError, match=message):
        plan_ablation(tiny(**changes))


def test_new_arms_join_the_precision_of_the_control(tiny, monkeypatch):
    train_one(tiny(precision="float32"))
    monkeypatch.setattr(study_module, "best_precision", lambda device: "bf16")
    assert {r.budget.precision for r in plan_ablation(tiny(precision="auto")).recipes.values()} == {"float32"}
    assert {r.budget.precision for r in plan_ablation(tiny(precision="auto", steps=3)).recipes.values()} == {"bf16"}


def test_scoring_a_saved_run_again_gives_the_logged_scores(tiny):
    run = train_one(tiny(variant="partial_conv+coordconv", protocols="y,rgb"))
    shutil.move(run.folder, "moved")
    again = compare_methods(tiny(methods="moved", protocols="y,rgb"))
    assert again.scores.value.equals(read_scores(Path("moved")).value)


def test_the_adaptive_scale_nears_the_size_of_the_residuals(tiny):
    run = train_one(tiny(loss="adaptive", steps=300))
    last, residual = run.history.iloc[-1], 10 ** (-run.history.validation_psnr.iloc[-1] / 20)
    assert residual / 3 < last.scale < residual * 3
    assert last.alpha != pytest.approx(1, abs=0.05) and last.loss < 0


@pytest.mark.parametrize("optimizer", ["sgd", "AdamW", "RMSprop", "LBFGS", "Muon", "torch_optimizer.AdamP"])
def test_optimizers(tiny, optimizer):
    moved, still = (train_one(tiny(optimizer=optimizer, steps=2, learning_rate=rate)) for rate in (1e-2, 1e-12))
    assert not torch.allclose(weights_of(moved), weights_of(still))
    assert not torch.equal(*(run.load_model().body[0].fuse.weight for run in (moved, still)))


def test_schedules():
    assert [rate_factor("halving", step, 100_000) for step in (0, 24_999, 25_000, 99_999)] == [1, 1, 0.5, 0.125]
    cycle = [rate_factor("one_cycle", step, 1000) for step in range(1000)]
    assert cycle.index(max(cycle)) == 100 and 0 < cycle[-1] < cycle[0] < 0.01
    assert checkpoint_interval(0) <= 30 and checkpoint_interval(math.inf) <= 300


def test_compiled_training_follows_the_uncompiled(tiny):
    eager, compiled = (train_one(tiny(compile=choice, output_dir=f"compile-{choice}")) for choice in (False, True))
    assert compiled.provenance["compiled"] == bool(shutil.which("g++")) and not eager.provenance["compiled"]
    torch.testing.assert_close(weights_of(compiled), weights_of(eager), atol=2e-4, rtol=0)


def test_training_goes_on_without_a_compiler(tiny, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("empty-cache").resolve()))
    with torch._inductor.config.patch({"cpp.cxx": ("absent-compiler",)}):
        run = train_one(tiny(compile=True, features=5))
    assert "training without compilation" in (run.folder / "train.log").read_text()
    assert torch.equal(weights_of(run), weights_of(train_one(tiny(features=5, output_dir="eager"))))


def test_two_gloo_processes_match_one(tiny):
    one, two = (train_one(tiny(loss="l1+adaptive", devices=count, output_dir=f"on-{count}")) for count in (1, 2))
    assert two.provenance["devices"] == 2
    torch.testing.assert_close(weights_of(two), weights_of(one), atol=1e-4, rtol=0)
    for column in ("loss", "alpha", "scale"):
        assert list(two.history[column][1:]) == pytest.approx(list(one.history[column][1:]), abs=1e-5)
    assert (two.folder / "train.log").read_text().count("started") == 1


def test_tensorboard_and_offline_comet(tiny, monkeypatch, capfd):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for name, value in {"START_ONLINE": "0", "API_KEY": "not-a-real-key", "ERROR_TRACKING_ENABLE": "false"}.items():
        monkeypatch.setenv(f"COMET_{name}", value)
    run = train_one(tiny(loggers="tensorboard,comet"))
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss")
    assert [event.value for event in events] == pytest.approx(list(run.history.loss[1:]))
    with zipfile.ZipFile(next((run.folder / "comet").glob("*.zip"))) as archive:
        contents = [archive.read(name) for name in archive.namelist()]
        messages = [json.loads(line)["payload"] for line in archive.read("messages.json").splitlines()]
    assert any((message.get("metric") or {}).get("metricName") == "validation_psnr" for message in messages)
    contents += [path.read_bytes() for path in run.folder.rglob("*") if path.is_file()]
    assert not any(b"not-a-real-key" in content for content in [*contents, "".join(capfd.readouterr()).encode()])
