from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import spandrel
import torch
from spandrel.architectures import DITN, SAFMN, SPAN
from torch import nn

from srcaps_lib import enlarge
from srcaps_lib.errors import SettingsError
from srcaps_lib.models.layers import Bicubic
from srcaps_lib.upscale import load_model
from srcaps_lib.upscale.to_onnx import to_onnx

NETWORKS = {
    "pads to its windows": lambda: DITN.DITN(dim=12, ITL_blocks=1, SAL_blocks=1),
    "rewrites its weights": lambda: SPAN.SPAN(num_in_ch=3, num_out_ch=3, feature_channels=4, norm=False),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_an_export_needs_no_photo_and_is_spandrels_network_at_other_sizes(kind):
    torch.save(NETWORKS[kind]().state_dict(), "net.pth")
    folder = enlarge(method="net.pth", onnx=True, device="cpu").save_report().parent
    assert not Path("outputs/upscaled").exists()
    session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
    theirs = spandrel.ModelLoader().load_from_file("net.pth").eval()
    for size in [(16, 40), *torch.randint(2, 50, (4, 2)).tolist()]:
        image = torch.rand(1, 3, *size)
        (output,) = session.run(["sr"], {"lr": image.numpy()})
        np.testing.assert_allclose(output.clip(0, 1), theirs(image), atol=0.1 / 255)


def test_a_file_that_takes_one_size_is_refused():
    torch.save(SAFMN.SAFMN(dim=8, n_blocks=1).state_dict(), "net.pth")
    with pytest.raises(SettingsError, match="cannot be exported to ONNX"):
        to_onnx(load_model("net.pth"))


class DimsWholeWindows(Bicubic):
    def forward(self, image):
        return super().forward(image) * (0.9 if image.shape[2] % 16 == 0 else 1)


class Rewrites(nn.Conv2d):
    def forward(self, image):
        self.weight.data = self.weight.data.clone()
        return super().forward(image)


@pytest.mark.parametrize(
    ("build", "reason"),
    [(lambda: DimsWholeWindows(2), "another result"), (lambda: Rewrites(3, 3, 1), "replaces its own weights")],
)
def test_a_wrong_file_is_refused_and_so_is_a_crash(build, reason):
    with pytest.raises(SettingsError, match=reason):
        to_onnx(build())
