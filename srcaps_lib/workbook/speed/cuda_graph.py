"""A whole training step as one CUDA graph. A small step is a thousand kernels, and launching them is most of its time.

A replay runs no Python. So a step is captured only if it changes nothing on the host, draws no random numbers there
and never waits for the GPU, and the graph is kept only if it then gives the plain step's update.
"""

import pickle
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from srcaps_lib.entries import place_in_words
from srcaps_lib.fit import Step, Terms
from srcaps_lib.seeding import seed_for
from srcaps_lib.workbook.hardware import has_lost_its_gpu
from srcaps_lib.workbook.own_code.state import State

ONE_GRAPH = "each step is now one CUDA graph"
_WARM_UP_STEPS = 2  # cuDNN chooses its algorithms, and the optimiser makes its state.
_UPDATE_ROUNDING = 0.1  # Of its length. A GPU adds in no fixed order, and Muon and Adam magnify faint gradients.


class _HostState(State):
    """Tensors on the GPU count by their identity, since a graph may change their values."""

    def __init__(self, holders: list[Any]) -> None:
        super().__init__()
        self.on_gpu: list[Tensor] = []
        for holder in holders:
            self.pieces[type(holder).__name__].append(self.read(holder))

    def array(self, value: Any) -> Any:
        if not (isinstance(value, Tensor) and value.is_cuda):
            return super().array(value)
        self.on_gpu.append(value)
        return id(value), value.data_ptr()


@contextmanager
def _on_waiting(mode: str) -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextmanager
def watching_for_obstacles(holders: list[Any]) -> Iterator[list[str]]:
    """Afterwards the list says why the step within cannot be a graph. `holders` are all that it may change."""
    obstacles: list[str] = []
    before = _HostState(holders)
    with warnings.catch_warnings(record=True, action="always") as caught, _on_waiting("warn"):
        yield obstacles
    waits = [each for each in caught if "called a synchronizing" in str(each.message)]
    obstacles += [f"it waits for the GPU in {place_in_words(each.filename, each.lineno)}" for each in waits]
    obstacles += [f"{name} changes on the host" for name in _HostState(holders).changes_since(before)]


class GraphedStep:
    """Takes the place of `fit`'s step. It must be called on a stream other than the default one."""

    def __init__(
        self,
        take_step: Step,
        optimizer: torch.optim.Optimizer,
        holders: list[Any],
        seed: int,
        log: Callable[[str], None],
    ) -> None:
        self.take_step, self.optimizer, self.holders, self.seed = take_step, optimizer, holders, seed
        self.log, self.calls = log, 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.obstacle: str | None = None  # Why the steps stay plain.

    def __call__(self, lr: Tensor, hr: Tensor, step: int) -> Terms:
        self.calls += 1
        if self.graph and (lr.shape, hr.shape) == (self.lr.shape, self.hr.shape):
            return self._replay(self.graph, lr, hr, step)
        if self.calls == _WARM_UP_STEPS + 1:
            with watching_for_obstacles(self.holders) as obstacles:
                terms = self.take_step(lr, hr, step)
            self.obstacle = next(iter(obstacles), None)
            return terms
        if self.calls == _WARM_UP_STEPS + 2:
            terms = self.take_step(lr, hr, step) if self.obstacle else self._capturing_step(lr, hr, step)
            self.log(f"the steps stay plain, since {self.obstacle}" if self.obstacle else ONE_GRAPH)
            return terms
        return self.take_step(lr, hr, step)

    @torch.no_grad()
    def _take_back(self, tensors: list[Tensor], earlier: list[Tensor]) -> list[Tensor]:
        """Restores them in place, and returns how they had moved."""
        moves = [now - then for now, then in zip(tensors, earlier, strict=True) if isinstance(now, nn.Parameter)]
        for now, then in zip(tensors, earlier, strict=True):
            now.data.copy_(then)
        return moves

    def _capturing_step(self, lr: Tensor, hr: Tensor, step: int) -> Terms:
        tensors = [each for each in _HostState(self.holders).on_gpu if 0 not in each.stride()]
        earlier = [each.detach().clone() for each in tensors]
        try:
            graph = self._captured(lr, hr, step)
            self._take_back(tensors, earlier)
            replayed_terms = self._replay(graph, lr, hr, step)
        except Exception as error:
            if has_lost_its_gpu():
                raise
            self.obstacle = f"its capture failed: {error}".strip().splitlines()[0]
        replayed = self._take_back(tensors, earlier)
        terms = self.take_step(lr, hr, step)
        if not self.obstacle:
            pairs = zip(tensors, earlier, strict=True)
            plain = [now.detach() - then for now, then in pairs if isinstance(now, nn.Parameter)]
            gap = get_total_norm([ours - theirs for ours, theirs in zip(replayed, plain, strict=True)])
            has_same_loss = all(torch.allclose(replayed_terms[name], terms[name], 1e-3, 1e-7) for name in terms)
            if has_same_loss and gap <= _UPDATE_ROUNDING * get_total_norm(plain):
                self.graph = graph
            else:
                self.obstacle = "its replay gave another update"
        return terms

    def _captured(self, lr: Tensor, hr: Tensor, step: int) -> torch.cuda.CUDAGraph:
        """With other patches and rates than the step's, so that a graph which has frozen those fails its check."""
        groups, graph = self.optimizer.param_groups, torch.cuda.CUDAGraph()
        self.lr, self.hr = lr.flip(-1), hr.flip(-1)
        self.rates = [torch.zeros((), device=lr.device) for _ in groups]
        as_they_were = [dict(group) for group in groups]
        try:
            for group, rate in zip(groups, self.rates, strict=True):
                group.update(lr=rate, capturable=True)
            with _on_waiting("error"):  # An error is harmless here, and may not be during the capture.
                self.take_step(self.lr, self.hr, step)
            generators = host_generators()
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                self.terms = self.take_step(self.lr, self.hr, step)
            if host_generators() != generators:
                raise RuntimeError("it draws random numbers on the host")
        finally:
            for group, original in zip(groups, as_they_were, strict=True):
                group.clear()
                group.update(original)
        return graph

    def _replay(self, graph: torch.cuda.CUDAGraph, lr: Tensor, hr: Tensor, step: int) -> Terms:
        self.lr.copy_(lr)
        self.hr.copy_(hr)
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            rate.fill_(group["lr"])
        torch.cuda.manual_seed(seed_for(self.seed, step, "network"))
        graph.replay()
        return {name: term.clone() for name, term in self.terms.items()}


def host_generators() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])


@contextmanager
def own_stream(device: torch.device) -> Iterator[None]:
    """A graph cannot be captured on a GPU's default stream."""
    if device.type != "cuda":
        yield
        return
    stream = torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.stream(stream):
        yield
    stream.synchronize()
