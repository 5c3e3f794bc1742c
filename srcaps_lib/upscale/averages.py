"""The average of a network's weights, in a checkpoint that also holds the raw ones."""

import re

from srcaps_lib.errors import StorageError
from srcaps_lib.workbook.networks.building import Weights
from srcaps_lib.workbook.networks.layout import is_derived

_AVERAGE = re.compile(r"(?<![a-z])ema|(?:ema|swa)(?![a-z])|averag|(?<!exp_)avg|shadow")  # exp_avg is Adam's.
_DENIED = re.compile(r"(?<![a-z])(?:no|non|not|wo|without)[_ -]?(?:ema|swa|averag|avg)")


def marks_of_average(name: str) -> int:
    """How often a part's name says that it is an average. One such as model_no_ema says the opposite."""
    words = re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()
    rest, denials = _DENIED.subn("_", words)
    return len(_AVERAGE.findall(rest)) - denials


def loose_average(start: str, parts: dict[str, Weights]) -> tuple[str, Weights] | None:
    """A part that is no network itself, but averages the one at `start`. Its name, and the weights with it put in."""
    raw, own_marks = parts[start], max(marks_of_average(start), 0)
    marked = [name for name in parts if marks_of_average(name) > own_marks and not name.startswith(start)]
    marked.sort(key=marks_of_average, reverse=True)
    for name in marked:
        placed = _by_names(parts[name], raw) or _by_order(parts[name], raw)
        if placed and all(value.shape == raw[key].shape for key, value in placed.items()):
            return name, raw | placed
    shapes = {value.shape for value in raw.values()}
    for name in marked:
        kernels = {value.shape for value in parts[name].values() if value.ndim > 1}
        if kernels and kernels <= shapes:
            raise StorageError(
                f"Its part {name.rstrip('.')} seems to be an average of {start.rstrip('.')}, but its tensors cannot be "
                "matched to the layers. Copy it into the network with the code that made it, and save the state_dict()."
            )
    return None


def _by_names(average: Weights, raw: Weights) -> Weights:
    """It may lack the buffers. LitEma also drops the names' dots, and adds single numbers such as its decay."""
    names = {name.replace(".", ""): name for name in raw}
    dotless = {name.replace(".", ""): value for name, value in average.items()}
    if any(value.ndim and name not in names for name, value in dotless.items()):
        return {}
    return {names[name]: value for name, value in dotless.items() if name in names}


def _by_order(average: Weights, raw: Weights) -> Weights:
    """torch_ema keeps a list of the parameters."""
    learnt = [name for name, value in raw.items() if not (is_derived(name, value) or "running_" in name)]
    is_such_a_list = list(average) == [str(place) for place in range(len(learnt))]
    return dict(zip(learnt, average.values(), strict=True)) if is_such_a_list else {}
