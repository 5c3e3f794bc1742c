"""What a setting's declaration can say about it. Everything else that lists settings is made from that."""

from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from pydantic import Field

PAPER_MODELS = ("srcaps", "edsr", "rdn", "rcan", "wdsr", "srcnn")
STUDIES = ("ablation", "baselines")
TRAINERS = (*STUDIES, "train", "search")
SCORERS = (*TRAINERS, "evaluate")
NOTEBOOKS = (*SCORERS, "analysis", "explore", "upscale")


class Role(Flag):
    NONE = 0
    COMPARED = auto()  # Arms may differ in it, and a list of values makes arms.
    IN_RECIPE = auto()  # It decides the weights, so a run stores it. Training reads it as `budget.<name>`.
    IDEA = auto()  # Each value is an arm, beside a control that has none of them.
    MODEL_OPTION = auto()  # It goes to the models that have a keyword of its name.
    SCORED = auto()  # It decides which pictures are scored, so only `across` can vary it.
    GROUPS_RUNS = auto()  # The analysis compares only runs that share it.
    SEARCHABLE = auto()  # A search space may name it.
    OPERATIONAL = auto()  # It says where and how fast a study runs, not what it finds.
    PATH = auto()  # Reports show only its end.
    SHOWN = auto()  # Reports list it even at its default.

    TRAINING = COMPARED | IN_RECIPE  # The role of most new settings.


@dataclass(frozen=True)
class Declaration:
    help: str  # One line, without an equals sign, which would hide it from papermill's help.
    more: str  # What only the reference adds.
    role: Role
    notebooks: tuple[str, ...]


def setting(
    default: Any, help: str, role: Role = Role.NONE, notebooks: tuple[str, ...] = TRAINERS, more: str = ""
) -> Any:
    """Declares a field of `Settings`. Its type annotation gives its limits."""
    field: Any = Field(default)
    field.metadata.append(Declaration(help, more, role, notebooks))
    return field
