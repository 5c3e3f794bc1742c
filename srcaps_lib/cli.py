"""The `srcaps` command: lay out a workbook, open it, list or clean its runs, or fetch the public data sets."""

import argparse
import math
import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import srcaps_lib
from srcaps_lib import files
from srcaps_lib.workbook.importing import large_import

with large_import(is_start_of_process=True):
    from srcaps_lib.errors import WorkbookError
    from srcaps_lib.files import storage_errors
    from srcaps_lib.workbook.data.download import COLLECTIONS, download
    from srcaps_lib.workbook.paths import TEMPLATE
    from srcaps_lib.workbook.runs.checkpoints import can_spare_checkpoint, free_checkpoint
    from srcaps_lib.workbook.settings.reading import items
    from srcaps_lib.workbook.settings.reference import settings_of
    from srcaps_lib.workbook.settings.roles import NOTEBOOKS
    from srcaps_lib.workbook.studies.inventory import chosen_runs, table_of_runs

_LAID_OUT = "notebooks/*.ipynb", "params/**/*.yaml", "outputs/README.md", "docs/**/*.md", "docs/findings/*"


def lay_out(folder: Path) -> tuple[list[Path], list[Path]]:
    """Copy the notebooks, params and docs into `folder`. Returns the files written, and those left as they were."""
    written: list[Path] = []
    kept: list[Path] = []
    for source in sorted(path for pattern in _LAID_OUT for path in TEMPLATE.glob(pattern)):
        target = folder / source.relative_to(TEMPLATE)
        if target.exists() or target.is_symlink():
            kept.append(target)
            continue
        with storage_errors(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        written.append(target)
    return written, kept


def _folder_and_filters(words: list[str]) -> tuple[str | None, list[str]]:
    """A first word that is neither a setting nor a pattern is the output folder."""
    if words and not re.search(r"[=*?]", words[0]) and words[0] != "all":
        return words[0], items(",".join(words[1:]))
    return None, items(",".join(words))


def _listed_runs(words: list[str]) -> str:
    """Under each budget its recipes, and under each recipe its seeds. No line is wider than the terminal."""
    output_dir, filters = _folder_and_filters(words)
    table = table_of_runs(chosen_runs(output_dir, filters))
    if table.empty:
        return "No run matches." if filters else "There are no runs yet."
    table = table.assign(recipe=[os.path.relpath(Path(folder).parent) for folder in table.folder])
    lines: list[tuple[int, str]] = []
    for budget, recipes in table.fillna({"budget": "Unreadable", "what": ""}).groupby("budget", sort=False):
        lines += [(0, ""), (0, budget)]
        for (what, folder), seeds in recipes.groupby(["what", "recipe"], sort=False):
            lines.append((2, f"{what}  in {folder}".strip()))
            for run in seeds.itertuples():
                score = "" if math.isnan(run.psnr) else f"  {run.psnr:.3f} dB PSNR (Y) on {run.test_data}"
                lines.append((4, f"{Path(run.folder).name}  {run.state}{score}"))
    return "\n".join(_wrapped(text, indent) for indent, text in lines[1:])


def _wrapped(text: str, indent: int) -> str:
    """Paths stay whole, so that they can be copied."""
    margins = {"initial_indent": " " * indent, "subsequent_indent": " " * (indent + 4)}
    width = shutil.get_terminal_size().columns
    return textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False, **margins)  # type: ignore[arg-type]


def _clean(words: list[str], is_confirmed: bool) -> None:
    spare = [run for run in chosen_runs(*_folder_and_filters(words)) if can_spare_checkpoint(run)]
    if not spare:
        print("No finished run has a checkpoint to spare.")
        return
    for run in spare:
        print(f"{run.checkpoint_file.stat().st_size / 1e6:8.1f} MB  {os.path.relpath(run.checkpoint_file)}")
    print(_wrapped("These checkpoints are of finished runs, whose weights, scores and history stay.", 0))
    if not is_confirmed and sys.stdin.isatty():
        is_confirmed = input("Delete them? [y/N] ").strip().lower() in ("y", "yes")
    if is_confirmed:
        print(f"Freed {sum(map(free_checkpoint, spare)) / 1e6:.1f} MB.")
    else:
        print("Nothing was deleted. --yes deletes them without asking.")


def _start_lab(jupyters_options: list[str]) -> None:
    """Jupyter drops a message over 10 MiB unless told otherwise, and an upload is one message."""
    options = [
        "--LabApp.default_url=/lab/tree/notebooks/explore.ipynb",
        "--ServerApp.tornado_settings={'websocket_max_message_size': 2147483648}",
    ]
    os.chdir(files.root())
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *options, *jupyters_options])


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
    init = commands.add_parser("init", help="copy notebooks/, params/ and docs/ into a folder, overwriting nothing")
    init.add_argument("folder", type=Path)
    fetch = commands.add_parser("download", help="fetch data sets into the workbook's data/ folder")
    fetch.add_argument("collections", nargs="+", type=str.lower, choices=list(COLLECTIONS))
    runs = commands.add_parser("runs", help="list the stored runs, with their states, scores and folders")
    clean = commands.add_parser("clean", help="delete the checkpoints of finished runs, after listing them")
    clean.add_argument("--yes", action="store_true", help="do not ask first")
    for command in (runs, clean):
        which = "the output folder if it is not outputs, then filters such as steps=600 model=edsr or 'edsr-*'"
        command.add_argument("which", nargs="*", help=which)
    commands.add_parser("lab", help="open this workbook in JupyterLab, which gets any further options")
    settings = commands.add_parser("settings", help="list every setting of a notebook, with its default")
    settings.add_argument("notebook", type=str.lower, choices=NOTEBOOKS)
    options, others = parser.parse_known_args(arguments)
    if others and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        if options.command == "init":
            written, kept = lay_out(options.folder)
            for path in kept:
                print(f"Kept the existing {path}")
            print(f"Wrote {len(written)} files. In {options.folder}, try:")
            print("  papermill notebooks/ablation.ipynb outputs/ablation.ipynb -p loss sobel_l1 --log-output")
        elif options.command == "runs":
            print(_listed_runs(options.which))
        elif options.command == "clean":
            _clean(options.which, options.yes)
        elif options.command == "lab":
            _start_lab(others)
        elif options.command == "settings":
            print(_listed_settings(options.notebook))
        else:
            for collection in options.collections:
                print(f"{collection} is ready in {download(collection)}")
    except WorkbookError as error:
        sys.exit(str(error))
