"""What a network costs, counted as the field counts it."""

import copy
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from srcaps_lib.workbook.networks.probing import device_of, evaluating, harsh_picture

OUTPUT_HEIGHT, OUTPUT_WIDTH = 720, 1280
PROBE_SIDE = 64  # Every usual window divides it.
_LEAST_REPEATS, _MOST_REPEATS, _ENOUGH_SECONDS = 3, 15, 0.1


def count_parameters(model: nn.Module) -> int:
    """Those that are trained."""
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def deployed_parameters(model: nn.Module) -> int:
    """Those that its output depends on in eval mode. Branches that it has only for training do not count."""
    was_trained = {weights: weights.requires_grad for weights in model.parameters() if weights.is_floating_point()}
    try:
        for weights in was_trained:
            weights.requires_grad_()
        with evaluating(model), torch.enable_grad():
            output = model(harsh_picture(PROBE_SIDE, PROBE_SIDE).to(device_of(model)))
        return sum(weights.numel() for weights in _leaves_of(output) if weights in was_trained)
    finally:
        for weights, flag in was_trained.items():
            weights.requires_grad_(flag)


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


def _counted(model: nn.Module, image: Tensor) -> int:
    """Those of convolutions and matrix products, attention's among them. Routing has none of either."""
    with FlopCounterMode(display=False) as counter, _unfused_attention(), torch.no_grad(), evaluating(model):
        model(image)
    return counter.get_total_flops() // 2


def multiply_adds(model: nn.Module, scale: int) -> int:
    """For an output of 1280x720."""
    from torch._subclasses import FakeTensorMode

    def of_one_more_image(network: nn.Module) -> int:
        """Work on the weights alone, such as merging branches, is done only once after deployment."""
        images = torch.zeros(2, 3, OUTPUT_HEIGHT // scale, OUTPUT_WIDTH // scale, device=device_of(model))
        return _counted(network, images) - _counted(network, images[:1])

    # Fake tensors have shapes and no values, so nothing is computed. A network that looks at values must really run.
    with suppress(Exception):
        trial = copy.deepcopy(model)
        with FakeTensorMode(allow_non_fake_inputs=True):
            return of_one_more_image(trial)
    return of_one_more_image(model)


def multiply_adds_per_pixel(model: nn.Module, side: int = 16) -> int:
    """Of an input of this side, such as a training patch."""
    return _counted(model, torch.zeros(1, 3, side, side, device=device_of(model))) // side**2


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
