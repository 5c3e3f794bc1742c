"""Large photos, large data sets, and the explorer's controls."""

import threading
import time
from pathlib import Path

import torch

from benchmarks.measure import gigabytes, isolated, seconds, show
from srcaps_lib.config import load_settings
from srcaps_lib.data.cache import load_images
from srcaps_lib.data.patches import Patches
from srcaps_lib.data.sources import built_in_photo
from srcaps_lib.images import read_image, resize, write_image
from srcaps_lib.models import build_model, model_options
from srcaps_lib.report import widgets
from srcaps_lib.upscale import photos, upscale


def _photo(height: int, width: int) -> torch.Tensor:
    return resize(read_image(built_in_photo("coffee.png")), height, width)


def _quick_model() -> torch.nn.Module:
    return build_model("srcaps", start="interpolating", **model_options("srcaps", "small"))


def _enlarge(path: Path) -> tuple[float, float]:
    model = _quick_model()
    return seconds(lambda: photos.enlarge_files(model, [path], load_settings()), repeats=1, warm_up=0), gigabytes()


def _upscale_memory(path: Path) -> float:
    upscale(_quick_model(), read_image(path))
    return gigabytes()


def large_photo() -> None:
    write_image("small.jpg", _photo(949, 1265))
    write_image("large.jpg", _photo(3000, 4000))
    (small, _), (large, memory) = (isolated(_enlarge, Path(name)) for name in ("small.jpg", "large.jpg"))
    show("12 megapixels at x4, file to file, quick model", f"{large:.0f} s, {memory:.2f} GB", "4 GB")
    show("against 1.2 megapixels", f"{small:.1f} s: {large / small:.1f}x", "12x")
    show("12 megapixels through upscale(), as floats", f"{isolated(_upscale_memory, Path('large.jpg')):.2f} GB", "4 GB")


def _start(folder: str) -> tuple[float, float]:
    """The time to the first batch, and the peak growth of private memory until the thousandth."""
    before, samples, done = gigabytes("RssAnon"), [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(gigabytes("RssAnon") - before)

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    patches = Patches(load_images([folder], 4, Path("cache").resolve()), 128, 16, 0, torch.device("cpu"))
    patches.batch(0)
    ready = time.perf_counter() - began
    for step in range(1000):
        patches.batch(step)
    done.set()
    return ready, max(samples)


def large_data_set() -> None:
    """Needs 10 GB of temporary disk."""
    write_image("one.png", _photo(1356, 2040))
    for count in (80, 800):
        Path(f"set{count}").mkdir()
        for index in range(count):  # Links, since decoding does not care that the files are equal.
            Path(f"set{count}/{index:04}.png").hardlink_to("one.png")
        first, memory = isolated(_start, f"set{count}")
        show(f"{count} images of 2040x1356, first start", f"{first:.0f} s, {memory:.2f} GB private", "2 GB")
    second, memory = isolated(_start, "set800")
    show("second start", f"{second:.2f} s, {memory:.2f} GB private", "5 s")


def widget_latency() -> None:
    bench = widgets.Bench(load_settings())
    makers = widgets.zoom_panel, widgets.capsule_panel, widgets.region_panel, widgets.unsharp_panel, widgets.alpha_panel
    panels = [make(bench) for make in makers]
    for panel in panels:
        show(f"redrawing: {panel.title}", f"{1000 * seconds(panel.refresh, repeats=9):.0f} ms", "200 ms")
    move = seconds(lambda: setattr(bench.across, "value", 0.9 - bench.across.value), repeats=9)
    show("moving the window, which redraws all five", f"{1000 * move:.0f} ms", "200 ms")
