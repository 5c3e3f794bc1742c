"""The `srcaps` command: lay out a workbook, list its runs or settings, or fetch the public data sets."""

import argparse
import os
import shutil
import sys
from pathlib import Path

import srcaps_lib
from srcaps_lib.base.errors import WorkbookError
from srcaps_lib.base.files import storage_errors
from srcaps_lib.base.workbook import TEMPLATE
from srcaps_lib.config.reference import settings_of
from srcaps_lib.config.roles import NOTEBOOKS
from srcaps_lib.data.download import COLLECTIONS, download


def lay_out(folder: Path) -> tuple[list[Path], list[Path]]:
    """Copy the notebooks and params into `folder`. Returns the files written, and those left as they were."""
    written: list[Path] = []
    kept: list[Path] = []
    sources = [*TEMPLATE.glob("notebooks/*.ipynb"), *TEMPLATE.glob("params/**/*.yaml"), TEMPLATE / "outputs/README.md"]
    for source in sorted(sources):
        target = folder / source.relative_to(TEMPLATE)
        if target.exists() or target.is_symlink():
            kept.append(target)
            continue
        with storage_errors(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        written.append(target)
    return written, kept


def _listed_runs(output_dir: str | None) -> str:
    table = srcaps_lib.list_runs(output_dir)
    if table.empty:
        return "There are no runs yet."
    table = table.assign(folder=table.folder.map(os.path.relpath), psnr=table.psnr.dropna().map("{:.3f}".format))
    return _aligned([list(table.columns), *table.astype("string").fillna("").to_numpy().tolist()])


def _listed_settings(notebook: str) -> str:
    rows = [[name, "" if default is None else str(default), help] for name, default, help in settings_of(notebook)]
    return _aligned([["name", "default", "meaning"], *rows])


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="srcaps", description="Set up and look into an SRCaps workbook.")
    parser.add_argument("--version", action="version", version=srcaps_lib.__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    init = commands.add_parser("init", help="copy notebooks/ and params/ into a folder, overwriting nothing")
    init.add_argument("folder", type=Path)
    fetch = commands.add_parser("download", help="fetch data sets into the workbook's data/ folder")
    fetch.add_argument("collections", nargs="+", type=str.lower, choices=list(COLLECTIONS))
    runs = commands.add_parser("runs", help="list the stored runs, with their states, scores and folders")
    runs.add_argument("output_dir", nargs="?", help="outputs unless given")
    settings = commands.add_parser("settings", help="list every setting of a notebook, with its default")
    settings.add_argument("notebook", type=str.lower, choices=NOTEBOOKS)
    options = parser.parse_args(arguments)
    try:
        if options.command == "init":
            written, kept = lay_out(options.folder)
            for path in kept:
                print(f"Kept the existing {path}")
            print(f"Wrote {len(written)} files. In {options.folder}, try:")
            print("  papermill notebooks/ablation.ipynb outputs/ablation.ipynb -p loss sobel_l1 --log-output")
        elif options.command == "runs":
            print(_listed_runs(options.output_dir))
        elif options.command == "settings":
            print(_listed_settings(options.notebook))
        else:
            for collection in options.collections:
                print(f"{collection} is ready in {download(collection)}")
    except WorkbookError as error:
        sys.exit(str(error))
