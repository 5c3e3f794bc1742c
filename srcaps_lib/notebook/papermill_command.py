"""The papermill command that started this kernel, if one did."""

from pathlib import Path

import psutil

from srcaps_lib.config.reading import check_dots, read_params, read_yaml


def papermill_words() -> list[str]:
    parent = psutil.Process().parent()
    words = parent.cmdline() if parent else []
    return words if any(Path(word).stem == "papermill" for word in words[:3]) else []


def check_as_typed(words: list[str]) -> None:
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
