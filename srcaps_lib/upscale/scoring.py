"""From a method's images to a table of scores."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd
from torch import Tensor, nn

from srcaps_lib import runs
from srcaps_lib.base.files import digest
from srcaps_lib.data.cache import Entry, ImageSet
from srcaps_lib.metrics import RECORDED, score
from srcaps_lib.upscale import upscale
from srcaps_lib.upscale.tiling import has_finite_reach

# Gives a method's output for one image of a set.
Method = Callable[[ImageSet, Entry], Tensor]


def network_method(model: nn.Module) -> Method:
    """Tiles only where that gives the whole image's result, so a score is never an approximation."""

    def enlarge(images: ImageSet, entry: Entry) -> Tensor:
        lr, _ = images.pair(entry)
        return upscale(model, lr, tile=None if has_finite_reach(model) else max(lr.shape))

    return enlarge


def scores_fingerprint(images: ImageSet) -> str:
    """Stored scores are per file name, so names count here as well as content."""
    return digest([images.scale, sorted((entry.name, entry.content) for entry in images.entries)])


def score_set(method: Method, images: ImageSet, metrics: dict[str, tuple[str, ...]]) -> pd.DataFrame:
    """One row per image, protocol and metric. `metrics` names the metrics of each protocol."""
    rows, fingerprint = [], scores_fingerprint(images)
    for entry in images.entries:
        sr, (_, hr) = method(images, entry), images.pair(entry)
        for protocol, names in metrics.items():
            values = score(sr, hr, images.scale, protocol, names)
            rows += [(images.name, fingerprint, entry.name, protocol, *item) for item in values.items()]
    return pd.DataFrame(rows, columns=runs.SCORE_COLUMNS)


def stored_scores(
    folder: Path, load: Callable[[], nn.Module], tests: Iterable[ImageSet], protocols: tuple[str, ...]
) -> pd.DataFrame:
    """The scores in `folder`, after adding those that it lacks. The caller holds its lock."""
    stored, wanted = runs.read_scores(folder), []
    for images in tests:
        fingerprint = scores_fingerprint(images)
        known = set(stored.protocol[stored.fingerprint == fingerprint])
        if lacking := {protocol: RECORDED[protocol] for protocol in protocols if protocol not in known}:
            stored = pd.concat([stored, score_set(network_method(load()), images, lacking)], ignore_index=True)
            runs.write_scores(folder, stored)
        rows = stored[(stored.fingerprint == fingerprint) & stored.protocol.isin(protocols)]
        wanted.append(rows.assign(dataset=images.name))
    return pd.concat(wanted, ignore_index=True) if wanted else stored[:0]
