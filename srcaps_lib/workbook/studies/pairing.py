"""Which stored runs the analysis compares: those that a study compared, and otherwise those that differ in an idea."""

from collections import Counter
from dataclasses import dataclass, field

from srcaps_lib.models.building import NO_VARIANT
from srcaps_lib.workbook.runs import TUNING_SEED, Run, RunConfig
from srcaps_lib.workbook.runs.recipe import Recipe
from srcaps_lib.workbook.settings.groups import Design
from srcaps_lib.workbook.settings.settings import FIELDS
from srcaps_lib.workbook.studies.designs import BICUBIC, LINEAR_FILTER
from srcaps_lib.workbook.studies.journal import Comparison, StudyRecord


@dataclass
class Pairing:
    controls: dict[str, str] = field(default_factory=dict)
    copies: dict[str, str] = field(default_factory=dict)  # An arm is listed again for each further control.
    recorded: list[tuple[str, Comparison, StudyRecord]] = field(default_factory=list)  # Each with its arm's name.
    notes: list[str] = field(default_factory=list)

    @property
    def studies(self) -> list[StudyRecord]:
        return [study for _, _, study in self.recorded]


def pairing_of(runs: dict[str, Run], journal: list[StudyRecord], design: Design) -> Pairing:
    """`runs` has one for each arm. A `control_loss` that the user has set overrules the studies."""
    pairing, studied = Pairing(), set()
    arms = {run.folder.parent.name: arm for arm, run in runs.items()}
    abandoned = {arms[folder] for study in journal for folder in study.abandoned if folder in arms}
    if "control_loss" in design.model_fields_set:
        journal = []
    for study in sorted(journal, key=lambda study: study.look):
        for comparison in study.comparisons:
            arm, control = arms.get(comparison.arm), arms.get(comparison.control)
            studied.add(arm)  # Also if its control is in another group, or was not chosen.
            if arm and control and arm != control:
                pairing.recorded.append((_listed(pairing, arm, control), comparison, study))

    if left := sorted(abandoned - studied - set(pairing.controls.values())):
        pairing.notes.append(f"Not compared, since a study left them for half their rate: {', '.join(left)}.")
    configs = {arm: run.config for arm, run in runs.items() if arm not in abandoned}
    guessed = _guessed_controls(configs, design.control_loss)
    for arm, control in guessed.items():
        if arm in studied or pairing.controls.get(control) == arm:
            continue
        has_idea = runs[arm].config.recipe.label != runs[control].config.recipe.label
        if has_idea and runs[arm].folder.with_name(f"seed-{TUNING_SEED}").exists():
            pairing.notes.append(f"{arm} was tuned, and its control is not recorded. Its study's command records it.")
        else:
            pairing.controls[arm] = control
    return pairing


def names_from_studies(runs: dict[str, Run], journal: list[StudyRecord]) -> dict[str, str]:
    """What the latest study of each arm called it, in the studies' order. A name that two have says which it means."""
    arms = {run.folder.parent.name: arm for arm, run in runs.items()}
    known = arms | {BICUBIC: BICUBIC, LINEAR_FILTER: LINEAR_FILTER}
    names: dict[str, str] = {}
    for study in reversed(journal):
        if arms.keys() & study.names.keys():
            names |= {known[key]: name for key, name in study.names.items() if key in known and known[key] not in names}
    uses = Counter(names.get(arm, arm) for arm in known.values())
    return {arm: name if uses[name] == 1 or name == arm else f"{name} ({arm})" for arm, name in names.items()}


def _listed(pairing: Pairing, arm: str, control: str) -> str:
    """The name under which the arm is compared with this control."""
    if pairing.controls.setdefault(arm, control) == control:
        return arm
    name = f"{arm}, against {control}"
    pairing.copies[name], pairing.controls[name] = arm, control
    return name


def _differs_in_its_idea_alone(idea: Recipe, control: Recipe) -> bool:
    ignored = "loss", "terms", "variant", "keywords", "code", "loss_learning_rate"
    shared = set(idea.entries) & set(control.entries)
    return (
        idea.key(*ignored) == control.key(*ignored)
        and all(idea.keywords_of(*entry) == control.keywords_of(*entry) for entry in shared)
        and all(idea.code[part] == control.code[part] for part in idea.code.keys() & control.code.keys())
    )


def _guessed_controls(configs: dict[str, RunConfig], control_loss: str) -> dict[str, str]:
    """An idea is compared with the same run without it, and the plain networks with the most studied one."""
    plain = [
        arm
        for arm, config in configs.items()
        if (config.recipe.loss, config.recipe.variant) == (control_loss, NO_VARIANT)
    ]
    controls = {}
    for arm in configs:
        for control in plain:
            if arm not in plain and _differs_in_its_idea_alone(configs[arm].recipe, configs[control].recipe):
                controls[arm] = control
    if not plain:
        return controls
    uses, usual_model = Counter(controls.values()), FIELDS["model"].default
    first, *others = sorted(plain, key=lambda arm: (configs[arm].recipe.model != usual_model, -uses[arm], len(arm)))
    return controls | dict.fromkeys(others, first)
