"""The networks. Each maps RGB (N, 3, H, W) in [0, 1] to (N, 3, sH, sW), not clamped."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from srcaps_lib.base.errors import SettingsError, choose, unknown
from srcaps_lib.models.edsr import EDSR
from srcaps_lib.models.network import Network
from srcaps_lib.models.rcan import RCAN
from srcaps_lib.models.rdn import RDN
from srcaps_lib.models.srcaps import SRCaps
from srcaps_lib.models.srcnn import SRCNN
from srcaps_lib.models.variants import VARIANTS
from srcaps_lib.models.wdsr import WDSR

__all__ = ["MODELS", "VARIANTS", "build_model", "model_options", "variant_names"]

SCALES = (2, 3, 4)
SIZES = ("tiny", "small", "paper")
STARTS = ("interpolating", "random")
NO_VARIANT = "none"
_SCALE = "_srcaps_scale"  # A user's model may mean something else by `scale`.

# An entry is called with `scale` and its options, and returns an nn.Module.
MODELS: dict[str, Callable[..., nn.Module]] = {
    "srcaps": SRCaps,
    "edsr": EDSR,
    "rdn": RDN,
    "rcan": RCAN,
    "wdsr": WDSR,
    "srcnn": SRCNN,
}


def scale_of(model: nn.Module) -> int:
    return getattr(model, _SCALE, None) or model.scale  # type: ignore[return-value]


def variant_names(variant: str) -> list[str]:
    """The parts of "partial_conv+coordconv", in the order in which they apply."""
    names = {choose("variant", part.strip(), [*VARIANTS, NO_VARIANT]) for part in variant.split("+")}
    return [name for name in VARIANTS if name in names]


def model_options(name: str, size: str = "paper", **options: Any) -> dict[str, Any]:
    """Every option of a model: its defaults, then those of `size`, then `options`."""
    factory = MODELS[choose("model", name, MODELS)]
    parameters = inspect.signature(factory).parameters
    defaults = {key: spec.default for key, spec in parameters.items() if spec.default is not spec.empty}
    defaults.pop("scale", None)
    for key in options.keys() - defaults.keys():
        raise unknown(f"option of {name}:", key, defaults)
    return defaults | getattr(factory, "sizes", {}).get(size, {}) | options


def build_model(
    name: str, scale: int = 4, variant: str = NO_VARIANT, start: str = "random", **options: Any
) -> nn.Module:
    """A network with fresh weights, at the paper's size unless `options` say otherwise.

    With `start="interpolating"`, a network that has `start_as_interpolator` begins as an interpolator.
    """
    if scale not in SCALES:
        raise unknown("scale", str(scale), map(str, SCALES))
    model_options(name, **options)
    model = MODELS[choose("model", name, MODELS)](scale=scale, **options)
    if not hasattr(model, "scale"):
        model.scale = scale  # type: ignore[assignment]
    setattr(model, _SCALE, scale)
    for part in variant_names(variant):
        try:
            if not isinstance(model, Network):
                raise SettingsError("it is not built on srcaps_lib.models.network.Network")
            VARIANTS[part](model)
        except SettingsError as reason:
            raise SettingsError(f"The variant {part!r} of {variant!r} does not apply to {name!r}: {reason}.") from None
    if choose("start", start, STARTS) == "interpolating":
        for module in (model, *getattr(model, "extra_tails", ())):
            getattr(module, "start_as_interpolator", lambda: None)()
    return model
