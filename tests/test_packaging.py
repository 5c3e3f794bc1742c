import os
import re
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from srcaps_lib import cli
from tests.helpers import ROOT, only, report_folder


def test_environment_and_pyproject_list_the_same_packages():
    *conda, pip = yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
    listed = {entry.replace("matplotlib-base", "matplotlib") for entry in conda + pip["pip"]}
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert listed - {"python=3.11", "pip", "--editable ."} == set(required)


def test_init_overwrites_nothing(capsys):
    Path("params/quick.yaml").write_text("mine")
    Path("params/paper.yaml").unlink()
    cli.main(["init", "."])
    assert Path("params/quick.yaml").read_text() == "mine" and Path("params/paper.yaml").exists()
    assert "Wrote 1 files" in capsys.readouterr().out


def test_a_new_workbook_has_the_docs_that_it_points_to():
    texts = [path.read_text() for folder in ("notebooks", "params", "outputs") for path in Path(folder).rglob("*.*")]
    named = set(re.findall(r"docs/[\w-]+\.md", "".join(texts)))
    assert (
        named and all(Path(page).exists() for page in named) and not re.search(r"make (lab|docs|test)", "".join(texts))
    )


def test_a_built_wheel_works_outside_the_checkout(tmp_path, monkeypatch):
    site = tmp_path / "site"
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, ROOT]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    monkeypatch.setenv("PYTHONPATH", str(site))
    subprocess.run([site / "bin/srcaps", "init", tmp_path / "new"], check=True)
    os.chdir(tmp_path / "new")
    assert Path("docs/extending.md").exists()
    check = "from srcaps_lib import upscale, train; print(upscale.__file__, upscale.load_model().scale)"
    check += "; train(preset='smoke', steps=1, metrics='psnr').save_report()"
    printed = subprocess.check_output([sys.executable, "-c", check], text=True)
    assert printed.startswith(f"{site}/srcaps_lib/upscale/__init__.py 4\n")
    assert "srcaps l1" in (report_folder() / "report.html").read_text()


def test_the_lock_pins_all_that_make_installs_and_names_no_place():
    lines = [line for line in (ROOT / "requirements-lock.txt").read_text().splitlines() if not line.startswith("#")]
    pins = [Requirement(line) for line in lines]
    assert all(pin.url is None and only(pin.specifier).operator == "==" for pin in pins)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, chain(project["dependencies"], *project["optional-dependencies"].values())):
        versions = [only(pin.specifier).version for pin in pins if pin.name == canonicalize_name(wanted.name)]
        is_pinned = versions and all(version in wanted.specifier for version in versions)
        assert is_pinned or wanted.name == project["name"], f"Run `make lock` for {wanted}"


def test_nothing_private_is_imported_from_torch_at_start_up():
    private = re.compile(r"^(from|import) torch[\w.]*(\._| import _)", re.MULTILINE)
    sources = {path: path.read_text() for path in (ROOT / "srcaps_lib").rglob("*.py")}
    assert [path.stem for path, text in sources.items() if private.search(text)] == ["operation_watchers"]
    assert not any(re.search(r"^(from|import) .*operation_watchers", text, re.MULTILINE) for text in sources.values())
