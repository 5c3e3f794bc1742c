"""Capsule lengths and coupling in the zoom window."""

from functools import lru_cache

import ipywidgets
from markupsafe import Markup
from torch import nn

from srcaps_lib.models.capsules import CapsuleBlock
from srcaps_lib.report.html import blocks, colour_key, image_source, join
from srcaps_lib.report.widgets.bench import Bench
from srcaps_lib.report.widgets.controls import WHOLE_NAMES, slider
from srcaps_lib.report.widgets.panel import Panel
from srcaps_lib.workbook.crops import coloured
from srcaps_lib.workbook.networks.capsule_activations import CapsuleActivations, capsule_activations

_HAS_ROUTING = "photo"  # The shipped model whose blocks have several layers.
_CELL = 160  # In LR pixels. A large image is looked into one such cell at a time.


def _votes_can_agree(network: nn.Module) -> bool:
    """A block's first layer has a single input capsule."""
    return any(isinstance(part, CapsuleBlock) and len(part.layers) > 1 for part in network.modules())


def capsule_panel(bench: Bench) -> Panel:
    block, capsule = slider("Block", 1, 1, 99, 1), slider("Capsule", 1, 1, 99, 1)

    names = list(bench.sources)
    if bench.scale == 4 and _HAS_ROUTING not in names:
        names.append(_HAS_ROUTING)
    candidates = [*reversed(bench.methods.value), *names[-1:]]
    first = next((name for name in candidates if _votes_can_agree(bench.model(name))), candidates[0])
    network = ipywidgets.Dropdown(options=names, value=first, description="Network", **WHOLE_NAMES)

    @lru_cache(16)
    def activations_at(method: str, image: str, top: int, left: int) -> list[CapsuleActivations]:
        side = _CELL + bench.side.max // bench.scale
        return capsule_activations(
            bench.model(method), bench.pairs[image]()[0], (slice(top, top + side), slice(left, left + side))
        )

    def draw() -> Markup:
        window = [slice(axis.start // bench.scale, axis.stop // bench.scale) for axis in bench.window[1:]]
        corner = [axis.start // _CELL * _CELL for axis in window]
        rows, columns = (
            slice(axis.start - first, axis.stop - first) for axis, first in zip(window, corner, strict=True)
        )
        found = activations_at(network.value, bench.image.value, *corner)
        if not found:
            return blocks.paragraph(f"{network.value} has no capsules. Choose another network.")
        block.max, capsule.max = len(found), len(found[0].lengths)
        lengths = [(image_source(bench.pair[0][:, window[0], window[1]]), "Input", "")]
        for number, inside in enumerate(found, start=1):
            length = inside.lengths[capsule.value - 1, rows, columns]
            detail = f"{length.min():.2f} to {length.max():.2f}"
            # Trained lengths lie close together, so on a scale from 0 to 1 every block would look flat.
            stretched = (length - length.min()) / (length.max() - length.min()).clamp(min=1e-6)
            lengths.append((image_source(coloured(stretched, "viridis")), f"Block {number}", detail))
        chosen = found[block.value - 1]
        coupling = chosen.couplings[:, :, capsule.value - 1, rows, columns].mean(1)
        shift = coupling - coupling[0]
        shades = 0.5 + shift / (2 * shift.abs().max().clamp(min=1e-6))
        steps = [
            (
                image_source(coloured(shade, "coolwarm")),
                f"Iteration {number}",
                f"{share.min():.2f} to {share.max():.2f}",
            )
            for number, (shade, share) in enumerate(zip(shades, coupling, strict=True), start=1)
        ]
        text = "The share of its inputs' votes that the capsule gets."
        if not _votes_can_agree(bench.model(network.value)):
            text += " Each of this network's layers has a single input capsule, so there are no votes to agree."
        if chosen.trained_iterations < len(steps):
            text += f" This network stops at iteration {chosen.trained_iterations}; later ones show what more would do."
        return join(
            blocks.heading(f"{network.value}: coupling to capsule {capsule.value} in block {block.value}"),
            blocks.gallery(steps),
            colour_key("Less than the even share", "more", "coolwarm"),
            blocks.caption(text),
            blocks.heading("That capsule's length in each block's last layer"),
            blocks.gallery(lengths),
            colour_key("Each picture's shortest", "its longest", "viridis"),
        )

    return Panel(bench, "Inside the capsules", draw, [network, block, capsule])
