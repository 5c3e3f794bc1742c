"""Large photos, large data sets, and the explorer's controls."""

import threading
import time
from functools import partial
from pathlib import Path

import onnxruntime
import torch

from benchmarks.measure import gigabytes, isolated, seconds, show
from srcaps_lib.images import read_image, write_image
from srcaps_lib.images.resizing import resize
from srcaps_lib.report import widgets
from srcaps_lib.upscale import load_model, photos, upscale
from srcaps_lib.upscale.to_onnx import to_onnx
from srcaps_lib.workbook.data.cache import load_images
from srcaps_lib.workbook.data.sources import built_in_photo


def _photo(height: int, width: int) -> torch.Tensor:
    return resize(read_image(built_in_photo("coffee.png")), height, width)


def _enlarge(path: Path) -> tuple[float, float]:
    model = load_model()
    return seconds(lambda: photos.enlarge_files(model, path, "enlarged"), repeats=1, warm_up=0), gigabytes()


def _upscale_memory(path: Path) -> float:
    upscale(load_model(), read_image(path))
    return gigabytes()


def large_photo() -> None:
    write_image("small.jpg", _photo(949, 1265))
    write_image("large.jpg", _photo(3000, 4000))
    (small, _), (large, memory) = (isolated(_enlarge, Path(name)) for name in ("small.jpg", "large.jpg"))
    show("12 megapixels at x4, file to file, shipped model", f"{large:.0f} s, {memory:.2f} GB")
    show("against 1.2 megapixels", f"{small:.1f} s: {large / small:.1f}x")
    show("12 megapixels through upscale(), as floats", f"{isolated(_upscale_memory, Path('large.jpg')):.2f} GB")


class _Onnx(torch.nn.Module):
    """The export in onnxruntime, as a model for our tiles and files. A whole photo would take it 7 GB a megapixel."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.scale, self.reach, options = model.scale, model.reach, onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        self.session = onnxruntime.InferenceSession("model.onnx", options, providers=["CPUExecutionProvider"])

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(self.session.run(None, {"lr": image.contiguous().numpy()})[0])


def _network_seconds(way: str) -> float:
    model, image = load_model(), _photo(480, 640).clamp(0, 1)
    if way == "onnxruntime":
        return seconds(partial(_Onnx(model), image[None]))
    return seconds(partial(upscale, model, image, precision=way))


def _file_seconds(way: str) -> tuple[float, float]:
    began = time.perf_counter()
    model, precision = (_Onnx(load_model()), "float32") if way == "onnxruntime" else (load_model(), way)
    (result,) = photos.enlarge_files(model, "photo.jpg", way, precision=precision)
    assert result.output, result.note
    return time.perf_counter() - began, gigabytes()


def beside_onnxruntime() -> None:
    """The shipped model, each way in a fresh process."""
    Path("model.onnx").write_bytes(to_onnx(load_model()))
    write_image("photo.jpg", _photo(1500, 2000))
    theirs = isolated(_network_seconds, "onnxruntime")
    show("640x480, onnxruntime", f"{theirs:.2f} s")
    for precision in ("auto", "float32"):
        ours = isolated(_network_seconds, precision)
        show(f"640x480, upscale() in {precision}", f"{ours:.2f} s: {theirs / ours:.2f}x")
    theirs, memory = isolated(_file_seconds, "onnxruntime")
    show("3 megapixels, file to file, onnxruntime", f"{theirs:.1f} s, {memory:.1f} GB")
    for precision in ("auto", "float32"):
        ours, memory = isolated(_file_seconds, precision)
        show(f"3 megapixels, file to file, {precision}", f"{ours:.1f} s, {memory:.1f} GB: {theirs / ours:.2f}x")


def _start(folder: str) -> tuple[float, float]:
    """The time to the first batch, and the peak growth of private memory until the thousandth."""
    before, samples, done = gigabytes("RssAnon"), [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            samples.append(gigabytes("RssAnon") - before)

    threading.Thread(target=watch, daemon=True).start()
    began = time.perf_counter()
    patches = load_images([folder], 4, Path("cache").resolve()).patches(128, 16, 0)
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
        show(f"{count} images of 2040x1356, first start", f"{first:.0f} s, {memory:.2f} GB private")
    second, memory = isolated(_start, "set800")
    show("second start", f"{second:.2f} s, {memory:.2f} GB private")


def widget_latency() -> None:
    bench = widgets.Bench()
    makers = widgets.zoom_panel, widgets.capsule_panel, widgets.region_panel, widgets.unsharp_panel, widgets.alpha_panel
    panels = [make(bench) for make in makers]
    for panel in panels:
        show(f"redrawing: {panel.title}", f"{1000 * seconds(panel.refresh, repeats=9):.0f} ms")
    move = seconds(lambda: setattr(bench.across, "value", 0.9 - bench.across.value), repeats=9)
    show("moving the window, which redraws all five", f"{1000 * move:.0f} ms")
