"""Random numbers that follow from a seed and a name, so that what one arm adds cannot shift what both draw."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from torch.overrides import TorchFunctionMode

from srcaps_lib.seeding import seed_for, seed_generators

# These make a tensor from nothing, which in a network's __init__ is about to become a weight.
_MAKERS = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn, torch.normal)
# Builds a network, and shows it to its argument after each stage of that.
Builder = Callable[[Callable[[nn.Module], None]], nn.Module]


def _generator_states() -> tuple[Any, Any, Any]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _restore_generators(states: tuple[Any, Any, Any]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    torch.set_rng_state(states[2])


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    """Afterwards the caller's generators go on as if nothing had been drawn."""
    before = _generator_states()
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus):
            seed_generators(seed)
            yield
    finally:
        _restore_generators(before)


def built_by_name(build: Builder, seed: int) -> nn.Module:
    """A network in which each weight's starting values follow from `seed` and that weight's name alone.

    The network's own code still draws them, in its own way. A weight has no name until its network is whole, so a
    first build finds the names.
    """
    census = _WeightCensus()
    with seeded():
        census.watch(lambda: build(census.note_names))
    with seeded(seed):
        return _StreamForEachWeight(seed, census.names()).watch(lambda: build(lambda network: None))


class _WeightCensus(TorchFunctionMode):
    """Sees every call into torch, and numbers the weights and buffers in the order in which code first touches them."""

    def __init__(self) -> None:
        super().__init__()
        self.numbers: dict[Tensor, int] = {}
        self.known_names: dict[int, str] = {}

    def watch(self, build: Callable[[], nn.Module]) -> nn.Module:
        with (
            register_module_buffer_registration_hook(self._on_assignment),
            register_module_parameter_registration_hook(self._on_assignment),
            register_module_module_registration_hook(self._on_assignment),
            self,
        ):
            return build()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        weights = [value for value in (*args, *kwargs.values()) if self._is_weight(value)]
        if weights:
            self.on_touch(self.numbers.setdefault(weights[0], len(self.numbers)))
        elif func in _MAKERS:
            self.on_making(len(self.numbers))
        return func(*args, **kwargs)

    def _is_weight(self, value: Any) -> bool:
        return isinstance(value, nn.Parameter) or (isinstance(value, Tensor) and value in self.numbers)

    def _on_assignment(self, owner: nn.Module, name: str, part: Any) -> None:
        """That part is finished, so whatever is drawn now, also from NumPy, is for the next."""
        if isinstance(part, Tensor):
            self.numbers.setdefault(part, len(self.numbers))
        self.on_making(len(self.numbers))

    def on_touch(self, number: int) -> None:
        pass

    def on_making(self, next_number: int) -> None:
        pass

    def note_names(self, network: nn.Module) -> None:
        """A weight keeps its first name, although a variant may wrap its layer."""
        for name, weight in (*network.named_parameters(), *network.named_buffers()):
            if weight in self.numbers:
                self.known_names.setdefault(self.numbers[weight], name)

    def names(self) -> list[str]:
        """By number. A weight that was replaced, as weight norm does, is named after the one that follows it."""
        names, following = [], "the end"
        for number in reversed(range(len(self.numbers))):
            following = self.known_names.get(number, f"before {following}")
            names.append(following)
        return names[::-1]


class _StreamForEachWeight(_WeightCensus):
    """Whenever code turns to another weight, the generators turn to that weight's own stream."""

    def __init__(self, seed: int, names: list[str]) -> None:
        super().__init__()
        self.seed, self.weight_names = seed, names
        self.current = ""
        self.paused: dict[str, Any] = {}

    def on_touch(self, number: int) -> None:
        if number < len(self.weight_names):
            self._turn_to(self.weight_names[number])

    def on_making(self, next_number: int) -> None:
        if next_number < len(self.weight_names):
            self._turn_to(f"making {self.weight_names[next_number]}")

    def _turn_to(self, stream: str) -> None:
        if stream == self.current:
            return
        self.paused[self.current] = _generator_states()
        if stream in self.paused:
            _restore_generators(self.paused[stream])
        else:
            seed_generators(seed_for(self.seed, stream))
        self.current = stream
