"""What can be checked of the GPU path without a GPU."""

import kornia.core.check
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.losses import LOSSES, build_loss
from srcaps_lib.models import MODELS, VARIANTS
from srcaps_lib.models.shortcuts import fold_last_steps
from srcaps_lib.training.objective import Objective
from srcaps_lib.training.stepper import Stepper, make_fabric
from tests.helpers import first_jobs, one_job, only, outcome, results_of, tiny_model, train_one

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
    assert len(graphs) == 1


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
