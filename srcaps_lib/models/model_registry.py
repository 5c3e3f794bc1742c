"""The networks by name, and the options that each takes."""

from collections.abc import Callable
from typing import Any

from torch import nn

from srcaps_lib.base.errors import CodeError, SettingsError, choose, unknown
from srcaps_lib.base.own_code import definition_of
from srcaps_lib.base.signatures import REQUIRED, keywords_of
from srcaps_lib.models.edsr import EDSR
from srcaps_lib.models.layers import COLOURS
from srcaps_lib.models.rcan import RCAN
from srcaps_lib.models.rdn import RDN
from srcaps_lib.models.srcaps import SRCaps
from srcaps_lib.models.srcnn import SRCNN
from srcaps_lib.models.wdsr import WDSR

SCALES = (2, 3, 4)
SIZES = ("tiny", "small", "paper")
SCALE_KEYWORDS = ("scale", "upscale", "upscale_factor", "upscaling_factor", "scale_factor", "up_scale")
_COLOUR_KEYWORDS = ("num_in_ch", "num_out_ch")  # BasicSR's classes require these.

# An entry is called with the scale and its options, and returns an nn.Module.
MODELS: dict[str, Callable[..., nn.Module]] = {
    "srcaps": SRCaps,
    "edsr": EDSR,
    "rdn": RDN,
    "rcan": RCAN,
    "wdsr": WDSR,
    "srcnn": SRCNN,
}


def _factory(name: str) -> Callable[..., nn.Module]:
    factory = MODELS[choose("model", name, MODELS)]
    if isinstance(factory, nn.Module) or not callable(factory):
        raise CodeError(
            f"Every seed needs a new network, so MODELS[{name!r}] must be a class or a function that builds one."
        )
    return factory


def _fixed_arguments(factory: Callable[..., nn.Module], scale: int) -> dict[str, int]:
    """Those that are not the user's to choose."""
    keywords = keywords_of(factory)
    arguments = {name: COLOURS for name in _COLOUR_KEYWORDS if keywords.get(name) is REQUIRED}
    candidates = [name for name in SCALE_KEYWORDS if name in keywords] or ["scale"]
    # Beside `upscale=4`, a `scale=0.1` is something else.
    whole = [name for name in candidates if not isinstance(keywords.get(name), float)]
    arguments[whole[0] if whole else candidates[0]] = scale
    return arguments


def model_options(name: str, size: str = "paper", /, **options: Any) -> dict[str, Any]:
    """Every option of a model: its defaults, then those of `size`, then `options`."""
    factory = _factory(name)
    fixed = _fixed_arguments(factory, scale=0)
    defaults = {key: default for key, default in keywords_of(factory).items() if key not in fixed}
    for key in options:
        if key not in defaults:
            raise unknown(f"option of {name}:", key, defaults)
    sizes = getattr(factory, "sizes", None) or getattr(definition_of(factory), "sizes", {})
    bound = getattr(factory, "keywords", {})  # What a partial has set holds at every size.
    sized = {key: value for key, value in sizes.get(size, {}).items() if key not in bound}
    return defaults | sized | options


def new_network(name: str, scale: int, options: dict[str, Any]) -> nn.Module:
    """As its own code starts it."""
    for key, value in model_options(name, "", **options).items():
        if value is REQUIRED:
            raise SettingsError(f"The model {name} has no default for {key}. Set it, as in -p {key} VALUE.")
    factory = _factory(name)
    network = factory(**_fixed_arguments(factory, scale), **options)
    if not isinstance(network, nn.Module):
        raise CodeError(f"MODELS[{name!r}] must return an nn.Module, but returned {type(network).__name__}.")
    return network
