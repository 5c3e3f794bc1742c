import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import torch
from playwright.sync_api import expect

from srcaps_lib.models.insides import look_inside
from srcaps_lib.report import widgets
from tests.helpers import picture, save, tensor, tiny_model, train_one, wait_for


def test_every_control_changes_its_picture(tiny):
    train_one(tiny())
    bench = widgets.Bench(test_data="test")
    bench.side.value = 24
    bench.methods.value = bench.methods.options
    assert len(bench.methods.value) == 3
    for make in (
        widgets.zoom_panel,
        widgets.capsule_panel,
        widgets.region_panel,
        widgets.unsharp_panel,
        widgets.alpha_panel,
    ):
        panel = make(bench)
        for control in (control for control in panel.controls if isinstance(control.value, int | float)):
            panel.refresh()
            before = panel.picture.value
            if isinstance(control.value, bool):
                control.value = True
            else:
                control.value = control.max if control.value < control.max else control.min
            assert panel.picture.value != before, control.description


def test_a_part_of_an_image_shows_the_insides_of_the_whole():
    model, image = tiny_model(shake=0.05, variant="coordconv+region_input"), tensor(picture(40, 50))
    whole, part = look_inside(model, image)[-1], look_inside(model, image, (slice(3, 12), slice(30, 90)))[-1]
    torch.testing.assert_close(part.lengths, whole.lengths[..., 3:12, 30:])
    torch.testing.assert_close(part.couplings, whole.couplings[..., 3:12, 30:])


def test_uploads(tiny):
    bench = widgets.Bench(test_data="test")
    panel = widgets.zoom_panel(bench)

    def upload(name, content):
        file = {"name": name, "type": "", "size": len(content), "content": memoryview(content)}
        bench.upload.value = (file | {"last_modified": datetime.now(UTC)},)

    upload("<b>.png", save("mine.png", picture(70, 90)).read_bytes())
    assert bench.pair[1].shape == (3, 68, 88) and "&lt;b&gt;.png" in panel.picture.value
    upload("notes.png", b"text")
    assert bench.message.value.startswith("notes.png cannot be read")


def test_a_slider_changes_the_picture_in_jupyterlab(page, tmp_path):
    private = {name: str(tmp_path / "jupyter") for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "HOME")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--expose-app-in-browser", "--LabApp.news_url=None"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], env=os.environ | private)
    try:
        started = wait_for(lambda: [p for p in Path(tmp_path, "jupyter").glob("jpserver-*.json") if p.stat().st_size])
        address = json.loads(started[0].read_text())
        page.set_viewport_size({"width": 1400, "height": 5000})
        page.goto(f"{address['url']}lab/tree/notebooks/explore.ipynb?token={address['token']}")
        page.wait_for_selector("text=| Idle", timeout=120_000)
        page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
        page.wait_for_selector("text=report.html", timeout=240_000)
        crop = page.locator(".srcaps img[alt=pretrained]").first
        before = crop.get_attribute("src")
        page.locator(".widget-slider", has_text="Across").locator(".noUi-base").click(
            position={"x": 4, "y": 1}, force=True
        )
        expect(crop).not_to_have_attribute("src", before, timeout=60_000)
        page.locator(".wipe button").click()
        expect(page.locator(".wipe input")).to_have_value("100")
    finally:
        server.terminate()
        server.wait(60)
