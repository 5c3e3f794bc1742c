"""LPIPS (Zhang et al. 2018), from its authors' package, on the VGG backbone."""

import warnings
from functools import cache
from importlib import resources
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from srcaps_lib import files
from srcaps_lib.errors import SettingsError, StorageError

VGG_REPOSITORY, VGG_FILE = "timm/vgg16.tv_in1k", "data/vgg16/model.safetensors"


def lpips(sr: Tensor, hr: Tensor) -> Tensor:
    return lpips_network(sr.device)(sr, hr, normalize=True)


def lpips_network(device: torch.device | str = "cpu") -> nn.Module:
    """One frozen network on each device, which all callers share."""
    return _network(files.resolve(VGG_FILE), torch.device(device))


@cache
def _network(weights: Path, device: torch.device) -> nn.Module:
    try:
        from huggingface_hub import hf_hub_download
        from lpips import LPIPS
    except ImportError:
        raise SettingsError("LPIPS needs an extra. Run: pip install lpips huggingface_hub") from None
    try:
        if not weights.exists():
            hf_hub_download(VGG_REPOSITORY, weights.name, local_dir=weights.parent)
        stored = safetensors.torch.load_file(weights)
    except Exception as error:  # Each HTTP library has errors of its own.
        raise StorageError(
            f"LPIPS needs VGG's weights, which cannot be fetched or read ({type(error).__name__}). Save "
            f"https://huggingface.co/{VGG_REPOSITORY}/resolve/main/{weights.name} as {weights}."
        ) from error
    # pnet_rand stops the package from fetching the backbone itself. It builds it in a way that torchvision warns of.
    with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]):
        network = LPIPS(net="vgg", pnet_rand=True, pretrained=False, verbose=False)
    # This file is part of the package whose code has just run. Its format is too old for weights_only.
    linear = torch.load(str(resources.files("lpips") / "weights/v0.1/vgg.pth"), "cpu", weights_only=False)
    for name, values in linear.items():
        network.get_parameter(name).data.copy_(values)
    # It cuts VGG's layers into slices, and keeps their numbers.
    network.net.load_state_dict({key: stored["features." + key.split(".", 1)[1]] for key in network.net.state_dict()})
    return network.requires_grad_(False).to(device)
