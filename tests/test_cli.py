"""`srcaps runs` and `srcaps clean`."""

import shutil
from pathlib import Path

import pytest

from srcaps_lib import cli, list_runs, train
from srcaps_lib.workbook import runs
from tests.helpers import interrupt, only, outcome, train_one


def printed(capsys, *words):
    capsys.readouterr()
    cli.main(list(words))
    return capsys.readouterr().out


def test_runs_are_listed_in_words_and_fit_a_terminal(tiny, brief, capsys, monkeypatch):
    assert list_runs().empty
    report = train(**brief)
    train_one(tiny(seed=1))
    interrupt(tiny(routing_iterations=1), 5)
    (train_one(tiny(loss="l2")).folder / "scores.csv").write_text("cut")
    table = list_runs()
    assert list(table.what) == ["srcaps l1", "srcaps l1", "srcaps l1 routing_iterations=1", "srcaps l2"]
    assert list(table.state.str[:19]) == ["finished", "finished", "at step 4", "damaged: scores.csv"]
    assert table.psnr[0] == pytest.approx(report.summary["mean"][1]) and Path(table.folder[0]) == only(report.runs)

    monkeypatch.setenv("COLUMNS", "60")
    listed = printed(capsys, "runs")
    assert max(map(len, listed.splitlines())) <= 60 and f"seed-0  finished  {table.psnr[0]:.3f} dB PSNR (Y)" in listed
    assert f"outputs/runs/{only(report.runs).parent.name}" in listed and listed.count("seed-") == 4
    assert printed(capsys, "runs", "outputs", "loss=l1", "routing_iterations=3").count("seed-") == 2
    assert printed(capsys, "runs", "*-l2-*").count("seed-") == len(list_runs(runs="loss=l2")) == 1


def test_cleaning_frees_only_what_is_not_needed_and_says_so_first(tiny, capsys):
    finished, damaged, in_use = (train_one(tiny(seed=seed, steps=2)) for seed in range(3))
    unfinished, before = interrupt(tiny(), 5), outcome(finished)
    (damaged.folder / "weights.safetensors").write_bytes(b"")
    listed = printed(capsys, "clean")
    assert listed.count("last.ckpt") == 2 and "Nothing was deleted" in listed and finished.checkpoint_file.exists()
    assert "No finished run" in printed(capsys, "clean", "steps=9", "--yes")
    with runs.locked(in_use.folder):
        printed(capsys, "clean", "--yes")
    assert [run.checkpoint_file.exists() for run in (finished, damaged, in_use, unfinished)] == [
        False,
        True,
        True,
        True,
    ]
    assert outcome(train_one(tiny(seed=0, steps=2))) == before


def test_cleaning_keeps_the_checkpoints_of_damaged_runs_and_of_the_users_copies(tiny, capsys):
    whole = train_one(tiny(steps=2)).folder
    damaged = []
    for name in ("config.json", "provenance.json", "done.json", "history.csv", "scores.csv", "scores.json"):
        for content in ((whole / name).read_bytes()[:40], b"[]"):
            damaged.append(Path(shutil.copytree(whole, f"{whole.parent}-{len(damaged) + 2}/seed-0")))
            (damaged[-1] / name).write_bytes(content)
    places = f"{whole} copy", f"{whole.parent}-backup/seed-0", "outputs/runs/best/seed-0", "elsewhere/seed-0"
    copies = [Path(shutil.copytree(whole, place)) for place in places]
    Path(f"{whole.parent}-99").symlink_to(copies[-1].parent.resolve())

    assert list_runs().state.str.startswith("damaged").sum() == len(damaged)
    printed(capsys, "clean", "--yes")
    assert [folder for folder in (whole, *damaged, *copies) if not (folder / "last.ckpt").exists()] == [whole]
