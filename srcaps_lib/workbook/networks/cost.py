"""What a network costs, counted as the field counts it."""

import statistics
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from srcaps_lib.workbook.networks.probing import copy_of, device_of, evaluating, harsh_picture

if TYPE_CHECKING:
    from srcaps_lib.workbook.networks.operation_watchers import OperationCounter

OUTPUT_HEIGHT, OUTPUT_WIDTH = 720, 1280
PROBE_SIDE = 64  # Every usual window divides it.
_LEAST_REPEATS, _MOST_REPEATS, _ENOUGH_SECONDS = 3, 15, 0.1


def count_parameters(model: nn.Module) -> int:
    """Those that are trained."""
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def deployed_parameters(model: nn.Module) -> int:
    """Those that its output depends on in eval mode. Branches that it has only for training do not count."""
    from srcaps_lib.workbook.networks.operation_watchers import DataFlow

    model = copy_of(model).eval()
    weights = list(model.parameters())
    for each in weights:
        each.requires_grad_(each.is_floating_point())
    image = harsh_picture(PROBE_SIDE, PROBE_SIDE).to(device_of(model))
    with DataFlow([image, *weights]) as flow, torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        output = model(image)
    # The flow sees what has no gradient, and autograd sees through kernels that are not torch's.
    used = flow.sources_of(output).union(_leaves_of(output), *flow.numbers)
    if any(sources > {image} for sources in flow.numbers):  # A learnt gate may choose other experts for another image.
        used.update(weights)
    return sum(each.numel() * (2 if each.is_complex() else 1) for each in weights if each in used)


def _leaves_of(output: Tensor) -> list[Tensor]:
    """The tensors that autograd would send its gradient to."""
    seen, waiting = set(), [output.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


@contextmanager
def _unfused_attention() -> Iterator[None]:
    """The counter cannot see into torch's fused kernels."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def _counted(model: nn.Module, image: Tensor) -> "OperationCounter":
    from srcaps_lib.workbook.networks.operation_watchers import OperationCounter

    with OperationCounter() as counter, _unfused_attention(), torch.no_grad(), evaluating(model):
        model(image)
    return counter


def multiply_adds(model: nn.Module, scale: int) -> tuple[int, list[str]]:
    """For an output of 1280x720, and the costly operations that have no formula."""
    from torch._subclasses import FakeTensorMode

    def of_one_more_image(network: nn.Module) -> tuple[int, list[str]]:
        """Work on the weights alone, such as merging branches, is done only once after deployment."""
        images = torch.zeros(2, 3, OUTPUT_HEIGHT // scale, OUTPUT_WIDTH // scale, device=device_of(model))
        one = _counted(network, images[:1])
        with suppress(Exception):  # In eval mode, some take one image at a time.
            return _counted(network, images).multiply_adds - one.multiply_adds, sorted(one.uncounted)
        return one.multiply_adds, sorted(one.uncounted)

    # Fake tensors have shapes and no values, so nothing is computed. A network that looks at values must really run.
    with suppress(Exception):
        spare = copy_of(model)
        with FakeTensorMode(allow_non_fake_inputs=True):
            return of_one_more_image(spare)
    return of_one_more_image(model)


def multiply_adds_per_pixel(model: nn.Module, side: int = 16) -> int:
    """Of an input of this side, such as a training patch."""
    return _counted(model, torch.zeros(1, 3, side, side, device=device_of(model))).multiply_adds // side**2


@torch.no_grad()
def milliseconds(model: nn.Module, image: Tensor) -> float:
    """The median time of its plain `forward`, after one call that warms it up."""
    times: list[float] = []
    with evaluating(model):
        while len(times) <= _LEAST_REPEATS or (len(times) <= _MOST_REPEATS and sum(times[1:]) < _ENOUGH_SECONDS):
            given = image.clone()
            began = time.perf_counter()
            model(given).flatten()[0].item()  # Reading a value waits for a GPU.
            times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times[1:])
