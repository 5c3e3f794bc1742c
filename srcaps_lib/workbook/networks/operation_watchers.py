"""Watching each of torch's operations. That takes its private names, so this is imported only where it is used."""

import math
import re
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry

_COSTLY = re.compile("fft|rnn|lstm|gru|trilinear|cdist|grid_sampler|linalg_(?!vector)|::(add)?mv|::dot|addbmm|sparse")


class DataFlow(TorchDispatchMode):
    """Follows which of some tensors each piece of memory was computed from."""

    def __init__(self, origins: list[Tensor]) -> None:
        super().__init__()
        self.own = {each: {each} for each in origins}
        self.sources = {each.untyped_storage()._cdata: {each} for each in origins}
        self.numbers: list[set[Tensor]] = []  # The sources of each one that Python has read.

    def sources_of(self, values: Any) -> set[Tensor]:
        tensors = (each for each in tree_leaves(values) if isinstance(each, Tensor) and not each.is_sparse)
        found = (self.own.get(each) or self.sources.get(each.untyped_storage()._cdata, ()) for each in tensors)  # type: ignore[call-overload]
        return set().union(*found)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, sources = func(*args, **kwargs or {}), self.sources_of((args, kwargs))
        if isinstance(result, int | float):
            self.numbers.append(sources)
        for each in tree_leaves(result):
            if isinstance(each, Tensor) and not each.is_sparse:
                self.sources[each.untyped_storage()._cdata] = sources
        return result


class OperationCounter(TorchDispatchMode):
    """Counts convolutions and matrix products, attention's among them, by torch's own formulas."""

    def __init__(self) -> None:
        super().__init__()
        self.multiply_adds, self.uncounted = 0, set[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, formula = kwargs or {}, flop_registry.get(func.overloadpacket)
        if formula is None and func.namespace == "aten":
            with self:  # Under inference_mode, a linear layer arrives as one operation.
                if (result := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        result = func(*args, **kwargs)
        if formula:
            self.multiply_adds += formula(*args, **kwargs, out_val=result) // 2
        elif func.name() == "torchvision::deform_conv2d":
            self.multiply_adds += result.numel() * math.prod(args[1].shape[1:])
        elif func.namespace not in ("aten", "prim", "profiler") or _COSTLY.search(func.name()):
            self.uncounted.add(func.overloadpacket.__name__.strip("_"))
        return result
