"""Parameters as they were typed, before papermill or Python read them in its own way."""

import re
from pathlib import Path

import psutil

from srcaps_lib.workbook.settings.lists import can_be_listed, listed_values
from srcaps_lib.workbook.settings.reading import check_dots, read_params, read_yaml


def papermill_words() -> list[str]:
    """The command that started this kernel, if papermill did."""
    parent = psutil.Process().parent()
    words = parent.cmdline() if parent else []
    return words if any(Path(word).stem == "papermill" for word in words[:3]) else []


def check_command_as_typed(words: list[str]) -> None:
    """papermill has read 0600 as 384 and dropped a repeated key before the notebook sees them, so read them again."""
    for place, word in enumerate(words):
        option, has_value, value = word.partition("=")
        following = [value] if has_value else words[place + 1 : place + 3]
        if not following:
            continue
        if option in ("-f", "--parameters_file") and Path(following[0]).is_file():
            read_params(Path(following[0]))
        elif option in ("-y", "--parameters_yaml"):
            read_yaml(following[0])
        elif option in ("-p", "--parameters"):
            check_dots(following[-1])


def check_cell_as_typed(text: str) -> None:
    """Python has read `steps = 2,400` as two numbers, and 3.000 as three."""
    for name, numbers in re.findall(r"^(\w+) *= *([\d\[][\d.,eE+\- ]*\]?) *(?:#.*)?$", text, re.MULTILINE):
        check_dots(numbers)
        if "," in numbers and can_be_listed(name):
            listed_values(name, numbers)
