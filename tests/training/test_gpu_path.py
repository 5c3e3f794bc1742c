"""What can be checked of the GPU path without a GPU."""

import math
from contextlib import nullcontext
from dataclasses import replace

import kornia.core.check
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.experiments import forecast, planning
from srcaps_lib.experiments.designs import studies_of
from srcaps_lib.losses import LOSSES, build_loss
from srcaps_lib.metrics import METRICS, Metric, score
from srcaps_lib.models import MODELS, VARIANTS, build_model
from srcaps_lib.models.shortcuts import fold_last_steps
from srcaps_lib.optimizers import KernelMuon
from srcaps_lib.training import capacity
from srcaps_lib.training.completion import complete
from srcaps_lib.training.loop import repays_compiling
from srcaps_lib.training.objective import Objective
from srcaps_lib.training.stepper import Stepper, compiles_whole, make_fabric
from tests.helpers import first_jobs, interrupt, one_job, only, outcome, results_of, tiny_model, train_one

CASES = [(model, "none", "l1") for model in MODELS] + [("srcaps", variant, "l1") for variant in VARIANTS]
CASES += [("srcnn", "none", loss) for loss in LOSSES if loss not in ("l1", "lpips")]


def objective_of(model, variant, loss):
    network = tiny_model(model, variant=variant, start="interpolating")
    fold_last_steps(network)
    return Objective(network, build_loss(loss, 24))


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_nothing_stays_on_the_host_or_waits_for_the_device(case, monkeypatch):
    objective = objective_of(*case)
    monkeypatch.setattr(kornia.core.check, "_KORNIA_CHECKS_ENABLED", False)
    with FakeTensorMode(), torch.no_grad():
        for module in objective.modules():
            for tensors, kind in ((module._parameters, torch.nn.Parameter), (module._buffers, torch.as_tensor)):
                real = {name: value for name, value in tensors.items() if value is not None}
                tensors |= {k: kind(torch.empty(v.shape, dtype=v.dtype, device="cuda")) for k, v in real.items()}
        terms = objective(*(torch.empty(2, 3, side, side, dtype=torch.uint8, device="cuda") for side in (6, 24)))
    assert all(term.is_cuda and term.dtype == torch.float32 and term.shape == () for term in terms.values())


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_the_whole_objective_is_one_graph(case):
    objective, graphs = objective_of(*case), []
    batch = [torch.randint(256, (2, 3, side, side), dtype=torch.uint8) for side in (6, 24)]
    torch._dynamo.reset()
    compiled = torch.compile(objective, backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)
    torch.testing.assert_close(compiled(*batch), objective(*batch), atol=1e-4, rtol=1e-4)
    code = only(graphs).code
    assert "conv_transpose" not in code and "replicate" not in code  # Some releases of torch compile these wrongly.


def test_a_compiled_loss_keeps_its_float32_gradient(tiny, monkeypatch):
    job, cpu = one_job(tiny(model="srcnn", loss="adaptive", precision="bf16")), torch.device("cpu")
    monkeypatch.setattr(torch.nn.Module, "compile", lambda self, **_: setattr(
        self, "_compiled_call_impl", torch.compile(self._call_impl, backend="aot_eager", fullgraph=True)
    ))  # fmt: skip
    gradients = []
    for compiles in (False, True):
        stepper, batch = Stepper(job.recipe, 0, make_fabric(cpu, "bf16")), job.patches(cpu).batch(0)
        if compiles:
            stepper.compile(*batch, whole=True)
        stepper.step(0, *batch)
        gradients.append(stepper.model.tail.conv.weight.grad)
    assert stepper.compiled == [stepper.objective]
    torch.testing.assert_close(*gradients, atol=0, rtol=1e-6)


def test_a_failure_on_any_compiled_call_falls_back_and_is_reported(tiny, monkeypatch):
    calls = []

    def compile_badly(module, **options):
        def call(*inputs):
            calls.extend([None] * torch.is_grad_enabled())  # Validation runs uncompiled.
            if len(calls) == 20:
                raise RuntimeError("CUDA error: operation failed during capture")
            return module._call_impl(*inputs)

        module._compiled_call_impl = call

    monkeypatch.setattr(torch.nn.Module, "compile", compile_badly)
    results = results_of(tiny(compile=True), "train")
    (run,) = only(results.runs.values())
    assert len(calls) == 20 and not run.provenance["compiled"] and "during capture" in only(results.notes)
    assert outcome(run) == outcome(train_one(tiny(output_dir="eager")))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this GPU works")
def test_a_listed_gpu_that_torch_cannot_use_is_explained_before_any_work(tiny, monkeypatch, book):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(SettingsError, match=r"driver lists cuda:0, but torch .* cannot use it: .*set device to cpu"):
        first_jobs(tiny(device="auto"))
    assert not (book / "outputs/cache").exists()


class Operations(TorchDispatchMode):
    """Notes the name and the arguments of each operation, in the backward pass too."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        self.calls.append((operation.overloadpacket.__name__, arguments))
        return operation(*arguments, **keywords or {})

    def that_would_wait(self):
        """On a GPU, these send Python's numbers to it, or read its own."""
        return {name for name, _ in self.calls} & {"lift_fresh", "_local_scalar_dense", "nonzero", "equal"}


def test_a_step_neither_sends_numbers_nor_reads_any(tiny):
    loss = "+".join(name for name in LOSSES if name != "lpips")
    job, cpu = one_job(tiny(loss=loss, variant="coordconv+edge_input+region_input", ema=0.9)), torch.device("cpu")
    stepper, batch = Stepper(job.recipe, 0, make_fabric(cpu, "float32")), job.patches(cpu).batch(0)
    stepper.step(0, *batch)
    with Operations() as operations:
        stepper.step(1, *batch)
    assert operations.that_would_wait() == set()
    pooled = [arguments[0] for name, arguments in operations.calls if name == "avg_pool2d"]
    assert pooled and all(image.is_contiguous() for image in pooled)  # Or Apple's GPUs may abort.


@pytest.mark.parametrize("clips", [False, True])
def test_muon_skips_a_step_that_overflows_without_asking_the_device(clips):
    def trained(scaler, factors):
        torch.manual_seed(0)
        conv, image = torch.nn.Conv2d(4, 4, 3), torch.randn(1, 4, 5, 5)
        optimizer = KernelMuon([{"params": list(conv.parameters()), "lr": 0.1}], 0.95, weight_decay=0.1)
        for factor in factors:
            optimizer.zero_grad()
            scaler.scale(conv(image).square().mean() * factor).backward()
            if clips:
                scaler.unscale_(optimizer)
            with Operations() as operations:
                scaler.step(optimizer)
            assert not operations.that_would_wait()
            scaler.update()
        return [conv.weight, conv.bias, *optimizer.momenta]

    scaled, plain = (torch.amp.GradScaler("cpu", enabled=enabled) for enabled in (True, False))
    torch.testing.assert_close(trained(scaled, [1, math.inf, 1]), trained(plain, [1, 1]))


def test_only_training_steps_are_tuned_and_nothing_rounds_to_tf32(tiny, monkeypatch):
    def note_settings(module, inputs):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((module.training, cudnn.benchmark, cudnn.conv.fp32_precision))

    cudnn, seen, job = torch.backends.cudnn, set(), one_job(tiny(steps=1, model="srcnn"))
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", "ieee")  # As a user may. Reading allow_tf32 then raises.
    with torch.nn.modules.module.register_module_forward_pre_hook(note_settings):
        assert not isinstance(complete(job), str)
    assert (True, True, "ieee") in seen and {entry for entry in seen if not entry[0]} == {(False, False, "ieee")}
    assert (cudnn.benchmark, cudnn.conv.fp32_precision) == (False, "tf32")


def test_compile_false_rescues_a_run_that_began_compiled(tiny, monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "compile", lambda module, **options: None)
    assert interrupt(tiny(compile=True), at_step=5).provenance["compiled"]
    monkeypatch.setattr(torch.nn.Module, "compile", lambda module, **options: pytest.fail("compiled again"))
    assert not train_one(tiny(compile=False)).provenance["compiled"]


def test_a_gpu_compiles_long_runs_however_small_the_network(tiny):
    job = one_job(tiny())
    for steps, on_gpu in ((600, False), (9600, True)):
        longer = replace(job, recipe=job.recipe.with_budget(steps=steps))
        assert repays_compiling(longer, torch.device("cuda")) == on_gpu
        assert not repays_compiling(longer, torch.device("cpu"))


def test_only_a_metric_that_asks_for_it_gets_its_images_on_the_device(monkeypatch):
    assert METRICS["lpips"].uses_device
    for name, uses_device in (("moved", True), ("kept", False)):
        monkeypatch.setitem(
            METRICS, name, Metric(lambda sr, hr: sr.is_meta, higher_is_better=True, uses_device=uses_device)
        )
    image = torch.rand(3, 8, 8)
    assert score(image, image, 1, "rgb", ["moved", "kept"], "meta") == {"moved": 1, "kept": 0}


@pytest.fixture
def pretended_gpu(monkeypatch):
    """Of 6 GB, beside 16 cores. Nothing can run on it."""
    for module in (capacity, planning):
        monkeypatch.setattr(module, "find_device", lambda name: torch.device("cuda:0"))
        monkeypatch.setattr(module, "memory_of", lambda device: 6e9 if device.type == "cuda" else 128e9)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    monkeypatch.setattr(capacity.loky, "cpu_count", lambda: 16)


def test_small_runs_share_one_gpu_and_large_ones_take_turns(tiny, pretended_gpu):
    small = tiny(device="auto", loss="l2", size="small", seeds=3, batch_size=8, patch_size=48)
    for request, workers in ((small, 6), (small.changed(batch_size=4096), 1)):
        planner = planning.Planner(studies_of("ablation", request))
        assert (planner.capacity.workers, planner.capacity.devices) == (workers, ("cuda:0",))
    job = planner.job(only(studies_of("ablation", request)).arms["control"], 0)
    assert planner.memory(job) > 6e9
    planner.check_memory([job])  # So rough a figure refuses nothing.


def test_a_forecast_does_not_divide_the_time_of_runs_that_share_a_gpu(tiny, pretended_gpu, monkeypatch):
    monkeypatch.setattr(forecast, "step_seconds", lambda job, device: 1.0)
    monkeypatch.setattr(forecast, "using_threads", lambda count: nullcontext())
    studies = studies_of("ablation", tiny(device="auto", loss="l2"))
    found = forecast.forecast(studies, planning.Planner(studies))
    assert found.workers == 4 and found.seconds == pytest.approx(found.runs.seconds.sum())


def test_a_hook_counts_although_a_network_without_it_was_compiled_before(tiny, monkeypatch):
    def damp(network):
        network.body[0].layers[0].register_forward_hook(lambda layer, inputs, output: 0.9 * output)

    def compile_quickly(module, **options):
        module._compiled_call_impl = torch.compile(module._call_impl, backend="eager")

    monkeypatch.setattr(torch.nn.Module, "compile", compile_quickly)
    monkeypatch.setitem(VARIANTS, "damp", damp)
    torch._dynamo.reset()
    for variant in ("none", "damp", "none"):
        job = one_job(tiny(variant=variant, start="random", precision="float32"))
        batch, gradients = job.patches(torch.device("cpu")).batch(0), []
        for compiles in (False, True):
            stepper = Stepper(job.recipe, 0, make_fabric(torch.device("cpu"), "float32"))
            if compiles:
                stepper.compile(*batch)
            stepper.backward(0, *batch)
            gradients.append(stepper.model.body[0].layers[0].conv.weight.grad)
        assert stepper.compiled and (gradients[1] - gradients[0]).norm() < 1e-3 * gradients[0].norm()


def test_a_compiled_step_draws_the_random_numbers_of_an_uncompiled_one(tiny):
    job, cpu = one_job(tiny(model="srcnn", start="random", augmentation="colours")), torch.device("cpu")
    stepper, batch = Stepper(job.recipe, 0, make_fabric(cpu, "float32")), job.patches(cpu).batch(0)
    expected = [stepper.backward(step, *batch).item() for step in range(4)]
    stepper.compile(*batch, whole=True)
    if "CppCompileError" in str(stepper.compile_failure) or "InvalidCxxCompiler" in str(stepper.compile_failure):
        pytest.skip("there is no C++ compiler")
    assert stepper.compiled and len(set(expected)) > 1
    assert [stepper.backward(step, *batch).item() for step in range(4)] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "options", "whole"),
    [
        ("srcaps", {"features": 32, "blocks": 3}, True),
        ("srcaps", {}, False),
        ("srcaps", {"variant": "no_capsules"}, True),
        ("edsr", {}, True),
    ],
)
def test_a_gpu_compiles_networks_whole_unless_their_capsules_are_large(model, options, whole):
    with torch.device("meta"):
        network = build_model(model, **options)
    assert compiles_whole(network, torch.device("cuda"), devices=1) == whole
    assert not compiles_whole(network, torch.device("cuda"), 2) and not compiles_whole(network, torch.device("cpu"), 1)
