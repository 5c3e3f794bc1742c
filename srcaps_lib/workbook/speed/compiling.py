"""Compiling a network for training, if that keeps its gradients."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from srcaps_lib.models.capsules import CapsuleBlock
from srcaps_lib.workbook.networks.probing import device_of, perturbed_weights
from srcaps_lib.workbook.speed.shortcuts import output_and_gradients

# Of each weight's gradient. The rounding is what the precision itself does.
_TIMES_THE_ROUNDING, _LEAST_ERROR = 3, 2e-3


def parts_to_compile(network: nn.Module) -> list[nn.Module]:
    """Routing gains most, and all blocks share one graph. On a CPU, plain convolutions only get slower."""
    blocks: list[nn.Module] = [part for part in network.modules() if isinstance(part, CapsuleBlock)]
    return blocks or ([network] if device_of(network).type == "cuda" else [])


def compile_parts(network: nn.Module) -> None:
    for part in parts_to_compile(network):
        part.compile(dynamic=False)


@contextmanager
def compiler_settings() -> Iterator[None]:
    import torch._dynamo
    import torch._inductor.config

    tracing = torch._dynamo.config.patch(
        skip_nnmodule_hook_guards=False,  # Or an arm that hooks a layer would get the control's compiled code.
        recompile_limit=4096,  # A study compiles the same code for many architectures.
        accumulated_recompile_limit=4096,
    )
    # The first has compiled code draw the same random numbers as plain code. The second saves building test programs.
    generating = torch._inductor.config.patch({"fallback_random": True, "cpp.vec_isa_ok": True})
    with tracing, generating:
        yield


def compile_failure(spare: nn.Module, lr: Tensor, precision: torch.dtype) -> str | None:
    """Why networks like `spare` cannot be compiled for batches like `lr`. This spoils `spare`."""
    with perturbed_weights(spare):
        exact, rounded = output_and_gradients(spare, lr), output_and_gradients(spare, lr, precision)
        compile_parts(spare)
        try:
            compiled = output_and_gradients(spare, lr, precision)
        except (torch.AcceleratorError, torch.OutOfMemoryError):
            raise  # They are the GPU's, and going on would hide them.
        except Exception as error:
            return f"{type(error).__name__}: {error}".strip().splitlines()[0]
    negligible = _LEAST_ERROR * torch.stack([right.norm() for right in exact[1:]]).median()
    for right, plain, found in zip(exact, rounded, compiled, strict=True):
        allowed = _TIMES_THE_ROUNDING * (plain - right).norm() + _LEAST_ERROR * right.norm() + negligible
        if not (found - right).norm() <= allowed:
            return "the compiled network gave another gradient"
    return None
