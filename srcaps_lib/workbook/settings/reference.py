"""The settings for people to look up: as a table, as docs/settings.md, and as a notebook's parameter lines."""

from typing import Any

from srcaps_lib.workbook.settings.groups import GROUPS
from srcaps_lib.workbook.settings.roles import NOTEBOOKS, PAPER_MODELS, TRAINERS
from srcaps_lib.workbook.settings.settings import DECLARATIONS, FIELDS

HEADLINE_LOSS = "sobel_l1"
PAPER_LOSSES = ("l1", "adaptive")
# What a study asks about when nothing else is named.
_STUDY_DEFAULTS: dict[str, dict[str, Any]] = {
    "ablation": {"loss": HEADLINE_LOSS},
    "baselines": {"model": PAPER_MODELS, "loss": PAPER_LOSSES},
}
_INTRODUCTION = """# Settings

`make docs` writes this page from `srcaps_lib/workbook/settings/groups.py`, and `srcaps settings ablation` prints one
notebook's part of it. The defaults are those of the `quick` preset. [Parameters](parameters.md) says how to set them.
"""


def shown_default(name: str, notebook: str = "") -> Any:
    """As a user would type it."""
    default = _STUDY_DEFAULTS.get(notebook, {}).get(name, FIELDS[name].default)
    if isinstance(default, tuple | dict):
        return ",".join(map(str, default)) or None
    return default


def settings_of(notebook: str) -> list[tuple[str, Any, str]]:
    """Each one's name, default and help."""
    names = [name for name, declaration in DECLARATIONS.items() if notebook in declaration.notebooks]
    return [(name, shown_default(name, notebook), DECLARATIONS[name].help) for name in names]


def as_markdown() -> str:
    lines = [_INTRODUCTION]
    for group in GROUPS:
        lines += [f"## {group.__doc__}", "", "| Name | Default | Meaning | Notebooks |", "|---|---|---|---|"]
        for name in group.model_fields:
            declaration, default = DECLARATIONS[name], shown_default(name)
            meaning = ". ".join(filter(None, (declaration.help.replace("*", "\\*"), declaration.more)))
            shown = "" if default is None else f"`{default}`"
            lines.append(f"| `{name}` | {shown} | {meaning} | {_in_few_words(declaration.notebooks)} |")
        lines.append("")
    return "\n".join(lines)


def _in_few_words(notebooks: tuple[str, ...]) -> str:
    if set(notebooks) == set(NOTEBOOKS):
        return "all"
    if set(TRAINERS) <= set(notebooks):
        return ", ".join(["all that train", *(name for name in notebooks if name not in TRAINERS)])
    return ", ".join(notebooks)


if __name__ == "__main__":
    print(as_markdown(), end="")
