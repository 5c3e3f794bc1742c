"""A network is found in whatever a trainer saved, and is scored on the pixels that it was written for."""

import pytest
import torch
from spandrel.architectures.Compact import Compact
from spandrel.architectures.SwinIR import SwinIR
from torch import nn
from torchsr.models import ninasr_b0

from srcaps_lib import evaluate, train
from srcaps_lib.errors import CodeError, DataError, SettingsError, StorageError
from srcaps_lib.images import bicubic
from srcaps_lib.models import MODELS
from srcaps_lib.models.layers import DIV2K_MEAN
from srcaps_lib.upscale import load_model
from srcaps_lib.workbook.networks import community
from tests.helpers import one_job
from tests.own_code.networks import Correcting, Plain
from tests.upscale.test_published import WINDOWS, trained

IMAGE = torch.rand(1, 3, 16, 16)


def compact():
    return Compact(num_feat=4, num_conv=1)


def opened(content, **options):
    torch.save(content, "net.pth")
    return load_model("net.pth", **options)


@torch.no_grad()
def assert_same(found, expected):
    torch.testing.assert_close(found(IMAGE), expected.eval()(IMAGE))


BAGS = {
    "mmagic": lambda ours, older: {"state_dict": older(prefix="generator.") | ours(prefix="generator_ema.module.")},
    "ema-pytorch": lambda ours, older: {"ema": ours(prefix="ema_model.") | older(prefix="online_model.")},
    "capitals": lambda ours, older: {"G": older(), "EMAModel": ours()},
    "one word": lambda ours, older: {"model": older(), "emamodel": ours()},
    "no_ema": lambda ours, older: {"model": ours(), "model_no_ema": older()},
    "non_ema": lambda ours, older: {"state_dict": ours(), "non_ema": older()},
    "dino": lambda ours, older: {"dino": older(), "dino_ema": ours()},
    "torch_ema": lambda ours, older: {
        "model": older(),
        "ema": {"collected_params": list(older().values()), "shadow_params": list(ours().values())},
    },
    "LitEma": lambda ours, older: (
        older(prefix="model.")
        | {"model_ema.decay": torch.tensor(0.9)}
        | {f"model_ema.{name.replace('.', '')}": value for name, value in ours().items()}
    ),
    "a list": lambda ours, older: [3, ours(), nn.Linear(2, 2).state_dict()],
    "twice": lambda ours, older: {"last": ours(), "best": ours()},
    "a large loss": lambda ours, older: ours(prefix="net.") | {"vgg.weight": torch.zeros(2_000_000)},
    "compiled": lambda ours, older: {"anything": {"deep": ours(prefix="module._orig_mod.")}},
    "counters": lambda ours, older: ours() | {"last.total_ops": torch.zeros(1), "iteration": torch.tensor(9)},
}


@pytest.mark.parametrize("bag", BAGS)
@pytest.mark.parametrize("build", [compact, Plain])
def test_the_network_is_found_and_an_average_is_preferred(build, bag):
    MODELS["mine"], network = Plain, build()
    assert_same(opened(BAGS[bag](network.state_dict, build().state_dict)), network)


@pytest.mark.parametrize(
    ("bag", "words"),
    [
        (lambda state: {"model": state, "shadow_params": list(state.values())[1:]}, "seems to be an average of model"),
        (lambda state: {name: value * torch.nan for name, value in state.items()}, r"net\.pth .* has NaN"),
        (lambda state: {"optimizers": [{"state": {0: {"exp_avg": IMAGE}}}]}, "at most an optimiser's state"),
        (lambda state: Plain(8).state_dict(), "another scale, such as x8"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(bag, words):
    MODELS["mine"] = Plain
    with pytest.raises(StorageError, match=words):
        opened(bag(Plain().state_dict()))


def test_the_note_gives_options_of_every_kind():
    MODELS["mine"] = lambda scale, act="gelu", depths=(2, 2): Plain(scale)
    assert "act=gelu, depths=(3, 3)." in opened(Plain().state_dict(), depths=(3, 3)).notes[0]


@pytest.mark.parametrize("fault", ["padding", "two outputs"])
def test_a_subclass_opens_in_place_of_the_class_that_it_mends(fault):
    class Faulty(Plain):
        def forward(self, image):
            padded = nn.functional.pad(image, (0, -image.shape[3] % 8, 0, -image.shape[2] % 8))
            return super().forward(padded) if fault == "padding" else (super().forward(image), image)

    class Mended(Faulty):
        forward = Plain.forward

    MODELS.update(faulty=Faulty, mended=Mended)
    assert type(opened(Plain().state_dict())) is Mended


def test_a_subclass_with_another_idea_is_not_taken_for_its_parent():
    class Darker(Plain):
        def forward(self, image):
            return super().forward(image) / 2

    MODELS.update(plain=Plain, darker=Darker)
    with pytest.raises(StorageError, match="Set model to one"):
        opened(Plain().state_dict())


def test_the_note_says_which_part_was_used_and_which_were_not():
    state = compact().state_dict(prefix="net_g.") | nn.Linear(2, 2).state_dict(prefix="net_d.")
    (note,) = opened({"state_dict": state, "rng": {"cpu": torch.get_rng_state()}}).notes
    assert note.endswith("its part state_dict.net_g. These are not used: state_dict.net_d, rng.")


def test_a_known_network_inside_an_unknown_one_is_not_taken_for_it():
    refiner = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 3, 3))
    with pytest.raises(StorageError, match=r"backbone is a network, but refine\.2\.weight"):
        opened(compact().state_dict(prefix="backbone.") | refiner.state_dict(prefix="refine."))


def test_two_networks_are_refused_also_when_their_kinds_differ():
    with pytest.raises(StorageError, match="several networks: teacher and student"):
        opened({"teacher": trained("edsr")[0], "student": compact().state_dict()})


@pytest.mark.parametrize("is_registered", [False, True])
@pytest.mark.parametrize("size", [(16, 24), (32, 32), None])
def test_masks_that_follow_from_the_pictures_size_need_not_fit(size, is_registered):
    if is_registered:
        MODELS["mine"] = lambda scale: SwinIR(**WINDOWS, upscale=scale)
    network = SwinIR(**WINDOWS, upscale=4, img_size=size or 16)
    found = opened({name: value for name, value in network.state_dict().items() if size or "attn_mask" not in name})
    assert_same(found, network)
    assert isinstance(found, SwinIR) == is_registered


@pytest.mark.parametrize("change", ["no running mean", "one more gain"])
def test_all_that_is_learnt_must_fit(change):
    MODELS["mine"] = lambda scale: nn.Sequential(nn.BatchNorm2d(3), Plain(scale))
    state = MODELS["mine"](4).state_dict()
    assert opened(state).scale == 4
    state.pop("0.running_mean") if change == "no running mean" else state.update(gain=torch.ones(1))
    with pytest.raises(StorageError, match="layers of the model mine"):
        opened(state)


def test_a_switch_that_adds_only_a_buffer_is_found():
    def build(scale, is_signed=False):
        network = Plain(scale)
        network.register_buffer("signs", torch.ones(3) if is_signed else None)
        return network

    MODELS["mine"] = build
    assert opened(build(4, True).state_dict()).signs is not None


def test_weights_that_fit_any_scale_open_at_the_one_that_is_asked_for(brief):
    MODELS["mine"] = lambda scale: nn.Sequential(nn.Upsample(scale_factor=scale), nn.Conv2d(3, 3, 1))
    torch.save(MODELS["mine"](2).state_dict(), "net.pth")
    scores = evaluate(methods="net.pth", scale=3, test_data="test", metrics="psnr").scores
    assert scores.value.notna().all()


def test_a_class_without_defaults_asks_for_them():
    MODELS["mine"], network = lambda scale, width: Plain(scale, width), Plain(width=5)
    with pytest.raises(StorageError, match="-p width VALUE"):
        opened(network.state_dict())
    assert_same(opened(network.state_dict(), width=5), network)


def test_a_few_shapes_cannot_make_a_loader_build_gigabytes():
    with pytest.raises(ValueError, match="far larger"), community.no_larger_than({"weight": torch.ones(9000, 3)}):
        nn.Conv2d(9000, 9000, 1, device="meta")


@pytest.mark.parametrize("protocol", [2, 4])
def test_torchsrs_network_opens_from_an_old_file(protocol):
    MODELS["ninasr"], network = ninasr_b0, ninasr_b0(3)
    content = {"epoch": 1, "state_dict": network.state_dict()}
    torch.save(content, "old.pt", pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    assert_same(load_model("old.pt"), network)


class OtherPixels(nn.Module):
    """The shipped network, as if it had been written for another range."""

    def __init__(self, scale=4, white=255, is_shifted=False):
        super().__init__()
        self.inner, self.white = load_model("pretrained"), white
        self.mean = torch.tensor(DIV2K_MEAN).view(3, 1, 1) * is_shifted

    def forward(self, image):
        return (self.inner(image / self.white + self.mean) - self.mean) * self.white


def psnr_of(**methods):
    report = evaluate(methods=methods, test_data="builtin_smoke", metrics="psnr", protocols="y")
    return report.scores.groupby("arm").value.mean(), " ".join(report.groups[0].notes)


@pytest.mark.parametrize(("white", "is_shifted"), [(255, False), (255, True), (1, True)])
def test_a_module_and_a_checkpoint_get_the_pixels_that_they_were_written_for(white, is_shifted):
    MODELS["mine"] = lambda scale: OtherPixels(scale, white, is_shifted)
    module = MODELS["mine"](4)
    torch.save({"params": module.state_dict()}, "net.pth")
    psnr, notes = psnr_of(plain="pretrained", module=module, file="net.pth")
    assert list(psnr) == pytest.approx([psnr["plain"]] * 3, abs=0.002)
    assert notes.count(f"pixels up to {white}, with {'a' if is_shifted else 'no'} mean shift") == 2


@pytest.mark.filterwarnings("ignore:.*weight_norm")
def test_a_network_that_keeps_views_or_normed_weights_is_scored_and_counted(small_data):
    class Keeping(Correcting):
        def __init__(self, scale=4):
            super().__init__(scale)
            nn.utils.weight_norm(self.first)
            self.view = self.last.weight[:2]

    MODELS["mine"], network = Keeping, Keeping()
    torch.save(network.state_dict(), "net.pth")
    methods = {"module": network, "file": "net.pth"}
    summary = evaluate(methods=methods, test_data="test", metrics="psnr", protocols="y").summary
    assert list(summary.parameters) == [sum(map(torch.numel, network.parameters()))] * 2
    assert summary["mean"].nunique() == 1


def test_a_module_that_gives_nan_is_named():
    network = Plain()
    network.register_forward_hook(lambda module, inputs, output: output * torch.nan)
    with pytest.raises(DataError, match=r"Spoilt cannot be scored .* NaN"):
        psnr_of(Spoilt=network)


def test_an_untrained_network_keeps_its_pixels():
    assert "pixels up to" not in psnr_of(mine=Correcting())[1]


def test_a_run_that_fine_tunes_keeps_the_range(brief):
    MODELS["mine"] = lambda scale: OtherPixels(scale)
    torch.save(OtherPixels().state_dict(), "net.pth")
    (run,) = train(**brief, start="net.pth", steps=1, learning_rate=1e-9, workers=1).runs
    with torch.no_grad():
        torch.testing.assert_close(load_model(run)(IMAGE), load_model("pretrained")(IMAGE), atol=1e-4, rtol=0)


@pytest.mark.parametrize("window", [4, 7, 64])
def test_an_output_that_keeps_its_padding_is_refused(small_data, window):
    class Uncropped(nn.Module):
        def forward(self, image):
            padding = (-image.shape[3] % window, 0, -image.shape[2] % window, 0)
            return bicubic(nn.functional.pad(image, padding, "replicate"), 4)

    with pytest.raises(CodeError, match="must crop its output"):
        evaluate(methods={"mine": Uncropped()}, test_data="test", metrics="psnr")


@pytest.mark.parametrize("packed", [lambda sr: (sr, sr), lambda sr: {"out": sr}])
def test_several_outputs_get_advice_wherever_they_come_in(tiny, packed):
    class Several(Plain):
        def forward(self, image):
            return packed(super().forward(image))

    MODELS["mine"] = Several
    for use in (
        lambda: one_job(tiny(model="mine")),
        lambda: opened(Several().state_dict()),
        lambda: psnr_of(a=Several()),
    ):
        with pytest.raises(CodeError, match="forward returns only the final one"):
            use()


def test_a_network_that_needs_larger_patches_says_how_large(tiny):
    class Mirroring(Correcting):
        def forward(self, image):
            return super().forward(nn.functional.pad(image, (0, 12, 0, 12), "reflect"))[..., :-48, :-48]

    MODELS["mine"] = Mirroring
    with pytest.raises(SettingsError, match="Set patch_size to 64"):
        one_job(tiny(model="mine"))
    assert one_job(tiny(model="mine", patch_size=64, train_data="builtin_validation")).recipe.model == "mine"


def test_an_ensemble_is_the_mean_over_flips_and_turns_in_a_row_of_its_own(small_data):
    class ByHand(Correcting):
        def forward(self, image):
            outputs = [
                super(ByHand, self).forward(image.flip(axes).rot90(turns, (2, 3))).rot90(-turns, (2, 3)).flip(axes)
                for axes in ((), (3,))
                for turns in range(4)
            ]
            return sum(outputs) / 8

    network, by_hand = Correcting(), ByHand()
    by_hand.load_state_dict(network.state_dict())
    methods = {"bicubic": "bicubic", "mine": network, "by hand": by_hand}
    summary = evaluate(methods=methods, ensemble=True, test_data="test", metrics="psnr", protocols="y").scores
    psnr = summary.groupby("arm", sort=False).value.mean()
    assert list(psnr.index) == ["bicubic", "mine", "mine+", "by hand", "by hand+"]
    assert psnr["mine+"] == pytest.approx(psnr["by hand"], abs=0.002) and psnr["mine+"] > psnr["mine"] + 0.05
