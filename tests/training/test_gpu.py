import pytest
import torch

from srcaps_lib.data.patches import Patches
from srcaps_lib.training.stepper import Stepper, make_fabric
from srcaps_lib.upscale import upscale
from tests.helpers import one_job, picture, results_of, tensor, tiny_model, train_one

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("precision", ["float32", "bf16", "float16"])
def test_training_follows_the_cpu(tiny, precision, compiled):
    cpu = train_one(tiny(loss="l1+adaptive", output_dir="cpu"))
    gpu = train_one(tiny(loss="l1+adaptive", device="cuda", precision=precision, compile=compiled))
    assert gpu.provenance["compiled"] == compiled
    assert list(gpu.history.loss[1:]) == pytest.approx(list(cpu.history.loss[1:]), abs=0.02)


@pytest.mark.parametrize("loss", ["l1", "adaptive", "three_ssim", "ms_ssim"])
def test_a_step_never_waits_for_the_device(tiny, loss):
    job = one_job(tiny(loss=loss, device="cuda", precision="bf16"))
    fabric = make_fabric(torch.device("cuda:0"), "bf16")
    stepper, patches = Stepper(job.recipe, 0, fabric), Patches(job.data.train, 24, 4, 0, fabric.device)
    assert patches.pixels.is_cuda
    stepper.compile(*patches.batch(0))
    for step in range(3):  # CUDA graphs are recorded in the first steps.
        stepper.step(step, *patches.batch(step))
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = stepper.step(3, *patches.batch(3))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert terms.isfinite().all() and stepper.compile_failure is None


def test_upscaling_equals_the_cpus():
    model, image = tiny_model(shake=0.03, variant="coordconv+partial_conv"), tensor(picture())
    torch.testing.assert_close(upscale(model, image), upscale(model.cuda(), image, tile=20), atol=1e-4, rtol=0)


def test_workers_share_a_gpu(tiny):
    results = results_of(
        tiny(device="cuda", precision="auto", workers=2, ema=0.9, gradient_clip=1, degradation="jpeg=50")
    )
    assert results.failures == [] and "CPU" not in results.runs["control"][0].provenance["device"]
