import copy
import re
import shutil
from ast import literal_eval
from functools import cache
from pathlib import Path

import cloudpickle
import pytest
import safetensors.torch
import spandrel
import torch
from spandrel.architectures import ESRGAN, HAT, SPAN, Compact, SwinIR
from spandrel.architectures.RCAN import RCAN as UnshufflingRCAN
from torch import nn
from torchsr.models.edsr import EDSR
from torchsr.models.rcan import RCAN

from srcaps_lib import evaluate
from srcaps_lib.errors import SettingsError, StorageError
from srcaps_lib.images import downscale, read_image
from srcaps_lib.models import build_model
from srcaps_lib.models.layers import DIV2K_MEAN
from srcaps_lib.upscale import ApproximateTilingWarning, load_model, upscale
from srcaps_lib.upscale.tiling import exact_margin
from srcaps_lib.workbook.data.sources import built_in_photo
from srcaps_lib.workbook.networks import community
from srcaps_lib.workbook.networks.description import describe
from srcaps_lib.workbook.paths import SHIPPED_MODELS
from tests.helpers import picture, tensor, tiny_model


@cache
def trained(name, scale=2, white=255, shifts=True, residual_scale=1.0, drift=0.0):
    """torchsr's copy of the official network, with a random trunk and a last layer fitted to restore pictures."""
    torch.manual_seed(0)
    peer = EDSR(2, 16, scale, 1.0) if name == "edsr" else RCAN(2, 11, 16, 4, scale)
    peer.requires_grad_(False)
    for key, weights in peer.named_parameters():
        if "mean" in key:
            weights += drift * torch.randn_like(weights) * (255 if key.endswith("bias") else 1)
        elif key.endswith("bias"):
            weights *= 1 if "conv_du.2" in key else 3 * white  # Or they would not matter beside the pixels.
        elif "conv_du.2" in key:
            weights *= 5 / white
    # A random upscaler loses the picture, so this one starts as an interpolator.
    start = tiny_model("edsr", scale, features=16, start="interpolating")
    for theirs, ours in zip(
        [peer.head[0], *list(peer.tail[0])[::2]], [start.head, *start.tail.upnet.steps], strict=True
    ):
        theirs.weight.copy_(ours.weight.detach())
        theirs.bias[: ours.carriers] = 0
    peer.body[-1].weight[:3] = 0
    for block in peer.modules():
        if type(block).__name__ in ("ResBlock", "RCAB"):
            block.body.register_forward_hook(lambda _, __, output: output * residual_scale)
            block.body[2].weight *= 3

    def features(image):
        image = image * white
        head = peer.head(peer.sub_mean(image / white * 255) / 255 * white if shifts else image)
        return peer.tail[0](peer.body(head) + head)

    hr = read_image(built_in_photo("astronaut.png"))[None, :, 280 : 280 + 40 * scale, 120 : 120 + 40 * scale]
    inputs = nn.functional.unfold(features(downscale(hr, scale)), 3, padding=1)[0].T.double() / white
    inputs = nn.functional.pad(inputs, (0, 1), value=1)
    target = hr[0].flatten(1).T.double()
    if shifts:
        target = (target - peer.add_mean.bias / 255) @ peer.add_mean.weight.view(3, 3).double().inverse().T
    fit = torch.linalg.solve(inputs.T @ inputs + 1e-4 * torch.eye(inputs.shape[1]), inputs.T @ target).T
    peer.tail[1].weight.copy_(fit[:, :-1].view(3, 16, 3, 3))
    peer.tail[1].bias.copy_(fit[:, -1] * white)

    def run(image):
        output = peer.tail[1](features(image)) / white
        return peer.add_mean(output * 255) / 255 if shifts else output

    if (white, shifts) == (255, True):
        torch.testing.assert_close(run(hr[..., :9, :9]), peer(hr[..., :9, :9]), atol=1e-4, rtol=0)
    return peer.state_dict(), run


def assert_same_function(model, run):
    image = tensor(picture(9, 11))[None]
    architecture = describe(model).architecture
    options = {key: literal_eval(v["literal"]) if isinstance(v, dict) else v for key, v in architecture.options.items()}
    twin = build_model(architecture.model, model.scale, **options)
    twin.load_state_dict(model.state_dict())
    for network in (model, twin):
        torch.testing.assert_close(network(image), run(image), atol=2e-4, rtol=0)


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("name", ["edsr", "rcan"])
def test_official_files_give_torchsrs_outputs(name, scale):
    state, run = trained(name, scale)
    torch.save({f"module.{key}": state[key] for key in sorted(state)}, "official.pt")
    model = load_model("official.pt")
    assert_same_function(model, run)


@pytest.mark.parametrize(
    ("name", "conventions", "words"),
    [
        ("edsr", {"residual_scale": 0.1}, "scale of 0.1, pixels up to 255 and a mean"),
        ("edsr", {"white": 1, "shifts": False}, "scale of 1, pixels up to 1 and no mean"),
        ("rcan", {"residual_scale": 0.1}, "scale of 0.1"),
        ("rcan", {"drift": 0.03}, "a mean shift"),
    ],
)
def test_what_a_file_does_not_record_is_found_and_said(name, conventions, words):
    state, run = trained(name, **conventions)
    safetensors.torch.save_file(state, "a.bin")
    model = load_model("a.bin")
    assert_same_function(model, run)
    assert words in model.notes[0]


@pytest.mark.parametrize(("name", "white", "wrapper"), [("edsr", 1, "params"), ("rcan", 255, "params_ema")])
def test_basicsrs_names_and_wrappers(name, white, wrapper):
    state, run = trained(name, 4, white)
    names = {
        r"^head\.0": "conv_first",
        r"^body\.2\.": "conv_after_body.",
        r"^tail\.0": "upsample",
        r"^tail\.1": "conv_last",
        r"\.body\.11\.": ".conv.",
        r"\.body\.(\d+)\.body": r".residual_group.\1.rcab",
        r"conv_du\.0": "attention.1",
        r"conv_du\.2": "attention.3",
        r"\.body\.0": ".conv1",
        r"\.body\.2": ".conv2",
    }
    for old, new in names.items():
        state = {re.sub(old, new, key): value for key, value in sorted(state.items()) if "mean" not in key}
    torch.save({"params": {key: 0 * value for key, value in state.items()}} | {wrapper: state}, "basicsr.pth")
    assert_same_function(load_model("basicsr.pth"), run)


def test_weights_that_restore_nothing_are_refused():
    torch.save(EDSR(2, 8, 2, 1.0).state_dict(), "random.pt")
    with pytest.raises(StorageError, match=r"random\.pt.*no usual residual scale"):
        load_model("random.pt")


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("content", [{"weight": torch.ones(1)}, {}, [1, 2], torch.ones(2), nn.Linear(1, 1), Trap()])
def test_other_files_are_refused_and_run_nothing(content):
    torch.save(content, "other.pth")
    with pytest.raises(StorageError, match=r"other\.pth"):
        load_model("other.pth")
    assert not Path("sprung").exists()


WINDOWS = {"depths": [2], "num_heads": [2], "embed_dim": 12, "window_size": 8, "upsampler": "pixelshuffle"}
NETWORKS = {
    "Compact": lambda: Compact.Compact(num_feat=8, num_conv=3),
    "SPAN": lambda: SPAN.SPAN(num_in_ch=3, num_out_ch=3, feature_channels=4, upscale=3, norm=False),
    "ESRGAN": lambda: ESRGAN.ESRGAN(in_nc=12, num_filters=8, num_blocks=1, shuffle_factor=2),
    "SwinIR": lambda: SwinIR.SwinIR(**WINDOWS, upscale=2),
    "HAT": lambda: HAT.HAT(**WINDOWS, upscale=4, squeeze_factor=3),
    "RCAN": lambda: UnshufflingRCAN(scale=2, n_resgroups=1, n_resblocks=1, n_feats=16, unshuffle_mod=True),
}


def community_file(name, path="net.pth"):
    torch.save({"params_ema": NETWORKS[name]().state_dict()}, path)
    return path


@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_equal_spandrels_at_any_size(name):
    model, theirs = load_model(community_file(name)), spandrel.ModelLoader().load_from_file("net.pth")
    assert name in model.name and name in model.notes[0]
    for size in [(5, 3), *torch.randint(4, 40, (3, 2)).tolist()]:
        image = torch.rand(3, *size)
        enlarged = upscale(model, image)
        torch.testing.assert_close(enlarged, theirs(image[None])[0])


@pytest.mark.parametrize("name", NETWORKS)
def test_a_community_network_trains_and_is_stored_without_its_file(name):
    model, image = load_model(community_file(name)), torch.rand(3, 17, 19)
    before = upscale(model, image)
    model = cloudpickle.loads(cloudpickle.dumps(copy.deepcopy(model))).train().to(memory_format=torch.channels_last)
    batch, optimizer = (
        torch.rand(2, 3, 10, 12).to(memory_format=torch.channels_last),
        torch.optim.Adam(model.parameters()),
    )
    (model(batch) - 2).abs().mean().backward()
    optimizer.step()
    stored = safetensors.torch.save({key: value.contiguous().clone() for key, value in model.state_dict().items()})
    after = upscale(community.from_state_dict(safetensors.torch.load(stored)), image)
    torch.testing.assert_close(after, upscale(model, image))
    assert after.mean() > before.mean()


def test_tiles_are_exact_or_said_to_be_approximate():
    image, compact = torch.rand(3, 40, 50), load_model(community_file("Compact"))
    assert exact_margin(compact) == 8  # It needs one pixel for each of its five 3x3 convolutions.
    torch.testing.assert_close(upscale(compact, image, tile=15), upscale(compact, image))
    for name in ("SwinIR", "ESRGAN"):  # Windows, and a pixel unshuffle, depend on where a tile begins.
        with pytest.warns(ApproximateTilingWarning):
            upscale(load_model(community_file(name)), image, tile=30)


def test_an_unsupported_precision_is_refused():
    with pytest.raises(SettingsError, match="does not support float16"):
        upscale(load_model(community_file("SwinIR")), torch.rand(3, 8, 8), precision="float16")


@pytest.mark.parametrize("options", [{"upscale": 1}, {"num_in_ch": 1, "num_out_ch": 1}])
def test_only_rgb_upscalers_are_taken(options):
    torch.save(Compact.Compact(num_feat=8, num_conv=1, **options).state_dict(), "a.pth")
    with pytest.raises(StorageError, match=r"a\.pth.*not an RGB upscaler"):
        load_model("a.pth")


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setattr(community, "find_spec", lambda name: None)
    with pytest.raises(StorageError, match="pip install spandrel"):
        load_model(community_file("Compact"))


def test_the_folder_decides_what_weights_safetensors_is():
    shutil.copytree(SHIPPED_MODELS["pretrained"], "seed-0")
    Path("config.json").write_text("{}")
    safetensors.torch.save_file(NETWORKS["Compact"]().state_dict(), "weights.safetensors")
    assert type(load_model("seed-0/weights.safetensors")).__name__ == "SRCaps"
    assert "Compact" in load_model("weights.safetensors").name


@pytest.mark.parametrize("prefix", ["_orig_mod.", "model.", "net_g.module.", "model._orig_mod."])
def test_a_wrappers_prefix_hides_no_network(prefix):
    state, run = trained("edsr")
    torch.save({"state_dict": {prefix + key: value for key, value in state.items()}, "epoch": 3}, "edsr.ckpt")
    assert_same_function(load_model("edsr.ckpt"), run)


@pytest.mark.parametrize("name", ["Compact", "ESRGAN"])  # All of their own keys begin alike, too.
def test_an_averaged_network_in_the_format_before_torch_1_6_opens(name):
    network, image = NETWORKS[name]().eval(), torch.rand(3, 12, 16)
    averaged = torch.optim.swa_utils.AveragedModel(network).state_dict()
    torch.save(averaged, "old.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(upscale(load_model("old.pth"), image), network(image[None])[0].clamp(0, 1))


def span_that_interpolates(pixel_range, mean):
    """Only the path around its blocks has weights."""
    span = SPAN.SPAN(num_in_ch=3, num_out_ch=3, feature_channels=4, upscale=2, img_range=pixel_range, rgb_mean=mean)
    for weights in span.requires_grad_(False).parameters():
        weights.zero_()
    span.conv_1.sk.weight[:3, :, 0, 0] = torch.eye(3) / pixel_range
    span.conv_1.sk.bias[:3] = torch.tensor(mean)
    span.conv_cat.weight[:, :4, 0, 0] = torch.eye(4)
    taps = torch.tensor([[5, 30, -3], [-3, 30, 5]]) / 32
    for colour in range(3):
        span.upsampler[0].weight[4 * colour : 4 * colour + 4, colour] = torch.einsum("ay,bx->abyx", taps, taps).flatten(
            0, 1
        )
    return span.eval()


@pytest.mark.parametrize(("pixel_range", "mean"), [(255, DIV2K_MEAN), (1, DIV2K_MEAN), (1, (0.0, 0.0, 0.0))])
def test_spans_pixel_range_is_found_and_stays_with_its_weights(pixel_range, mean):
    span, image = span_that_interpolates(pixel_range, mean), tensor(picture(12, 14))
    torch.save(span.state_dict(), "span.pth")
    model = load_model("span.pth")
    (note,) = model.notes
    assert (
        ("pixels up to 1," in note) == (pixel_range == 1) and "where bicubic scores" in note and "untrained" not in note
    )
    for network in (model, community.from_state_dict(model.state_dict())):
        torch.testing.assert_close(upscale(network, image), span(image[None])[0].clamp(0, 1))


def test_a_network_that_restores_nothing_says_so():
    assert "untrained" in load_model(community_file("Compact")).notes[0]


def test_an_x8_network_gets_advice_that_works():
    torch.save(Compact.Compact(num_feat=8, num_conv=1, upscale=8).state_dict(), "x8.pth")
    with pytest.raises(SettingsError, match=r"x2, x3 and x4 only\. It can still enlarge"):
        evaluate(preset="smoke", methods="x8.pth")
    assert upscale(load_model("x8.pth"), torch.rand(3, 5, 6)).shape == (3, 40, 48)
    torch.save(EDSR(2, 8, 8, 1.0).state_dict(), "edsr-x8.pt")
    with pytest.raises(StorageError, match="At another scale, enlarge with its own code"):
        load_model("edsr-x8.pt")
