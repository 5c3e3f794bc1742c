"""A network that spandrel has opened, built anew for another scale."""

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.models.community import CommunityNetwork, from_state_dict
from srcaps_lib.models.model_registry import SCALE_KEYWORDS


def for_scale(opened: CommunityNetwork, scale: int) -> CommunityNetwork:
    """With fresh weights. spandrel keeps the arguments that built each of its networks."""
    arguments = dict(opened.network.hyperparameters)  # type: ignore[arg-type]
    arguments |= {name: scale for name in SCALE_KEYWORDS if arguments.get(name) == opened.scale}
    rebuilt = from_state_dict(type(opened.network)(**arguments).state_dict())
    if rebuilt.scale != scale:
        raise SettingsError(f"This {opened.name} enlarges x{opened.scale}, and cannot be rebuilt for x{scale}.")
    return rebuilt
