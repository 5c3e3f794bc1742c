"""The time of one training or inference step."""

import statistics
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.measure import gigabytes, isolated, seconds, show
from benchmarks.plain import plain_srcaps
from srcaps_lib.losses import build_loss
from srcaps_lib.models import build_model
from srcaps_lib.models.building import model_options
from srcaps_lib.patches import Patches
from srcaps_lib.upscale import upscale
from srcaps_lib.workbook.hardware import best_precision, find_device, reusing_memory, using_threads
from srcaps_lib.workbook.networks.cost import multiply_adds_per_pixel
from srcaps_lib.workbook.runs import Run
from srcaps_lib.workbook.settings import Settings
from srcaps_lib.workbook.settings.request import read_request
from srcaps_lib.workbook.speed.compiling import compile_parts, compiler_settings
from srcaps_lib.workbook.studies.designs import studies_of
from srcaps_lib.workbook.studies.planning import plan_for
from srcaps_lib.workbook.training.trainee import Trainee

BATCH, PATCH = 4, 128
_QUICK = {name: getattr(Settings(), name) for name in ("size", "start", "optimizer", "batch_size", "patch_size")}


def prepared(model: str, loss: str = "l1", **changes: object) -> tuple[Trainee, Patches]:
    paper = {
        "size": "paper",
        "start": "random",
        "optimizer": "Adam",
        "learning_rate": 1e-4,
        "patch_size": PATCH,
        "batch_size": BATCH,
    }
    request = read_request(paper | {"device": "cpu", "compile": True} | changes | {"model": model, "loss": loss})
    settings, device = request.settings, find_device(request.settings.device)
    job = plan_for(studies_of("train", request)).job(settings, 0)
    trainee = job.trainee(device)
    if settings.compile == "true":
        compile_parts(trainee.network)
    return trainee, job.patches(device)


def _tuned_step(model: str, changes: dict[str, object]) -> tuple[float, float]:
    with reusing_memory():
        trainee, patches = prepared(model, **changes)
        return seconds(lambda: _step(trainee, patches), repeats=2), gigabytes()


def _ordinary_step(model: nn.Module, forward: Callable[[Tensor], Tensor], precision: str = "float32") -> float:
    optimizer = torch.optim.Adam(model.parameters(), 1e-4)
    lr, hr = torch.rand(BATCH, 3, PATCH // 4, PATCH // 4), torch.rand(BATCH, 3, PATCH, PATCH)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=precision == "bf16"):
            output = forward(lr)
        nn.functional.l1_loss(output.float(), hr).backward()
        optimizer.step()

    return seconds(step, repeats=2)


def _plain_step(iterations: int) -> tuple[float, float]:
    model = build_model("srcaps", routing_iterations=iterations)
    return _ordinary_step(model, partial(plain_srcaps, model)), gigabytes()


def _idle_memory() -> float:
    torch.optim.Adam([torch.zeros(1)])
    return gigabytes()


def _rate_of_products() -> float:
    """Multiply-adds a second, in a large bf16 matrix product."""
    matrix = torch.randn(2048, 2048).bfloat16()
    return len(matrix) ** 3 / seconds(lambda: matrix @ matrix, repeats=9)


def _floor(iterations: int) -> float:
    """The step's convolution operations over the rate of a large bf16 matrix product."""
    cost = multiply_adds_per_pixel(build_model("srcaps", routing_iterations=iterations))
    return 3 * cost * BATCH * (PATCH // 4) ** 2 / _rate_of_products()  # The backward pass costs two forward ones.


def srcaps() -> None:
    idle = isolated(_idle_memory)
    show("a process that has imported torch and its optimisers", f"{idle:.2f} GB")
    for iterations, precisions in ((3, ("float32", "bf16")), (1, ("bf16",))):
        plain, plain_memory = isolated(_plain_step, iterations)
        show(f"{iterations} iterations, plain float32", f"{plain:.2f} s, {plain_memory:.2f} GB")
        for precision in precisions:
            tuned, memory = isolated(_tuned_step, "srcaps", {"precision": precision, "routing_iterations": iterations})
            figure = f"{tuned:.2f} s, {memory:.2f} GB: {plain / tuned:.1f}x"
            show(f"{iterations} iterations, tuned {precision}", figure)
            shares = f"{memory / plain_memory:.2f}, or {(memory - idle) / (plain_memory - idle):.2f} above that process"
            show("  its share of the plain version's memory", shares)
        floor = _floor(iterations)
        show(f"{iterations} iterations, bf16 floor", f"{floor:.2f} s: tuned is {tuned / floor:.2f}x")


def quick_step() -> None:
    """On one core. The three take turns, since the speed of a shared machine drifts."""
    with using_threads(1), reusing_memory():
        ways = {
            name: prepared("srcaps", **_QUICK, precision="bf16", compile=name == "compiled")
            for name in ("uncompiled", "compiled")
        }
        pixels = _QUICK["batch_size"] * (_QUICK["patch_size"] // 4) ** 2
        work = 3 * pixels * multiply_adds_per_pixel(build_model("srcaps", **model_options("srcaps", "small")))
        times = defaultdict(list)
        for _ in range(9):
            times["floor"].append(work / _rate_of_products())
            for name, (trainee, patches) in ways.items():
                times[name].append(seconds(partial(_step, trainee, patches), repeats=20))
    for name, readings in times.items():
        ratio = statistics.median(own / floor for own, floor in zip(readings, times["floor"], strict=True))
        show(f"a quick step, {name}", f"{1000 * statistics.median(readings):.1f} ms: {ratio:.2f}x the floor")


def _step(trainee: Trainee, patches: Patches) -> None:
    with compiler_settings():
        trainee.fit(patches, steps=1)


def two_cores() -> None:
    """What the hardware gives. Two cores that are threads of one give little more than it does alone."""
    rates = defaultdict(list)
    for threads in (1, 2) * 5:
        with using_threads(threads):
            rates[threads].append(_rate_of_products())
    show(
        "a matrix product on two cores, against one",
        f"{statistics.median(rates[2]) / statistics.median(rates[1]):.2f}x",
    )


def _peer_times(name: str, image: Tensor) -> dict[tuple[str, str], float]:
    from torchsr.models import edsr_baseline, rdn_b

    peer, times = {"edsr": edsr_baseline, "rdn": rdn_b}[name](4), {}
    for precision in ("float32", "bf16"):
        times["training", precision] = _ordinary_step(peer, peer, precision)
        with torch.no_grad(), torch.autocast("cpu", enabled=precision == "bf16"):
            times["inference", precision] = seconds(lambda: peer(image[None]))
    return times


def _own_times(name: str, image: Tensor) -> dict[tuple[str, str], float]:
    times = {}
    for precision in ("float32", "bf16"):
        times["training", precision] = _tuned_step(name, {"precision": precision, "compile": False})[0]
        times["inference", precision] = seconds(partial(upscale, build_model(name), image, precision=precision))
    return times


def peers() -> None:
    image = torch.rand(3, 128, 128)
    for name in ("edsr", "rdn"):
        # In turns, so that a slow minute of a shared machine does not fall on one side.
        rounds = [[isolated(times, name, image) for times in (_peer_times, _own_times)] for _ in range(2)]
        theirs, ours = ({key: min(first[key], last[key]) for key in first} for first, last in zip(*rounds, strict=True))
        for task in ("training", "inference"):
            mine, shipped = ours[task, "bf16"], theirs[task, "float32"]
            show(f"{name} {task}, bf16 against torchsr as it ships", f"{mine:.3f} s: {shipped / mine:.1f}x")
            ratios = (
                f"{precision} {theirs[task, precision] / ours[task, precision]:.2f}x"
                for precision in ("float32", "bf16")
            )
            show(f"{name} {task}, at equal precision", ", ".join(ratios))


def overheads() -> None:
    precision = best_precision(torch.device("cpu"))
    with reusing_memory():
        trainee, patches = prepared("srcaps", precision=precision)
        step, (_, hr) = seconds(lambda: _step(trainee, patches)), patches.batch(0)
        sr = (hr + 0.02 * torch.randn_like(hr)).requires_grad_()
        for name in ("adaptive", "three_ssim"):
            cost = seconds(lambda loss=build_loss(name, PATCH): loss(sr, hr).backward(), repeats=9)  # noqa: B008
            show(f"{name} loss, share of a paper-size step", f"{cost / step:.1%}")
        # The smaller the network, the more loading and logging weigh, so this is the hard case.
        quick = Settings()
        trainee, patches = prepared("srcaps", **_QUICK, precision=precision)
        step = seconds(lambda: _step(trainee, patches), repeats=19)
        run, rows = Run(quick.outputs), [{"step": 0, "loss": 0.0}] * 50
        saving = seconds(lambda: (run.save_checkpoint(trainee.state_dict()), run.save_history(rows), run.log("step")))
        extra = seconds(lambda: patches.batch(0), repeats=19) + saving * (quick.validations + 1) / quick.steps
        show("loading, logging and checkpoints, share of a quick step", f"{extra / step:.1%}")
