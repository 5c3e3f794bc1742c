"""Every setting, with its default and its limits. The defaults are the `quick` preset."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from srcaps_lib.base import workbook
from srcaps_lib.base.errors import SettingsError, unknown
from srcaps_lib.base.hardware import DTYPES
from srcaps_lib.config import values as kinds
from srcaps_lib.config.parts import LISTABLE, MODEL_OPTIONS, PARAMETERS, SCORED
from srcaps_lib.config.presets import preset_files, preset_values
from srcaps_lib.config.values import (
    LIST,
    MAY_BE_OFF,
    ONCE_EACH,
    Count,
    Fraction,
    Loss,
    Names,
    Positive,
    Sources,
    Text,
    Whole,
    one_of,
    read_params,
)
from srcaps_lib.data.degradation import canonical_degradation
from srcaps_lib.metrics import METRICS, PROTOCOLS, MetricKey, find_metric, metrics_of
from srcaps_lib.models import MODELS, SIZES, STARTS, model_options
from srcaps_lib.optimizers import SCHEDULES, canonical_optimizer, default_rate, with_default_options

Degradation = Annotated[Text, AfterValidator(canonical_degradation)]


class Settings(BaseModel):
    """One flat set of settings for all notebooks; docs/parameters.md describes each. Build it with `load_settings`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    preset: Text = "quick"
    output_dir: Text = "outputs"
    name: kinds.FolderName | None = None
    notebook: Text | None = None

    model: Annotated[tuple[Annotated[str, one_of("model", MODELS)], ...], LIST, ONCE_EACH] = ()
    loss: Annotated[tuple[Loss, ...], LIST, ONCE_EACH] = ()
    variant: Annotated[tuple[kinds.Variant, ...], LIST, ONCE_EACH] = ()
    control_loss: Loss = "l1"
    arms: Annotated[dict[Text, dict[str, Any] | None], kinds.mapping_or_file("arms")] = {}
    tune: Text | None = None
    across: Text | None = None
    seed: Whole = 0
    seeds: Annotated[Count, Field(le=1000)] = 3
    margin: Positive | None = None
    dry_run: bool = False

    scale: kinds.Scale = 4
    size: Annotated[str, one_of("size", SIZES)] = "small"
    start: kinds.Start = "interpolating"
    features: Annotated[Count, Field(ge=4, le=1024)] | None = None
    blocks: Annotated[Count, Field(le=256)] | None = None
    layers: Annotated[Count, Field(le=64)] | None = None
    capsules: Annotated[Count, Field(le=32)] | None = None
    routing_iterations: Annotated[Count, Field(le=16)] | None = None
    squash_constant: Positive | None = None
    residual_scale: Positive | None = None

    steps: Count = 600
    batch_size: Annotated[Count, Field(le=4096)] = 8
    patch_size: Annotated[Count, Field(ge=12, le=2048)] = 60
    optimizer: Annotated[Text, AfterValidator(canonical_optimizer)] = "Muon"
    optimizer_options: kinds.Options = {}
    beta2: Fraction = 0.95
    learning_rate: Positive | None = None
    loss_learning_rate: Positive | None = None
    schedule: Annotated[str, one_of("schedule", SCHEDULES)] = "one_cycle"
    ema: Annotated[Fraction | None, MAY_BE_OFF] = None
    gradient_clip: Annotated[Positive | None, MAY_BE_OFF] = None

    train_data: Sources = ("builtin_train",)
    validation_data: Sources = ("builtin_validation",)
    test_data: Sources = ("builtin_test",)
    exclude: Names = ()
    white_level: Annotated[Count, Field(le=65535)] | None = None
    degradation: Degradation = "none"
    test_degradation: Degradation | None = None
    holdout: Whole = 0
    validation_images: Count = 10
    validations: Count = 8
    protocols: Annotated[
        tuple[Annotated[str, one_of("protocol", PROTOCOLS)], ...], LIST, ONCE_EACH, Field(min_length=1)
    ] = PROTOCOLS
    metrics: Annotated[tuple[Annotated[str, one_of("metric", METRICS)], ...], LIST, ONCE_EACH] = ()
    primary_metric: Text | None = None

    device: Annotated[Text, AfterValidator(str.lower)] = "auto"
    devices: Count = 1
    precision: Annotated[str, one_of("precision", ("auto", *DTYPES))] = "auto"
    compile: kinds.Switch = "auto"
    checkpoint_seconds: Positive | None = None
    loggers: Annotated[tuple[Annotated[str, one_of("logger", ("tensorboard", "comet"))], ...], LIST, ONCE_EACH] = ()
    workers: Annotated[Count, Field(le=1024)] | None = None
    ray_address: Text | None = None
    gpus_per_run: Annotated[Positive, Field(le=1)] | None = None

    methods: Sources = ("bicubic", "pretrained")
    save_images: bool = False
    runs: Names = ()
    method: Text = "photo"
    source: Text | None = None
    destination: Text | None = None
    factor: Count | None = None
    ensemble: bool = False
    onnx: bool = False

    space: Annotated[kinds.Options, kinds.mapping_or_file("space")] | None = None
    trials: Count = 16
    objective: Text = "ms_ssim"

    # These two are not parameters: `load_settings` sorts parameters into them.
    own_options: dict[str, Any] = {}  # Options that only some registered model knows.
    lists: dict[str, tuple[Any, ...]] = {}  # Values that make arms. The setting itself holds the first.

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.patch_size % self.scale:
            nearest = self.patch_size // self.scale * self.scale
            raise SettingsError(f"patch_size {self.patch_size} is not a multiple of scale {self.scale}. Use {nearest}.")
        if self.batch_size % self.devices:
            raise SettingsError(f"batch_size {self.batch_size} cannot be split evenly over {self.devices} devices.")
        if self.devices > 1 and ((self.workers or 1) > 1 or self.ray_address):
            raise SettingsError("Use devices (one run on several devices) or workers (several runs at once), not both.")
        if "lr" in self.optimizer_options:
            raise SettingsError("The rate is the parameter learning_rate, not lr in optimizer_options.")
        _ = self.scored, find_metric(self.objective, PROTOCOLS)
        return self

    @property
    def outputs(self) -> Path:
        return workbook.resolve(self.output_dir)

    @property
    def cache_folder(self) -> Path:
        return self.outputs / "cache"

    @property
    def fine_tunes(self) -> bool:
        return self.start not in STARTS

    @property
    def rate(self) -> float:
        return self.learning_rate or default_rate(self.optimizer, self.fine_tunes)

    @property
    def optimizer_arguments(self) -> dict[str, Any]:
        return with_default_options(self.optimizer, self.optimizer_options)

    @property
    def primary(self) -> MetricKey:
        """The protocol and metric that verdicts are about."""
        usual = "psnr" if "psnr" in self.metrics or not self.metrics else self.metrics[0]
        return find_metric(self.primary_metric or usual, self.protocols)

    @property
    def scored(self) -> tuple[MetricKey, ...]:
        return metrics_of(self.protocols, self.metrics, self.primary)

    @property
    def model_overrides(self) -> dict[str, Any]:
        usual = {name: getattr(self, name) for name in MODEL_OPTIONS if getattr(self, name) is not None}
        return usual | self.own_options

    @property
    def parameters(self) -> dict[str, Any]:
        """What `load_settings` makes these settings from."""
        lists = {name: list(values) for name, values in self.lists.items()}
        return self.model_dump(exclude={"own_options", "lists"}) | self.own_options | lists

    def changed(self, **changes: Any) -> "Settings":
        """A copy with other values, checked like the original. "optimizer_options.momentum" names one option."""
        parameters = self.parameters
        for name, value in changes.items():
            outer, _, inner = name.partition(".")
            is_option = outer == "optimizer_options" and inner
            parameters |= {outer: kinds.parsed(parameters[outer]) | {inner: value}} if is_option else {name: value}
        return _validate(parameters)


NAMES = tuple(name for name in Settings.model_fields if name not in ("own_options", "lists"))


def own_option_defaults() -> dict[str, Any]:
    """The options of registered models that are not settings already."""
    return {key: value for name in MODELS for key, value in model_options(name).items() if key not in NAMES}


def load_settings(**parameters: Any) -> Settings:
    """Defaults, then the preset, then `parameters`. None stands for the preset's value."""
    preset = parameters.pop("preset", None) or Settings.model_fields["preset"].default
    known = {*NAMES, *own_option_defaults()}
    given = {name: value for name, value in parameters.items() if value is not None or name not in known}
    return _validate(preset_values(str(preset)) | given)


def settings_for(notebook: str, parameters: dict[str, Any]) -> Settings:
    """Like `load_settings`, but a parameter that `notebook` would not use is refused."""
    taken = [*PARAMETERS[notebook], *(own_option_defaults() if "features" in PARAMETERS[notebook] else ())]
    foreign = {name: value for name, value in parameters.items() if name not in taken}
    if foreign:
        # `papermill -f` passes the whole of a preset's file, also what only other notebooks use.
        for content in (read_params(path) for paths in preset_files().values() for path in paths):
            if content.keys() <= parameters.keys():
                foreign = {name: value for name, value in foreign.items() if (name, value) not in content.items()}
    if problems := [
        f"The {notebook} notebook has no {name}. " * (name in NAMES) + str(unknown("parameter", name, taken))
        for name, value in foreign.items()
        if value is not None or name not in NAMES
    ]:
        raise SettingsError("\n".join(problems))
    settings = load_settings(**{name: value for name, value in parameters.items() if name in taken})
    if settings.lists and "arms" not in taken:
        name, listed = next(iter(settings.lists.items()))
        raise SettingsError(
            f"The {notebook} notebook takes one {name}, not {', '.join(map(str, listed))}. Only studies compare values."
        )
    return settings


def _choices(name: str, value: Any, own: dict[str, Any]) -> list[Any]:
    """The values that one parameter lists."""
    if name not in own:
        is_mapping = isinstance(value, str) and value.lstrip().startswith(("{", "["))
        return kinds.items(kinds.parsed(value) if is_mapping else value) if name in (*LISTABLE, *SCORED) else [value]
    values = kinds.parsed(f"[{value}]") if isinstance(value, str) else kinds.items(value)
    # For an option that is itself a sequence, only a list of sequences makes arms.
    kind = type(own[name])
    if kind in (tuple, list):
        return list(map(kind, values if all(isinstance(item, list | tuple) for item in values) else [values]))
    return values


def _validate(parameters: dict[str, Any]) -> Settings:
    own = own_option_defaults()
    if strangers := [name for name in parameters if name not in NAMES and name not in own]:
        raise SettingsError("\n".join(str(unknown("parameter", name, [*NAMES, *own])) for name in strangers))
    choices = {}
    for name, value in parameters.items():
        try:
            choices[name] = [value] if name == "test_data" else _choices(name, value, own) or [value]
        except ValueError as error:
            raise SettingsError(f"{name} cannot be {value!r}: {error}.") from None
    firsts = {name: values[0] for name, values in choices.items()}
    lists = {}
    for name, values in choices.items():
        if len(values) > 1 and name in SCORED:
            raise incomparable(name, values)
        if len(values) > 1:
            try:
                lists[name] = tuple(_validate(firsts | {name: value}).parameters[name] for value in values)
            except SettingsError as error:
                raise SettingsError(f"{name} {parameters[name]!r} was read as a list of values. {error}") from None
    options = {name: firsts.pop(name) for name in own.keys() & firsts.keys()}
    try:
        return Settings.model_validate(firsts | {"own_options": options, "lists": lists})
    except ValidationError as error:
        raise SettingsError("\n".join(dict.fromkeys(map(_explain, error.errors())))) from None


def incomparable(name: str, values: list[Any]) -> SettingsError:
    return SettingsError(
        f"Arms that differ in {name} would be scored on different pictures, so they cannot be compared. To repeat a "
        f"comparison under each value, use across: -p across {name}={','.join(map(str, values))}"
    )


def _explain(error: Any) -> str:
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, SettingsError):
        return str(cause)
    return f"{error['loc'][0]} cannot be {error['input']!r}: {cause or error['msg'][0].lower() + error['msg'][1:]}."
