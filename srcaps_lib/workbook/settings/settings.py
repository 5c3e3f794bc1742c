"""The settings of one arm: one value for each."""

from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ConfigDict, ValidationError, model_validator

from srcaps_lib import files
from srcaps_lib.errors import SettingsError
from srcaps_lib.metrics.scoring import METRICS, PROTOCOLS, MetricKey, find_metric, metrics_of
from srcaps_lib.models.building import STARTS
from srcaps_lib.optimizers import MUON_MOMENTUM
from srcaps_lib.workbook.settings import groups
from srcaps_lib.workbook.settings.roles import Declaration, Role

Checked = TypeVar("Checked", bound=groups.Group)
FIELDS = {name: field for group in groups.GROUPS for name, field in group.model_fields.items()}
DECLARATIONS = {
    name: next(item for item in field.metadata if isinstance(item, Declaration)) for name, field in FIELDS.items()
}


def names_with(role: Role) -> list[str]:
    return [name for name, declaration in DECLARATIONS.items() if role in declaration.role]


def has_role(name: str, role: Role) -> bool:
    return name in DECLARATIONS and role in DECLARATIONS[name].role


class Settings(
    groups.Workbook,
    groups.Networks,
    groups.Replication,
    groups.Training,
    groups.Data,
    groups.Scores,
    groups.Publishing,
    groups.Hardware,
    groups.Evaluation,
    groups.Upscaling,
    groups.Searching,
):
    """All groups but `Design`, which belongs to a study. The keywords of registered code are its extra fields."""

    model_config = ConfigDict(extra="allow")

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
        # Each raises for a metric that is unknown.
        metrics_of(self.protocols, self.metrics, self.primary)
        find_metric(self.objective, PROTOCOLS)
        return self

    @property
    def outputs(self) -> Path:
        return files.resolve(self.output_dir)

    @property
    def cache_folder(self) -> Path:
        return self.outputs / "cache"

    @property
    def fine_tunes(self) -> bool:
        return self.start not in STARTS

    @property
    def optimizer_arguments(self) -> dict[str, Any]:
        """With Muon's momentum, so that a report gives it and `tune` can start from it."""
        options = {name: value for name, value in self.optimizer_options.items() if value is not None}
        return {"momentum": MUON_MOMENTUM} | options if self.optimizer == "Muon" else options

    @property
    def primary(self) -> MetricKey:
        """The protocol and metric that verdicts are about."""
        usual = "psnr" if "psnr" in self.metrics or not self.metrics else self.metrics[0]
        return find_metric(self.primary_metric or usual, self.protocols)

    @property
    def margin_in_use(self) -> float | None:
        return self.margin or METRICS[self.primary[1]].margin

    @property
    def scored(self) -> tuple[MetricKey, ...]:
        return metrics_of(self.protocols, self.metrics, self.primary)

    @property
    def given(self) -> dict[str, Any]:
        """What the user or the preset has set."""
        return {name: value for name, value in self if name in self.model_fields_set}

    @property
    def given_keywords(self) -> dict[str, Any]:
        """Those of `given` that go to a model, a loss or other registered code."""
        is_keyword = {name: name not in FIELDS or has_role(name, Role.MODEL_OPTION) for name in self.given}
        return {name: value for name, value in self.given.items() if is_keyword[name] and value is not None}

    def value_of(self, name: str) -> Any:
        """Also of "optimizer_options.momentum", and of a keyword."""
        if option := optimizer_option(name):
            return self.optimizer_arguments.get(option)
        return dict(self).get(name)

    def changed(self, **changes: Any) -> "Settings":
        """A copy with other values, checked like the original."""
        return checked(Settings, with_changes(self.given, changes))

    def without(self, *names: str) -> "Settings":
        return checked(Settings, {name: value for name, value in self.given.items() if name not in names})


def optimizer_option(name: str) -> str | None:
    """ "optimizer_options.momentum" names one option."""
    outer, _, option = name.partition(".")
    return option if outer == "optimizer_options" and option else None


def with_changes(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Of the optimiser's options, only those that are named change. None takes one away."""
    values = dict(values)
    for name, value in changes.items():
        if option := optimizer_option(name):
            name, value = "optimizer_options", {option: value}
        if name == "optimizer_options":
            before, named = (checked(groups.Training, {name: each}) for each in (values.get(name, {}), value))
            values[name] = before.optimizer_options | named.optimizer_options
        else:
            values[name] = value
    return values


def checked(kind: type[Checked], values: dict[str, Any]) -> Checked:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = dict.fromkeys(_in_words(problem) for problem in error.errors())
        raise SettingsError("\n".join(problems)) from None


def _in_words(problem: Any) -> str:
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, SettingsError):
        return str(cause)
    reason = cause or problem["msg"][0].lower() + problem["msg"][1:]
    return f"{problem['loc'][0]} cannot be {problem['input']!r}: {reason}."
