"""What can be checked of the GPU path without a GPU."""

from contextlib import nullcontext
from dataclasses import replace

import kornia.core.check
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from srcaps_lib.errors import SettingsError
from srcaps_lib.losses import LOSSES, build_loss
from srcaps_lib.metrics import METRICS, Metric, score
from srcaps_lib.models import MODELS, VARIANTS
from srcaps_lib.models.network import supervised_outputs
from srcaps_lib.workbook.speed.compiling import compile_failure
from srcaps_lib.workbook.speed.shortcuts import fold_last_steps
from srcaps_lib.workbook.studies import forecast, planning
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.training.rehearsal import rehearse
from srcaps_lib.workbook.training.running import repays_compiling
from srcaps_lib.workbook.workers import capacity, completion, pool
from srcaps_lib.workbook.workers.completion import complete
from tests.helpers import first_jobs, interrupt, one_job, only, outcome, report_of, results_of, tiny_model, train_one

CASES = [(model, "none", "l1") for model in MODELS] + [("srcaps", variant, "l1") for variant in VARIANTS]
CASES += [("srcnn", "none", loss) for loss in LOSSES if loss not in ("l1", "lpips")]


def objective_of(model, variant, loss):
    network = tiny_model(model, variant=variant, start="interpolating")
    fold_last_steps(network)
    return torch.nn.ModuleList([network, build_loss(loss, 24)])


def terms_of(objective, lr, hr):
    network, loss = objective
    return [term for _, sr in supervised_outputs(network, lr) for term in loss.terms(sr, hr, lr).values()]


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_nothing_stays_on_the_host_or_waits_for_the_device(case, monkeypatch):
    objective = objective_of(*case)
    monkeypatch.setattr(kornia.core.check, "_KORNIA_CHECKS_ENABLED", False)
    with FakeTensorMode(), torch.no_grad():
        for module in objective.modules():
            for tensors, kind in ((module._parameters, torch.nn.Parameter), (module._buffers, torch.as_tensor)):
                real = {name: value for name, value in tensors.items() if value is not None}
                tensors |= {k: kind(torch.empty(v.shape, dtype=v.dtype, device="cuda")) for k, v in real.items()}
        terms = terms_of(objective, *(torch.empty(2, 3, side, side, device="cuda") for side in (6, 24)))
    assert all(term.is_cuda and term.dtype == torch.float32 and term.shape == () for term in terms)


@pytest.mark.parametrize("case", [case for case in CASES if case[2] == "l1"], ids="-".join)
def test_a_network_is_traced_without_a_break(case):
    (network, _), graphs, lr = objective_of(*case), [], torch.rand(2, 3, 6, 6)
    torch._dynamo.reset()
    compiled = torch.compile(network, backend=lambda graph, inputs: graphs.append(graph) or graph, fullgraph=True)
    torch.testing.assert_close(compiled(lr), network(lr), atol=1e-4, rtol=1e-4)
    assert graphs and not any("conv_transpose" in graph.code for graph in graphs)  # Some releases compile it wrongly.


def compile_as(monkeypatch, wrap):
    def compile_module(module, **options):
        module._compiled_call_impl = wrap(module)

    monkeypatch.setattr(torch.nn.Module, "compile", compile_module)


def raising(error):
    def call(*inputs):
        raise error

    return lambda module: call


def test_a_compiler_that_fails_costs_only_time_and_is_reported(tiny, monkeypatch):
    compile_as(monkeypatch, raising(RuntimeError("no such kernel")))
    results = results_of(tiny(compile=True), "train")
    (run,) = only(results.runs.values())
    assert not run.provenance["compiled"] and "no such kernel" in only(results.notes)
    assert outcome(run) == outcome(train_one(tiny(output_dir="eager")))


@pytest.mark.parametrize("kind", [torch.AcceleratorError, torch.OutOfMemoryError])
def test_a_fault_of_the_gpu_is_not_taken_for_one_of_the_compiler(tiny, monkeypatch, kind):
    compile_as(monkeypatch, raising(kind("the first error")))
    assert "the first error" in complete(one_job(tiny(compile=True)))


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("loses_the_hook", [False, True])
def test_the_check_of_compiled_gradients_notices_a_lost_hook(monkeypatch, precision, loses_the_hook):
    network = tiny_model()
    hook = network.body[0].layers[0].register_forward_hook(lambda layer, inputs, output: 0.75 * output)
    compile_as(monkeypatch, lambda module: (loses_the_hook and hook.remove()) or module._call_impl)
    assert bool(compile_failure(network, torch.rand(4, 3, 12, 12), precision)) == loses_the_hook


def test_after_a_cuda_error_the_other_runs_wait_and_the_report_is_written(tiny, monkeypatch):
    finished = train_one(tiny())
    monkeypatch.setattr(completion, "train", raising(torch.AcceleratorError("launch failure"))(None))
    monkeypatch.setattr(pool, "has_lost_its_gpu", lambda: True)
    report = report_of(tiny(loss="l2"))
    *later, first = sorted((each.failure for each in report.groups[0].failures), key=lambda text: "launch" in text)
    assert "launch failure" in first and len(later) == 2 and all("new process" in each for each in later)
    assert report.runs == [finished.folder] and "launch failure" in report.save_report().read_text()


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
    # Kornia checks unsharp's sigma in a tensor on the host, which here looks the same as one on the device.
    loss = "+".join(name for name in LOSSES if name not in ("lpips", "unsharp_l1"))
    job, cpu = one_job(tiny(loss=loss, variant="coordconv+edge_input+region_input", ema=0.9)), torch.device("cpu")
    trainee, batches = job.trainee(cpu), [job.patches(cpu).batch(0)]
    trainee.fit(batches, 1)
    with Operations() as operations:
        trainee.fit(batches, 1)
    assert operations.that_would_wait() == set()
    pooled = [arguments[0] for name, arguments in operations.calls if name == "avg_pool2d"]
    assert pooled and all(image.is_contiguous() for image in pooled)  # Or Apple's GPUs may abort.


def test_only_training_steps_are_tuned_and_nothing_rounds_to_tf32(tiny, monkeypatch):
    def note_settings(module, inputs):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((module.training, cudnn.benchmark, cudnn.allow_tf32))
            with cudnn.flags(enabled=True):  # Users' code may use torch's own switches.
                pass

    cudnn, seen, job = torch.backends.cudnn, set(), one_job(tiny(steps=1, model="srcnn"))
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", "ieee")  # As a user may. Reading allow_tf32 then raises.
    with torch.nn.modules.module.register_module_forward_pre_hook(note_settings):
        assert not isinstance(complete(job), str)
    assert (True, True, False) in seen and {entry for entry in seen if not entry[0]} == {(False, False, False)}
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
    monkeypatch.setattr(planning, "best_precision", lambda device: "float32")
    monkeypatch.setattr(planning, "rehearse", lambda recipe, trained, _: rehearse(recipe, trained, torch.device("cpu")))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    monkeypatch.setattr(capacity.loky, "cpu_count", lambda: 16)


def test_small_runs_share_one_gpu_and_large_ones_take_turns(tiny, pretended_gpu):
    small = tiny(device="auto", loss="l2", size="small", seeds=3, batch_size=8, patch_size=48)
    for request, workers in ((small, 6), (small.changed(batch_size=4096), 1)):
        plan = planning.plan_for(studies_of("ablation", request))
        assert (plan.capacity.workers, plan.capacity.devices) == (workers, ("cuda:0",))
    job = plan.job(only(studies_of("ablation", request)).arms["control"], 0)
    assert plan.memory(job) > 6e9
    plan.check_memory([job])  # So rough a figure refuses nothing.


def test_a_forecast_does_not_divide_the_time_of_runs_that_share_a_gpu(tiny, pretended_gpu, monkeypatch):
    monkeypatch.setattr(forecast, "step_seconds", lambda job, device: 1.0)
    monkeypatch.setattr(forecast, "using_threads", lambda count: nullcontext())
    studies = studies_of("ablation", tiny(device="auto", loss="l2"))
    found = forecast.forecast(studies, planning.plan_for(studies))
    assert found.workers == 4 and found.seconds == pytest.approx(found.runs.seconds.sum())


def test_a_hook_counts_although_a_network_without_it_was_compiled_before(tiny, monkeypatch):
    def damp(network):
        network.body[0].layers[0].register_forward_hook(lambda layer, inputs, output: 0.9 * output)

    compile_as(monkeypatch, lambda module: torch.compile(module._call_impl, backend="eager"))
    monkeypatch.setitem(VARIANTS, "damp", damp)
    torch._dynamo.reset()
    for variant in ("none", "damp"):
        assert train_one(tiny(variant=variant, start="random", compile=True, steps=1)).provenance["compiled"]
