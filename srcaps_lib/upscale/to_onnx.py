"""A trained network as an ONNX file."""

import copy
from importlib.util import find_spec

import torch
from torch import nn

from srcaps_lib.base.errors import SettingsError
from srcaps_lib.models.probing import harsh_picture, is_same_output
from srcaps_lib.models.shortcuts import fold_last_steps

_TRIAL_SIZES = ((23, 29), (32, 32), (45, 18))


@torch.no_grad()
def to_onnx(model: nn.Module) -> bytes:
    """The input `lr` is (1, 3, height, width) in [0, 1], at any size from 2x2. The output `sr` is not clamped."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise SettingsError("ONNX export needs an extra. Run: pip install onnx onnxscript onnxruntime")
    plain = copy.deepcopy(model).cpu().eval()
    folded = copy.deepcopy(plain)
    fold_last_steps(folded)
    image = harsh_picture(*_TRIAL_SIZES[0])
    content = _exported(folded if is_same_output(folded(image.clone()), plain(image.clone())) else plain)
    _check_agrees(content, plain)
    return content


def _exported(model: nn.Module) -> bytes:
    free = {2: torch.export.Dim("height", min=2), 3: torch.export.Dim("width", min=2)}
    example = torch.zeros(1, 3, *_TRIAL_SIZES[0])
    program = torch.onnx.export(
        model, (example,), input_names=["lr"], output_names=["sr"], dynamic_shapes=(free,), verbose=False
    )
    proto = program.model_proto  # type: ignore[union-attr]
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    return proto.SerializeToString()


def _check_agrees(content: bytes, model: nn.Module) -> None:
    """An export records the branches that one size took."""
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    for height, width in _TRIAL_SIZES:
        image = harsh_picture(height, width)
        refusal = SettingsError(f"This network cannot be exported: at {width}x{height}, ONNX gives another result.")
        try:
            (output,) = session.run(["sr"], {"lr": image.numpy()})
        except Exception as error:  # onnxruntime's errors share no narrower class.
            raise refusal from error
        if not is_same_output(torch.from_numpy(output), model(image)):
            raise refusal
