"""The explorer's panels: live controls in JupyterLab, and still pictures when headless."""

from srcaps_lib.report.widgets.bench import Bench
from srcaps_lib.report.widgets.compare import zoom_panel
from srcaps_lib.report.widgets.inside_capsules import capsule_panel
from srcaps_lib.report.widgets.knobs import alpha_panel, region_panel, unsharp_panel
from srcaps_lib.report.widgets.saved_views import save_view

__all__ = ["Bench", "alpha_panel", "capsule_panel", "region_panel", "save_view", "unsharp_panel", "zoom_panel"]
