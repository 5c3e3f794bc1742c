import json
import math
import os
import shutil
import zipfile
from functools import reduce
from pathlib import Path

import pytest
import torch

from srcaps_lib.errors import SettingsError
from srcaps_lib.losses import LOSSES
from srcaps_lib.models import MODELS, VARIANTS
from srcaps_lib.optimizers import SCHEDULES, Muon
from srcaps_lib.workbook.networks.building import network_at_start
from srcaps_lib.workbook.runs.scores import read_scores
from srcaps_lib.workbook.studies import planning
from srcaps_lib.workbook.studies.evaluation import compare_methods
from srcaps_lib.workbook.training.running import checkpoint_interval
from srcaps_lib.workbook.workers import completion
from tests.helpers import (
    first_jobs,
    one_job,
    only,
    outcome,
    picture,
    request_of,
    results_of,
    save,
    train_one,
    write_pictures,
)

CPU = torch.device("cpu")


def to_vector(network):
    return torch.cat([weights.detach().flatten() for weights in network.parameters()])


def weights_of(run):
    return to_vector(run.load_model())


def test_the_maths_has_not_changed(tiny):
    """The figure is that of version 0.3."""
    history = train_one(
        tiny(loss="sobel_l1+adaptive+three_ssim", learning_rate=3e-3, loss_learning_rate=0.03, optimizer="Adam")
    ).history
    assert history.loss.iloc[-1] == pytest.approx(1.51321, abs=2e-4)
    assert history.loss.iloc[-1] == pytest.approx(history.filter(regex="^loss_").iloc[-1].sum())


def test_training_improves_on_its_start(tiny):
    budget = {"size": "small", "steps": 80, "batch_size": 8, "patch_size": 48, "learning_rate": 3e-3}
    run = train_one(tiny(train_data="builtin_train", validation_data="builtin_validation", **budget))
    curve = run.history.validation_psnr.dropna()
    assert curve.iloc[-1] > curve.iloc[0] + 0.05
    names = "config.json provenance.json history.csv train.log last.ckpt weights.safetensors scores.csv done.json"
    assert {path.name for path in run.folder.glob("[!.]*")} == {*names.split(), "scores.json"}


def test_every_loss_and_variant_ends_differently_from_the_control(tiny):
    losses = [name for name in LOSSES if name not in ("l1", "lpips")]
    variants = [name for name in VARIANTS if name != "pixel_range"]  # That one is for weights trained on other pixels.
    results = results_of(tiny(loss=losses, variant=variants, seeds=1, learning_rate=3e-3, metrics="psnr"))
    starts = results.history[results.history.step == 0].set_index("arm").validation_psnr.drop("interpolation_skip")
    assert starts.max() - starts.min() < 1e-3
    assert len(results.effects) == results.effects["mean"].nunique() == len(losses) + len(variants)
    assert (results.effects.difference != 0).all()


def test_every_model_trains_with_every_precision(tiny):
    for precision in ("float32", "bf16"):
        results = results_of(tiny(loss="l1", seeds=1, steps=2, precision=precision), "baselines")
        assert results.failures == [] and len(results.runs) == len(MODELS)


def test_runs_are_reused_and_new_test_data_is_only_scored(tiny, monkeypatch):
    first = results_of(tiny())
    monkeypatch.setattr(completion, "train", lambda *arguments: pytest.fail("trained again"))
    assert results_of(tiny()).scores.equals(first.scores)
    write_pictures("more", 1, seed=9)
    os.rename("train", "renamed")
    more = results_of(tiny(test_data="more,test", train_data="renamed"))
    assert set(more.scores.dataset) == {"more", "test"}
    save("test/0.png", picture(seed=999))
    assert not results_of(tiny(train_data="renamed")).scores.equals(first.scores)


def test_what_changes_the_weights_changes_the_folder(tiny):
    def folder(**changes):
        return one_job(tiny(**changes)).run.folder

    changes = [{}, {"steps": 9}, {"features": 12}, {"precision": "bf16"}, {"learning_rate": 1e-3}, {"holdout": 1}]
    folders = [folder(**change) for change in changes]
    assert folder(validations=1, test_data="builtin_test", features=8, loss="L1") == folders[0]
    save("train/0.png", picture(seed=555))
    assert len({*folders, folder()}) == len(changes) + 1


def test_an_option_goes_to_the_models_that_have_it(tiny):
    recipes = {arm: job.recipe for arm, job in first_jobs(tiny(model="srcaps,edsr", capsules=3)).items()}
    assert recipes["control"].options["capsules"] == 3 and "capsules" not in recipes["edsr"].options
    with pytest.raises(SettingsError, match="capsules"):
        first_jobs(tiny(model="rdn,edsr", capsules=3))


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
        first_jobs(tiny(**changes))


def test_new_arms_join_the_precision_of_the_control(tiny, monkeypatch):
    train_one(tiny(precision="float32"))
    monkeypatch.setattr(planning, "best_precision", lambda device: "bf16")
    assert {job.recipe.budget.precision for job in first_jobs(tiny(precision="auto")).values()} == {"float32"}
    assert {job.recipe.budget.precision for job in first_jobs(tiny(precision="auto", steps=3)).values()} == {"bf16"}


def test_scoring_a_saved_run_again_gives_the_logged_scores(tiny):
    run = train_one(tiny(variant="partial_conv+coordconv", protocols="y,rgb"))
    shutil.move(run.folder, "moved")
    again = compare_methods(tiny(methods="moved", protocols="y,rgb").settings)
    assert again.scores.value.equals(read_scores(Path("moved")).value)


def test_the_adaptive_scale_nears_the_size_of_the_residuals(tiny):
    run = train_one(tiny(loss="adaptive", steps=300, loss_learning_rate=0.03))
    last, residual = run.history.iloc[-1], 10 ** (-run.history.validation_psnr.iloc[-1] / 20)
    assert residual / 3 < last.scale < residual * 3
    assert last.alpha != pytest.approx(1, abs=0.05) and last.loss < 0


@pytest.mark.parametrize("optimizer", ["sgd", "AdamW", "RMSprop", "LBFGS", "Muon", "torch_optimizer.AdamP"])
def test_optimizers(tiny, optimizer):
    moved, still = (train_one(tiny(optimizer=optimizer, steps=2, learning_rate=rate)) for rate in (1e-2, 1e-12))
    assert not torch.allclose(weights_of(moved), weights_of(still))
    assert not torch.equal(*(run.load_model().body[0].fuse.weight for run in (moved, still)))


def test_schedules():
    assert [SCHEDULES["halving"](step, 100_000) for step in (0, 24_999, 25_000, 99_999)] == [1, 1, 0.5, 0.125]
    cycle = [SCHEDULES["one_cycle"](step, 1000) for step in range(1000)]
    assert cycle.index(max(cycle)) == 100 and 0 < cycle[-1] < cycle[0] < 0.01
    reference = torch.optim.lr_scheduler.CosineAnnealingLR(torch.optim.SGD([torch.zeros(1)], lr=1), 20)
    for step in range(20):
        assert SCHEDULES["cosine"](step, 20) == pytest.approx(reference.get_last_lr()[0])
        reference.optimizer.step(), reference.step()
    assert checkpoint_interval(0) <= 30 and checkpoint_interval(math.inf) <= 300


# Under plain SGD an update is the gradient itself. From a random start every layer has one.
SHOWS_GRADIENTS = {"optimizer": "SGD", "learning_rate": 0.3, "start": "random", "steps": 3}


def assert_same_updates(run, expected_run):
    """Layer by layer, and relative to how far it moved, since a few steps move any weight only a little."""
    start = network_at_start(expected_run.config.recipe, 0).state_dict()
    found, expected = run.read_weights(), expected_run.read_weights()
    for name, before in start.items():
        moved = (expected[name] - before).norm()
        assert moved > 0 and (found[name] - expected[name]).norm() < 0.02 * moved, name


def test_compiled_training_follows_the_uncompiled(tiny):
    eager, compiled = (
        train_one(tiny(**SHOWS_GRADIENTS, compile=choice, output_dir=f"compile-{choice}")) for choice in (False, True)
    )
    assert compiled.provenance["compiled"] == bool(shutil.which("g++")) and not eager.provenance["compiled"]
    assert_same_updates(compiled, eager)


def test_training_goes_on_without_a_compiler(tiny, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("empty-cache").resolve()))
    with torch._inductor.config.patch({"cpp.cxx": ("absent-compiler",)}):
        run = train_one(tiny(compile=True, features=5))
    assert "training without compilation" in (run.folder / "train.log").read_text() and not run.provenance["compiled"]
    assert torch.equal(weights_of(run), weights_of(train_one(tiny(features=5, output_dir="eager"))))


def test_two_gloo_processes_match_one(tiny):
    one, two = (
        train_one(tiny(**SHOWS_GRADIENTS, loss="l1+adaptive", devices=count, output_dir=f"on-{count}"))
        for count in (1, 2)
    )
    assert two.provenance["devices"] == 2
    assert_same_updates(two, one)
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


def test_comet_without_a_key_is_refused_before_training(tiny, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("COMET_API_KEY", raising=False)
    with pytest.raises(SettingsError, match="COMET_API_KEY"):
        first_jobs(tiny(loggers="comet"))


@pytest.mark.parametrize("shape", [(8, 6, 3, 3), (16, 4, 1, 1), (5, 9)])
def test_muon_follows_torchs(shape):
    options = {"momentum": 0.8, "weight_decay": 0.3, "adjust_lr_fn": "match_rms_adamw"}
    kernels = [torch.randn(shape, requires_grad=True) for _ in range(2)]
    matrices = [kernel.detach().flatten(1).clone() for kernel in kernels]
    ours, theirs = (
        Muon([{"params": kernels, "is_muon": True}], 0.1, **options),
        torch.optim.Muon(matrices, 0.1, **options),
    )
    for _ in range(3):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn(shape)
            matrix.grad = kernel.grad.flatten(1).clone()
        ours.step(), theirs.step()
    torch.testing.assert_close(kernels[1].flatten(1), matrices[1], atol=5e-3, rtol=0)  # Steps are about 0.02.


def test_muon_works_under_float16s_loss_scaling():
    def stepped(scaler, factor=1.0):
        torch.manual_seed(0)
        conv = torch.nn.Conv2d(4, 4, 3)
        optimizer = Muon(Muon.groups_of(conv), 0.1 * bool(factor), eps=1.0)
        scaler.scale(conv(torch.randn(1, 4, 5, 5)).mean() * factor).backward()
        scaler.step(optimizer)
        return [conv.weight, conv.bias]

    plain = torch.amp.GradScaler("cpu", enabled=False)
    torch.testing.assert_close(stepped(torch.amp.GradScaler("cpu")), stepped(plain))
    torch.testing.assert_close(stepped(torch.amp.GradScaler("cpu"), math.inf), stepped(plain, 0))


def test_another_optimizer_inherits_nothing_from_muon(tiny):
    jobs = first_jobs(request_of(optimizer="Muon,Adam", loss="adaptive", size="tiny"))
    found = {arm: job.recipe.choices for arm, job in jobs.items()}
    names = "learning_rate", "loss_learning_rate", "optimizer_options"
    assert [found["control"][name] for name in names] == [5e-3, None, {"momentum": 0.9}]
    assert [found["optimizer=Adam"][name] for name in names] == [3e-3, None, {}]
    assert found["adaptive"]["loss_learning_rate"] == 5e-3
    assert tiny(optimizer_options={"weight_decay": 0.1}).settings.optimizer_arguments == {
        "momentum": 0.9,
        "weight_decay": 0.1,
    }


def test_the_average_is_what_is_validated_scored_and_saved(tiny):
    job = one_job(tiny(steps=5, learning_rate=0.01))
    trainee, seen = job.trainee(CPU), []
    trainee.fit(job.patches(CPU), 5, after_step=lambda *_: seen.append(to_vector(trainee.network)))
    average, weights = reduce(lambda mean, newest: 0.7 * mean + 0.3 * newest, seen), seen[-1]
    run = train_one(tiny(steps=5, learning_rate=0.01, ema=0.7, test_data="validation"))
    torch.testing.assert_close(weights_of(run), average)
    assert not torch.allclose(average, weights, atol=1e-4)
    assert run.history.validation_psnr.iloc[-1] == pytest.approx(read_scores(run.folder).value[0])


def test_a_clipped_step_is_as_long_as_the_clip(tiny):
    plain = {"optimizer": "SGD", "schedule": "constant", "steps": 1}
    moved = weights_of(train_one(tiny(**plain, learning_rate=1, gradient_clip=1e-3)))
    assert (moved - weights_of(train_one(tiny(**plain, learning_rate=1e-20)))).norm().item() == pytest.approx(
        1e-3, rel=0.01
    )


def test_an_average_resumes_exactly_on_two_devices(tiny, monkeypatch):
    def fails_once(sr, hr, progress):
        assert progress != 5 / 8 or bool(list(Path().glob("mend*")))
        return (sr - hr).abs().mean()

    monkeypatch.setitem(LOSSES, "fails_once", fails_once)
    settings = tiny(loss="fails_once", devices=2, ema=0.9, gradient_clip=0.01)
    assert results_of(settings, "train").failures and one_job(settings).run.step == 4
    Path("mended").touch()
    assert outcome(train_one(settings)) == outcome(train_one(settings.changed(output_dir="whole")))


def test_neutral_values_keep_a_runs_name(tiny):
    neutral = {"ema": "none", "gradient_clip": 0, "degradation": "None", "loss_learning_rate": 0.5, "margin": 1}
    assert one_job(tiny(**neutral)).run == one_job(tiny()).run


def test_float16_on_a_cpu_is_recorded_as_what_it_is(tiny):
    results = results_of(tiny(precision="float16", steps=1), "train")
    (run,) = only(results.runs.values())
    assert run.provenance["precision"] == run.config.recipe.budget.precision == "bf16"
    assert "so these runs use bf16" in only(results.notes)
