"""Training and upscaling on a device, against plain PyTorch in float32 on the CPU.

The same bodies run with the CPU as the device, and must fail there when the gradients are broken. So a pass on a GPU
means something. Tests that compile come last, so that a check that runs out of time has done the others.
"""

import pytest
import torch

from srcaps_lib.metrics import score
from srcaps_lib.optimizers import build_optimizer
from srcaps_lib.upscale import upscale
from srcaps_lib.workbook.hardware import DTYPES, find_device, gpu_convolutions
from srcaps_lib.workbook.networks.building import network_at_start
from srcaps_lib.workbook.speed.compiling import compile_failure, compile_parts, compiler_settings
from srcaps_lib.workbook.speed.fused_layers import EvenBlock, OneStepUPNet
from srcaps_lib.workbook.speed.shortcuts import for_inference
from srcaps_lib.workbook.training.job import Job
from srcaps_lib.workbook.training.trainee import build_recipes_loss
from srcaps_lib.workbook.workers.completion import complete
from tests.helpers import interrupt, one_job, picture, results_of, tensor, tiny_model

CPU = torch.device("cpu")
# Of the length of a layer's gradient. Each is a few times what rounding does on a CPU.
GRADIENT_TOLERANCES = {"float32": 0.02, "bf16": 0.3, "float16": 0.3}
UPDATE_TOLERANCE = 0.2
LEAST_GAIN = 0.15  # dB. A CPU gains twice that.
STEPS_TO_SETTLE = 6  # float16 finds its scale in the first steps.
EVERY_KIND_OF_LOSS = "sobel_l1+adaptive+ms_ssim+three_ssim"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def plain_parts(job):
    """The network and the loss, with no shortcut or autocast."""
    return network_at_start(job.recipe, job.seed).train(), build_recipes_loss(job.recipe)


def plain_backward(network, loss, job, step):
    lr, hr = job.patches(CPU).batch(step)
    loss(network(lr), hr).backward()


def assert_near(found, expected, tolerance, name):
    error = float((found.cpu() - expected).norm() / expected.norm())
    assert error < tolerance, f"{name} is off by {error:.0%}"


def check_gradients(tiny, compiled=False, **changes):
    job = one_job(tiny(start="random", **changes))  # From the interpolating start, most layers have no gradient yet.
    device = find_device(job.settings.device)
    trainee, (network, loss) = job.trainee(device), plain_parts(job)

    def compare():
        network.load_state_dict(trainee.network.state_dict())
        loss.load_state_dict(trainee.loss.state_dict())
        plain_backward(network, loss, job, 0)
        for plain, ours in ((network, trainee.network), (loss, trainee.loss)):
            for name, weights in plain.named_parameters():
                found = ours.get_parameter(name).grad / trainee.scaler.get_scale()
                assert_near(found, weights.grad, GRADIENT_TOLERANCES[job.recipe.budget.precision], name)

    with compiler_settings(), gpu_convolutions(tuned=True):
        if compiled:
            spare, (lr, _) = job.trainee(device).network, job.patches(device).batch(0)
            assert compile_failure(spare, lr, DTYPES[job.recipe.budget.precision]) is None
            compile_parts(trainee.network)
        trainee.fit(job.patches(device), STEPS_TO_SETTLE)
        trainee.fit(job.patches(device), 1, after_backward=compare)


def check_updates(tiny, **changes):
    """Of a whole run that is interrupted, resumed and averaged."""
    settings = tiny(
        start="random", loss="sobel_l1", learning_rate=1e-3, schedule="constant", ema=0.5, steps=14, **changes
    )
    interrupt(settings, at_step=8)
    job = one_job(settings)
    assert 0 < job.run.step < job.recipe.budget.steps
    complete(job)

    budget = job.recipe.budget
    network, loss = plain_parts(job)
    start = {name: weights.clone() for name, weights in network.state_dict().items()}
    optimizer = build_optimizer(budget.optimizer, network, budget.learning_rate, **budget.optimizer_options)
    average = {}
    for step in range(budget.steps):
        optimizer.zero_grad()
        plain_backward(network, loss, job, step)
        optimizer.step()
        average = {name: (average.get(name, now) + now) / 2 for name, now in network.state_dict().items()}
    for name, found in job.run.read_weights().items():
        assert_near(found - start[name], average[name] - start[name], UPDATE_TOLERANCE, name)


def check_gain(tiny, **changes):
    """On a photograph that the run has not seen. The start is about as good as bicubic."""
    pictures = {"train_data": "builtin_train", "validation_data": "builtin_smoke"}
    job = one_job(tiny(steps=100, batch_size=8, learning_rate=5e-3, scale=2, validations=1, **pictures, **changes))
    complete(job)
    before, after = job.run.history.validation_psnr.dropna()
    assert after > before + LEAST_GAIN, f"the gain is off by {before + LEAST_GAIN - after:.2f} dB"


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("loss", ["sobel_l1", "adaptive", "ms_ssim+three_ssim"])
def test_gradients_are_the_plain_networks(tiny, device, precision, loss):
    check_gradients(tiny, device=device, precision=precision, loss=loss)


@pytest.mark.gpu
def test_gradients_survive_float16s_loss_scaling(tiny):
    check_gradients(tiny, device="cuda", precision="float16", loss="l1")


@pytest.mark.parametrize("optimizer", ["Muon", "Adam"])
def test_a_resumed_average_moves_as_the_plain_networks(tiny, device, optimizer):
    check_updates(tiny, device=device, optimizer=optimizer)


def test_training_gains(tiny, device):
    check_gain(tiny, device=device, precision="auto")


@pytest.mark.parametrize(
    ("check", "precision", "spoil"),
    [
        (check_gradients, "bf16", torch.zeros_like),  # bf16 has the widest tolerance.
        (check_gradients, "bf16", torch.randn_like),
        (check_gradients, "bf16", torch.neg),
        (check_updates, "float32", torch.neg),
        (check_gain, "float32", torch.zeros_like),
    ],
)
def test_the_checks_fail_with_broken_gradients(tiny, monkeypatch, check, precision, spoil):
    build = Job.trainee

    def broken_trainee(job, device):
        trainee = build(job, device)
        for weights in trainee.network.parameters():
            weights.register_hook(spoil)
        return trainee

    monkeypatch.setattr(Job, "trainee", broken_trainee)
    with pytest.raises(AssertionError, match="is off by"):
        check(tiny, precision=precision)


@pytest.mark.parametrize("options", [{"routing_iterations": 1}, {"variant": "coordconv+partial_conv"}], ids=str)
def test_fused_and_tiled_upscaling_is_the_plain_networks(device, options):
    model, image = tiny_model(shake=0.03, **options).eval(), tensor(picture(70, 80))
    with torch.no_grad():
        expected = model(image[None])[0].clamp(0, 1)
    model.to(device)
    if "variant" not in options:
        assert {EvenBlock, OneStepUPNet} <= {type(part) for part in for_inference(model).modules()}
    for tile in (None, 40):
        torch.testing.assert_close(upscale(model, image, tile), expected, atol=1e-4, rtol=0)


@pytest.mark.gpu
def test_lpips_is_the_cpus(vgg):
    pytest.importorskip("lpips")
    hr, sr = tensor(picture()), tensor(picture() // 32 * 32)
    assert score(sr, hr, 4, "rgb", ["lpips"], "cuda") == pytest.approx(score(sr, hr, 4, "rgb", ["lpips"]), rel=1e-3)


def test_a_study_leaves_the_callers_random_numbers_alone(tiny, device):
    torch.manual_seed(7)
    expected = torch.rand(3, device=device)
    torch.manual_seed(7)
    complete(one_job(tiny(device=device, steps=1)))
    assert torch.equal(torch.rand(3, device=device), expected)


@pytest.mark.gpu
def test_workers_share_a_gpu(tiny):
    results = results_of(
        tiny(device="cuda", precision="auto", workers=2, ema=0.9, gradient_clip=1, degradation="jpeg=50")
    )
    assert results.failures == [] and "CPU" not in results.runs["control"][0].provenance["device"]


@pytest.mark.gpu
def test_compiled_gradients_are_the_plain_networks(tiny):
    check_gradients(tiny, compiled=True, device="cuda", precision="auto", loss=EVERY_KIND_OF_LOSS)
