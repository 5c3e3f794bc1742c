"""What notebooks need beside the front door: their parameters as its keywords, pictures, and links."""

from srcaps_lib.notebook.interrupts import handle_interrupts
from srcaps_lib.workbook.importing import large_import

handle_interrupts()
with large_import(is_start_of_process=True):  # It is a notebook's first line.
    from srcaps_lib.notebook.parameter_cell import begin_parameters, end_parameters, read_settings
    from srcaps_lib.notebook.showing import all_settings, announce, example_image, pictures

__all__ = [
    "all_settings",
    "announce",
    "begin_parameters",
    "end_parameters",
    "example_image",
    "pictures",
    "read_settings",
]
