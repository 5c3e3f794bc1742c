"""A trained network as an ONNX file."""

import warnings
from importlib.util import find_spec

import torch
from torch import nn

from srcaps_lib.errors import SettingsError
from srcaps_lib.workbook.networks.probing import copy_of, harsh_picture, is_same_output
from srcaps_lib.workbook.speed.shortcuts import fold_last_steps

_EXAMPLE_SIZE = 23, 29
# Networks pad to their windows, and branch on size: multiples of the usual windows, odd and even mixed, and a tiny one.
_TRIAL_SIZES = (_EXAMPLE_SIZE, (32, 32), (45, 18), (18, 45), (48, 64), (70, 84), (3, 2))
_REFUSAL = "This network cannot be exported to ONNX"


@torch.no_grad()
def to_onnx(model: nn.Module) -> bytes:
    """The input `lr` is (1, 3, height, width) in [0, 1], at any size from 2x2. The output `sr` is not clamped."""
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise SettingsError("ONNX export needs an extra. Run: pip install onnx onnxscript onnxruntime")
    plain = copy_of(model).cpu().eval()
    content = _exported(_ready_for_export(plain))
    _check_agrees(content, plain)
    return content


def _ready_for_export(plain: nn.Module) -> nn.Module:
    image = harsh_picture(*_EXAMPLE_SIZE)
    model = copy_of(plain)
    fold_last_steps(model)
    if not is_same_output(model(image.clone()), plain(image.clone())):
        model = copy_of(plain)
    # SPAN merges its weights anew at each call, which crashes the exporter. In training mode it leaves them alone.
    if _replaces_its_weights(model) and _replaces_its_weights(model.train()):
        raise SettingsError(f"{_REFUSAL}: it replaces its own weights as it runs.")
    return model


def _replaces_its_weights(model: nn.Module) -> bool:
    before = [weights.data for weights in model.parameters()]
    model(harsh_picture(*_EXAMPLE_SIZE))
    return [old.data_ptr() for old in before] != [weights.data_ptr() for weights in model.parameters()]


def _exported(model: nn.Module) -> bytes:
    free = {2: torch.export.Dim("height", min=2), 3: torch.export.Dim("width", min=2)}
    example = torch.zeros(1, 3, *_EXAMPLE_SIZE)
    try:
        with warnings.catch_warnings(action="ignore"):  # Of what might be wrong, which is tried afterwards.
            program = torch.onnx.export(
                model, (example,), input_names=["lr"], output_names=["sr"], dynamic_shapes=(free,), verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise SettingsError(f"{_REFUSAL}: torch's exporter fails on it. {cause}") from error
    proto = program.model_proto  # type: ignore[union-attr]
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    return proto.SerializeToString()


def _check_agrees(content: bytes, model: nn.Module) -> None:
    """An export records the branches that one size took."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # It would also print each error that it raises.
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower class.
        raise SettingsError(f"{_REFUSAL}: onnxruntime cannot open the result. {error}") from error
    for height, width in _TRIAL_SIZES:
        image = harsh_picture(height, width)
        try:
            expected = model(image.clone())
        except Exception:  # The network itself refuses this size, in any way.
            continue
        try:
            (output,) = session.run(["sr"], {"lr": image.numpy()})
        except Exception as error:
            raise SettingsError(f"{_REFUSAL}: the file would fail on a picture of {width}x{height}.") from error
        if not is_same_output(torch.from_numpy(output), expected):
            raise SettingsError(f"{_REFUSAL}: at {width}x{height}, the file would give another result.")
