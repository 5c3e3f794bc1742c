import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from srcaps_lib.errors import SettingsError
from srcaps_lib.report import widgets
from srcaps_lib.report.html import blocks, image_source, styled
from srcaps_lib.workbook.networks.capsule_activations import capsule_activations
from srcaps_lib.workbook.runs import TUNING_SEED
from tests.helpers import picture, save, tensor, tiny_model, train_one, wait_for
from tests.upscale.test_published import community_file

MAKERS = widgets.zoom_panel, widgets.capsule_panel, widgets.region_panel, widgets.unsharp_panel, widgets.alpha_panel


@pytest.fixture
def bench(small_data):
    return widgets.Bench(test_data="test", name="mine")


def upload(bench, name, content):
    file = {"name": name, "type": "", "size": len(content), "content": memoryview(content)}
    bench.own.upload.value = (file | {"last_modified": datetime.now(UTC)},)


def test_runs_and_community_weights_are_offered_and_every_control_changes_its_picture(tiny):
    for changes in ({}, {"steps": 1}, {"seed": TUNING_SEED}):
        train_one(tiny(**{"steps": 2} | changes))
    bench = widgets.Bench(test_data="test", methods=["bicubic", community_file("Compact")])
    runs = "srcaps l1 steps=1, seed 0 (smoke test)", "srcaps l1, seed 0 (smoke test)"
    assert bench.methods.options == ("bicubic", "net.pth", *runs)
    bench.side.value, bench.methods.value = 24, bench.methods.options
    zoom, *others = panels = [make(bench) for make in MAKERS]
    pairs = [(panel, control) for panel in (*panels, *zoom.below) for control in panel.controls]
    for panel, control in pairs + [(zoom, control) for control in (bench.across, bench.down, bench.side)]:
        panel.refresh()
        before = panel.picture.value
        if isinstance(getattr(control, "value", None), int | float):
            low, high = getattr(control, "min", False), getattr(control, "max", True)
            control.value = high if control.value < high else low
            assert panel.picture.value != before and "<img" in panel.picture.value, control.description
    assert "net.pth" in zoom.picture.value and "srcaps l1, seed 0" in others[0].picture.value


def test_smoke_tests_come_last_and_never_take_a_real_runs_plain_label(tiny):
    train_one(tiny(preset="quick", size="tiny", patch_size=24, steps=20))
    for seed in (0, 1):
        train_one(tiny(steps=1, seed=seed))
    smoke_tests = "srcaps l1, seed 0 (smoke test)", "srcaps l1, seed 1 (smoke test)"
    assert widgets.Bench(test_data="test", methods="bicubic").methods.options[1:] == ("srcaps l1, seed 0", *smoke_tests)


def test_the_capsule_panel_opens_on_a_network_whose_votes_can_agree(bench):
    panel = widgets.capsule_panel(bench)
    body = panel.draw()
    assert body.index("photo: coupling") < body.index("length in each block") and "no votes to agree" not in body
    panel.controls[0].value = "pretrained"
    assert "no votes to agree" in panel.picture.value


def test_a_method_of_another_scale_is_said_to_be_left_out(small_data):
    assert "pretrained is left out" in widgets.zoom_panel(widgets.Bench(test_data="test", scale=2)).draw()


def test_a_part_of_an_image_shows_the_insides_of_the_whole():
    model, image = tiny_model(shake=0.05, variant="coordconv+region_input"), tensor(picture(40, 50))
    whole, part = (
        capsule_activations(model, image)[-1],
        capsule_activations(model, image, (slice(3, 12), slice(30, 90)))[-1],
    )
    torch.testing.assert_close(part.lengths, whole.lengths[..., 3:12, 30:])
    torch.testing.assert_close(part.couplings, whole.couplings[..., 3:12, 30:])


def test_own_pictures(bench):
    panel, content = widgets.zoom_panel(bench), save("mine.png", picture(70, 90)).read_bytes()
    for name in ("&lt;b&gt;.png", "&lt;b&gt;.png-2"):
        upload(bench, "<b>.png", content)
        assert bench.pair[1].shape == (3, 68, 88) and name in panel.picture.value
    upload(bench, "notes.png", b"text")
    assert "notes.png is not an image" in bench.own.message.value
    for name in ("missing.png", "test", "x" * 300):
        bench.own.path.value = name
        assert f"There is no file {name}." in bench.own.message.value
    upload(bench, "flat.png", save("flat.png", np.full((48, 48, 3), 90, np.uint8)).read_bytes())
    assert "The same as HR" in panel.picture.value and "inf dB" not in panel.picture.value
    bench.own.path.value = str(save("wide.png", np.dstack([picture(48, 1300), np.zeros((48, 1300), np.uint8)])))
    assert bench.image.value == "wide.png (middle 1200x48 of 1300x48)" and "crop the file" in bench.own.message.value
    assert (bench.pair[1] == 240 / 255).all() and not bench.own.path.value


def test_a_run_that_was_deleted_is_said_in_words(tiny):
    run = train_one(tiny(steps=1))
    bench = widgets.Bench(test_data="test", methods="bicubic")
    panel = widgets.zoom_panel(bench)
    shutil.rmtree(run.folder)
    bench.methods.value = bench.methods.options
    assert "is no longer there. Run all cells again" in panel.picture.value


def test_no_panel_goes_on_showing_an_earlier_picture(bench, monkeypatch):
    first, second = widgets.zoom_panel(bench), widgets.unsharp_panel(bench)

    def fail():
        raise RuntimeError(f"while the second is {second.picture._dom_classes}")

    first.draw = fail
    bench.image.index = 1
    assert "outdated" in first.picture.value.partition("while the second is")[2]
    assert image_source(bench.pair[1][bench.window]) in second.picture.value and not second.picture._dom_classes
    monkeypatch.setattr(widgets.panel, "is_interactive", lambda: True)
    second._ipython_display_()
    with pytest.raises(SettingsError, match="earlier bench"):
        widgets.save_view(widgets.Bench(test_data="test"), second)
    assert second.picture not in second.box.children


def test_the_wipe_keeps_its_state_and_each_view_is_saved_with_it(bench):
    (wipe,) = (zoom := widgets.zoom_panel(bench)).below
    assert (wipe.left.value, wipe.right.value) == ("bicubic", "pretrained")
    first = widgets.save_view(bench, zoom)
    assert widgets.save_view(bench, zoom) == first  # As under Run All.
    wipe.left.value, wipe.right.value, wipe.position.value = "pretrained", "HR", 20
    bench.side.value, bench.methods.value = 24, ("pretrained",)
    second = widgets.save_view(bench, zoom)
    assert (first.parent.name, second.parent.name) == ("mine", "mine-2") and "--at: 50%" in first.read_text()
    for shown in (wipe.picture.value, second.read_text()):
        assert f'class="right" src="{image_source(bench.pair[1][bench.window])}"' in shown and "--at: 20%" in shown
    assert "selected>pretrained" in second.read_text() and str(Path.cwd()) not in second.read_text()
    for methods, left in ((("bicubic",), "bicubic"), ((), "HR")):
        bench.methods.value = methods
        assert (wipe.left.value, wipe.right.value) == (left, "HR") and "<img" in wipe.picture.value


def test_a_wipes_controls_never_move_without_its_pictures(page):
    sources = {name: image_source(torch.rand(3, 4, 4)) for name in "abc"}
    Path("wipe.html").write_text(styled(blocks.wipe(sources, "a", "b", 30)))
    page.goto(address := Path("wipe.html").resolve().as_uri())
    for come_again in (page.reload, lambda: (page.goto("about:blank"), page.go_back())):
        page.select_option("select", "c")
        page.click("button")
        come_again()
        expect(page.locator("select").first).to_be_enabled()
        assert page.get_attribute("img.left", "src") == sources[page.input_value("select")]
        assert f"--at: {page.input_value('input')}%" in page.get_attribute(".wipe", "style")
    untrusted = page.context.browser.new_page(java_script_enabled=False)
    untrusted.goto(address)
    assert untrusted.is_disabled("select") and untrusted.is_visible("text=trust this file")


def test_the_explorer_as_the_lab_command_opens_it(page, tmp_path):
    private = {name: str(tmp_path / "jupyter") for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "HOME")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--expose-app-in-browser", "--LabApp.news_url=None"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    long_name = "a method whose name differs from that of another only at its very end, which a short menu would cut"
    notebook = Path("notebooks/explore.ipynb")
    methods = repr({"bicubic": "bicubic", long_name: "pretrained"})
    notebook.write_text(notebook.read_text().replace(r"\"bicubic,pretrained\"", methods))
    save("large.png", picture(64, 64))
    os.truncate("large.png", 13 * 2**20)
    server = subprocess.Popen([Path(sys.executable).with_name("srcaps"), "lab", *options], env=os.environ | private)
    try:
        started = wait_for(lambda: [p for p in Path(tmp_path, "jupyter").glob("jpserver-*.json") if p.stat().st_size])
        address = json.loads(started[0].read_text())
        page.set_default_timeout(240_000)
        page.set_viewport_size({"width": 1400, "height": 5000})
        page.goto(f"{address['url']}?token={address['token']}")
        page.wait_for_selector("text=| Idle")
        page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
        page.wait_for_selector("text=report.html")
        menu = page.locator(".widget-dropdown:has(label:text('Left')) select")
        assert menu.bounding_box()["width"] > 5 * len(long_name)
        page.click("button:text('Flip')")
        page.wait_for_selector(".wipe[style*='--at: 100%']")
        with page.expect_file_chooser() as chooser:
            page.click(".widget-upload")
        chooser.value.set_files("large.png")
        page.wait_for_selector("img[alt='large.png']")
        assert page.is_visible(".wipe[style*='--at: 100%']")
        page.click("a:text('outputs/reports/explore/report.html')")
        page.frame_locator(".jp-HTMLViewer iframe").locator("h1:text('A look inside')").wait_for()
    finally:
        server.terminate()
        server.wait(60)
