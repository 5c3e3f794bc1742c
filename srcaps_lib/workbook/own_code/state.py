"""What a network, a loss and an optimiser change as they run. A checkpoint holds only what their `state_dict`s do."""

import inspect
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from torch import Tensor, nn
from torch.optim import Optimizer

from srcaps_lib.workbook.own_code.reach import Reach

_LOADABLE = Tensor, int, float, str, list, tuple, dict, type(None)  # A checkpoint with other objects is not opened.


class UnsavedState(Reach):
    """All but what `state_dict` holds, at one moment."""

    def __init__(self, modules: list[nn.Module], optimizer: Optimizer, *others: Any) -> None:
        super().__init__()
        self.savers = {id(optimizer): "state_dict"}
        self.savers |= {id(part): "get_extra_state" for module in modules for part in module.modules()}
        saved = (value for module in modules for value in module.state_dict(keep_vars=True).values())
        self.saved_storages = {value.untyped_storage().data_ptr() for value in saved if isinstance(value, Tensor)}
        self.read([*modules, *others])
        for name, value in self.attributes(optimizer).items():
            self.pieces[f"{type(optimizer).__name__}.{name}"].append(self.read(value))
        states = (state for state in optimizer.state.values() if isinstance(state, dict))
        for name, value in (item for state in states for item in state.items()):
            if not isinstance(value, _LOADABLE):
                self.pieces[f"{type(optimizer).__name__}'s {name}"].append(self.read(value))
        for function in list(self.caches):
            if function.cache_info().currsize and not inspect.signature(function).parameters:
                self.pieces[f"the result of {function.__name__}"].append(self.read(function()))

    def changes_since(self, earlier: "UnsavedState") -> list[str]:
        before, now = earlier.hashes, self.hashes
        return [name for name in before | now if before.get(name) != now.get(name)]

    def iterator(self, value: Iterator[Any]) -> Any:
        return uuid4().hex  # It cannot be seen to stand still.

    def array(self, value: Any) -> Any:
        is_dense = isinstance(value, Tensor) and not value.is_sparse
        if is_dense and value.untyped_storage().data_ptr() in self.saved_storages:
            return [tuple(value.shape), value.requires_grad and value.is_leaf]  # Loading restores only its values.
        return super().array(value)

    def attributes(self, instance: Any) -> dict[str, Any]:
        """Without those that its own way of saving mentions, and those that a hook such as weight_norm's computes."""
        saved = {getattr(hook, "name", None) for hook in getattr(instance, "_forward_pre_hooks", {}).values()}
        for kind in type(instance).__mro__:
            if method := vars(kind).get(self.savers.get(id(instance), "")):
                saved.update(inspect.unwrap(method).__code__.co_names)
        return {name: value for name, value in super().attributes(instance).items() if name not in saved}
