"""The training loop. Every study runs this one, and it needs only a network, a loss, an optimiser and batches."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from srcaps_lib.entries import REQUIRED, call_with_named, keywords_of
from srcaps_lib.errors import DataError
from srcaps_lib.models.network import supervised_outputs
from srcaps_lib.optimizers import Average
from srcaps_lib.seeding import seed_for_step

Batch = tuple[Tensor, Tensor]  # The low-resolution inputs and their high-resolution targets, in [0, 1].
Terms = dict[str, Tensor]  # The parts of a loss by name. They add up to it.


def fit(
    network: nn.Module,
    loss: Callable[..., Tensor | Terms],
    optimizer: torch.optim.Optimizer,
    batches: Iterable[Batch],
    steps: int,
    *,
    schedule: Callable[[int, int], float] | None = None,
    augmentation: Callable[..., Batch] | None = None,
    precision: torch.dtype = torch.float32,
    scaler: torch.amp.GradScaler | None = None,
    gradient_clip: float | None = None,
    average: Average | None = None,
    seed: int | None = None,
    first_step: int = 0,
    after_backward: Callable[[], None] = lambda: None,
    after_step: Callable[[int, Terms], None] = lambda steps_done, terms: None,
) -> Tensor:
    """Trains `network` in place, on its own device, and returns the loss at each step. docs/api.md has the keywords."""
    device = next(network.parameters()).device
    parameters = [weights for group in optimizer.param_groups for weights in group["params"]]
    # float16 rounds small gradients to zero, so its loss is scaled up. For the other types the scaler does nothing.
    scaler = scaler or torch.amp.GradScaler(device.type, enabled=precision == torch.float16)
    needs_closure = keywords_of(optimizer.step).get("closure") is REQUIRED  # LBFGS computes the loss several times.

    def compute_gradients(lr: Tensor, hr: Tensor, step: int) -> Terms:
        optimizer.zero_grad()
        seed_for_step(seed, step, "network")
        with torch.autocast(device.type, precision, enabled=precision != torch.float32):
            outputs = supervised_outputs(network, lr.clone())  # A copy, since a network may change its input.
        seed_for_step(seed, step, "loss")
        terms = _terms_of(loss, outputs, hr, lr, progress=step / steps)
        total = torch.stack(list(terms.values())).sum()
        if total.requires_grad:  # A loss may have nothing to say yet.
            scaler.scale(total).backward()
        after_backward()
        if gradient_clip:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(parameters, gradient_clip)
        return {name: term.detach() for name, term in terms.items()}

    def compute_again(lr: Tensor, hr: Tensor, step: int) -> Any:
        return sum(compute_gradients(lr, hr, step).values())

    losses = torch.full((steps,), torch.nan, device=device)  # Reading each at once would make a GPU wait.
    for step, (lr, hr) in zip(range(first_step, steps), _endless(batches), strict=False):
        if not network.training:  # Otherwise the parts that were put in eval mode on purpose stay so.
            network.train()
        lr, hr = lr.to(device), hr.to(device)
        if augmentation:
            seed_for_step(seed, step, "augmentation")
            lr, hr = call_with_named(augmentation, lr, hr, progress=step / steps)
        terms = compute_gradients(lr, hr, step)
        with _rates_times(optimizer, schedule(step, steps) if schedule else 1):
            if needs_closure:
                optimizer.step(partial(compute_again, lr, hr, step))
            else:
                scaler.step(optimizer)
                scaler.update()
        if average:
            average.update(network, is_first=step == 0)
        losses[step] = sum(terms.values())
        after_step(step + 1, terms)
    return losses[first_step:].cpu()


@contextmanager
def _rates_times(optimizer: torch.optim.Optimizer, share: float) -> Iterator[None]:
    full_rates = [group["lr"] for group in optimizer.param_groups]
    for group in optimizer.param_groups:
        group["lr"] = share * group["lr"]
    try:
        yield
    finally:
        for group, rate in zip(optimizer.param_groups, full_rates, strict=True):
            group["lr"] = rate


def _terms_of(loss: Any, outputs: list[tuple[float, Tensor]], hr: Tensor, lr: Tensor, progress: float) -> Terms:
    """The loss of the network's output, and under `multi_scale` the weighted losses of its earlier images."""

    def terms_for(sr: Tensor) -> Terms:
        value = call_with_named(loss, sr.to(hr.dtype), hr, lr=lr, progress=progress)
        named = value if isinstance(value, dict) else {"loss": value}
        return {name: torch.as_tensor(term, device=sr.device).squeeze() for name, term in named.items()}

    *earlier, (_, output) = outputs
    terms = terms_for(output)
    for number, (weight, image) in enumerate(earlier, start=1):
        terms[f"early_output_{number}"] = weight * torch.stack(list(terms_for(image).values())).sum()
    return terms


def _endless(batches: Iterable[Batch]) -> Iterator[Batch]:
    """A list or a DataLoader begins again when it ends."""
    while True:
        is_empty = True
        for batch in batches:
            is_empty = False
            yield batch
        if is_empty:
            raise DataError("The batches ran out before the last step. Give a list, a DataLoader, or more of them.")
