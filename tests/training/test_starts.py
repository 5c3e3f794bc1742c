import shutil
from pathlib import Path

import pytest
import torch
from spandrel.architectures.Compact import Compact
from spandrel.architectures.SPAN import SPAN

from srcaps_lib import evaluate
from srcaps_lib.errors import DataError, SettingsError
from srcaps_lib.models import VARIANTS
from srcaps_lib.upscale import load_model
from srcaps_lib.workbook.networks.building import network_at_start
from tests.helpers import first_jobs, one_job, picture, results_of, tensor, train_one, write_pictures

IMAGE = tensor(picture(9, 11))[None]


@pytest.fixture
def origin(tiny):
    write_pictures("earlier", 2, seed=5)
    folder = train_one(tiny(features=12, train_data="earlier", learning_rate=0.01, output_dir="first")).folder
    return Path(shutil.copytree(folder, "origin"))


def test_fine_tuning_begins_as_its_start_and_opens_without_it(tiny, origin):
    expected, before = load_model(origin)(IMAGE), one_job(tiny(start=origin)).run
    assert one_job(tiny(start=shutil.copytree(origin, "renamed"))).run == before
    run = train_one(tiny(start=origin, learning_rate=1e-20))
    shutil.rmtree(origin)
    torch.testing.assert_close(load_model(run.folder)(IMAGE), expected)
    shutil.copytree(train_one(tiny(features=12, seed=1)).folder, origin)
    assert one_job(tiny(start=origin)).run != before


def test_variants_keep_the_weights_that_fit(tiny, origin):
    model, jobs = load_model(origin), first_jobs(tiny(start=origin, variant=[*list(VARIANTS)[1:5], "multi_scale"]))
    for arm, job in jobs.items():
        built = network_at_start(job.recipe, 0, job.trained)
        assert torch.equal(built.tail.conv.weight, model.tail.conv.weight)
        if arm in ("edge_input", "region_input", "coordconv", "multi_scale"):
            torch.testing.assert_close(built(IMAGE), model(IMAGE))
    assert torch.equal(built.extra_tails[1].conv.weight, model.tail.conv.weight)


def test_a_picture_that_the_start_saw_too_is_recorded_once(tiny, origin):
    assert len(train_one(tiny(start=origin, train_data="earlier,train")).config.train_pictures) == 2 + 4


def test_the_starts_training_pictures_are_never_tested_on(tiny, origin):
    with pytest.raises(DataError, match="origin was trained on earlier/"):
        one_job(tiny(start=origin, test_data="earlier"))
    with pytest.raises(DataError, match="its start was trained on earlier/"):
        results_of(tiny(start=origin, validation_data="earlier", tune="learning_rate"))
    with pytest.raises(DataError, match="was trained on earlier/"):
        evaluate(methods=train_one(tiny(start=origin)).folder, test_data="earlier")


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"model": "edsr"}, "network comes from"), ({"features": 8}, "do not fit")],
)
def test_the_architecture_is_the_starts(tiny, changes, message):
    with pytest.raises(SettingsError, match=message):
        one_job(tiny(start="pretrained", **changes))


def test_a_community_file_is_fine_tuned_and_its_unknown_pictures_are_noted(tiny):
    torch.save(Compact(num_feat=8, num_conv=2, upscale=4).state_dict(), "compact.pth")
    before, results = load_model("compact.pth")(IMAGE), results_of(tiny(start="compact.pth", loss="l2", ema=0.5))
    Path("compact.pth").unlink()
    assert any("is not known" in note for note in results.notes) and not results.failures
    assert 0 < (load_model(results.runs["l2"][0].folder)(IMAGE) - before).abs().max() < 0.05
    assert "cannot be checked" in str(evaluate(methods=results.runs["l2"][0].folder, test_data="test", metrics="psnr"))


def test_a_community_network_with_idle_weights_trains_under_ddp(tiny):
    torch.save(SPAN(num_in_ch=3, num_out_ch=3, feature_channels=4, upscale=4).state_dict(), "span.pth")
    run = train_one(tiny(start="span.pth", devices=2, steps=3, ema=0.5))
    assert run.provenance["devices"] == 2 and not torch.equal(*(load_model(p)(IMAGE) for p in (run.folder, "span.pth")))
