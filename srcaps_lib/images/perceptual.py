"""LPIPS (Zhang et al. 2018) from its authors' package, and DISTS (Ding et al. 2020) from torchmetrics. Both use VGG."""

from functools import cache
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import safetensors.torch
import torch
from torch import Tensor, nn

from srcaps_lib import files
from srcaps_lib.errors import SettingsError, StorageError

VGG_REPOSITORY, VGG_FILE = "timm/vgg16.tv_in1k", "data/vgg16/model.safetensors"


def lpips(sr: Tensor, hr: Tensor) -> Tensor:
    return lpips_network(sr.device)(sr, hr, normalize=True)


def dists(sr: Tensor, hr: Tensor) -> Tensor:
    return _dists_network(files.resolve(VGG_FILE), sr.device)(sr, hr)


def lpips_network(device: torch.device | str = "cpu") -> nn.Module:
    """One frozen network on each device, which all callers share."""
    return _lpips_network(files.resolve(VGG_FILE), torch.device(device))


def _vgg_layers(weights: Path, package: str) -> nn.Module:
    if not (find_spec(package) and find_spec("huggingface_hub")):
        raise SettingsError(f"This metric needs an extra. Run: pip install {package} huggingface_hub")
    from huggingface_hub import hf_hub_download
    from torchvision.models import vgg

    try:
        if not weights.exists():
            hf_hub_download(VGG_REPOSITORY, weights.name, local_dir=weights.parent)
        stored = safetensors.torch.load_file(weights)
    except Exception as error:  # Each HTTP library has errors of its own.
        raise StorageError(
            f"LPIPS and DISTS need VGG's weights, which cannot be fetched or read ({type(error).__name__}). Save "
            f"https://huggingface.co/{VGG_REPOSITORY}/resolve/main/{weights.name} as {weights}."
        ) from error
    model = nn.ModuleDict({"features": vgg.make_layers(vgg.cfgs["D"])})
    model.load_state_dict({name: stored[name] for name in model.state_dict()})
    return model


@cache
def _lpips_network(weights: Path, device: torch.device) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        layers = _vgg_layers(weights, "lpips")
        from lpips import LPIPS

        with patch("torchvision.models.vgg16", return_value=layers):  # Or it would fetch a second copy.
            network = LPIPS(net="vgg", pretrained=False, verbose=False)
    # This file is part of the package whose code has just run. Its format is too old for weights_only.
    linear = torch.load(str(resources.files("lpips") / "weights/v0.1/vgg.pth"), "cpu", weights_only=False)
    network.load_state_dict(linear, strict=False)
    return network.requires_grad_(False).to(device)


@cache
def _dists_network(weights: Path, device: torch.device) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        layers = _vgg_layers(weights, "torchmetrics")
        from torchmetrics.functional.image import dists

        with patch.object(dists, "vgg16", return_value=layers):
            network = dists.DISTSNetwork(load_weights=False)
    network.load_state_dict(torch.load(dists._PATH_WEIGHT_DISTS, "cpu", weights_only=False), strict=False)  # As above.
    return network.requires_grad_(False).to(device)
