"""Only the parameter cell and papermill's set parameters. The cells run in a real IPython shell."""

import sys
from pathlib import Path

import pytest
import yaml
from IPython.core.interactiveshell import InteractiveShell

from srcaps_lib.errors import SettingsError
from srcaps_lib.notebook import read_settings
from srcaps_lib.workbook.settings import read_request

BEGIN = "from srcaps_lib.notebook import begin_parameters, end_parameters\nbegin_parameters(globals(), 'train')\n"
DEFAULTS = BEGIN + "preset = 'quick'\nloss = 'l1'\nsteps = 600\n"
END = "end_parameters(globals())"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs cells, and gives the settings that a study would then get."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
    shell = InteractiveShell.instance()

    def run_cells(*cells, notebook="train"):
        for cell in cells:
            shell.run_cell(cell).raise_error()
        return read_request(read_settings(shell.user_ns), notebook).settings

    yield run_cells
    InteractiveShell.clear_instance()


def papermills(**parameters):
    return "# Parameters\n" + "".join(f"{name} = {value!r}\n" for name, value in parameters.items())


def test_a_later_cells_variables_are_not_settings_and_the_user_is_told(run, capsys):
    later = "margin, scale, steps = 0.5, 2, 100\nfor loss in ['ssim']: pass"
    settings = run(DEFAULTS, papermills(loss="l2"), END, later)
    assert (settings.margin, settings.scale, settings.steps, settings.loss) == (None, 4, 600, "l2")
    assert "steps = 100 was assigned outside the parameter cell" in capsys.readouterr().out


def test_a_cell_that_is_run_out_of_order_sets_nothing(run):
    assert run(DEFAULTS, "scale = 2", END).scale == 4


def test_a_value_from_before_is_no_setting_unless_the_cell_assigns_it_too(run):
    assert run("scale = 2", DEFAULTS, END).scale == 4
    assert run(DEFAULTS + "scale = 2", END).scale == 2


def test_a_default_follows_the_preset_unless_papermill_names_it(run):
    assert run(DEFAULTS, papermills(preset="smoke"), END).steps == 8
    assert run(DEFAULTS, papermills(preset="smoke", steps=600), END).steps == 600


@pytest.mark.parametrize(
    ("name", "default", "kept"),
    [("steps", 600, 600), ("seeds", 3, 3), ("test_data", "builtin_test", ("builtin_test",))],
)
def test_the_remark_on_a_default_that_the_preset_changes_gives_a_line_that_keeps_it(run, capsys, name, default, kept):
    cell = BEGIN.replace("train", "ablation") + "preset = 'smoke'\n"
    assert getattr(run(f"{cell}{name} = {default!r}", END, notebook="ablation"), name) != kept
    line = capsys.readouterr().out.partition(", write ")[2].strip(".\n")
    assert getattr(run(cell + line, END, notebook="ablation"), name) == kept and not capsys.readouterr().out


@pytest.mark.parametrize("line", ["steps = 2,400", "steps = 3.000  # Long.", "learning_rate = 2,5e-4"])
def test_a_number_that_python_reads_otherwise_is_refused(run, line):
    with pytest.raises(SettingsError, match=r"comma|dot"):
        run(DEFAULTS + line, END, notebook="ablation")
    assert run(DEFAULTS + "steps = 150,600", END, notebook="ablation").steps == 150


def test_a_misspelling_stops_the_run_until_it_is_mended(run):
    for _ in range(2):
        with pytest.raises(SettingsError, match="The closest is 'steps'"):
            run(DEFAULTS + "stpes = 5\nema = 0.9", END)
    settings = run(DEFAULTS + "steps = 5", END)
    assert (settings.steps, settings.ema) == (5, None)


@pytest.mark.parametrize("parameters", [{"los": "l2"}, {"seeds": 6}, {"seeds": 6, "preset": "standard"}, {"trials": 6}])
def test_a_parameter_that_the_notebook_lacks_is_not_ignored(run, parameters):
    with pytest.raises(SettingsError, match="Unknown parameter"):
        run(DEFAULTS, papermills(**parameters), END)


def test_a_study_stacks_on_a_preset_that_sets_other_notebooks_parameters(run):
    whole_file = yaml.safe_load(Path("params/standard.yaml").read_text()) | {"preset": "quick"}
    assert run(DEFAULTS, papermills(**whole_file), END, notebook="ablation").seeds == whole_file["seeds"]


def test_a_copy_of_a_notebook_whose_defaults_are_none(run):
    cell = BEGIN.replace(", 'train'", "") + "preset = None\nsteps = None\nseed = 0"
    settings = run(cell, papermills(preset="smoke"), END)
    assert settings.steps == 8 and "seed" in settings.given


@pytest.mark.parametrize("notebook", ["train", "search", "upscale"])
def test_a_list_is_refused_where_nothing_is_compared(notebook):
    with pytest.raises(SettingsError, match="takes one precision, not bf16, float32"):
        read_request({"precision": "bf16,float32"}, notebook)
