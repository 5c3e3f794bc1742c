"""The networks by name, and the way from a name, options and variants to a network with its starting weights."""

import copy
from collections.abc import Callable
from typing import Any

from torch import nn

from srcaps_lib.entries import REQUIRED, definition_of, keywords_of
from srcaps_lib.errors import CodeError, SettingsError, choose, unknown
from srcaps_lib.models.edsr import EDSR
from srcaps_lib.models.layers import COLOURS
from srcaps_lib.models.rcan import RCAN
from srcaps_lib.models.rdn import RDN
from srcaps_lib.models.srcaps import SRCaps
from srcaps_lib.models.srcnn import SRCNN
from srcaps_lib.models.variants import VARIANTS
from srcaps_lib.models.wdsr import WDSR

STARTS = ("interpolating", "random")
NO_VARIANT = "none"
SCALES = (2, 3, 4)
SIZES = ("tiny", "small", "paper")
SCALE_KEYWORDS = ("scale", "upscale", "upscale_factor", "upscaling_factor", "scale_factor", "up_scale")
COLOUR_KEYWORDS = ("num_in_ch", "num_out_ch")  # BasicSR's classes require these.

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
    arguments = {name: COLOURS for name in COLOUR_KEYWORDS if keywords.get(name) is REQUIRED}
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


def variant_names(variant: str) -> list[str]:
    """The parts of "partial_conv+coordconv", in the order in which they apply."""
    names = {choose("variant", part.strip(), [*VARIANTS, NO_VARIANT]) for part in variant.split("+")}
    return [name for name in VARIANTS if name in names]


def build_model(
    name: str, scale: int = 4, variant: str = NO_VARIANT, start: str = "random", **options: Any
) -> nn.Module:
    """A network with fresh weights, at the paper's size unless `options` say otherwise.

    With `start="interpolating"`, a network that has `start_as_interpolator` begins as an interpolator.
    """
    if scale not in SCALES:
        raise unknown("scale", str(scale), map(str, SCALES))
    variants: dict[str, dict[str, Any]] = {each: {} for each in variant_names(variant)}
    return assemble(name, scale, options, variants, choose("start", start, STARTS))


def assemble(
    name: str,
    scale: int,
    options: dict[str, Any],
    variants: dict[str, dict[str, Any]],
    start: str,
    after_stage: Callable[[nn.Module, str], None] = lambda network, variant: None,
) -> nn.Module:
    """`variants` has each one's keywords. `after_stage` sees the plain network, and then each variant's result."""
    network = new_network(name, scale, options)
    for variant in (NO_VARIANT, *variants):
        if variant != NO_VARIANT:
            _apply(variant, variants[variant], network, name)
        if start == "interpolating":  # At each stage, since the next variant may wrap the layers that this sets.
            start_as_interpolator(network)
        after_stage(network, variant)
    return network


def _apply(variant: str, keywords: dict[str, Any], network: nn.Module, model: str) -> None:
    try:
        returned = VARIANTS[variant](network, **keywords)
        if isinstance(returned, nn.Module) and returned not in network.modules():
            raise SettingsError("a variant must edit the network in place, but it returned another")
    except SettingsError as reason:
        raise SettingsError(f"The variant {variant!r} does not apply to {model!r}: {reason}.") from None


def start_as_interpolator(network: Any) -> None:
    if not hasattr(network, "start_as_interpolator"):
        return
    before = copy.deepcopy(network.state_dict())
    try:
        network.start_as_interpolator()
        for tail in getattr(network, "extra_tails", ()):
            tail.start_as_interpolator()
    except AttributeError as error:
        if error.name not in ("carry", "clear", "start_as_interpolator"):
            raise
        network.load_state_dict(before)  # A layer of another kind was put in, which cannot be set in this way.
