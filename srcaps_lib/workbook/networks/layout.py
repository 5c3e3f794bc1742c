"""Whether stored weights fit a network. All that is learnt must, and the rest need not."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn


def is_derived(name: str, value: Tensor) -> bool:
    """A counter, a table of indices, or a mask that follows from the picture's size."""
    return "attn_mask" in name or not (value.is_floating_point() or value.is_complex())


@dataclass(frozen=True)
class Layout:
    shapes: dict[str, torch.Size]
    unlearnt: set[str]  # Its buffers, also those that are None or are not saved.

    @classmethod
    def of(cls, network: nn.Module) -> "Layout":
        unlearnt = {
            f"{place}.{name}".lstrip(".")
            for place, part in network.named_modules(remove_duplicate=False)
            for name in part._buffers
            if not name.startswith("running_")  # Batch norm's are learnt.
        }
        state = network.state_dict()
        return cls({name: value.shape for name, value in state.items() if isinstance(value, Tensor)}, unlearnt)

    def misfits(self, weights: Mapping[str, Tensor]) -> list[str] | None:
        """What only one side has, or has in another shape. None if any of that is learnt."""
        theirs = {name: value.shape for name, value in weights.items()}
        differing = [name for name in self.shapes | theirs if self.shapes.get(name) != theirs.get(name)]
        spare = {name for name in theirs.keys() - self.shapes.keys() if is_derived(name, weights[name])}
        return differing if set(differing) <= self.unlearnt | spare else None
