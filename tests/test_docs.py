"""The manual's links lead somewhere, and its commands run as they are written."""

import re
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.helpers import PAPERMILL, ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "srcaps_lib/shipped/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert not broken


def test_the_tutorials_idea_goes_from_its_file_to_a_table(small_data):
    smoke = yaml.safe_load(Path("params/smoke.yaml").read_text())
    Path("params/quick.yaml").write_text(yaml.safe_dump(smoke | small_data | {"preset": "quick"}))
    Path("my_idea.py").write_text(*blocks("docs/tutorial.md", "python"))
    (command,) = (block for block in blocks("docs/tutorial.md", "sh") if "-p name gentle" in block)
    _, *words = shlex.split(command.replace("steps=300,1200", "steps=2,4"))
    subprocess.run([PAPERMILL, *words], stdin=subprocess.DEVNULL, capture_output=True, check=True)
    summary = pd.read_csv("outputs/reports/gentle/summary.csv")
    assert (
        set(summary.condition) == {"steps=2", "steps=4"} and summary[summary.arm == "gentle"].tuned_value.notna().all()
    )
    assert "| gentle |" in Path("outputs/reports/gentle/ablation.md").read_text()
