"""A trained network as an ONNX file."""

import copy
from importlib.util import find_spec

import torch
from torch import nn

from srcaps_lib.base.errors import SettingsError


def to_onnx(model: nn.Module) -> bytes:
    """The input `lr` is (1, 3, height, width) in [0, 1], at any size from 2x2. The output `sr` is not clamped."""
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise SettingsError("ONNX export needs an extra. Run: pip install onnx onnxscript onnxruntime")
    free = {2: torch.export.Dim("height", min=2), 3: torch.export.Dim("width", min=2)}
    with torch.no_grad():
        program = torch.onnx.export(
            copy.deepcopy(model).cpu().eval(),
            (torch.zeros(1, 3, 23, 29),),
            input_names=["lr"],
            output_names=["sr"],
            dynamic_shapes=(free,),
            verbose=False,
        )
    proto = program.model_proto  # type: ignore[union-attr]
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    return proto.SerializeToString()
