"""Every setting, with its default and its limits. The defaults are the `quick` preset."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError, choose, unknown
from srcaps_lib.base.hardware import DTYPES
from srcaps_lib.losses import canonical_loss
from srcaps_lib.metrics import PROTOCOLS, RECORDED
from srcaps_lib.models import MODELS, NO_VARIANT, SCALES, variant_names
from srcaps_lib.optimizers import canonical_optimizer

MODEL_OPTIONS = ("features", "blocks", "layers", "capsules", "routing_iterations", "squash_constant", "residual_scale")


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value  # YAML reads 1e-4 as text.
    return value


def _text(value: Any) -> Any:
    if isinstance(value, bool | int | float):
        raise ValueError(
            "it must be text, but was read as a number or a truth value, which loses its spelling (0001 becomes 1). "
            "Pass it with papermill's -r instead of -p, or quote it in YAML"
        )
    return str(value).strip() if isinstance(value, Path | str) else value


def _items(value: Any) -> Any:
    value = _text(value)
    if not isinstance(value, str):
        return value
    is_one_path = "," in value and len(value) < 250 and workbook.resolve(value).exists()
    return [value] if is_one_path else [item.strip() for item in value.split(",") if item.strip()]


def _mapping(value: Any) -> Any:
    """A mapping, also when typed as "{weight_decay: 1e-4}", with numbers that YAML left as text turned to numbers."""

    def numbers(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: numbers(inner) for key, inner in item.items()}
        if isinstance(item, list | tuple):
            return [numbers(inner) for inner in item]
        return _number(item) if isinstance(item, str) else item

    try:
        return numbers(yaml.safe_load(value) if isinstance(value, str) else value)
    except yaml.YAMLError:
        raise ValueError("it must be a mapping, like {weight_decay: 0.01}") from None


def _space(value: Any) -> Any:
    is_file = isinstance(value, str) and value.lower().endswith((".yaml", ".yml"))
    return read_params(workbook.resolve(value)).get("space") if is_file else value


def _one_of(kind: str, choices: Any) -> BeforeValidator:
    return BeforeValidator(lambda value: choose(kind, str(value), choices))


def _scale(value: Any) -> int:
    return int(choose("scale", str(value).lower().removeprefix("x").removesuffix(".0"), map(str, SCALES)))


def _folder_name(name: str) -> str:
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*", name) or len(name.encode()) > 200:
        raise ValueError("it must be one folder's name: at most 200 bytes, with no slash and no leading dot")
    if name.lower() == "index.html":
        raise ValueError("the list of reports has that name")
    return name


def _variant(variant: str) -> str:
    return "+".join(variant_names(variant)) or NO_VARIANT


def _switch(value: Any) -> str:
    spellings = {"yes": "true", "on": "true", "1": "true", "no": "false", "off": "false", "0": "false"}
    return choose("choice for compile", spellings.get(str(value).lower(), str(value)), ("auto", "true", "false"))


Text = Annotated[str, BeforeValidator(_text), Field(min_length=1)]
Count = Annotated[int, BeforeValidator(_number), Field(ge=1, le=10**9)]
Whole = Annotated[int, BeforeValidator(_number), Field(ge=0, le=2**32)]
Positive = Annotated[float, BeforeValidator(_number), Field(gt=0, allow_inf_nan=False)]
Options = Annotated[dict[str, Any], BeforeValidator(_mapping)]
Loss = Annotated[Text, AfterValidator(canonical_loss)]
_LIST = BeforeValidator(_items)
_ONCE_EACH = AfterValidator(lambda items: tuple(dict.fromkeys(items)))
Sources = Annotated[tuple[Text, ...], _LIST, _ONCE_EACH, Field(min_length=1)]


class Settings(BaseModel):
    """One flat set of settings for all notebooks; docs/parameters.md describes each. Build it with `load_settings`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    preset: Text = "quick"
    output_dir: Text = "outputs"
    name: Annotated[Text, AfterValidator(_folder_name)] | None = None

    model: Annotated[tuple[Annotated[str, _one_of("model", MODELS)], ...], _LIST, _ONCE_EACH] = ()
    loss: Annotated[tuple[Loss, ...], _LIST, _ONCE_EACH] = ()
    variant: Annotated[tuple[Annotated[Text, AfterValidator(_variant)], ...], _LIST, _ONCE_EACH] = ()
    control_loss: Loss = "l1"
    seed: Whole = 0
    seeds: Annotated[Count, Field(le=1000)] = 3

    scale: Annotated[int, BeforeValidator(_scale)] = 4
    size: Annotated[str, _one_of("size", ("tiny", "small", "paper"))] = "small"
    start: Annotated[str, _one_of("start", ("interpolating", "random"))] = "interpolating"
    features: Annotated[Count, Field(ge=4, le=1024)] | None = None
    blocks: Annotated[Count, Field(le=256)] | None = None
    layers: Annotated[Count, Field(le=64)] | None = None
    capsules: Annotated[Count, Field(le=32)] | None = None
    routing_iterations: Annotated[Count, Field(le=16)] | None = None
    squash_constant: Positive | None = None
    residual_scale: Positive | None = None

    steps: Count = 300
    batch_size: Annotated[Count, Field(le=4096)] = 16
    patch_size: Annotated[Count, Field(ge=12, le=2048)] = 60
    optimizer: Annotated[Text, AfterValidator(canonical_optimizer)] = "Adam"
    optimizer_options: Options = {}
    beta2: Annotated[Positive, Field(lt=1)] = 0.95
    learning_rate: Positive = 3e-3
    loss_learning_rate: Positive = 0.03
    schedule: Annotated[str, _one_of("schedule", ("one_cycle", "halving", "constant"))] = "one_cycle"

    train_data: Sources = ("builtin_train",)
    validation_data: Sources = ("builtin_validation",)
    test_data: Sources = ("builtin_test",)
    exclude: Annotated[tuple[Text, ...], _LIST, _ONCE_EACH] = ()
    holdout: Whole = 0
    validation_images: Count = 10
    validations: Count = 8
    protocols: Annotated[
        tuple[Annotated[str, _one_of("protocol", PROTOCOLS)], ...], _LIST, _ONCE_EACH, Field(min_length=1)
    ] = tuple(PROTOCOLS)
    primary_metric: Text = "psnr"

    device: Annotated[Text, AfterValidator(str.lower)] = "auto"
    devices: Count = 1
    precision: Annotated[str, _one_of("precision", ("auto", *DTYPES))] = "auto"
    compile: Annotated[str, BeforeValidator(_switch)] = "auto"
    checkpoint_seconds: Positive | None = None
    loggers: Annotated[tuple[Annotated[str, _one_of("logger", ("tensorboard", "comet"))], ...], _LIST, _ONCE_EACH] = ()
    workers: Annotated[Count, Field(le=1024)] | None = None
    ray_address: Text | None = None
    gpus_per_run: Annotated[Positive, Field(le=1)] | None = None

    methods: Sources = ("bicubic", "pretrained")
    method: Text = "pretrained"
    source: Text | None = None
    destination: Text | None = None
    ensemble: bool = False
    onnx: bool = False

    space: Annotated[Options, BeforeValidator(_space)] | None = None
    trials: Count = 16
    objective: Text = "ms_ssim"

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.patch_size % self.scale:
            nearest = self.patch_size // self.scale * self.scale
            raise SettingsError(f"patch_size {self.patch_size} is not a multiple of scale {self.scale}. Use {nearest}.")
        if self.batch_size % self.devices:
            raise SettingsError(f"batch_size {self.batch_size} cannot be split evenly over {self.devices} devices.")
        if self.devices > 1 and self.uses_ray:
            raise SettingsError("Use devices (one run on several devices) or workers (several runs at once), not both.")
        if "lr" in self.optimizer_options:
            raise SettingsError("The rate is the parameter learning_rate, not lr in optimizer_options.")
        _ = self.primary, find_metric(self.objective, tuple(PROTOCOLS))
        return self

    @property
    def outputs(self) -> Path:
        return workbook.resolve(self.output_dir)

    @property
    def cache_folder(self) -> Path:
        return self.outputs / "cache"

    @property
    def uses_ray(self) -> bool:
        return (self.workers or 1) > 1 or self.ray_address is not None

    @property
    def primary(self) -> tuple[str, str]:
        """The protocol and metric that verdicts are about."""
        return find_metric(self.primary_metric, self.protocols)

    @property
    def model_overrides(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in MODEL_OPTIONS if getattr(self, name) is not None}

    def changed(self, **values: Any) -> "Settings":
        """A copy with other values, checked like the original."""
        return _validate(self.model_dump() | values)


def find_metric(name: str, protocols: tuple[str, ...]) -> tuple[str, str]:
    """ "rgb/psnr", or a bare metric under the first of `protocols` that has it."""
    full = {f"{protocol}/{metric}": (protocol, metric) for protocol in protocols for metric in RECORDED[protocol]}
    names = {metric: (protocol, metric) for protocol, metric in reversed(full.values())} | full
    return names[choose("metric", name, names)]


def _presets() -> dict[str, Path]:
    """The workbook's own files win over the package's."""
    folders = workbook.TEMPLATE / "params", workbook.root() / "params"
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.yaml"))}


def read_params(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise SettingsError(f"{path} cannot be read as YAML: {error}") from error
    if not isinstance(values, dict):
        raise SettingsError(f"{path} must hold lines of the form 'name: value'.")
    return values


def preset_values(name: str) -> dict[str, Any]:
    """A file in params/. One that names another preset adds to it, as it does under `papermill -f`."""
    presets = _presets()
    name = choose("preset", name, presets)
    values = read_params(presets[name])
    base = choose("preset", str(values.get("preset", name)), presets)
    return ({} if base == name else read_params(presets[base])) | values | {"preset": name}


def load_settings(**parameters: Any) -> Settings:
    """Defaults, then the preset, then `parameters`. None stands for the preset's value."""
    preset = parameters.pop("preset", None) or Settings.model_fields["preset"].default
    given = {
        name: value for name, value in parameters.items() if value is not None or name not in Settings.model_fields
    }
    return _validate(preset_values(str(preset)) | given)


def _validate(values: dict[str, Any]) -> Settings:
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise SettingsError("\n".join(dict.fromkeys(map(_explain, error.errors())))) from None


def _explain(error: Any) -> str:
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, SettingsError):
        return str(cause)
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        return str(unknown("parameter", name, Settings.model_fields))
    return f"{name} cannot be {error['input']!r}: {cause or error['msg'][0].lower() + error['msg'][1:]}."
