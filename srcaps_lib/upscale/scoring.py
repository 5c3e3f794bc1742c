"""From a method's images to a table of scores."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import groupby, product
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

from srcaps_lib.errors import StorageError
from srcaps_lib.metrics import score
from srcaps_lib.metrics.scoring import METRICS, ORIENTATION_METRICS, MetricKey
from srcaps_lib.upscale.enlarging import faster_once, upscale
from srcaps_lib.workbook.data.cache import Entry, ImageSet
from srcaps_lib.workbook.hardware import reusing_memory
from srcaps_lib.workbook.networks.starting_weights import seeded
from srcaps_lib.workbook.own_code.faults import explained
from srcaps_lib.workbook.runs.scores import COLUMNS, Metrics, metric_version, no_scores, read_scores, write_scores
from srcaps_lib.workbook.storage import digest

# Gives a method's output for one image of a set.
Method = Callable[[ImageSet, Entry], Tensor]
_ROW = ["image", "protocol", "metric"]


def network_method(model: nn.Module, ensemble: bool = False) -> Method:
    """The model must not change while this is in use."""
    faster = faster_once()

    def enlarge(images: ImageSet, entry: Entry) -> Tensor:
        lr, _ = images.pair(entry)
        failure = f"The network cannot enlarge {entry.name}, whose input is {lr.shape[2]}x{lr.shape[1]}"
        with explained(failure), seeded():
            return upscale(model, lr, ensemble=ensemble, may_approximate=False, faster=faster)

    return enlarge


def metric_versions(keys: Iterable[MetricKey]) -> Metrics:
    """Of each as it is now. One that cannot run says so here, before any training."""
    found = {}
    for protocol, name in keys:
        failure = f"The metric {name} cannot score a picture under {protocol}"
        if protocol == "y":
            failure += " (if it needs colours, register it with protocols=('rgb',))"
        with explained(failure):
            found[protocol, name] = metric_version((protocol, name))
    return found


def scores_fingerprint(images: ImageSet) -> str:
    """Stored scores are per file name, so names count here as well as content."""
    return digest([images.scale, sorted((entry.name, entry.content) for entry in images.entries)])


@reusing_memory()
def score_set(
    method: Method, images: ImageSet, metrics: Collection[MetricKey], device: torch.device | str = "cpu"
) -> pd.DataFrame:
    """One row per image, protocol and metric."""
    rows, fingerprint = [], scores_fingerprint(images)
    for entry in images.entries:
        sr, (_, hr) = method(images, entry), images.pair(entry)
        for protocol, keys in groupby(metrics, lambda key: key[0]):
            values = score(sr, hr, images.scale, protocol, [name for _, name in keys], device)
            rows += [(images.name, fingerprint, entry.name, protocol, *item) for item in values.items()]
    torch.cuda.empty_cache()  # Or torch would keep what whole pictures needed from the runs that share this GPU.
    return pd.DataFrame(rows, columns=COLUMNS)


def stored_scores(
    folder: Path,
    load: Callable[[], nn.Module],
    tests: Iterable[ImageSet],
    metrics: Metrics,
    device: torch.device | str = "cpu",
) -> pd.DataFrame:
    """The scores in `folder`, after computing those that are missing, damaged or stale. The caller holds its lock."""
    stored, wanted = no_scores(), []
    with suppress(StorageError):
        stored = read_scores(folder, metrics)
    for images in tests:
        fingerprint, names = scores_fingerprint(images), [entry.name for entry in images.entries]
        present = set(stored[stored.fingerprint == fingerprint][_ROW].itertuples(index=False, name=None))
        if lacking := [key for key in metrics if any((name, *key) not in present for name in names)]:
            scored = score_set(network_method(load()), images, lacking, device)
            stored = pd.concat([stored, scored], ignore_index=True)
            stored = stored.drop_duplicates(["fingerprint", *_ROW], keep="last")
            write_scores(folder, stored, metrics)
        in_order = pd.DataFrame([(name, *key) for name, key in product(names, metrics)], columns=_ROW)
        found = in_order.merge(stored[stored.fingerprint == fingerprint].drop_duplicates(_ROW), "left")
        wanted.append(found.assign(dataset=images.name)[COLUMNS])
    return pd.concat(wanted, ignore_index=True)


def mean_psnr(network: nn.Module, images: ImageSet) -> float:
    return float(score_set(network_method(network), images, [("y", "psnr")]).value.mean())


def fits(side: int, scale: int, protocol: str, metric: str) -> bool:
    """Whether an image with this shorter side is large enough for the metric, once the protocol has cut its border."""
    border = scale if protocol == "y" else 0
    return side - 2 * border >= METRICS[metric].least_side


def missing_reason(metric: str) -> str:
    """Why `score` gives NaN for this metric."""
    if metric in ORIENTATION_METRICS:
        return "it needs edges of that orientation"
    side = METRICS[metric].least_side
    return f"it needs {side} px on each side" if side > 1 else "its function gave NaN"
