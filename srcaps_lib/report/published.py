"""Others' figures at x4, at full size and budget, for reading ours against."""

from srcaps_lib.workbook.data.cache import ImageSet
from srcaps_lib.workbook.data.degradation import NONE

# PSNR under `y`, from RCAN's paper (EDSR-baseline second-hand). Its RCAN has 20 blocks in a group, and ours 16.
_MODELS = ("bicubic", "srcnn", "edsr", "rdn", "rcan")
_ON_SETS = {  # By name and number of images.
    ("Set5", 5): (28.42, 30.48, 32.09, 32.47, 32.63),
    ("Set14", 14): (26.00, 27.50, 28.58, 28.81, 28.87),
    ("B100", 100): (25.96, 26.90, 27.57, 27.72, 27.77),
    ("Urban100", 100): (23.14, 24.52, 26.04, 26.61, 26.82),
}
NAMES = dict(zip(_MODELS, ("bicubic", "SRCNN", "EDSR-baseline", "RDN", "RCAN"), strict=True))

# PSNR under `rgb`, from the SRCaps authors' slides.
_PAPERS_MODELS = ("bicubic", "srcnn", "srcaps", "edsr", "wdsr", "rdn", "rcan")
ON_PICTURES = {
    "barbara": dict(zip(_PAPERS_MODELS, (23.640, 24.095, 24.380, 24.352, 24.261, 24.398, 24.868), strict=True)),
    "0891": dict(zip(_PAPERS_MODELS, (23.903, 24.568, 25.980, 26.255, 26.692, 26.826, 26.955), strict=True)),
}
FILE_NAMES = {"barbara": ("barbara", "img_002_SRF_4"), "0891": ("0891",)}  # How they begin, in the usual layouts.


def is_comparable(images: ImageSet) -> bool:
    return images.scale == 4 and images.degradation == NONE


def on_set(images: ImageSet) -> dict[str, float]:
    """By model. There are none for most sets."""
    scores = _ON_SETS.get((images.name, len(images)), ()) if is_comparable(images) else ()
    return dict(zip(_MODELS, scores, strict=False))
