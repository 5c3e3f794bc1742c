"""Each setting is declared once. What shows it elsewhere must agree with that declaration."""

import ast

import nbformat
import pytest
from papermill import inspect_notebook

from srcaps_lib.cli import main
from srcaps_lib.workbook.settings.reference import as_markdown, settings_of
from tests.helpers import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == as_markdown(), "Run: make docs"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_shows_a_few_parameters_as_they_are_declared(path):
    declared = {name: (default, help) for name, default, help in settings_of(path.stem)}
    shown = inspect_notebook(path)
    assert 2 <= len(shown) <= 12
    for name, line in shown.items():
        assert (ast.literal_eval(line["default"]), line["help"]) == declared[name]
    cells = nbformat.read(path, 4).cells
    assert cells[0].cell_type == "markdown" and not any(cell.get("outputs") for cell in cells)


def test_the_command_lists_a_notebooks_settings(capsys):
    main(["settings", "upscale"])
    listed = capsys.readouterr().out
    assert "ensemble" in listed and "learning_rate" not in listed
