import itertools
import math

import pytest
import safetensors.torch
import torch
from torch.nn import functional
from torchsr.models.rdn import RDN

from benchmarks.plain import plain_srcaps
from srcaps_lib.errors import SettingsError
from srcaps_lib.models import MODELS, VARIANTS, build_model
from srcaps_lib.models.building import model_options
from srcaps_lib.models.capsules import CapsuleConv, route, squash
from srcaps_lib.models.layers import Conv
from srcaps_lib.workbook.networks.capsule_activations import capsule_activations
from srcaps_lib.workbook.networks.cost import count_parameters, multiply_adds_per_pixel
from srcaps_lib.workbook.speed.routing import route_by_products
from tests.helpers import tiny_model

PAPER_PARAMETERS = {
    "srcaps": 15_109_507,
    "edsr": 1_517_571,
    "rdn": 22_271_107,
    "rcan": 12_614_915,
    "wdsr": 4_801_040,
    "srcnn": 20_099,
}
REFUSED = {
    *itertools.product(set(MODELS) - {"srcaps"}, ("uniform_routing", "no_capsules")),
    ("wdsr", "interpolation_skip"),
    ("srcnn", "interpolation_skip"),
    ("srcnn", "multi_scale"),
}
PAIRS = [pair for pair in itertools.product(MODELS, VARIANTS) if pair not in REFUSED]
IDEAS = [pair for pair in PAIRS if pair[1] != "pixel_range"]  # That one is for weights trained on other pixels.


@pytest.mark.parametrize("name", PAPER_PARAMETERS)
def test_paper_sizes(name):
    assert count_parameters(build_model(name, scale=4)) == PAPER_PARAMETERS[name]


def literal_capsule_conv(layer, capsules):
    """One pixel and one capsule at a time. `capsules` is (H, W, inputs, F)."""
    height, width, inputs, atoms = capsules.shape
    outputs = len(layer.bias)
    kernel = layer.conv.weight.view(outputs, atoms, atoms, 3, 3)
    result = torch.zeros(height, width, outputs, atoms, dtype=capsules.dtype)
    for y, x in itertools.product(range(height), range(width)):
        votes = torch.zeros(inputs, outputs, atoms, dtype=capsules.dtype)
        for i, j, dy, dx in itertools.product(range(inputs), range(outputs), range(3), range(3)):
            if 0 <= y + dy - 1 < height and 0 <= x + dx - 1 < width:
                votes[i, j] += kernel[j, :, :, dy, dx] @ capsules[y + dy - 1, x + dx - 1, i]
        logits = [[0.0] * outputs for _ in range(inputs)]
        for _ in range(layer.routing_iterations):
            coupling = [[math.exp(b) / sum(map(math.exp, row)) for b in row] for row in logits]
            for j in range(outputs):
                total = sum(coupling[i][j] * votes[i, j] for i in range(inputs)) + layer.bias[j]
                result[y, x, j] = total.norm() ** 2 / (layer.squash_constant + total.norm() ** 2) * total / total.norm()
                for i in range(inputs):
                    logits[i][j] += float(votes[i, j] @ result[y, x, j])
    return result


@pytest.mark.parametrize(("inputs", "iterations"), list(itertools.product((1, 3), (1, 2, 3))))
@torch.no_grad()
def test_capsule_layer_equals_a_literal_loop(inputs, iterations):
    layer = CapsuleConv(4, 3, iterations, 0.7).double()
    layer.bias.normal_(std=0.3)
    capsules = 2 * torch.randn(2, 3, 4, inputs, 4).double()
    torch.testing.assert_close(layer(capsules)[1], literal_capsule_conv(layer, capsules[1]))


@pytest.mark.parametrize("iterations", [1, 3])
def test_capsule_gradients(iterations):
    layer = CapsuleConv(2, 2, iterations, 1.0).double()

    def run(capsules, weight, bias):
        return torch.func.functional_call(layer, {"conv.weight": weight, "bias": bias}, capsules)

    shapes = (1, 2, 3, 2, 2), (4, 2, 3, 3), (2, 2)
    assert torch.autograd.gradcheck(run, [torch.randn(shape).double().requires_grad_() for shape in shapes])


def routed_by_the_formulas(votes, bias, iterations, constant):
    logits = torch.zeros(votes.shape[:3], dtype=votes.dtype)
    for _ in range(iterations):
        coupling = logits.softmax(2)
        total = torch.einsum("ipo,ipoa->poa", coupling, votes) + bias
        length = total.norm(dim=-1, keepdim=True)
        capsules = length**2 / (constant + length**2) * total / length
        logits = logits + torch.einsum("ipoa,poa->ipo", votes, capsules)
    return capsules, coupling


def test_both_forms_of_routing_follow_the_formulas_on_random_shapes():
    for inputs, outputs, atoms, iterations in torch.randint(2, 6, (20, 4)).tolist():
        votes = torch.randn(inputs - 1, 7, outputs, atoms).double().requires_grad_()
        bias = torch.randn(outputs, atoms).double().requires_grad_()
        direct, couplings = route(votes, bias, iterations, 0.5)
        expected, coupling = routed_by_the_formulas(votes, bias, iterations, 0.5)
        direction = torch.randn_like(expected)
        torch.testing.assert_close(couplings[..., 0], coupling)
        gradients = torch.autograd.grad(expected, (votes, bias), direction)
        for found in (direct, route_by_products(votes, bias, iterations, 0.5)):
            torch.testing.assert_close(found, expected)
            torch.testing.assert_close(torch.autograd.grad(found, (votes, bias), direction), gradients)


def test_squash_and_routing_are_finite_at_zero():
    zero = torch.zeros(2, 3, 2, 4, requires_grad=True)
    total = squash(zero).sum() + route_by_products(zero, torch.zeros(2, 4), 3, 1.0).sum()
    assert total == 0
    assert torch.autograd.grad(total, zero)[0].isfinite().all()
    torch.testing.assert_close(squash(torch.tensor([3.0, 4.0])), torch.tensor([0.6, 0.8]) * 25 / 26)


@pytest.mark.parametrize(("scale", "iterations"), [(2, 3), (3, 2), (4, 3), (4, 1)])
def test_fast_srcaps_has_the_plain_values_and_gradients(scale, iterations):
    model = tiny_model(scale=scale, shake=0.1, routing_iterations=iterations, residual_scale=0.5).double()
    image = torch.rand(2, 3, 5, 7).double()
    fast, plain = model(image), plain_srcaps(model, image)
    direction, weights = torch.randn_like(fast), list(model.parameters())
    torch.testing.assert_close(fast, plain)
    torch.testing.assert_close(*(torch.autograd.grad(output, weights, direction) for output in (fast, plain)))


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize(("name", "variant"), [*((name, "none") for name in MODELS), *PAIRS])
def test_contract(name, variant, scale):
    model = tiny_model(name, scale, shake=0.02, variant=variant)
    for height, width in ((7, 9), (1, 2)):
        assert model(torch.rand(2, 3, height, width)).shape == (2, 3, height * scale, width * scale)
    for level in (0.0, 0.5):
        model.zero_grad()
        sum(output.sum() for _, output in model.supervised_outputs(torch.full((1, 3, 6, 6), level))).backward()
        assert all(weights.grad.isfinite().all() for weights in model.parameters())
    twin, image = tiny_model(name, scale, variant=variant), torch.rand(1, 3, 6, 5)
    twin.load_state_dict(safetensors.torch.load(safetensors.torch.save(model.state_dict())))
    assert torch.equal(twin(image), model(image))


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("name", MODELS)
def test_the_interpolating_start_reproduces_a_ramp(name, scale):
    def ramp(size):
        place = (torch.arange(size) + 0.5) / size
        return torch.stack([0.2 + 0.3 * place + 0.4 * place[:, None] * c for c in (0, 0.5, 1)])[None]

    inside = (..., slice(3 * scale, -3 * scale), slice(3 * scale, -3 * scale))
    output = tiny_model(name, scale, start="interpolating")(ramp(12))
    torch.testing.assert_close(output[inside], ramp(12 * scale)[inside])


@pytest.mark.parametrize(("name", "variant"), [*IDEAS, ("srcaps", "partial_conv+coordconv+multi_scale")])
def test_variants_start_level_with_the_control(name, variant):
    image = torch.rand(1, 3, 9, 8)
    control, arm = (tiny_model(name, start="interpolating", variant=choice) for choice in ("none", variant))
    if variant == "interpolation_skip":
        expected = functional.interpolate(image, scale_factor=4, mode="bicubic", antialias=True)
    else:
        expected = control(image)
        for key, weights in control.state_dict().items():
            if variant != "no_capsules" or not key.startswith("body"):
                assert torch.equal(arm.state_dict()[key], weights)
    for _, output in arm.supervised_outputs(image):
        torch.testing.assert_close(output, expected)


@pytest.mark.parametrize(("name", "variant"), [*sorted(REFUSED), ("srcaps", "no_capsules+uniform_routing")])
def test_senseless_variants_are_refused_by_name(name, variant):
    with pytest.raises(SettingsError, match=f"{variant.split('+')[-1]}.*{name}"):
        tiny_model(name, variant=variant)


def test_partial_convolution_weights():
    conv = Conv(1, 1)
    conv.partial = True
    conv.weight.data.fill_(1)
    conv.bias.data.fill_(2)
    torch.testing.assert_close(conv(torch.ones(1, 1, 4, 5)), torch.full((1, 1, 4, 5), 11.0))


@pytest.mark.parametrize("size", ["tiny", "small", "paper"])
def test_no_capsules_matches_the_parameter_count(size):
    counts = [
        count_parameters(build_model("srcaps", 4, v, **model_options("srcaps", size))) for v in ("none", "no_capsules")
    ]
    assert counts[1] == pytest.approx(counts[0], rel=0.05)


def test_multiply_adds():
    assert multiply_adds_per_pixel(build_model("srcnn")) == 16 * (3 * 64 * 81 + 64 * 32 + 32 * 3 * 25)
    assert multiply_adds_per_pixel(build_model("edsr")) == 9 * 64 * (3 + 33 * 64 + 256 + 4 * 256 + 16 * 3)


@pytest.mark.parametrize("scale", [2, 3, 4])
@torch.no_grad()
def test_rdn_gives_torchsrs_output(scale):
    peer, ours = RDN(scale, 8, 3, 4, 8), build_model("rdn", scale, features=8, blocks=3, layers=4)
    order = [*ours.head.parameters(), *ours.before_body.parameters(), *ours.body.parameters(), *ours.tail.parameters()]
    for mine, theirs in zip(order, peer.parameters(), strict=True):
        mine.copy_(theirs)
    image = torch.rand(1, 3, 9, 11)
    torch.testing.assert_close(ours(image), peer(image))


def test_looking_inside():
    found = capsule_activations(tiny_model(shake=0.3), torch.rand(3, 5, 6))
    assert [inside.lengths.shape for inside in found] == [(2, 5, 6)] * 3
    assert found[0].lengths.max() < 1
    torch.testing.assert_close(found[0].couplings.sum(2), torch.ones(3, 2, 5, 6))
    assert not torch.allclose(found[0].couplings[2], found[0].couplings[0])
